"""The sequences on a device, and the memory that they share.

Keys and values are paged by the token: a sequence lists its rows, and those of a common prefix are in
several lists. Recurrent state and a window's ring cannot be cut back to a prefix. So a sequence that has them
owns a slot, and is of use to another only as a whole: it is a snapshot.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from jird.graph import Array, Cache, CopyState, Slot
from jird.layers.step import FIRST_ROWS, SNAPSHOTS, Step
from jird.runtime.lora import Lora
from jird.runtime.pool import Pool
from jird.runtime.prompt import Token
from jird.runtime.runner import ModelRunner
from jird.text.prefix import common_prefix_length

BLOCK = 256  # rows by which the caches grow, and the fewest that are evicted
MAX_IDLE = 16  # sequences and snapshots
# Idle sequences stop the rows' growth once those take so many bytes, and would hold so many of the longest.
IDLE_BYTES, IDLE_LONGEST = 1e9, 4
MIN_SHARED = 32  # tokens that a snapshot of a common prefix must save


class CacheFull(Exception):
    """The running sequences need more memory than there is, with every idle one evicted."""


@dataclass(eq=False)
class SequenceState:
    lora: Lora | None  # that computed it
    tokens: list[Token]  # all that are known
    length: int = 0  # that the device has been given: more than are known while it runs ahead
    rows: Array = field(default_factory=lambda: np.empty(0, np.int32))  # some may be for later tokens
    slot: int | None = None
    shared: bool = False  # a snapshot that other chats are likely to start with
    transient: bool = False  # a beam, which its search removes; it does not count toward MAX_IDLE
    sound: bool = True  # false during a step, and after one that failed


class KvCache:
    """Lives as long as the runner's back end. `room` is the most bytes that it may take."""

    def __init__(self, step: Step, runner: ModelRunner, room: int) -> None:
        self.step, self.runner, self.stateful = step, runner, bool(step.states)
        paged = [cache for cache in step.caches.values() if cache.paged]
        self.rows = Pool(runner.backend, paged, min(FIRST_ROWS, step.context), BLOCK)
        self.slots = Pool(runner.backend, list(step.states.values()), 1 + SNAPSHOTS, 1)
        self.running: list[SequenceState] = []
        self.idle: list[SequenceState] = []  # the least recently used first
        self._pair = Slot((2,), np.int32)
        self.copies = [CopyState(state, self._pair) for state in step.states.values()]
        self._divide(room)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.slots.nbytes

    async def allocate(self) -> None:
        for pool in (self.rows, self.slots):
            await pool.grow(0, min(pool.first, pool.most))

    async def limit(self, room: int) -> None:
        """Leaves memory to something else, and drops the idle sequences if need be. None may be running."""
        self.step.room = room
        self._divide(room)
        for pool in (self.rows, self.slots):
            if pool.slots and pool.capacity > pool.most:
                self.clear()
                pool.capacity, pool.free = 0, pool.free[:0]
        await self.allocate()

    def clear(self) -> None:
        self.idle.clear()

    def match(self, tokens: list[Token], lora: Lora | None) -> tuple[SequenceState | None, int, int]:
        """The sequence that has the most of these tokens to give, short of their last, and how many.

        The third value is the longest common prefix, which is more if no snapshot was taken there.
        """
        best, usable, common = None, 0, 0
        for other in (*reversed(self.idle), *self.running):
            if other.lora is lora:
                length = min(common_prefix_length(other.tokens, tokens), other.length, len(tokens) - 1)
                whole = length == other.length and other not in self.running
                if length > usable and (whole or not self.stateful):
                    best, usable = other, length
                common = max(common, length)
        return best, usable, common

    async def fork(
        self, source: SequenceState | None, length: int, tokens: list[Token], lora: Lora | None
    ) -> SequenceState:
        """Starts a sequence from the first tokens of another, with rows for the rest of its own."""
        sequence = SequenceState(lora, tokens, length)
        self.running.append(sequence)
        try:
            if source:
                sequence.rows = source.rows[:length]
                if self.stateful:
                    self.idle.append(self.idle.pop(self.idle.index(source)))
            if self.stateful:
                await self._give_slot(sequence, source)
            await self.reserve(sequence, len(tokens))
        except BaseException:
            self.running.remove(sequence)
            raise
        return sequence

    async def reserve(self, sequence: SequenceState, length: int, ahead: int = 0) -> None:
        """Gives a sequence rows for so many tokens and, unless it has some to spare, up to `ahead` more."""
        if (missing := length - len(sequence.rows)) >= 0:
            await self._make_free(self.rows, missing)
            sequence.rows = np.concatenate([sequence.rows, self.rows.take(missing + ahead)])

    async def snapshot(self, sequence: SequenceState, shared: bool) -> None:
        """Keeps the state of a running sequence as it is now, if there is room."""
        length = sequence.length
        copy = SequenceState(sequence.lora, sequence.tokens[:length], length, sequence.rows[:length])
        copy.shared = shared
        # Of a chat's earlier snapshots, the last one lets its last turn be edited.
        for older in sorted(self._prefixes(copy), key=lambda each: each.length)[:-1]:
            self.idle.remove(older)
        with suppress(CacheFull):
            await self._give_slot(copy, sequence)
            self._add_idle(copy)

    def release(self, sequence: SequenceState) -> None:
        """Ends a sequence's run. What it has computed stays for later requests, where that can be used."""
        self.running.remove(sequence)
        ran_ahead = sequence.length > len(sequence.tokens)
        if sequence.sound and sequence.length and not (self.stateful and ran_ahead):
            sequence.length = length = min(sequence.length, len(sequence.tokens))
            sequence.tokens, sequence.rows = sequence.tokens[:length], sequence.rows[:length]
            if not self.stateful and not sequence.transient:
                for prefix in self._prefixes(sequence):
                    self.idle.remove(prefix)
            self._add_idle(sequence)

    def discard(self, *sequences: SequenceState) -> None:
        """Drops those that are transient: now or, if they are running, when they are released."""
        for sequence in (each for each in sequences if each.transient):
            sequence.sound = False
            if sequence in self.idle:
                self.idle.remove(sequence)

    async def read(self, cache: Cache, sequence: SequenceState) -> Array:
        """A sequence's rows of one cache, as they are stored: all in order, or the ring of a window."""
        words, backend = cache.shape[-1], self.runner.backend
        if not cache.paged:
            size = cache.shape[1] * words
            return (await backend.read(cache, (sequence.slot or 0) * size, size)).reshape(-1, words)
        rows = sequence.rows[: sequence.length]
        runs = np.split(rows, 1 + np.flatnonzero(abs(np.diff(rows)) > BLOCK))
        reads = [backend.read(cache, int(run.min()) * words, (int(np.ptp(run)) + 1) * words) for run in runs]
        parts = [(await read).reshape(-1, words) for read in reads]
        return np.concatenate([part[run - run.min()] for part, run in zip(parts, runs, strict=True)])

    def _divide(self, room: int) -> None:
        """A whole context and the first snapshots come first. The pools share what is left."""
        first_slots = self.slots.first * self.slots.unit_bytes
        spare = max(room - first_slots - self.step.context * self.rows.unit_bytes, 0) // 2 * self.stateful
        self.slots.allow(first_slots + spare)
        self.rows.allow(room - first_slots - spare)
        if not self.rows.slots:  # every layer has a window or a state, so rows cost nothing
            self.rows.most = MAX_IDLE * self.step.context

    def _prefixes(self, sequence: SequenceState) -> list[SequenceState]:
        return [
            other
            for other in self.idle
            if other.lora is sequence.lora and not other.shared and not other.transient
            if other.length <= sequence.length
            and common_prefix_length(other.tokens, sequence.tokens) == other.length
        ]

    def _add_idle(self, sequence: SequenceState) -> None:
        self.idle.append(sequence)
        for oldest in [each for each in self.idle if not each.transient][:-MAX_IDLE]:
            self.idle.remove(oldest)

    async def _give_slot(self, sequence: SequenceState, source: SequenceState | None) -> None:
        """The source may be evicted for the slot, and its state is then still there to copy."""
        await self._make_free(self.slots, 1)
        slot = int(self.slots.take(1)[0])
        if source and source.slot != slot:
            await self.runner.run(self.copies, {self._pair: np.array([source.slot, slot])})
        sequence.slot = slot

    async def _make_free(self, pool: Pool, count: int) -> None:
        """Grows the pool, or else evicts."""

        def unused(sequences: list[SequenceState]) -> Array:
            if pool is self.rows:
                return pool.unused(each.rows for each in sequences)
            return pool.unused([np.array([each.slot for each in sequences if each.slot is not None], int)])

        while len(pool.free) < count:
            pool.free = unused(self.running + self.idle)
            if (missing := count - len(pool.free)) <= 0:
                break
            shortfall = count - len(unused(self.running + [each for each in self.idle if each.transient]))
            most = pool.most if shortfall > 0 else self._most_for_idle(pool)
            if pool is self.rows and pool.capacity + missing <= self.step.context:
                most = min(most, self.step.context)  # so that one chat takes no more than `estimate` says
            if await pool.grow(missing, most):
                continue
            if count > len(unused(self.running)):
                raise CacheFull
            self._evict(max(missing, BLOCK))

    def _most_for_idle(self, pool: Pool) -> int:
        """How far a pool may grow only so that idle sequences can stay: to half its bound, or not at all."""
        longest = max(len(each.tokens) for each in (*self.running, *self.idle))
        ample = pool is self.rows and pool.nbytes >= IDLE_BYTES and pool.capacity >= IDLE_LONGEST * longest
        return pool.capacity if ample else max(pool.most // 2, pool.first)

    def _evict(self, tokens: int) -> None:
        """Takes the end off the sequence that was used longest ago, whose start is the likelier to return."""
        oldest = self.idle.pop(0)
        if not self.stateful and (length := oldest.length - tokens) > 0:
            self.idle.insert(
                0, replace(oldest, tokens=oldest.tokens[:length], length=length, rows=oldest.rows[:length])
            )
