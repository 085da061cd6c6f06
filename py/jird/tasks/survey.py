"""All that is known of a model before its first weight is fetched."""

from dataclasses import dataclass

from jird.errors import RequestError
from jird.models import find_family
from jird.tasks.sizing import Sizing, size
from jird.weights import DTYPES, Checkpoint, Config, pieces
from jird.weights.cache import CachedFolder
from jird.weights.sources import Source


@dataclass(frozen=True)
class Wishes:
    dtype: str
    kv_dtype: str
    context: int | None
    device: str

    def __post_init__(self) -> None:
        _require_one_of("dtype", self.dtype, "auto", *DTYPES)
        _require_one_of("kv_dtype", self.kv_dtype, "auto", "q8")
        _require_one_of("device", self.device, "auto", "gpu", "cpu")
        if self.context is not None and (type(self.context) is not int or self.context < 2):
            raise RequestError(f"context must be a whole number of 2 or more, not {self.context!r}.")


@dataclass(frozen=True)
class Survey:
    """It holds nothing of a device, so it can serve another one after the first is lost."""

    folder: CachedFolder
    config: Config
    sizing: Sizing
    plan: list[pieces.Piece]

    @property
    def download_bytes(self) -> int:
        reads = (read for piece in self.folder.missing(self.plan) for read in piece.reads)
        return sum(stop - start for file, start, stop in reads if self.folder.origin.must_download(file))


async def survey(source: Source, wishes: Wishes, on_gpu: bool, refresh: bool) -> tuple[Survey, Checkpoint]:
    folder = await CachedFolder.open(source, refresh)
    checkpoint = await Checkpoint.open(folder, source.file)
    config = Config(checkpoint.config)
    family = find_family(config)
    tensors = await checkpoint.tensors()
    if config.get("tie_word_embeddings") is True and await checkpoint.has_own_head(tensors):
        config.values["tie_word_embeddings"] = False  # as transformers decides
    sizing = size(family, config, tensors, on_gpu, wishes.dtype, wishes.kv_dtype, wishes.context)
    plan = pieces.plan(sizing.weights, tensors, pieces.PIECE_BYTES)
    # What was kept is taken on trust only while it is all that is needed.
    if not refresh and folder.missing(plan) and await folder.is_stale():
        return await survey(source, wishes, on_gpu, refresh=True)
    return Survey(folder, config, sizing, plan), checkpoint


def _require_one_of(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise RequestError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
