"""`jird.load`: from a source's name to a model that is ready to answer."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from jird import host
from jird.compiler import Backend, GpuBackend, NumPyBackend
from jird.errors import DeviceError, RequestError, UnsupportedError
from jird.models import unknown_settings
from jird.tasks.decoder import Decoder
from jird.tasks.device import open_device
from jird.tasks.language import Language
from jird.tasks.model import Model
from jird.tasks.results import Estimate, ModelInfo, Progress
from jird.tasks.survey import Survey, Wishes, survey
from jird.together import together
from jird.weights import upload
from jird.weights.sources import open_source


async def load(
    source: str | os.PathLike[str],
    dtype: str = "auto",
    context: int | None = None,
    device: str = "auto",
    revision: str = "main",
    token: str | None = None,
    adapter: None = None,
    on_progress: Callable[[Progress], object] | None = None,
    *,
    refresh: bool = False,
    kv_dtype: str = "auto",
) -> Model:
    """Loads a checkpoint from a Hub id, a URL or a local path.

    A model that is cached is loaded without the network, unless `refresh` asks to look for a newer one.
    """
    wishes = Wishes(dtype, kv_dtype, context, device)
    if adapter is not None:
        raise UnsupportedError("This release of Jird does not implement adapters.")
    if type(refresh) is not bool:
        raise RequestError(f"refresh must be true or false, not {refresh!r}.")
    if not (on_progress is None or callable(on_progress)):
        raise RequestError(f"on_progress must be a function, not {on_progress!r}.")
    opened = open_source(source, revision, token, refresh)
    report = on_progress or (lambda progress: None)

    report(Progress("files"))
    backend = await open_backend(device)
    gpu = backend.gpu if isinstance(backend, GpuBackend) else None
    try:
        found, checkpoint = await survey(opened, wishes, bool(gpu), refresh)
        language = await Language.read(checkpoint, found.folder)
        del checkpoint  # a GGUF's holds its whole vocabulary
        decoder = Decoder(found.sizing.network, found.sizing.step, backend, partial(_reload, found))
        await install(found, decoder, report)
    except BaseException:
        backend.close()
        raise
    finally:
        opened.origin.rest()

    info = ModelInfo(
        family=found.config.get("model_type"),
        dtype=found.sizing.dtype,
        context=found.sizing.step.context,
        device="gpu" if gpu else "cpu",
        device_name=gpu.adapter.name if gpu else "NumPy",
        memory_bytes=found.sizing.nbytes,
        notices=tuple(_notices(found, language, backend, device)),
    )
    return Model(decoder, language, info)


async def estimate(
    source: str | os.PathLike[str],
    dtype: str = "auto",
    context: int | None = None,
    device: str = "auto",
    revision: str = "main",
    token: str | None = None,
    *,
    kv_dtype: str = "auto",
) -> Estimate:
    """What `load` would choose, fetch and take up. It reads no weight, and refuses what cannot fit."""
    wishes = Wishes(dtype, kv_dtype, context, device)
    opened = open_source(source, revision, token)
    if gpu := None if device == "cpu" else await host.open_gpu():
        gpu.close()
    _require_gpu(device, gpu)
    try:
        found, _ = await survey(opened, wishes, bool(gpu), refresh=False)
    finally:
        opened.origin.rest()
    return Estimate(found.sizing.dtype, found.sizing.step.context, found.download_bytes, found.sizing.nbytes)


async def open_backend(device: str) -> Backend:
    backend = None if device == "cpu" else await open_device()
    _require_gpu(device, backend)
    return backend or NumPyBackend()


async def install(found: Survey, decoder: Decoder, report: Callable[[Progress], object]) -> None:
    """Uploads the weights to the decoder's back end, and compiles its programs meanwhile."""

    async def load_weights() -> None:
        outputs, dtype = [decoder.graph(1).output], found.sizing.dtype
        await upload(
            found.folder,
            found.plan,
            dtype,
            outputs,
            decoder.backend,
            lambda *at: report(Progress("weights", *at)),
        )
        report(Progress("compile"))

    await together(load_weights(), decoder.compile())


def _notices(found: Survey, language: Language, backend: Backend, device: str) -> Iterator[str]:
    if found.folder.notice:
        yield found.folder.notice
    if device == "auto" and isinstance(backend, NumPyBackend):
        yield "WebGPU is not available here, so the model runs on the CPU with NumPy, much more slowly."
    if backend.tuning.submit:
        yield "This GPU gave wrong answers at full speed, so it is driven slowly. `doctor` tests it again."
    if unknown := unknown_settings(found.config):
        yield f"These settings in config.json mean nothing to this family: {', '.join(unknown):.300}."
    if language.ignored:
        yield f"Not implemented, though generation_config.json sets them: {', '.join(language.ignored)}."


async def _reload(found: Survey, decoder: Decoder) -> None:
    """Puts a model whose device was lost on a new one."""
    decoder.use(await open_backend("gpu"))
    await install(found, decoder, lambda progress: None)


def _require_gpu(device: str, found: object) -> None:
    if device == "gpu" and not found:
        raise DeviceError(
            'WebGPU is not available here. Use device="auto" to run on the CPU, which is much slower.'
        )
