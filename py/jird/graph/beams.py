"""Choosing a beam search's next beams, as an op, so that one step can feed the next without the host."""

from collections.abc import Collection, Sequence

import numpy as np

from jird.graph.sampling import MAX_STEPS, Sample
from jird.graph.tensor import Array, PagedCursor, Slot, Tensor

MAX_STOP_IDS = 15


class SelectBeams(Tensor):
    """Follows a sampler that reports alternatives. Each sequence of its batch is a beam, all of one length.

    The best of their alternatives that are no stop tokens replace them, best first. Each gets its parent's
    page table, and keeps its own rows for the tokens to come. In plane 1 of the sampler's results, which are
    this op's value, it leaves its token and its parent's place.
    """

    def __init__(self, sample: Sample) -> None:
        _, cursor, next_ids, *_ = sample.inputs
        self.state = Slot((1 + MAX_STOP_IDS + cursor.shape[0],), np.int32)
        super().__init__(sample.shape, sample, cursor, next_ids, self.state)
        self.home, self.dtype = sample.home, sample.dtype

    @staticmethod
    def pack(shared: int, stop_ids: Collection[int], scores: Sequence[float]) -> Array:
        """The `state`: how many tokens the beams have in common, the stop tokens, and each beam's score."""
        header = [shared, *stop_ids, *[Sample.FAILED] * (MAX_STOP_IDS - len(stop_ids))]
        return np.concatenate([np.array(header, np.int32), np.array(scores, np.float32).view(np.int32)])

    def compute(self, results: Array, cursor: Array, next_ids: Array, state: Array) -> Array:
        stop_ids, scores = state[1 : 1 + MAX_STOP_IDS], state[1 + MAX_STOP_IDS :].view(np.float32)
        width, position = np.count_nonzero(cursor[:, 1]), cursor[0, 0]
        planes = results[:, :width, position % MAX_STEPS]
        tokens, bits = planes[2 : 2 + width + np.count_nonzero(stop_ids >= 0)].T  # each [beam, rank]
        totals = np.where(np.isin(tokens, stop_ids), -np.inf, scores[:width, None] + bits.view(np.float32))
        best = np.unravel_index(np.argsort(-totals, axis=None, kind="stable")[:width], totals.shape)
        tables = cursor[:width, PagedCursor.HEADER :][:, state[0] : position]
        tables[:], scores[:width], next_ids[:width, 0] = tables[best[0]], totals[best], tokens[best]
        planes[1] = np.c_[tokens[best], best[0].astype(np.float32).view(np.int32)]
        return results
