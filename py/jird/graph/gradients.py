"""Reverse-mode autodiff, and every gradient rule.

A rule takes an op and `dy`, the gradient of its result, and gives the gradient of each input as more graph.
What no trained weight needs is never run, since a program holds only what its outputs read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np

from jird.graph import backward as b
from jird.graph.backward_recurrence import ConvolutionGradient, DeltaGradient, TapsGradient
from jird.graph.learning import Dropout
from jird.graph.ops import Attention, Columns, Gather, LayerNorm, Linear, Permute, RMSNorm, Rope
from jird.graph.recurrence import DeltaRule, ShortConvolution
from jird.graph.rewrite import substitute
from jird.graph.rows import Join, RowSum, Softmax
from jird.graph.tensor import Constant, Elementwise, Tensor, Weight, exp, in_order, maximum, sigmoid, softplus


class NoRuleError(Exception):
    """The argument names an op that cannot be differentiated."""


def _sigmoid_times(x: Tensor, argument: Tensor, slope: Tensor | float) -> Tensor:
    """The derivative of x · sigmoid(argument), where `slope` is that of the argument."""
    s = sigmoid(argument)
    return s + (s - s * s) * x * slope


def _gelu_tanh(x: Tensor) -> Tensor:
    linear, cubic = 1.5957691216, 1.5957691216 * 0.044715
    return _sigmoid_times(x, x * (x * x * cubic + linear), x * x * (3 * cubic) + linear)


def _gelu(x: Tensor) -> Tensor:
    return Elementwise("normal_cdf", x) + x * exp(maximum(x * x * -0.5, -80.0)) * 0.39894228


def _chosen(dy: Tensor, larger: Tensor, smaller: Tensor) -> tuple[Tensor, ...]:
    first = dy * Elementwise("greater", larger, smaller)
    return first, dy - first


# From dy, the result and the operands.
ELEMENTWISE: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "add": lambda dy, y, u, v: (dy, dy),
    "sub": lambda dy, y, u, v: (dy, dy * -1.0),
    "mul": lambda dy, y, u, v: (dy * v, dy * u),
    "div": lambda dy, y, u, v: (dy / v, dy * y / v * -1.0),
    "max": lambda dy, y, u, v: _chosen(dy, y, v),  # from y, so that ReLU's input need not be kept
    "min": lambda dy, y, u, v: _chosen(dy, v, y),
    "exp": lambda dy, y, x: (dy * y,),
    "log": lambda dy, y, x: (dy / x,),
    "sqrt": lambda dy, y, x: (dy / y * 0.5,),
    "softplus": lambda dy, y, x: (dy * sigmoid(x),),
    "sigmoid": lambda dy, y, x: (dy * (y - y * y),),
    "safe_tanh": lambda dy, y, x: (dy - dy * y * y,),
    "gelu": lambda dy, y, x: (dy * _gelu(x),),
    "silu": lambda dy, y, x: (dy * _sigmoid_times(x, x, 1.0),),
    "gelu_tanh": lambda dy, y, x: (dy * _gelu_tanh(x),),
}


class Tape:
    """Takes gradients back through a graph, and adds those of the trained weights to their totals."""

    def __init__(self, totals: Mapping[Weight, Weight]) -> None:
        self.sums: dict[Tensor, Weight | b.Accumulate] = dict(totals.items())  # the last op on each total
        self.backwards: dict[Tensor, Constant] = {}  # RoPE's tables, rotating the other way

    def pull(
        self, output: Tensor, dy: Tensor, to: Tensor | None = None, kept: Sequence[Tensor] = ()
    ) -> Tensor:
        """From `output` back to `to`, whose gradient is returned, or else all the way.

        What lies between two neighbours in `kept` is computed again, once the later one's gradient arrives.
        """
        parts: dict[Tensor, list[Tensor]] = defaultdict(list, {output: [dy]})
        starts = {end: start for start, end in pairwise(kept)}
        again: dict[Tensor, Tensor] = {}
        originals: dict[Tensor, Tensor] = {}
        for node in reversed(in_order([output], until=[to] if to else [])):
            if node.inputs and node in parts:
                dy = reduce(add, parts[node])
                if start := starts.get(node):
                    again = {start: b.After(start, dy)}
                    substitute(node, again)
                    originals = {twin: original for original, twin in again.items()}
                    del again[start]
                for source, gradient in self._rule(again.get(node, node), dy):
                    if isinstance(source, Weight):
                        self._add(source, b.AddColumns, gradient)
                    else:
                        parts[originals.get(source, source)].append(gradient)
        return reduce(add, parts[to or output])

    def _add(self, weight: Weight, op: type[b.Accumulate], dy: Tensor, *others: Tensor) -> None:
        if weight in self.sums:
            self.sums[weight] = op(self.sums[weight], dy, *others)

    def _rule(self, node: Tensor, dy: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each input with its gradient. That of a vector is yet to be summed over the tokens."""
        match node:
            case Elementwise() if node.function in ELEMENTWISE:
                gradients = ELEMENTWISE[node.function](dy, node, *node.inputs)
                for source, gradient in zip(node.inputs, gradients, strict=True):
                    yield source, gradient if source.width == node.width else RowSum(gradient)
            case RowSum():
                yield node.x, dy * Constant(np.ones(node.x.width))
            case Softmax():
                yield node.x, node * (dy - RowSum(dy * node))
            case Join():
                yield from _side_by_side(dy, node.inputs)
            case Gather():
                self._add(node.table, b.AddRows, dy, node.ids)
            case Linear():
                yield node.x, b.InputGradient(dy, node.weight)
                self._add(node.weight, b.AddProducts, dy, node.x)
                if node.bias:
                    yield node.bias, dy
            case b.InputGradient():
                yield node.dy, Linear(dy, node.weight)
                self._add(node.weight, b.AddProducts, node.dy, dy)
            case RMSNorm():
                yield node.x, b.NormGradient(node, dy)
                if node.gain:
                    yield node.gain, dy * RMSNorm(b.After(node.x, dy), node.size, node.eps)
            case LayerNorm():
                yield node.x, b.NormGradient(node, dy)
                yield (
                    node.gain,
                    dy * LayerNorm(b.After(node.x, dy), Constant(np.ones(node.size)), None, node.eps),
                )
                if node.bias:
                    yield node.bias, dy
            case Rope(table=Constant() as table):
                if table not in self.backwards:
                    self.backwards[table] = Constant(table.value * np.repeat([1, -1], table.width // 2))
                yield node.x, Rope(dy, self.backwards[table], node.size, node.adjacent)
            case Attention(causal=True):
                yield from _side_by_side(b.AttentionGradient(node, dy), (node.q, node.k, node.v))
            case ShortConvolution():
                yield node.x, ConvolutionGradient(node, dy)
                yield node.taps, TapsGradient(node, dy)
            case DeltaRule():
                yield from _delta_rule(node, dy)
            case Columns():
                yield node.x, b.Widen(node, dy)
            case Permute():
                places = np.full(node.x.width, -1)
                places[node.order.value.astype(int)] = np.arange(node.width)
                back = Permute(dy, Constant(np.maximum(places, 0)))
                yield node.x, back if node.width == node.x.width else back * Constant(places >= 0)
            case Dropout():
                yield node.x, Dropout(dy, node.feed, node.site, node.rate, node.whole)
            case b.After():
                yield node.x, dy
            case _:
                raise NoRuleError(_name(node))


def _delta_rule(node: DeltaRule, dy: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The forward kernel has the norm and the gates inside it. Here they are ops of their own."""
    qkv, decay_input, beta_input, log_rate, bias = node.inputs[:5]
    x, beta = b.After(decay_input, dy) + bias, sigmoid(b.After(beta_input, dy))
    queries_and_keys = Columns(b.After(qkv, dy), 0, qkv.width - node.width)
    qk = RMSNorm(queries_and_keys, node.key_size, node.EPS / node.key_size)
    rate = exp(x * 0.0 + log_rate) * -1.0  # for each token
    log_decay = softplus(x) * rate

    joined = DeltaGradient(node, qk, log_decay, beta, dy)
    dlog_decay, dlog_beta = (Columns(joined, qkv.width + start, node.heads) for start in (0, node.heads))
    yield qkv, b.Widen(queries_and_keys, b.NormGradient(qk, Columns(joined, 0, qk.width)))
    yield qkv, b.Widen(Columns(qkv, qk.width, node.width), Columns(joined, qk.width, node.width))
    yield from ((each, dlog_decay * sigmoid(x) * rate) for each in (decay_input, bias))
    yield log_rate, dlog_decay * log_decay
    yield beta_input, dlog_beta - dlog_beta * beta


def _side_by_side(joined: Tensor, sources: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    start = 0
    for source in sources:
        yield source, Columns(joined, start, source.width)
        start += source.width


def _name(node: Tensor) -> str:
    if isinstance(node, Attention):
        return "attention without a causal mask"
    return node.function.removeprefix("safe_") if isinstance(node, Elementwise) else type(node).__name__
