"""The CPU back end, which runs a graph by the NumPy meanings of its ops."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import cache
from time import monotonic, perf_counter

import numpy as np

from jird.compiler.backend import Backend, Program
from jird.compiler.kernel import Memory
from jird.compiler.layout import Shard
from jird.compiler.packer import Packer, Region, RegionSource, starts
from jird.compiler.tuning import Tuning
from jird.errors import DeviceError
from jird.graph import Array, Constant, Linear, Slot, Tensor, Weight, evaluate, in_order
from jird.graph.backward import AddProducts, InputGradient
from jird.graph.evaluate import schedule
from jird.graph.learning import PrepareUpdate
from jird.io.files import Bytes, to_bytes

TIME_SLICE = 0.1  # seconds for which NumPy works before it yields to timers
PAUSE = 0.003  # the least for which Pyodide sets a timer
UNPACKED_ROWS = 512  # at a time, which bounds NumPy's temporaries
# A matrix product can be interrupted after so much work, or so many tokens if that is more.
SLICE_FLOPS, SLICE_TOKENS = 250_000_000, 8


@cache
def numpy_flops() -> float:
    """NumPy's speed at a layer's products, forwards and backwards. In a browser it has no BLAS."""
    x, weight = np.ones((32, 512), np.float32), np.ones((1024, 512), np.float32)

    def seconds() -> float:
        start = perf_counter()
        (x @ weight.T) @ weight
        return max(perf_counter() - start, 1e-4)

    return 4 * len(x) * weight.size / min(seconds(), seconds())


class NumPyBackend(Backend):
    """NumPy computes in f32, so it keeps the f32 values that each format stands for, and fuses nothing."""

    static_shapes = False
    # If set, programs let other tasks run between their ops, and then call this, which may raise to end them.
    interrupt: Callable[[], None] | None = None

    def __init__(self) -> None:
        super().__init__(Tuning(chunk=64, speculates=False))
        self.memory: dict[Tensor, Array] = {}
        self.paused = monotonic()

    def array(self, tensor: Tensor) -> Array:
        if tensor not in self.memory:
            self.memory[tensor] = np.zeros(tensor.shape, tensor.dtype)
            if isinstance(tensor, Constant):
                self.memory[tensor][...] = tensor.value
        return self.memory[tensor]

    def _bytes_of(self, memories: Collection[Memory]) -> int:
        return sum(4 * m.rows * m.fused.width if isinstance(m, Shard) else m.nbytes for m in memories)

    async def compile(self, outputs: Sequence[Tensor], parts: int = 1) -> Program:
        nodes = in_order(outputs)
        for node in nodes:
            if isinstance(node, Slot) and not node.home:
                self.array(node)
        return _NumPyProgram(self, outputs, [node for node in nodes if isinstance(node, Weight)])

    def packer(self, source_bytes: int, packed_bytes: int) -> Packer:
        return _NumPyPacker(self)

    def reserve(self, tensor: Slot | Weight, /) -> None:
        self.array(tensor)
        if isinstance(tensor, Weight):
            self.filled.add(tensor)

    async def resize(self, pools: Sequence[Slot], count: int) -> None:
        for pool in pools:
            old = self.array(pool)[:count]
            try:
                self.memory[pool] = np.zeros((count, *pool.shape[1:]), pool.dtype)
            except MemoryError as error:
                raise DeviceError("Memory has run out. Use a smaller model or a shorter context.") from error
            self.memory[pool][: len(old)] = old

    def free(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.memory.pop(tensor, None)
            if isinstance(tensor, Weight):
                self.filled.discard(tensor)

    def write(self, slot: Slot | Constant, values: Array, start: int = 0) -> None:
        self.array(slot).reshape(-1)[start : start + values.size] = values.reshape(-1)

    def read(self, tensor: Tensor, start: int, count: int) -> Awaitable[Array]:
        """Until Pyodide's loop waits for a timer, its messages pile up, and an abort queues behind them."""
        values = self.memory[tensor].reshape(-1)[start : start + count].copy()
        if due := monotonic() - self.paused >= TIME_SLICE:
            self.paused = monotonic()
        return asyncio.ensure_future(asyncio.sleep(PAUSE if due else 0, values))

    def write_weight(self, weight: Weight, values: Array) -> None:
        self.array(weight)[...] = values
        self.filled.add(weight)

    async def read_weight(self, weight: Weight) -> Array:
        return self.array(weight).copy()

    async def check(self) -> None:
        """NumPy raises from the call that failed, so nothing is left to find."""

    def close(self) -> None:
        self.memory.clear()
        self.filled.clear()


class _NumPyProgram(Program):
    def __init__(self, backend: NumPyBackend, outputs: Sequence[Tensor], weights: list[Weight]) -> None:
        super().__init__(weights, backend.filled)
        self.backend, self.outputs = backend, outputs

    async def _run(self, times: int, keys: int | None) -> None:
        memory = self.backend.memory
        with np.errstate(all="ignore"):  # as on a GPU, an overflow shows in the result
            for _ in range(times):
                results = (
                    await self._in_slices() if self.backend.interrupt else evaluate(self.outputs, memory)
                )
                memory.update(zip(self.outputs, results, strict=True))

    async def _in_slices(self) -> list[Array]:
        """A training step can take minutes here. It may end at any point before it changes the weights."""
        values: dict[Tensor, Array] = {}
        updating = False
        for node in schedule(self.outputs, self.backend.memory, values):
            inputs = [values[source] for source in node.inputs]
            updating = updating or isinstance(node, PrepareUpdate)
            values[node] = node.compute(*inputs) if updating else await self._compute(node, inputs)
        return [values[output] for output in self.outputs]

    async def _compute(self, node: Tensor, inputs: list[Array]) -> Array:
        await self._yield()
        if not isinstance(node, Linear | InputGradient | AddProducts):
            return node.compute(*inputs)
        matrix, by_token = (0, (1, 2)) if isinstance(node, AddProducts) else (1, (0,))
        size = max(SLICE_FLOPS // (2 * inputs[matrix].size), SLICE_TOKENS)
        *leading, _ = inputs[by_token[0]].shape
        if (tokens := math.prod(leading)) <= size:
            return node.compute(*inputs)
        rows = {index: inputs[index].reshape(tokens, -1) for index in by_token}
        parts = []
        for first in range(0, tokens, size):
            part = [rows[i][first : first + size] if i in rows else each for i, each in enumerate(inputs)]
            parts.append(node.compute(*part))
            await self._yield()
        return parts[-1] if isinstance(node, AddProducts) else np.concatenate(parts).reshape(*leading, -1)

    async def _yield(self) -> None:
        backend = self.backend
        if backend.interrupt and monotonic() - backend.paused >= TIME_SLICE:
            await asyncio.sleep(PAUSE)
            backend.paused = monotonic()
            backend.interrupt()

    def release(self) -> None:
        self.backend.free(output for output in self.outputs if output.inputs)


class _NumPyPacker(Packer):
    def __init__(self, backend: NumPyBackend) -> None:
        super().__init__(backend.filled)
        self.backend = backend
        self.partial: dict[Weight, tuple[Constant | None, Array]] = {}  # matrices that arrive by columns

    async def pack(
        self, regions: Sequence[Region], sources: Sequence[RegionSource], data: Sequence[Bytes], keep: bool
    ) -> Bytes | None:
        buffers = [np.frombuffer(to_bytes(each), np.uint8) for each in data]
        packed = []
        for region, source in zip(regions, sources, strict=True):
            packed.append(source.pack([buffers[index][at : at + size] for index, at, size in source.extents]))
            if region.weight.on_device:
                self._place(region, packed[-1])
        return b"".join(words.tobytes() for words in packed) if keep else None

    async def place(self, regions: Sequence[Region], packed: Bytes) -> None:
        words = np.frombuffer(to_bytes(packed), np.uint32)
        for region, start in starts(regions):
            self._place(region, words[start : start + region.size].reshape(len(region.rows), -1))

    async def finish(self) -> None:
        while self.partial:
            weight, (order, words) = self.partial.popitem()
            format = weight.format
            for first in range(0, len(words), UNPACKED_ROWS):
                rows = words[first : first + UNPACKED_ROWS]
                if order:
                    codes = rows[:, : format.code_words(weight.width)]
                    codes[:] = format.pack_codes(
                        format.unpack_codes(codes, weight.width)[:, order.value.astype(int)]
                    )
                self.backend.array(weight)[first : first + len(rows)] = format.unpack(rows, weight.width)
        await super().finish()

    def _place(self, region: Region, words: Array) -> None:
        self._count(region)
        weight = region.weight
        if not weight.shape[1:]:
            values = words.view(np.float32)[:, 0]
        elif len(region.words) == (row_words := weight.format.row_words(weight.width)):
            values = weight.format.unpack(words, weight.width)
        else:
            if weight not in self.partial:
                self.partial[weight] = region.order, np.zeros((weight.shape[0], row_words), np.uint32)
            rows, columns = (slice(each.start, each.stop) for each in (region.rows, region.words))
            self.partial[weight][1][rows, columns] = words
            return
        self.backend.array(weight)[region.row_order.places(region.rows)] = values
