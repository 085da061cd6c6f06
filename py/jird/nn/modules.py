"""The layers of `jird.nn`. Each holds its parameters, checks its input, and makes the families' own op."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from jird import graph
from jird.graph import learning
from jird.layers import AttentionConfig, Rotary
from jird.layers.attention import MAX_HEAD_DIM
from jird.layers.recurrent import MAX_KERNEL_SIZE
from jird.nn.tensor import Parameter, Tensor, activations
from jird.nn.trace import current, mistake, whole
from jird.weights import Config

EMBEDDING_STD = 0.1  # PyTorch's 1 is slow to unlearn, and far too large for a table that is the head too
FIRST_SITE = 1 << 20  # of nn.Dropout, past those that the `dropout` option uses


class Module:
    """A model, or a part of one. Its parameters are found in its attributes, also in lists and dicts."""

    def forward(self, *arguments: Any, **options: Any) -> Any:
        raise mistake(f"{type(self).__name__} has no `forward` method. Write one.")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        current()
        return self.forward(*arguments, **options)

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, by the name that it has in a saved model, such as `blocks.0.up.weight`."""
        seen: set[int] = set()

        def walk(value: object, name: str) -> Iterator[tuple[str, Parameter]]:
            if id(value) in seen:
                return
            seen.add(id(value))
            if isinstance(value, Parameter):
                yield name[1:], value
            members = vars(value) if isinstance(value, Module) else value
            if isinstance(members, Mapping | list | tuple):
                for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
                    yield from walk(member, f"{name}.{key}")

        return walk(self, "")

    def _weight(self, name: str, *shape: int) -> graph.Weight:
        """A layer's parameter, which the user may have replaced: to tie it, or to choose its first values."""
        parameter = getattr(self, name)
        if not isinstance(parameter, Parameter) or parameter.shape != shape:
            raise mistake(
                f"The {name} of this {type(self).__name__} must be a Parameter {list(shape)}, "
                f"and it is {parameter!r:.60}."
            )
        return parameter._node

    def _bias(self, width: int) -> graph.Weight | None:
        return None if vars(self)["bias"] is None else self._weight("bias", width)


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = inputs = whole("in_features", in_features)
        self.out_features = outputs = whole("out_features", out_features)
        self.weight = _uniform(inputs, outputs, inputs)
        self.bias = _uniform(inputs, outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        inputs, outputs = self.in_features, self.out_features
        node = activations(f"Linear({inputs}, {outputs})", x, inputs)
        node = graph.Linear(node, self._weight("weight", outputs, inputs), self._bias(outputs))
        return Tensor(node, "Linear", x, self.weight, self.bias)


class Embedding(Module):
    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self._shape = shape = whole("num_embeddings", num_embeddings), whole("embedding_dim", embedding_dim)
        self.weight = Parameter._sampled(shape, lambda random: random.normal(0, EMBEDDING_STD, shape))

    def forward(self, ids: Tensor) -> Tensor:
        self._weight("weight", *self._shape)
        return self.weight[ids]


class PositionEmbedding(Embedding):
    """A learned vector for each place in the context. Call it with the ids, and add it to their embedding."""

    def __init__(self, context: int, embedding_dim: int) -> None:
        super().__init__(whole("context", context), embedding_dim)

    def forward(self, ids: Tensor) -> Tensor:
        trace, (length, width) = current(), self._shape
        if length < trace.step.context:
            raise mistake(
                f"PositionEmbedding({length}, {width}) is too short for a context of {trace.step.context}. "
                f"Make it longer, or train with context={length}."
            )
        node = graph.Gather(self._weight("weight", length, width), trace.step.positions(trace.ids))
        return Tensor(node, "PositionEmbedding", self.weight)


class LayerNorm(Module):
    def __init__(self, width: int, eps: float = 1e-5, *, bias: bool = True) -> None:
        self.width, self.eps = whole("width", width), _fraction("eps", eps)
        self.weight, self.bias = Parameter(np.ones(width)), Parameter(np.zeros(width)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        node = activations(f"LayerNorm({self.width})", x, self.width)
        node = graph.LayerNorm(node, self._weight("weight", self.width), self._bias(self.width), self.eps)
        return Tensor(node, "LayerNorm", x, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(self, width: int, eps: float = 1e-6, elementwise_affine: bool = True) -> None:
        self.width, self.eps = whole("width", width), _fraction("eps", eps)
        self.weight = Parameter(np.ones(width)) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        activations(f"RMSNorm({self.width})", x, self.width)
        return self._each_head(x)

    def _each_head(self, x: Tensor) -> Tensor:
        gain = self.width if self.weight is None else self._weight("weight", self.width)
        return Tensor(graph.RMSNorm(x._node, gain, self.eps), "RMSNorm", x, self.weight, self.eps)


class Attention(Module):
    """Causal self-attention with its four projections. Generation keeps its keys and values in a cache.

    Groups of heads share `kv_heads` keys and values. With a `window`, a token sees that many in all.
    `qk_norm`, such as `nn.RMSNorm`, is called with a head's width to make the norms of the queries and keys.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        kv_heads: int | None = None,
        window: int | None = None,
        rope: bool = True,
        qk_norm: Callable[[int], RMSNorm] | None = None,
        bias: bool = False,
    ) -> None:
        width, heads = whole("width", width), whole("heads", heads)
        kv_heads = heads if kv_heads is None else whole("kv_heads", kv_heads)
        if width % (2 * heads) or (size := width // heads) > MAX_HEAD_DIM:
            raise mistake(
                f"A width of {width} does not make {heads} heads of an even width up to {MAX_HEAD_DIM}."
            )
        if heads % kv_heads:
            raise mistake(f"kv_heads must divide the {heads} heads, and {kv_heads} does not.")
        window = 0 if window is None else whole("window", window)
        self._config = AttentionConfig(
            width, heads, kv_heads, size, _rotary(size) if rope else None, 0, window
        )
        self.q_proj = Linear(width, width, bias)
        self.k_proj, self.v_proj = (Linear(width, kv_heads * size, bias) for _ in "kv")
        self.o_proj = Linear(width, width, bias)
        self.q_norm, self.k_norm = (qk_norm(size) if callable(qk_norm) else None for _ in "qk")
        if qk_norm and not (isinstance(self.q_norm, RMSNorm) and self.q_norm.width == size):
            raise mistake(f"qk_norm must make an RMSNorm({size}), as qk_norm=nn.RMSNorm does.")

    def forward(self, x: Tensor) -> Tensor:
        trace, config = current(), self._config
        name, shared = f"Attention({config.width})", config.num_kv_heads * config.head_dim
        activations(name, x, config.width)
        q, k, v = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        for projection, width in (q, config.width), (k, shared), (v, shared):
            activations(f"After its projections, {name}", projection, width)
        if self.q_norm and self.k_norm:
            q, k = self.q_norm._each_head(q), self.k_norm._each_head(k)
        step, key = trace.step, (self, trace.count(self))
        cached = config.update_kv_cache(key, config.apply_rope(k._node, step), v._node, step)
        node = config.attend(config.apply_rope(q._node, step), *cached)
        mixed = Tensor(node, "Attention", q, k, v, config.num_heads, config.window, bool(config.rotary))
        output: Tensor = self.o_proj(mixed)
        return output


class CausalConv1d(Module):
    """Mixes each channel with the same channel of the tokens before it: `kernel_size` tokens in all."""

    def __init__(self, width: int, kernel_size: int, bias: bool = True) -> None:
        self.width = width = whole("width", width)
        self.kernel_size = size = whole("kernel_size", kernel_size, 2, MAX_KERNEL_SIZE)
        self.weight, self.bias = _uniform(size, width, 1, size), _uniform(size, width) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        trace, width, size = current(), self.width, self.kernel_size
        node = activations(f"CausalConv1d({width}, {size})", x, width)
        state = trace.step.state((self, trace.count(self)), node, (size - 1, width))
        node = graph.ShortConvolution(node, self._weight("weight", width, 1, size), state)
        bias = self._bias(width)
        return Tensor(node + bias if bias else node, "CausalConv1d", x, self.weight, self.bias)


class Dropout(Module):
    """Acts in training steps alone: not in validation, and not when the model writes."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = _fraction("p", p)

    def forward(self, x: Tensor) -> Tensor:
        trace, node = current(), activations("Dropout", x)
        if not self.p:
            return x
        site = graph.Constant(np.array([FIRST_SITE + trace.count(Dropout)]))
        return Tensor(learning.Dropout(node, trace.feed, site, self.p, whole=False), "Dropout", x, self.p)


def _uniform(inputs: int, *shape: int) -> Parameter:
    """PyTorch's first weights, for a layer whose outputs each have so many inputs."""
    return Parameter._sampled(shape, lambda random: random.uniform(-1, 1, shape) * inputs**-0.5)


def _fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise mistake(f"{name} must be a number from 0 to below 1, not {value!r:.60}.")
    return float(value)


@cache
def _rotary(head_dim: int) -> Rotary:
    """Layers that share one share its table."""
    return Rotary.from_config(Config({}), head_dim)
