"""What passes between a reply and the scheduler at each step."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jird.graph import Array
from jird.graph.sampling import ANY_TOKEN
from jird.runtime.batch import Sampled


@dataclass(eq=False)
class LogitsProcessor:
    """Steers the sampler. `accept` may change all but `bias` and `keeps_logits`."""

    bias: Mapping[int, float] = field(default_factory=dict)
    allowed: int = ANY_TOKEN  # a bit for each token. A change undoes the steps that ran ahead.
    stepwise: bool = False  # no step runs ahead, since `allowed` is likely to change
    keeps_logits: bool = False  # which makes it stepwise too
    logits: Array | None = None  # that the latest token was sampled from
    forced: list[int] = field(default_factory=list)  # tokens that come next without being sampled
    stopped: bool = False

    async def accept(self, sampled: Sampled) -> None:
        """Hears each token as it arrives."""
