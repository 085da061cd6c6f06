"""One run of tokens that a caller wants from the scheduler."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from jird.graph import Sampling
from jird.results import Report, unreported
from jird.runtime.kv_cache import SequenceState
from jird.runtime.logits_processor import LogitsProcessor
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt, Row
from jird.runtime.prompt_lookup import PromptLookup
from jird.together import abandon


@dataclass(eq=False)
class Decoding:
    """Up to `count` tokens after a prompt and those `generated` before. They go to the processor."""

    prompt: Prompt
    generated: Sequence[int]
    count: int
    sampling: Sampling
    processor: LogitsProcessor
    lora: Lora | None = None
    report: Report = unreported  # hears of a long prefill
    beam: bool = False  # its caller discards its sequence
    parent: SequenceState | None = None  # a beam's, which has all its tokens but the last
    lookup: PromptLookup | None = None  # that drafts its tokens, if it may speculate

    # What the caller learns
    cached: int | None = None  # tokens of the prompt that needed no prefill
    out_of_memory: bool = False  # it ended early for that reason
    sequence: SequenceState | None = None

    # The scheduler's own
    running: bool = False  # whether `sequence` is
    preempted: bool = False  # it waits for another to end, and to leave its memory
    pending: int = 0  # tokens that the device has been asked for, and that have not arrived
    guesses: deque[int] = field(default_factory=deque)  # what those are taken to be, if they check drafts
    epoch: int = 0  # what was asked for in an earlier one is ignored
    served: int = 0  # when it last had a step
    snapshots: list[tuple[int, bool]] = field(default_factory=list)  # still to take: where, and if shared
    expected_prefill: int = 0  # as it was on arrival

    def __post_init__(self) -> None:
        self.tokens = [*self.prompt.tokens(), *self.generated]
        self.first = len(self.tokens)
        self.end = self.first + self.count
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def abort(self) -> None:
        """The scheduler drops it at its next step."""
        abandon(self.done)

    @property
    def state(self) -> SequenceState:
        assert self.running and self.sequence
        return self.sequence

    @property
    def queued(self) -> int:
        return len(self.tokens) + self.pending

    @property
    def unfed(self) -> int:
        """The tokens that the model has yet to read: 1 while decoding, and 0 if only the sampler is left."""
        return self.queued - self.state.length if self.running else self.expected_prefill

    @property
    def can_decode(self) -> bool:
        """A step of one token takes only ids."""
        return self.running and self.unfed == 1 and not isinstance(self.tokens[-1], Row)

    @property
    def stepwise(self) -> bool:
        return self.processor.stepwise or self.processor.keeps_logits
