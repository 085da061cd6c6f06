"""The settings of the optimiser and of a step."""

import math
from dataclasses import dataclass

from jird.errors import RequestError

OPTIMIZERS = ("muon", "adamw")
MAX_STEPS = 2**24  # the device counts steps and tokens in f32
MAX_TOKENS = 2**15  # in a batch: some kernels give each token a workgroup on one axis


@dataclass(frozen=True)
class Hyperparameters:
    steps: int
    batch: int  # sequences that the device works on at once
    context: int
    learning_rate: float = 1e-3
    accumulation: int = 1  # batches in a step
    warmup: int | None = None  # steps; by default 5% of them
    final_rate: float = 0.1  # the fraction of the learning rate at which the cosine ends
    weight_decay: float = 0.1  # of matrices, not of gains or biases
    optimizer: str = "adamw"  # or "muon", which leaves embeddings, the output layer and vectors to AdamW
    orthograd: bool = False
    momentum: float = 0.85  # Muon's
    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    clip: float = 1.0  # the longest that the whole gradient may be; 0 is off
    precision: str = "f32"  # or "mixed", which keeps activations and their gradients as f16
    recompute: bool = False  # activation checkpointing
    dropout: float = 0.0
    layer_drop: float = 0.0
    label_smoothing: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "batch", "context", "accumulation"):
            self._require(name, "a whole number from 1 to 16,777,215", int, 1, MAX_STEPS)
        if self.warmup is not None:
            self._require("warmup", "a whole number of steps, 0 or more", int, 0, MAX_STEPS)
        self._require("seed", "a whole number from 0 to 4,294,967,295", int, 0, 2**32)
        for name in ("learning_rate", "epsilon"):
            self._require(name, "a positive number", float, 1e-30, 1e30)
        for name in ("weight_decay", "clip", "final_rate"):
            self._require(name, "a number, 0 or more", float, 0, 1e30)
        for name in ("momentum", "beta1", "beta2", "dropout", "layer_drop", "label_smoothing"):
            self._require(name, "at least 0 and less than 1", float, 0, 1)
        if self.precision not in ("f32", "mixed"):
            raise RequestError(f"precision must be f32 or mixed, not {self.precision!r}.")
        if self.optimizer not in OPTIMIZERS:
            raise RequestError(f"optimizer must be muon or adamw, not {self.optimizer!r}.")
        if type(self.recompute) is not bool:
            raise RequestError(f"recompute must be true or false, not {self.recompute!r}.")
        if self.batch * self.context > MAX_TOKENS:
            raise RequestError(
                f"A batch holds at most {MAX_TOKENS:,} tokens, not {self.batch:,} times {self.context:,}. "
                "Use a smaller batch, and more accumulation."
            )

    def _require(self, name: str, wanted: str, kind: type[float], least: float, bound: float) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, (int, kind)) or not least <= value < bound:
            raise RequestError(f"{name} must be {wanted}, not {value!r}.")

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 1: a line up to the peak, then half a cosine."""
        warmup = math.ceil(self.steps / 20) if self.warmup is None else self.warmup
        if step <= warmup:
            return self.learning_rate * step / warmup
        done = min((step - warmup - 1) / max(self.steps - warmup - 1, 1), 1)
        return self.learning_rate * (
            self.final_rate + (1 - self.final_rate) * (1 + math.cos(math.pi * done)) / 2
        )
