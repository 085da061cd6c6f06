"""What passes between a reply and the scheduler at each step."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jird.graph import Array
from jird.runtime.batch import Sampled


@dataclass(eq=False)
class LogitsProcessor:
    """Steers the sampler. `accept` may change all but `bias` and `keeps_logits`."""

    bias: Mapping[int, float] = field(default_factory=dict)
    # A bool for each token, or None for all. Another array undoes the steps that ran ahead under this one.
    allowed: Array | None = None
    stepwise: bool = False  # no step runs ahead, since `allowed` is likely to change
    keeps_logits: bool = False  # which makes it stepwise too
    logits: Array | None = None  # that the latest token was sampled from
    forced: list[int] = field(default_factory=list)  # tokens that come next without being sampled
    stopped: bool = False

    async def accept(self, sampled: Sampled) -> None:
        """Hears each token as it arrives."""
