"""The little of WebGPU that Jird uses, in the terms that both hosts share."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jird.errors import DeviceError
from jird.io.files import Bytes, to_bytes
from jird.together import shielded

T = TypeVar("T")

MAP_READ, COPY_SRC, COPY_DST, STORAGE, QUERY_RESOLVE = 0x1, 0x4, 0x8, 0x80, 0x200
COMPUTE_STAGE = 0x4
LARGEST_WORKGROUP = 32 << 10  # bytes of workgroup memory that any kernel wants
CLOCK_STEP = 1e-3  # seconds: Safari's wall clock may read a shorter time as zero
LARGEST_BINDING = 1 << 30  # larger ones gain nothing, and some drivers mishandle them


class MatrixUnit(NamedTuple):
    """A kind of subgroup matrix: [m, k] times [k, n], with sums in f32."""

    half: bool  # whether the factors are f16, or else f32
    m: int
    n: int
    k: int
    lanes: int  # of the widest subgroup


@dataclass(frozen=True)
class AdapterInfo:
    name: str
    software: bool
    binding_bytes: int
    workgroup_bytes: int
    subgroup: int  # the least size of a subgroup; 1 without the feature
    timestamps: bool
    details: dict[str, Any]  # what the adapter says of itself, for reports
    f16: bool = False
    matrix_unit: MatrixUnit | None = None


class Command(NamedTuple):
    pipeline: Any
    bind_group: Any
    grid: tuple[int, int, int]


class Replay(Protocol):
    def __call__(self, times: int, timed: bool = False) -> None:
        """Submits a list of commands some number of times, in one compute pass."""


class Gpu(ABC):
    """One device and its queue. Closing it frees everything that was made on it."""

    def __init__(self, adapter: AdapterInfo) -> None:
        self.adapter = adapter
        self.allocated = 0  # bytes
        self.lost = False  # as `check` last found it
        self.timestamps = adapter.timestamps  # until they turn out not to work
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()
        # Read-back buffers are kept for reuse: Safari crashes when buffers are made and dropped in a loop.
        self._idle: dict[int, list[Any]] = defaultdict(list)
        self._reading: set[asyncio.Future[Any]] = set()
        self._query_buffer: Any = None

    @property
    def exclusive(self) -> asyncio.Lock:
        """Held by an upload for each piece, and by the tuner while it times. Each event loop has its own."""
        return self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())

    def buffer(self, size: int, usage: int = STORAGE | COPY_SRC | COPY_DST) -> Any:
        buffer = self._create_buffer(size, usage)
        self.allocated += size
        return buffer

    def free(self, buffer: Any) -> None:
        self.allocated -= buffer.size
        buffer.destroy()

    def read(self, buffer: Any, offset: int, size: int, dtype: DTypeLike) -> "asyncio.Future[NDArray[Any]]":
        """Queues the copy at once, so the result is the buffer as it stands after the work queued so far."""
        return self._read(buffer, offset, size, lambda data: np.frombuffer(to_bytes(data), dtype))

    def read_bytes(self, buffer: Any, size: int) -> "asyncio.Future[Bytes]":
        """Like `read`, but the bytes stay out of the wasm heap."""
        return self._read(buffer, 0, size, lambda data: data)

    def _read(
        self, buffer: Any, offset: int, size: int, convert: Callable[[Bytes], T]
    ) -> "asyncio.Future[T]":
        capacity = max(1 << (size - 1).bit_length(), 256)
        idle = self._idle[capacity]
        staging = idle.pop() if idle else self.buffer(capacity, MAP_READ | COPY_DST)
        mapped = self._copy_and_map(buffer, offset, staging, size)

        async def collect() -> T:
            try:
                await mapped
                data = self._unmap(staging, size)
            except asyncio.CancelledError:  # the event loop is ending
                self.free(staging)
                raise
            except Exception as error:
                await self.check()
                # A sound device does not refuse to map, and may be slow to say that it is gone.
                self.lost = True
                raise DeviceError(f"Reading from the GPU failed ({error}). Load the model again.") from error
            idle.append(staging)
            return convert(data)

        # A reader that is cancelled leaves the read to finish, so that its buffer is used again.
        reading = asyncio.ensure_future(collect())
        self._reading.add(reading)
        reading.add_done_callback(self._reading.discard)
        return shielded(reading)

    def _small_buffer(self) -> Any:
        """It takes timestamps, and reading it is a way to wait."""
        self._query_buffer = self._query_buffer or self.buffer(16, QUERY_RESOLVE | COPY_SRC)
        return self._query_buffer

    async def drain(self, most: int) -> None:
        """Waits until at most so many reads are in flight."""
        while len(self._reading) > most:
            await asyncio.wait(self._reading, return_when=asyncio.FIRST_COMPLETED)

    async def idle(self) -> None:
        """Waits for the work that is queued."""
        await self.read(self._small_buffer(), 0, 4, np.uint32)

    async def seconds(self, replay: Replay, times: int) -> float:
        """How long the GPU takes. Without timestamp queries, that includes the submit and the wait."""
        if self.timestamps:
            submitted = time.perf_counter()
            replay(times, timed=True)
            self._resolve_timestamps(self._small_buffer())
            start, end = await self.read(self._small_buffer(), 0, 16, np.int64)
            if 0 < start < end:
                return int(end - start) / 1e9
            # Metal may give zeros. Equal readings are of a pass shorter than the timer's step.
            self.timestamps = bool(0 < start == end)
            if self.timestamps:
                return max(time.perf_counter() - submitted, CLOCK_STEP)
        await self.idle()
        submitted = time.perf_counter()
        replay(times)
        await self.idle()
        return max(time.perf_counter() - submitted, CLOCK_STEP)

    @abstractmethod
    def write(self, buffer: Any, data: Bytes, offset: int = 0) -> None:
        """The offset is a multiple of four, and the data is padded to one. An ArrayBuffer is used up."""

    @abstractmethod
    def copy(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Copies each first buffer into the second, as far as both reach."""

    @abstractmethod
    async def pipeline(self, label: str, source: str, writable: Sequence[bool]) -> Any:
        """Compiles a kernel that binds one storage buffer for each item of `writable`."""

    @abstractmethod
    def bind(self, pipeline: Any, buffers: Sequence[Any], grid: tuple[int, int, int]) -> Command: ...

    @abstractmethod
    def program(self, commands: Sequence[Command]) -> Replay: ...

    @abstractmethod
    async def check(self) -> None:
        """Raises DeviceError if an allocation or a command has failed, or the device is lost."""

    def recover(self) -> bool:
        """Forgets a failure that `check` found, if it was only for want of memory. Returns whether it was."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _create_buffer(self, size: int, usage: int) -> Any: ...

    @abstractmethod
    def _resolve_timestamps(self, buffer: Any) -> None:
        """Copies the start and the end of the last timed pass."""

    @abstractmethod
    def _copy_and_map(self, buffer: Any, offset: int, staging: Any, size: int) -> Awaitable[object]: ...

    @abstractmethod
    def _unmap(self, staging: Any, size: int) -> Bytes:
        """The mapped bytes."""


def layout_entries(writable: Sequence[bool]) -> list[dict[str, object]]:
    return [
        {
            "binding": index,
            "visibility": COMPUTE_STAGE,
            "buffer": {"type": "storage" if w else "read-only-storage"},
        }
        for index, w in enumerate(writable)
    ]
