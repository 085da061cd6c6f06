"""A load plan: all that is known of a component before its first weight is fetched."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic

from jird.errors import DeviceError, RequestError
from jird.loading.component import Component, Runner
from jird.loading.sizing import Sizing, fit
from jird.weights import DTYPES, pieces
from jird.weights.cache import CachedFolder, Coverage
from jird.weights.pieces import Piece
from jird.weights.tables import Tables
from jird.weights.tensors import with_whole_bytes


@dataclass(frozen=True)
class LoadOptions:
    dtype: str = "auto"
    kv_dtype: str = "auto"
    context: int | None = None
    device: str = "auto"
    arch: object = None  # the class of a model that was written with jird.nn

    def __post_init__(self) -> None:
        _require_one_of("dtype", self.dtype, "auto", *DTYPES)
        _require_one_of("kv_dtype", self.kv_dtype, "auto", "q8")
        _require_one_of("device", self.device, "auto", "gpu", "cpu")
        if self.context is not None and (type(self.context) is not int or self.context < 2):
            raise RequestError(f"context must be a whole number of 2 or more, not {self.context!r}.")

    def for_component(self, dtype: str) -> "LoadOptions":
        """The options of a vision encoder or a codec, which has no KV cache."""
        return replace(self, dtype=dtype, kv_dtype="auto", context=None)


@dataclass(frozen=True)
class LoadPlan(Generic[Runner]):
    """A plan holds nothing of a device, so it serves again after the first device is lost."""

    folder: CachedFolder
    component: Component[Runner]
    sizing: Sizing
    pieces: list[Piece]  # the byte ranges to read, and where each goes

    @classmethod
    def of(
        cls,
        folder: CachedFolder,
        component: Component[Runner],
        options: LoadOptions,
        on_gpu: bool,
        taken: int = 0,
    ) -> "LoadPlan[Runner]":
        """Plans a component. `taken` is the memory that the model's other components use.

        A cached copy that the options allow comes before a download, and a complete one before a partial one.
        """

        def at(dtype: str) -> "LoadPlan[Runner]":
            sizing = fit(component, on_gpu, dtype, options.kv_dtype, options.context, taken)
            plan = pieces.plan(sizing.weights, component.tensors, pieces.PIECE_BYTES)
            return cls(folder, component, sizing, plan)

        best = at(options.dtype)
        missed = folder.has_entries and folder.coverage(best.pieces) < Coverage.COMPLETE
        if missed and (wider := with_whole_bytes(component.tensors)):
            # An entry of an earlier release takes more memory, but spares a download.
            with suppress(DeviceError):
                earlier = replace(component, tensors={**component.tensors, **wider})
                other = cls.of(folder, earlier, options, on_gpu, taken)
                if folder.coverage(other.pieces) > folder.coverage(best.pieces):
                    return other
        if folder.quantised_only:
            return best
        dtypes, most = _cached_dtypes(folder, component, options.dtype)
        for dtype in dtypes:
            if folder.coverage(best.pieces) >= most:
                break
            with suppress(DeviceError):
                other = at(dtype)
                allowed = (
                    options.dtype != "auto"
                    or other.sizing.within_budget
                    or other.sizing.nbytes <= best.sizing.nbytes
                )
                if allowed and folder.coverage(other.pieces) > folder.coverage(best.pieces):
                    best = other
        return best

    @property
    def cache_label(self) -> str:
        return f"{self.sizing.dtype} {self.component.name}".strip()

    @property
    def download_bytes(self) -> int:
        return self.folder.download_bytes(self.pieces)

    async def is_stale(self) -> bool:
        """A cached version is trusted only while it has all that is needed, or its origin still serves it."""
        return bool(self.folder.missing(self.pieces)) and await self.folder.is_stale()

    def runner(self) -> Runner:
        return self.component.runner(self.sizing.network, self.sizing.step, Tables(self.folder, self.pieces))


def _cached_dtypes(
    folder: CachedFolder, component: Component[Runner], asked: str
) -> tuple[list[str], Coverage]:
    """The other dtypes that may have made a cache entry that `asked` allows, and the best such coverage."""
    dtypes = ["q8", "q4", "f16", "f32"]
    allowed = [each for each in dtypes if asked in ("auto", each)]
    coverage = {each: folder.label_coverage(f"{each} {component.name}".strip()) for each in allowed}
    # A quantised checkpoint is labelled by its own bits, whatever dtype its float matrices were given.
    quantised = any(tensor.encoding for tensor in component.tensors.values())
    others = [each for each in dtypes if each != asked and (quantised or coverage.get(each))]
    return others, max(coverage.values())


def _require_one_of(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise RequestError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
