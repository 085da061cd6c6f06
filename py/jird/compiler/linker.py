"""Makes and keeps the buffers and the pipelines that dispatches need on a device."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jird.compiler.kernel import Dispatch, Kernel, Memory
from jird.errors import DeviceError
from jird.graph import Constant
from jird.host import Command, Gpu
from jird.together import shielded


class Launch(NamedTuple):
    """A dispatch, and the command that runs it on a device."""

    dispatch: Dispatch
    command: Command


class Linker:
    """Binds dispatches to a device. It makes each buffer and each pipeline once."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.shaders: dict[str, str] = {}  # generated WGSL, by `Kernel.key`
        self.buffers: dict[Memory, Any] = {}
        self.unchecked: set[Memory] = set()  # a browser reports a failed allocation only when it is asked
        self.replaced: list[Memory] = []  # each time that one has got another buffer
        self.pipelines: dict[Kernel, Any] = {}
        self._compiling: dict[Kernel, asyncio.Future[None]] = {}

    def buffer(self, memory: Memory) -> Any:
        if memory not in self.buffers:
            if (nbytes := memory.nbytes) > self.gpu.adapter.binding_bytes:
                raise DeviceError(
                    f"The model needs a buffer of {nbytes:,} bytes, and this GPU binds at most "
                    f"{self.gpu.adapter.binding_bytes:,}. Ask for a shorter context."
                )
            self.buffers[memory] = self.gpu.buffer(-(-nbytes // 16) * 16)
            self.unchecked.add(memory)
            if isinstance(memory, Constant):
                self.gpu.write(self.buffers[memory], memory.value.tobytes())
        return self.buffers[memory]

    def free(self, memories: Iterable[Memory]) -> None:
        for memory in memories:
            if memory in self.buffers:
                self.gpu.free(self.buffers.pop(memory))
                self.unchecked.discard(memory)

    def replace(self, buffers: Mapping[Any, Any]) -> None:
        """Moves memories into new buffers. Their dispatches have to be bound again."""
        old = [memory for memory in buffers if memory in self.buffers]
        self.gpu.copy([(self.buffers[memory], buffers[memory]) for memory in old])
        self.free(old)
        self.buffers.update(buffers)
        self.replaced += old

    def release(self) -> None:
        self.free(list(self.buffers))

    async def compile(self, dispatches: Sequence[Dispatch]) -> None:
        """Compiles all the new kernels at once."""
        kernels = dict.fromkeys(each.kernel for each in dispatches)
        await asyncio.gather(*(self._pipeline(kernel) for kernel in kernels if kernel not in self.pipelines))

    async def link(self, dispatches: Sequence[Dispatch]) -> list[Launch]:
        await self.compile(dispatches)
        return [self.bind(each) for each in dispatches]

    def bind(self, dispatch: Dispatch) -> Launch:
        buffers = [self.buffer(memory) for memory in dispatch.memories]
        return Launch(dispatch, self.gpu.bind(self.pipelines[dispatch.kernel], buffers, dispatch.grid))

    def _pipeline(self, kernel: Kernel) -> "asyncio.Future[None]":
        """Programs that are linked at the same time wait for one compilation of a kernel that they share."""

        async def compile() -> None:
            writable = [binding.writable for binding in kernel.bindings]
            if (key := kernel.key) not in self.shaders:
                self.shaders[key] = kernel.source()
            self.pipelines[kernel] = await self.gpu.pipeline(kernel.label, self.shaders[key], writable)

        if kernel not in self._compiling:
            self._compiling[kernel] = asyncio.ensure_future(compile())
            self._compiling[kernel].add_done_callback(lambda _: self._compiling.pop(kernel))
        return shielded(self._compiling[kernel])
