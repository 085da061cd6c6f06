"""The two ways to run a graph: by its NumPy meaning, or as a program of WGSL dispatches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, Protocol

import numpy as np

from jird.compiler.kernel import Dispatch, Kernel, Memory
from jird.compiler.lowering import lower
from jird.compiler.tuning import Tuning
from jird.errors import DeviceError
from jird.graph import Array, Constant, Slot, Tensor, evaluate, in_order
from jird.host import Command, Gpu
from jird.host.gpu import Replay

LEAD = 60  # dispatches
STINT = 0.1  # seconds for which NumPy works without a rest
REST = 0.003  # the least for which Pyodide sets a timer

Program = Callable[[int], Awaitable[None]]
"""Queues a graph to run a number of times."""


class Backend(Protocol):
    """Writes, runs and reads take effect in the order of the calls."""

    tuning: Tuning

    @property
    def lost(self) -> bool:
        """Whether the device is gone, with all that was on it."""

    async def compile(self, outputs: Sequence[Tensor], tuning: Tuning | None = None) -> Program: ...

    def reserve(self, slot: Slot, /) -> object:
        """Allocates a slot now, rather than when it is first used."""

    def write(self, slot: Slot | Constant, values: Array) -> None:
        """Fills the start of a slot or a table."""

    def read(self, tensor: Tensor, start: int, count: int) -> Awaitable[Array]:
        """Elements of a slot, or of an output as its last run left it."""

    async def check(self) -> None:
        """Raises what went wrong on the device, if anything did."""

    def close(self) -> None: ...


class NumPyBackend:
    lost = False

    def __init__(self) -> None:
        self.tuning = Tuning(chunk=64)
        self.memory: dict[Tensor, Array] = {}
        self.rested = monotonic()

    def array(self, tensor: Tensor) -> Array:
        if tensor not in self.memory:
            self.memory[tensor] = np.zeros(tensor.shape, tensor.dtype)
            if isinstance(tensor, Constant):
                self.memory[tensor][...] = tensor.value
        return self.memory[tensor]

    async def compile(self, outputs: Sequence[Tensor], tuning: Tuning | None = None) -> Program:
        for node in in_order(outputs):
            if isinstance(node, Slot):
                self.array(node)

        async def run(times: int) -> None:
            with np.errstate(all="ignore"):  # as on a GPU, an overflow shows in the result
                for _ in range(times):
                    self.memory.update(zip(outputs, evaluate(outputs, self.memory), strict=True))

        return run

    reserve = array

    def write(self, slot: Slot | Constant, values: Array) -> None:
        self.array(slot).reshape(-1)[: values.size] = values.reshape(-1)

    def read(self, tensor: Tensor, start: int, count: int) -> Awaitable[Array]:
        """Until Pyodide's loop waits for a timer, its messages pile up, and an abort queues behind them."""
        values = self.memory[tensor].reshape(-1)[start : start + count].copy()
        if tired := monotonic() - self.rested >= STINT:
            self.rested = monotonic()
        return asyncio.ensure_future(asyncio.sleep(REST if tired else 0, values))

    async def check(self) -> None:
        pass

    def close(self) -> None:
        self.memory.clear()


class GpuBackend:
    def __init__(self, gpu: Gpu, tuning: Tuning | None = None) -> None:
        self.gpu = gpu
        self.tuning = tuning or Tuning.of(gpu.adapter)
        self.buffers: dict[Memory, Any] = {}
        self.pipelines: dict[Kernel, Any] = {}

    @property
    def lost(self) -> bool:
        return self.gpu.lost

    def buffer(self, memory: Memory) -> Any:
        if memory not in self.buffers:
            if memory.nbytes > self.gpu.adapter.binding_bytes:
                raise DeviceError(
                    f"The model needs a buffer of {memory.nbytes:,} bytes, and this GPU binds at most "
                    f"{self.gpu.adapter.binding_bytes:,}. Ask for a shorter context."
                )
            self.buffers[memory] = self.gpu.buffer(-(-memory.nbytes // 16) * 16)
            if isinstance(memory, Constant):
                self.gpu.write(self.buffers[memory], memory.value.tobytes())
        return self.buffers[memory]

    async def compile(self, outputs: Sequence[Tensor], tuning: Tuning | None = None) -> Program:
        dispatches = lower(outputs, tuning or self.tuning)
        commands = await self.commands(dispatches)
        if size := self.tuning.submit:
            parts = [self.gpu.program(commands[i : i + size]) for i in range(0, len(commands), size)]
            return partial(self._run_in_parts, parts)
        if len(commands) > LEAD and any(each.kernel.name == "matmul" for each in dispatches):
            return partial(
                self._run_with_lead, self.gpu.program(commands[:LEAD]), self.gpu.program(commands[LEAD:])
            )
        return partial(self._run, self.gpu.program(commands))

    async def _run(self, replay: Replay, times: int) -> None:
        replay(times)

    async def _run_with_lead(self, lead: Replay, rest: Replay, times: int) -> None:
        """A prefill waits on nothing before it, so the GPU gets a start while the rest is encoded."""
        for part in [lead, rest] * times:
            part(1)

    async def _run_in_parts(self, parts: list[Replay], times: int) -> None:
        """For devices that give wrong answers from a long submit."""
        for part in parts * times:
            part(1)
            await self.gpu.idle()

    async def link(self, dispatches: Sequence[Dispatch]) -> Replay:
        return self.gpu.program(await self.commands(dispatches))

    async def commands(self, dispatches: Sequence[Dispatch]) -> list[Command]:
        """Builds the pipelines and buffers that the dispatches need."""
        kernels = [
            kernel for kernel in dict.fromkeys(d.kernel for d in dispatches) if kernel not in self.pipelines
        ]
        building = (self.gpu.pipeline(k.name, k.source(), [b.writable for b in k.bindings]) for k in kernels)
        self.pipelines.update(zip(kernels, await asyncio.gather(*building), strict=True))
        return [
            Command(self.pipelines[d.kernel], [self.buffer(m) for m in d.memories], d.grid)
            for d in dispatches
        ]

    reserve = buffer

    def write(self, slot: Slot | Constant, values: Array) -> None:
        self.gpu.write(self.buffer(slot), values.astype(slot.dtype).tobytes())

    def read(self, tensor: Tensor, start: int, count: int) -> Awaitable[Array]:
        size = tensor.dtype.itemsize
        return self.gpu.read(self.buffer(tensor.home or tensor), start * size, count * size, tensor.dtype)

    async def check(self) -> None:
        await self.gpu.check()

    def release(self) -> None:
        """Frees this back end's buffers, and leaves the device open."""
        while self.buffers:
            self.gpu.free(self.buffers.popitem()[1])

    def close(self) -> None:
        self.release()
        self.pipelines.clear()
        self.gpu.close()
