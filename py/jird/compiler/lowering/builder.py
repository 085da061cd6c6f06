"""What every lowering needs: where each tensor lies, and a list to add dispatches to."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from jird.compiler.banks import Bank
from jird.compiler.fusion import Map
from jird.compiler.kernel import Dispatch, Memory, Scratch, View, Work, dispatch
from jird.compiler.tuning import Tuning
from jird.graph import Cache, Sample, Slot, Store, Tensor, Weight

THREADS = 64  # in a workgroup of the kernels that have no better reason
Operands = dict[str, View | Memory | None]


def ceil(count: int, size: int) -> int:
    return -(-count // size)


def home(tensor: Tensor) -> Tensor:
    """The tensor whose memory holds this one's value. An op that keeps state has its slot's."""
    if isinstance(tensor, Store):
        return tensor.cache
    return tensor.inputs[-1] if isinstance(tensor, Sample) else tensor


class Builder:
    def __init__(self, outputs: Sequence[Tensor], tuning: Tuning) -> None:
        self.outputs = set(outputs)
        self.tuning = tuning
        self.views: dict[Tensor, View] = {}
        self.dispatches: list[Dispatch] = []

    def view(self, tensor: Tensor, span: int = 0) -> View:
        if tensor not in self.views:
            memory: Memory = home(tensor)
            encoding = memory.encoding if isinstance(memory, Cache) else "f32"
            if isinstance(tensor, Weight):
                memory = Bank((tensor,)).whole()
            elif tensor.inputs and tensor not in self.outputs and not isinstance(memory, Slot):
                memory = Scratch(tensor.nbytes)
            self.views[tensor] = View(memory, tensor.width, tensor.shape[-1], encoding=encoding)
        return self.views[tensor]._replace(span=span)

    def team(self, shares: int) -> int:
        """How many threads divide `shares` pieces of work: a power of two."""
        return min(self.tuning.team, 1 << (shares - 1).bit_length())

    def formula(self, tree: Map, operands: Operands, given: Sequence[Tensor] = ()) -> str:
        """The tree as WGSL. `given` are at hand as y0 and y1; what else it reads is added to `operands`."""
        text = {tensor: f"y{index}" for index, tensor in enumerate(given)}
        for index, tensor in enumerate(x for x in tree.operands if x not in given):
            operands[f"operand{index}"] = self.view(tensor)
            text[tensor] = f"operand{index}_at(at, column)"
        for op in reversed(tree.nodes):
            text[op] = f"{op.function}({', '.join(text[x] for x in op.inputs)})"
        return text[tree.nodes[0]]

    def emit(
        self,
        name: str,
        over: Tensor,
        grid: tuple[int, int],
        operands: Operands,
        constants: dict[str, Hashable],
        writes: Collection[str] = ("out",),
        work: Work | None = None,
    ) -> None:
        """Adds a kernel that works on the tokens of `over`. The batch is the third axis of every grid."""
        batch, tokens = over.shape[:2]
        operands.setdefault("cursors", over.cursor if tokens > 1 else None)
        each = dispatch(name, (*grid, batch), operands, writes, tokens=tokens, **constants)
        self.dispatches.append(replace(each, work=work or Work(2 * over.nbytes)))
