"""The options of a run: their limits, and the defaults that each kind of run gives them."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from jird.errors import RequestError
from jird.keywords import require_known
from jird.layers.attention import MAX_HEAD_DIM
from jird.nn.architecture import name_of
from jird.train.hyperparameters import OPTIMIZERS, Hyperparameters
from jird.weights import DTYPES

Callback = Callable[[Any], object]
Choice = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None  # of columns, perhaps by file

ARCHITECTURES = ("llama", "qwen3", "nanogpt-v1", "nanogpt-v2")
SIZES: dict[str, dict[str, Any]] = {
    "tiny": {"layers": 2, "width": 64, "heads": 2, "context": 64, "vocab": 512, "batch": 16, "lr": 1e-2},
    "small": {"layers": 4, "width": 128, "heads": 4, "context": 128, "vocab": 1024, "batch": 16, "lr": 4e-3},
    "medium": {"layers": 6, "width": 256, "heads": 4, "context": 128, "vocab": 2048, "batch": 32, "lr": 3e-3},
    "large": {"layers": 8, "width": 512, "heads": 8, "context": 256, "vocab": 4096, "batch": 16, "lr": 2e-3},
}
CHOICES = {
    "arch": ARCHITECTURES,
    "size": tuple(SIZES),
    "tokenizer": ("bpe", "char"),
    "optimizer": OPTIMIZERS,
    "dtype": ("auto", *DTYPES),
    "device": ("auto", "gpu", "cpu"),
}
# (least, most). Whole bounds ask for a whole number.
RANGES: dict[str, tuple[float, float]] = {
    "layers": (1, 128),
    "width": (2, 8192),
    "heads": (1, 128),
    "vocab": (1, 2**18),
    "lora": (1, 1024),
    "context": (2, 2**15),
    "batch": (1, 4096),
    "accumulate": (1, 4096),
    "seed": (0, 2**32 - 1),
    "steps": (1, 10**7),
    "warmup": (0, 10**7),
    "log_every": (1, 10**7),
    "checkpoint_every": (1, 10**7),
    "init_std": (1e-6, 10.0),
    "lr": (1e-12, 1e30),
    "lora_alpha": (1e-3, 1e6),
    "weight_decay": (0.0, 10.0),
    "clip": (0.0, 1e9),
    **dict.fromkeys(["dropout", "layer_drop", "label_smoothing", "validation"], (0.0, 0.9)),
    "sample_tokens": (0, 4096),
}
FROM_SCRATCH = ("arch", "size", "layers", "width", "heads", "tokenizer", "vocab", "init_std")
FINE_TUNING = ("revision", "lora", "lora_alpha", "train_layers", "dtype")
# What may differ when a run goes on from a checkpoint.
CHANGEABLE = ("lr", "clip", "recompute", "log_every", "checkpoint_every", "prompt", "sample_tokens", "device")


class CustomArch(str):
    """`arch` for a model of the user's own. A run stores only this name, and never the class in `build`."""

    build: object


@dataclass(frozen=True)
class Settings:
    """The options of a run, which docs/training.md describes. A default of 0 is chosen for each run."""

    arch: str | None = None
    size: str | None = None
    layers: int = 0
    width: int = 0
    heads: int = 0
    tokenizer: str | None = None
    vocab: int = 0
    base: str | None = None
    revision: str = "main"
    lora: int = 0
    lora_alpha: float = 0
    train_layers: list[int] | None = None
    dtype: str = "auto"
    context: int = 0
    batch: int = 0
    accumulate: int = 1
    steps: int = 0
    lr: float = 0
    warmup: int | None = None
    weight_decay: float = 0.1
    clip: float = 1.0
    dropout: float = 0.0
    layer_drop: float = 0.0
    label_smoothing: float = 0.0
    mixed_precision: bool = False
    recompute: bool = False
    seed: int = 0
    validation: float | None = None
    column: Choice = None
    log_every: int = 0
    checkpoint_every: int | None = None
    prompt: str | None = None
    sample_tokens: int = 48
    device: str = "auto"
    # A run that was stored without these three goes on with these values.
    optimizer: str = "adamw"
    orthograd: bool = False
    init_std: float = 0.02

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """The settings for some options, with the defaults that do not depend on the data."""
        given = checked(options)
        if given.get("base") == "":
            raise RequestError("The model to start from has an empty name. Name one, or omit it.")
        if wrong := [name for name in (FROM_SCRATCH if "base" in given else FINE_TUNING) if name in given]:
            raise RequestError(
                f"{wrong[0]} is for a model made from scratch, and this run fine-tunes one. Omit it."
                if "base" in given
                else f"{wrong[0]} is for fine-tuning. Give the model to start from, or omit it."
            )
        if "lora_alpha" in given and "lora" not in given:
            raise RequestError("lora_alpha is for an adapter. Give its rank as lora, or omit it.")
        if "base" in given:
            rank = given.get("lora", 0)
            tuning = {"lr": 5e-4 if rank else 5e-5, "lora_alpha": 2 * rank, "weight_decay": 0.0}
            return cls(**tuning | given)
        sizes = [name for name in ("layers", "width", "heads", "init_std") if name in given]
        if sizes and isinstance(given.get("arch"), CustomArch):
            raise RequestError(f"{sizes[0]} is for a preset, and {given['arch']} sets its own. Omit it.")
        size = given.get("size", "small")
        preset: dict[str, Any] = dict(SIZES[size], arch="llama", size=size, tokenizer="bpe", steps=1000)
        width = given.get("width", preset["width"])
        preset |= {"heads": math.gcd(preset["heads"], width // 2), "optimizer": "muon"}
        preset["init_std"] = round(0.5 / math.sqrt(width), 4)
        settings = cls(**preset | given)
        if width % (2 * settings.heads):
            raise RequestError(
                f"width must be a multiple of twice the heads, {2 * settings.heads}, not {width}."
            )
        if width > MAX_HEAD_DIM * settings.heads:
            raise RequestError(
                f"A head is at most {MAX_HEAD_DIM} wide. Give more heads than {settings.heads}."
            )
        return settings

    def with_data_defaults(self, examples: int) -> Self:
        """Adds the defaults that depend on the amount of data: a fine-tune takes three epochs or more."""
        batch = self.batch or min(4, examples)
        steps = self.steps or max(60, math.ceil(3 * examples / (batch * self.accumulate)))
        return replace(self, batch=batch, steps=steps, log_every=self.log_every or min(-(-steps // 20), 100))

    def changed(self, options: Mapping[str, Any]) -> Self:
        given = checked(options)
        if fixed := [name for name in given if name not in CHANGEABLE and given[name] != asdict(self)[name]]:
            raise RequestError(f"A run's {fixed[0]} cannot change. These can: {', '.join(CHANGEABLE)}.")
        return replace(self, **given)

    @property
    def hparams(self) -> Hyperparameters:
        return Hyperparameters(
            self.steps,
            self.batch,
            self.context,
            learning_rate=self.lr,
            accumulation=self.accumulate,
            warmup=self.warmup,
            weight_decay=self.weight_decay,
            optimizer=self.optimizer,
            orthograd=self.orthograd,
            clip=self.clip,
            precision="mixed" if self.mixed_precision else "f32",
            recompute=self.recompute,
            dropout=self.dropout,
            layer_drop=self.layer_drop,
            label_smoothing=self.label_smoothing,
            seed=self.seed,
        )


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, validated and in JSON's types. None counts as omitted."""
    require_known(options, [field.name for field in fields(Settings)])
    return {name: _value(name, value) for name, value in options.items() if value is not None}


def checked_choice(column: object) -> str | list[str] | dict[str, str | list[str]]:
    """The option `column` in JSON's types."""

    def names(given: object, least: int) -> str | list[str]:
        if isinstance(given, str):
            return given
        if (
            isinstance(given, list | tuple)
            and least <= len(given) <= 2
            and all(type(n) is str for n in given)
        ):
            return list(given)
        raise RequestError(
            'column must be a name such as "text", a pair such as ["Frage", "Antwort"], '
            f"or a mapping from files' names to those, not {column!r:.200}."
        )

    if isinstance(column, Mapping):
        return {str(file): names(given, 0) for file, given in column.items()}
    return names(column, 1)


def callback(name: str, given: Callback | None) -> Callback:
    if not (given is None or callable(given)):
        raise RequestError(f"{name} must be a function, not {given!r}.")
    return given or (lambda value: None)


def _value(name: str, value: Any) -> Any:
    if name == "arch" and callable(value):
        arch = CustomArch(name_of(value))
        arch.build = value
        return arch
    if name in RANGES:
        least, most = RANGES[name]
        whole = isinstance(least, int)
        kind: type = numbers.Integral if whole else numbers.Real
        if issubclass(type(value), kind) and type(value) is not bool and least <= value <= most:
            return int(value) if whole else float(value)
        wanted = f"a {'whole ' * whole}number from {least:,} to {most:,}"
    elif name in CHOICES:
        if value in CHOICES[name] or isinstance(value, CustomArch):
            return value
        wanted = f"one of {', '.join(CHOICES[name])}"
    elif name in ("mixed_precision", "recompute", "orthograd"):
        if type(value) is bool:
            return value
        wanted = "true or false"
    elif name == "column":
        return checked_choice(value)
    elif name == "train_layers":
        if isinstance(value, list | tuple | range) and value and all(type(each) is int for each in value):
            return list(value)
        wanted = "a list of the layers' numbers, such as [0, -1]"
    elif isinstance(value, str | os.PathLike):
        return os.fspath(value)
    else:
        wanted = "a string"
    raise RequestError(f"{name} must be {wanted}, not {value!r:.200}.")
