"""What every lowering needs: where each tensor lies, and a list to add dispatches to."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from jird.compiler.fusion import Map
from jird.compiler.kernel import Context, Dispatch, Memory, Scratch, View, Work, dispatch
from jird.compiler.layout import Layout, Shard
from jird.compiler.tuning import Tuning
from jird.graph import Cache, Permute, RMSNorm, Scalar, Slot, Tensor, Weight

THREADS = 64  # in a workgroup of the kernels that have no better reason
Operands = dict[str, View | Memory | None]


def ceil(count: int, size: int) -> int:
    return -(-count // size)


Rule = Callable[["Builder", Any], None]
R = TypeVar("R", bound=Rule)
RULES: dict[type, Rule] = {}


def lowers(*kinds: type) -> Callable[[R], R]:
    """Marks the function that turns these ops, or these groups of ops, into dispatches."""

    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


class Builder:
    def __init__(self, outputs: Sequence[Tensor], tuning: Tuning, layout: Layout) -> None:
        self.outputs = set(outputs)
        self.tuning, self.layout = tuning, layout
        self.views: dict[Tensor, View] = {}
        self.epilogues: dict[Tensor, Map] = {}
        self.dispatches: list[Dispatch] = []

    def view(self, tensor: Tensor, span: int = 0) -> View:
        if tensor not in self.views:
            memory: Memory = tensor.home or tensor
            encoding = (
                memory.encoding if isinstance(memory, Cache) else "half" if tensor.dtype == "f2" else "f32"
            )
            if isinstance(tensor, Weight):
                memory = self.layout.alone(tensor).whole()
            elif tensor.inputs and tensor not in self.outputs and not isinstance(memory, Slot):
                memory = Scratch(tensor.nbytes)
            self.views[tensor] = View(memory, tensor.width, tensor.shape[-1], encoding=encoding)
        view = self.views[tensor]
        return view if view.span == span else view._replace(span=span)

    def shards(self, weight: Weight) -> list[Shard]:
        """The shards of a weight that lies alone."""
        return self.layout.alone(weight).shards(self.tuning.binding_bytes)

    def gain(self, norm: RMSNorm | None) -> View | None:
        return self.view(norm.gain)._replace(plus=norm.offset) if norm and norm.gain else None

    def lanes(self, pieces: int) -> int:
        """How many threads divide so many pieces of a row's work: a power of two."""
        return min(self.tuning.lanes_per_row, 1 << (pieces - 1).bit_length())

    def formula(
        self, tree: Map, operands: Operands, given: Sequence[Tensor] = (), prefix: str = "operand"
    ) -> str:
        """The tree as WGSL. `given` are at hand as y0 and y1; what else it reads is added to `operands`."""
        text = {tensor: f"y{index}" for index, tensor in enumerate(given)}
        names = {x: f"{prefix}{i}" for i, x in enumerate(x for x in tree.operands if x not in given)}
        for tensor, name in names.items():
            operands[name] = self.view(tensor)
            row, column = "at" if tensor.shape[1:] else "0u", "column" if tensor.width > 1 else "0u"
            text[tensor] = f"{name}_at({row}, {column})"
        for op in reversed(tree.nodes):
            text |= {x: f"{x.value[0]:.9e}f" for x in op.inputs if isinstance(x, Scalar)}
            if isinstance(op, Permute):
                text[op] = f"{names[op.x]}_at(at, u32({names[op.order]}_at(0u, column)))"
            else:
                text[op] = f"{op.function}({', '.join(text[x] for x in op.inputs)})"
        return text[tree.nodes[0]]

    def epilogue(self, node: Tensor, operands: Operands, span: int = 0) -> str:
        """Binds `out` for an op that takes an epilogue. Returns the formula of wgsl/common/epilogue.wgsl."""
        epilogue = self.epilogues.get(node)
        operands["out"] = self.view(epilogue.nodes[0] if epilogue else node, span)
        return self.formula(epilogue, operands, [node]) if epilogue else "y0"

    def emit(
        self,
        name: str,
        over: Tensor,
        grid: tuple[int, int],
        operands: Operands,
        constants: dict[str, Hashable],
        writes: Collection[str] = ("out",),
        work: Work | None = None,
        context: Context = "any",
    ) -> None:
        """Adds a kernel that works on the tokens of `over`. The batch is the third axis of every grid."""
        batch, tokens = over.shape[:2]
        operands.setdefault("cursors", over.cursor if tokens > 1 else None)
        self.launch(
            name,
            (*grid, batch),
            operands,
            constants | {"tokens": tokens},
            writes,
            work or Work(2 * over.nbytes),
            context,
        )

    def launch(
        self,
        name: str,
        grid: tuple[int, int, int],
        operands: Operands,
        constants: dict[str, Hashable],
        writes: Collection[str] = ("out",),
        work: Work | None = None,
        context: Context = "any",
    ) -> None:
        """Adds a kernel with any grid."""
        each = dispatch(name, grid, operands, writes, **{"tokens": 0} | constants)
        self.dispatches.append(each._replace(work=work or Work(), context=context))
