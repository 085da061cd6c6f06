"""What a scheduler learns of its device by timing results as they arrive. It leaves that for the next."""

from collections import deque
from time import perf_counter

from jird.graph.sampling import MAX_STEPS

BATCH_SIZES = (1, 2, 4, 8)
MAX_SUBMITS = 4  # of decoding steps in flight, and of prefill chunks
# Speculation has an account, in steps. It goes on while it has saved more of them than it has cost.
MAX_CREDIT, MAX_DEBT = 64, 32
ALLOWANCE = 0.02  # that each plain step pays in, so that speculation gets another try


class Pace:
    def __init__(self) -> None:
        self.rate = 0.0  # steps a second, lately
        self.batch = BATCH_SIZES[-1]  # the largest that has not failed to fit
        self.credit: float = MAX_CREDIT
        self.running_ahead = False  # whether the last result was of work that had more queued behind it
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=2 * MAX_SUBMITS + 1)  # (time, steps so far)
        self._timed = 3  # the arrivals that gave `rate`. Fewer would give a rougher one.
        self._last = 0.0  # when a result of any kind arrived
        self._disturbed = 0  # results still to come whose timing a draft may change

    @property
    def submits(self) -> int:
        """That may be in flight."""
        return 2 if self.rate < 10 else MAX_SUBMITS

    @property
    def steps(self) -> int:
        """In a submit. A fifth of a second of work hides the slowest read-back, and a stop wastes no more."""
        return min(max(round(self.rate / 5 / self.submits), 1), MAX_STEPS)

    @property
    def may_speculate(self) -> bool:
        return self.rate > 0 and self.credit > 0 and self.batch == BATCH_SIZES[-1]

    def note_draft(self) -> None:
        """A draft changes what is queued. Even one that is never checked holds steps back."""
        self._disturbed = 2 * MAX_SUBMITS

    def note_tokens(self, tokens: int) -> None:
        """Steps that ran ahead, or one that checked a draft, have given so many tokens to a sequence."""
        now, arrivals, saved = perf_counter(), self._arrivals, tokens * ALLOWANCE
        if self._disturbed:
            self._disturbed, saved = self._disturbed - 1, tokens - (now - self._last) * self.rate
            arrivals.clear()
        arrivals.append((now, arrivals[-1][1] + tokens if arrivals else 0))
        if len(arrivals) >= self._timed:
            self._timed = len(arrivals)
            self.rate = (arrivals[-1][1] - arrivals[0][1]) / max(now - arrivals[0][0], 1e-3)
        self.credit = min(max(self.credit + saved, -MAX_DEBT), MAX_CREDIT)
        self.running_ahead, self._last = True, now

    def note_pause(self) -> None:
        """Something else has arrived, or the work has ended."""
        self.running_ahead, self._last, self._disturbed = False, perf_counter(), 0
        self._arrivals.clear()
