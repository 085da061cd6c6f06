"""The base of everything that runs on a back end: a decoder, an embedder, a vision encoder, a trainer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from jird.compiler import Backend, Program
from jird.errors import DeviceError, JirdError, RequestError
from jird.graph import Array, Constant, Slot, Tensor, in_order
from jird.together import shielded, together

T = TypeVar("T")
Input = TypeVar("Input", bound=Slot | Constant)
# A request that is aborted leaves reads in flight, each with a buffer. Past so many, the next request waits,
# or fast aborts would make buffers and queue work without bound.
MAX_ABANDONED_READS = 4
ProgramKey = tuple[Tensor, ...]


class ModelRunner(ABC):
    """Caches a network's programs, runs them, checks their results, and recovers from a lost device.

    A subclass traces the graphs and says what goes in and out. A request does its work inside `execute`.
    """

    output_name = "The model's outputs"  # for the error when they are not finite
    reload: Callable[[], Awaitable[None]] | None = None  # loads onto a new device; set by whoever loads

    def __init__(self) -> None:
        # A model may outlive an event loop, and a lock cannot.
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()
        self._needs_reload = False
        self.closed = False
        self.waiting = 0  # calls of `execute`, for the one that is under way to end

    @abstractmethod
    def required_graphs(self) -> Iterable[Sequence[Tensor]]:
        """The outputs of each graph that a first request needs. Other graphs are compiled on demand."""

    def submits(self, outputs: Sequence[Tensor]) -> int:
        """How many submits one run of a graph is split into."""
        return 1

    def allocate(self, backend: Backend) -> None:
        """Starts afresh on a back end, which has no weights yet."""
        self.backend = backend
        self.programs: dict[ProgramKey, Program] = {}
        self._unchecked: dict[ProgramKey, Program] = {}
        self._precompiling: dict[ProgramKey, asyncio.Future[None]] = {}

    async def compile(self) -> None:
        """Compiles the required graphs. The weights need not have arrived."""
        await self._compile(self.required_graphs())

    def write_own_weights(self) -> None:  # noqa: B027 (most have none)
        """Uploads the weights that are in no checkpoint, such as an adapter's."""

    def forget(self) -> None:  # noqa: B027 (most keep nothing)
        """Stops trusting what earlier requests left on the device."""

    def held_bytes(self) -> int:
        """The memory that it holds now and that its load plan does not fix, such as a KV cache."""
        return 0

    async def execute(self, work: Callable[[], Awaitable[T]], progress: Callable[[], int] = lambda: 0) -> T:
        """Does some work with the device to itself. If the device is lost, reloads and does it again.

        A second loss is final, unless `progress` has changed since the reload.
        """
        async with self._turn():
            reloaded_at = None
            while True:
                self.require_open()
                if self._needs_reload:
                    await self._reload()
                    reloaded_at = progress()
                try:
                    await self.wait(self.backend.drain(MAX_ABANDONED_READS))
                    return await work()
                except DeviceError:
                    self.forget()
                    self._needs_reload = self.backend.lost
                    if not self._needs_reload or reloaded_at == progress():
                        raise

    async def program(self, outputs: Sequence[Tensor]) -> Program:
        """The program of a graph, which is compiled once."""
        self.require_open()
        if (key := tuple(outputs)) not in self.programs:
            await self._compile([key])
        return self.programs[key]

    def precompile(self, outputs: Sequence[Tensor]) -> bool:
        """Starts on a graph's kernels, and does not wait. Returns whether `program` would be quick by now."""
        if (key := tuple(outputs)) not in self._precompiling:
            self._precompiling[key] = asyncio.ensure_future(self.backend.precompile(key))
            shielded(self._precompiling[key])  # `program` will raise the same error
        return self._precompiling[key].done()

    def release_programs(self, keep: Sequence[Tensor]) -> None:
        """Frees all programs with their activations, and whatever inputs the graph of `keep` lacks."""
        used = in_order(output for key in (*self.programs, *self._unchecked) for output in key)
        _release(self.programs)
        _release(self._unchecked)
        self._precompiling.clear()
        self.backend.free({node for node in used if not node.inputs}.difference(in_order(keep)))

    async def run(self, outputs: Sequence[Tensor], inputs: Mapping[Input, Array]) -> None:
        """Queues one run of a graph."""
        program = await self.program(outputs)
        for slot, values in inputs.items():
            self.backend.write(slot, values)
        await program(1)

    async def result(self, output: Tensor, count: int, check: bool = True) -> Array:
        """The first elements of an output, which must be finite. `check` costs a round trip to the device."""
        values = await self.wait(self.backend.read(output, 0, count))
        finite = np.isfinite(values).all()
        if check or not finite:
            await self.backend.check()
        if not finite:
            raise self.not_finite()
        return values

    async def wait(self, work: Awaitable[T]) -> T:
        """Awaits the device. If the model is closed meanwhile, that is the error."""
        try:
            return await work
        finally:
            self.require_open()

    def not_finite(self) -> JirdError:
        return DeviceError(
            f"{self.output_name} are not finite. The weights are damaged, or need a wider dtype."
        )

    def require_open(self) -> None:
        if self.closed:
            raise RequestError("This model is closed. Load it again to use it.")

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.programs.clear()
            self._unchecked.clear()
            self.backend.close()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        lock = self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())
        self.waiting += 1
        try:
            await lock.acquire()
        finally:
            self.waiting -= 1
        try:
            yield
        finally:
            lock.release()

    async def _compile(self, graphs: Iterable[Sequence[Tensor]]) -> None:
        """Compiles graphs side by side, so that the driver works on all their pipelines at once.

        A browser reports a failed allocation late, so a program is cached only after a check.
        """

        async def build(key: ProgramKey) -> None:
            if key not in self._unchecked:  # a cancelled request leaves its programs there for the next
                self._unchecked[key] = await self.backend.compile(key, self.submits(key))

        keys = [key for key in map(tuple, graphs) if key not in self.programs]
        try:
            await self.wait(together(*map(build, keys)))
            await self.wait(self.backend.check())
        except DeviceError:
            _release(self._unchecked)
            raise
        self.programs |= {key: self._unchecked.pop(key) for key in keys}

    async def _reload(self) -> None:
        assert self.reload
        self.backend.close()
        try:
            await self.wait(self.reload())
        finally:
            if self.closed:  # while the new device was being opened
                self.backend.close()
        self._needs_reload = False


def _release(programs: dict[ProgramKey, Program]) -> None:
    while programs:
        programs.popitem()[1].release()
