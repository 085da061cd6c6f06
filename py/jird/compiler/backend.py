"""What runs a graph: a back end, its programs, and the packer that fills its weights."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterable, Sequence
from typing import Literal

from jird.compiler.kernel import Dispatch, Memory
from jird.compiler.layout import Layout, LayoutError
from jird.compiler.linker import Launch
from jird.compiler.lowering import lower
from jird.compiler.packer import Packer
from jird.compiler.tuning import Tuning
from jird.graph import Array, Constant, Slot, Tensor, Weight
from jird.host import Gpu


class Program(ABC):
    """A compiled graph. It may be compiled while its weights arrive, and refuses to run without them."""

    def __init__(self, weights: Iterable[Weight], filled: Collection[Weight]) -> None:
        self._unchecked, self._filled = list(weights), filled

    async def __call__(self, times: int, keys: int | None = None) -> None:
        """Queues the graph a number of times. No sequence may be longer than `keys` after the last."""
        if missing := [weight.name for weight in self._unchecked if weight not in self._filled]:
            raise LayoutError(
                f"The program reads {len(missing)} weights that were never filled: {missing[:3]}."
            )
        self._unchecked = []
        await self._run(times, keys)

    def launches(self, keys: int | None = None) -> list[Launch]:
        """What one run gives a GPU to do."""
        return []

    @abstractmethod
    def release(self) -> None:
        """Frees the activations and the outputs that no other program uses. Slots and weights stay."""

    @abstractmethod
    async def _run(self, times: int, keys: int | None) -> None: ...


class Backend(ABC):
    """Writes, runs and reads take effect in the order of the calls."""

    gpu: Gpu | None = None
    static_shapes: bool
    """Whether each new shape of a graph costs a compilation, while padding costs nothing."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self.layout = Layout()
        self.filled: set[Weight] = set()
        self.shaders: dict[str, str] = {}  # the WGSL that it has generated or been given, by `Kernel.key`
        self._lowered: dict[tuple[tuple[Tensor, ...], Tuning], list[Dispatch]] = {}

    @property
    def on_gpu(self) -> bool:
        return self.gpu is not None

    @property
    def device(self) -> Literal["gpu", "cpu"]:
        return "gpu" if self.gpu else "cpu"

    @property
    def device_name(self) -> str:
        return self.gpu.adapter.name if self.gpu else "NumPy"

    @property
    def lost(self) -> bool:
        """Whether the device is gone, with all that was on it."""
        return bool(self.gpu and self.gpu.lost)

    async def drain(self, most: int) -> None:
        """Waits until at most so many reads are in flight."""
        if self.gpu:
            await self.gpu.drain(most)

    def allocate(self, layout: Layout) -> None:
        """Adds a model's weights, which then have to be filled. Call it before compiling for them."""
        placed = self.filled.union(*(each.weights for each in self.layout.fused))
        for fused in layout.fused:
            if moved := [each for each in fused.weights if each in placed and self.layout[each] != fused]:
                raise LayoutError(f"{moved[0].name} has another layout on this back end already.")
        self.layout = Layout(dict.fromkeys([*self.layout.fused, *layout.fused]))
        self._lowered.clear()

    def memory_bytes(self, *graphs: Sequence[Tensor]) -> int:
        """What the programs of these graphs would take, weights included. Nothing is allocated."""
        self._lowered = {(tuple(outputs), self.tuning): self._lower(outputs) for outputs in graphs}
        dispatches = (each for program in self._lowered.values() for each in program)
        return self._bytes_of({memory for each in dispatches for memory in each.memories})

    def _lower(self, outputs: Sequence[Tensor]) -> list[Dispatch]:
        return self._lowered.pop((tuple(outputs), self.tuning), None) or lower(
            outputs, self.tuning, self.layout
        )

    @abstractmethod
    def _bytes_of(self, memories: Collection[Memory]) -> int: ...

    @abstractmethod
    async def compile(self, outputs: Sequence[Tensor], parts: int = 1) -> Program:
        """A run that would hold a GPU for too long can go in `parts`, each of which is awaited."""

    async def precompile(self, outputs: Sequence[Tensor]) -> None:  # noqa: B027 (NumPy compiles nothing)
        """Does the slow part of `compile`. It allocates nothing, so it may go on while programs run."""

    @abstractmethod
    def packer(self, source_bytes: int, packed_bytes: int) -> Packer:
        """For pieces of up to so many bytes, before and after they are packed."""

    @abstractmethod
    def reserve(self, tensor: Slot | Weight, /) -> None:
        """Allocates zeros now. A weight that starts as zeros, such as a gradient, is thereby filled."""

    @abstractmethod
    async def resize(self, pools: Sequence[Slot], count: int) -> None:
        """Gives slots a first axis of `count`, and keeps their values. Their programs stay valid.

        If memory runs out, it raises DeviceError, and each slot has its old size or its new one.
        """

    @abstractmethod
    def free(self, tensors: Iterable[Tensor]) -> None:
        """Frees slots, tables, and weights that lie alone. Their programs must not run again."""

    @abstractmethod
    def write(self, slot: Slot | Constant, values: Array, start: int = 0) -> None:
        """Fills a slot or a table, from one of its elements on."""

    @abstractmethod
    def read(self, tensor: Tensor, start: int, count: int) -> Awaitable[Array]:
        """Elements of a slot, or of an output as its last run left it."""

    @abstractmethod
    def write_weight(self, weight: Weight, values: Array) -> None:
        """Fills an f32 weight that lies alone."""

    @abstractmethod
    async def read_weight(self, weight: Weight) -> Array:
        """The values of an f32 weight that lies alone."""

    @abstractmethod
    async def check(self) -> None:
        """Raises what went wrong on the device, if anything did."""

    @abstractmethod
    def close(self) -> None: ...
