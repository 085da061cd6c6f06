"""The GPU back end, which runs a graph as a list of WGSL dispatches."""

from collections import Counter
from collections.abc import Awaitable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jird.compiler.backend import Backend, Program
from jird.compiler.gpu_packer import GpuPacker
from jird.compiler.kernel import Dispatch, Memory, Scratch
from jird.compiler.layout import FusedWeight, Layout, Shard
from jird.compiler.linker import Launch, Linker
from jird.compiler.packer import Packer
from jird.compiler.tuning import Tuning
from jird.errors import DeviceError
from jird.graph import Array, Constant, Slot, Tensor, Weight
from jird.host.gpu import Gpu, Replay

HEAD_START = 60  # dispatches of a prefill that are submitted while the rest are encoded
RESIZE_GROUPS, ONE_GROUP_BYTES = 4, 128 << 20
TRANSFER_BYTES = 4 << 20  # of a weight at a time, which bounds temporaries and read-back buffers


class GpuBackend(Backend):
    gpu: Gpu
    static_shapes = True

    def __init__(self, gpu: Gpu, tuning: Tuning | None = None) -> None:
        super().__init__(tuning or Tuning.of(gpu.adapter))
        self.gpu, self.linker = gpu, Linker(gpu)
        self.shaders = self.linker.shaders
        self.users: Counter[Memory] = Counter()  # of each activation, how many programs bind it

    def allocate(self, layout: Layout) -> None:
        super().allocate(layout)
        for fused in layout.fused:
            for shard in self._shards(fused):
                self.linker.buffer(shard)

    def _shards(self, fused: FusedWeight) -> list[Shard]:
        """Kernels bind a vector whole."""
        return [fused.whole()] if fused.is_vector else fused.shards(self.tuning.binding_bytes)

    def _homes(self, weight: Weight) -> list[Shard]:
        return self._shards(self.layout[weight])

    def _bytes_of(self, memories: Collection[Memory]) -> int:
        if (largest := max(memory.nbytes for memory in memories)) > self.tuning.binding_bytes:
            raise DeviceError(
                f"Training needs a buffer of {largest:,} bytes, and this GPU binds at most "
                f"{self.tuning.binding_bytes:,}. Use a smaller batch, and more accumulation."
            )
        return sum(memory.nbytes for memory in memories)

    async def compile(self, outputs: Sequence[Tensor], parts: int = 1) -> Program:
        dispatches = self._lower(outputs)
        program = _GpuProgram(self, dispatches, parts)
        try:
            program.linked = await self.linker.link(dispatches)
        except BaseException:
            program.release()
            raise
        return program

    async def precompile(self, outputs: Sequence[Tensor]) -> None:
        dispatches = self._lowered[tuple(outputs), self.tuning] = self._lower(outputs)
        await self.linker.compile(dispatches)

    def packer(self, source_bytes: int, packed_bytes: int) -> Packer:
        return GpuPacker(self.linker, self._homes, self.filled, source_bytes, packed_bytes)

    def reserve(self, tensor: Slot | Weight, /) -> None:
        for memory in self._memories(tensor):
            self.linker.buffer(memory)
        if isinstance(tensor, Weight):
            self.filled.add(tensor)

    async def resize(self, pools: Sequence[Slot], count: int) -> None:
        """An old buffer and its successor exist together for a moment, so the pools go in a few groups."""
        groups = RESIZE_GROUPS if count * sum(pool.nbytes for pool in pools) > ONE_GROUP_BYTES else 1
        for group in (pools[first::groups] for first in range(min(groups, len(pools)))):
            buffers = {}
            try:
                for pool in group:
                    buffers[pool] = self.gpu.buffer(-(-count * pool.nbytes // pool.shape[0] // 16) * 16)
                await self.check()
            except BaseException:
                for buffer in buffers.values():
                    self.gpu.free(buffer)
                raise
            self.linker.replace(buffers)

    def free(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.linker.free(self._memories(tensor))
            if isinstance(tensor, Weight):
                self.filled.discard(tensor)

    def _memories(self, tensor: Tensor) -> Sequence[Memory]:
        return self._shards(self.layout.alone(tensor)) if isinstance(tensor, Weight) else [tensor]

    def write(self, slot: Slot | Constant, values: Array, start: int = 0) -> None:
        data = np.asarray(values, slot.dtype).tobytes()
        self.gpu.write(self.linker.buffer(slot), data, start * slot.dtype.itemsize)

    def read(self, tensor: Tensor, start: int, count: int) -> Awaitable[Array]:
        size = tensor.dtype.itemsize
        return self.gpu.read(
            self.linker.buffer(tensor.home or tensor), start * size, count * size, tensor.dtype
        )

    def write_weight(self, weight: Weight, values: Array) -> None:
        fused = self.layout.alone(weight)
        rows = np.asarray(values, np.float32).reshape(fused.rows, fused.width)
        for buffer, offset, piece in self._pieces(fused):
            padded = np.pad(rows[piece], ((0, 0), (0, fused.row_bytes // 4 - fused.width)))
            self.gpu.write(buffer, padded.tobytes(), offset)
        self.filled.add(weight)

    async def read_weight(self, weight: Weight) -> Array:
        fused = self.layout.alone(weight)
        rows = np.empty((fused.rows, fused.width), np.float32)
        for buffer, offset, piece in self._pieces(fused):
            count = piece.stop - piece.start
            padded = await self.gpu.read(buffer, offset, count * fused.row_bytes, np.float32)
            rows[piece] = padded.reshape(count, -1)[:, : fused.width]
        return rows.reshape(weight.shape)

    def _pieces(self, fused: FusedWeight) -> Iterator[tuple[Any, int, slice]]:
        """A buffer, an offset in it, and the weight's rows that lie there."""
        step = max(TRANSFER_BYTES // fused.row_bytes, 1)
        for shard in self._shards(fused):
            for row in range(0, shard.rows, step):
                rows = slice(shard.first + row, shard.first + min(row + step, shard.rows))
                yield self.linker.buffer(shard), row * fused.row_bytes, rows

    async def check(self) -> None:
        """After it has raised that memory ran out, the back end works again, without its newest buffers."""
        created = list(self.linker.unchecked)
        try:
            await self.gpu.check()
        except DeviceError:
            if self.gpu.recover():  # WebGPU does not say which allocation failed
                self.filled.difference_update(_weights(self.linker.unchecked))
                self.linker.free(list(self.linker.unchecked))
            raise
        self.linker.unchecked.difference_update(created)

    def release(self) -> None:
        """Frees this back end's buffers, and leaves the device open."""
        self.linker.release()
        self.filled.clear()

    def close(self) -> None:
        self.release()
        self.linker.pipelines.clear()
        self.gpu.close()


class _GpuProgram(Program):
    def __init__(self, backend: GpuBackend, dispatches: Sequence[Dispatch], parts: int) -> None:
        memories = dict.fromkeys(memory for each in dispatches for memory in each.memories)
        super().__init__(dict.fromkeys(_weights(memories)), backend.filled)
        self.backend, self.tuning = backend, backend.tuning
        self.activations = [
            m for m in memories if isinstance(m, Scratch) or (isinstance(m, Tensor) and m.inputs)
        ]
        backend.users.update(self.activations)
        # Some devices give wrong answers from a long submit, and a watchdog ends one that takes too long.
        self.submit = self.tuning.submit or (-(-len(dispatches) // parts) if parts > 1 else 0)
        self.splits = max((each.grid[1] for each in dispatches if each.context == "long"), default=0)
        self.linked: list[Launch] = []
        self.replays: dict[int, list[Replay]] = {}
        self.replacements = len(backend.linker.replaced)  # that its bind groups know of

    def _rebind(self) -> None:
        linker = self.backend.linker
        if stale := set(linker.replaced[self.replacements :]):
            self.linked = [
                each if stale.isdisjoint(each.dispatch.memories) else linker.bind(each.dispatch)
                for each in self.linked
            ]
            self.replays, self.replacements = {}, len(linker.replaced)

    def launches(self, keys: int | None = None) -> list[Launch]:
        self._rebind()
        splits = self.tuning.splits_for(keys)
        launches = []
        for dispatch, command in self.linked:
            if dispatch.context == "long" and splits:
                x, y, z = dispatch.grid
                grid = x, min(y, splits), z
                launches.append(Launch(dispatch._replace(grid=grid), command._replace(grid=grid)))
            elif dispatch.context in ("any", "long" if splits else "short"):
                launches.append(Launch(dispatch, command))
        return launches

    async def _run(self, times: int, keys: int | None) -> None:
        self._rebind()
        splits = min(self.tuning.splits_for(keys), self.splits)
        if splits not in self.replays:
            self.replays[splits] = self._replays(self.launches(keys))
        replays = self.replays[splits]
        if len(replays) == 1 and not self.submit:
            replays[0](times)
            return
        for replay in replays * times:
            replay(1)
            if self.submit:
                await self.backend.gpu.idle()

    def _replays(self, launches: Sequence[Launch]) -> list[Replay]:
        commands = [each.command for each in launches]
        if size := self.submit:
            parts = [commands[i : i + size] for i in range(0, len(commands), size)]
        elif len(commands) > HEAD_START and any("matmul" in each.dispatch.kernel.label for each in launches):
            parts = [commands[:HEAD_START], commands[HEAD_START:]]
        else:
            parts = [commands]
        return [self.backend.gpu.program(part) for part in parts]

    def release(self) -> None:
        users, activations, self.activations = self.backend.users, self.activations, []
        users -= Counter(activations)
        self.backend.linker.free(memory for memory in activations if memory not in users)


def _weights(memories: Iterable[Memory]) -> Iterator[Weight]:
    return (weight for memory in memories if isinstance(memory, Shard) for weight in memory.fused.weights)
