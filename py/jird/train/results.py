"""The results of training."""

from dataclasses import dataclass, field

from jird.train.settings import Settings


@dataclass(frozen=True)
class Metrics:
    """The metrics at a log point. `loss` and `gradient_norm` are means over the steps since the last one."""

    step: int
    steps: int
    loss: float
    validation_loss: float | None  # without it, perplexity and accuracy are measured on the training batches
    perplexity: float
    accuracy: float
    gradient_norm: float
    learning_rate: float
    tokens_per_second: float
    memory_bytes: int
    seconds_left: float
    sample: str | None


@dataclass(frozen=True)
class RunInfo:
    name: str
    source: str | None  # what `jird.load` takes, once a model is saved
    model: str  # the architecture, or the base
    adapter: bool
    step: int
    steps: int
    context: int
    parameters: int  # that are trained
    nbytes: int  # that are stored
    updated: float  # seconds since 1970
    saved_step: int | None  # of the model at `source`, which is behind `step` after a cancel or a crash
    notices: tuple[str, ...]  # what a user should know about how the data is used
    data: str = ""  # the names of its first few files
    loss: float | None = None  # at the last log point
    advised_lr: float | None = None  # the rate to resume with, if it has diverged since its last checkpoint
    seconds_left: float | None = field(default=None, compare=False)  # while it is open, once that is known


@dataclass(frozen=True)
class RunEstimate:
    parameters: int
    memory_bytes: int
    download_bytes: int
    options: Settings  # with the defaults filled in
    seconds: float | None = (
        None  # roughly, for all steps on the CPU. Only its first step tells a GPU's speed.
    )
