"""Memory that sequences share and that grows with use: the rows of the KV caches, or the recurrent states."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jird.compiler import Backend
from jird.errors import DeviceError
from jird.graph import Array, Slot

# Growing takes as long as a short prefill, so a pool under so many bytes grows by so large a factor.
GROWTH = ((64e6, 4), (1e9, 2), (math.inf, 1.5))


class Pool:
    """Hands out indices into the first axis of some slots, one for each layer that has such a slot.

    Nothing is given back. When the free indices run out, the pool's owner says which are still in use.
    """

    def __init__(self, backend: Backend, slots: Sequence[Slot], first: int, block: int) -> None:
        """The pool starts with `first` indices, and grows by whole `block`s."""
        self.backend, self.slots, self.first, self.block = backend, slots, first, block
        self.unit_bytes = sum(slot.nbytes for slot in slots)
        self.capacity, self.most = 0, first
        self.free: Array = np.empty(0, np.int32)

    @property
    def nbytes(self) -> int:
        return self.capacity * self.unit_bytes

    def allow(self, nbytes: int) -> None:
        """Sets the most that the pool may grow to."""
        self.most = nbytes // max(self.unit_bytes, 1)
        if self.backend.on_gpu and self.slots:
            largest = max(slot.nbytes for slot in self.slots)
            self.most = min(self.most, self.backend.tuning.binding_bytes // largest)

    def take(self, count: int) -> Array:
        taken, self.free = self.free[:count], self.free[count:]
        return taken

    def unused(self, used: Iterable[Array]) -> Array:
        free = np.ones(self.capacity, bool)
        for indices in used:
            free[indices] = False
        return np.flatnonzero(free).astype(np.int32)

    async def grow(self, missing: int, most: int) -> bool:
        """Returns whether it has grown at all."""
        needed = self.capacity + missing
        factor = next(factor for nbytes, factor in GROWTH if self.nbytes < nbytes)
        wanted = max(needed * 5 // 4, int(self.capacity * factor)) if needed > self.first else self.first
        capacity = min(wanted if wanted == self.first else wanted + -wanted % self.block, most)
        if capacity <= self.capacity:
            return False
        try:
            await self.backend.resize(self.slots, capacity)
        except DeviceError:
            if self.backend.lost or not self.capacity:
                raise
            # The device is full. Only the bare need is worth another try.
            self.most = needed if needed < capacity else self.capacity
            return await self.grow(missing, self.most)
        self.capacity = capacity
        return True
