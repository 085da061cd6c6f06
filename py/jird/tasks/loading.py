"""`jird.load`: from a source's name to a model that is ready to answer."""

import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from jird import host
from jird.compiler import Backend, GpuBackend, NumPyBackend
from jird.errors import DeviceError, RequestError, UnsupportedError
from jird.models import unknown_settings
from jird.tasks.blueprint import Blueprint, Recognise
from jird.tasks.decoder import Decoder
from jird.tasks.device import open_device
from jird.tasks.language import Language
from jird.tasks.model import Model
from jird.tasks.resident import Resident
from jird.tasks.results import Estimate, ModelInfo, Progress
from jird.tasks.survey import Survey, Wishes, survey
from jird.together import together
from jird.weights import upload
from jird.weights.sources import open_source

Report = Callable[[Progress], object]
KINDS: list[Recognise] = []  # other than language models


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
        found, checkpoint = await survey(opened, wishes, bool(gpu), refresh, KINDS)
        language = await Language.read(checkpoint, found.folder)
        del checkpoint  # a GGUF's holds its whole vocabulary
        resident = await settle(found, backend, report)
    except BaseException:
        backend.close()
        raise
    finally:
        opened.origin.rest()

    info = ModelInfo(
        family=found.blueprint.config.get("model_type"),
        dtype=found.sizing.dtype,
        context=found.sizing.step.context,
        device="gpu" if gpu else "cpu",
        device_name=gpu.adapter.name if gpu else "NumPy",
        memory_bytes=found.sizing.nbytes,
        notices=tuple(_notices(found, language, resident, device)),
    )
    return Model(resident, language, info)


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
        found, _ = await survey(opened, wishes, bool(gpu), False, KINDS)
    finally:
        opened.origin.rest()
    return Estimate(found.sizing.dtype, found.sizing.step.context, found.download_bytes, found.sizing.nbytes)


async def open_backend(device: str) -> Backend:
    backend = None if device == "cpu" else await open_device()
    _require_gpu(device, backend)
    return backend or NumPyBackend()


async def settle(found: Survey, backend: Backend, report: Report) -> Resident:
    """Starts what was surveyed on a back end, which the caller closes should this fail."""
    resident = found.blueprint.start(found, backend)
    resident.reload = partial(_reload, found, resident)
    await install(found, resident, report)
    return resident


async def load_part(
    whole: Survey,
    wishes: Wishes,
    report: Report,
    name: str,
    draw_up: Callable[[host.Folder], Awaitable[Blueprint]],
) -> Resident:
    """Loads more of a model that is in use, such as its vision tower, on a back end of its own."""
    folder, backend = whole.folder.for_another_part(), await open_backend(wishes.device)
    try:
        wishes = replace(wishes, kv_dtype="auto", context=None)
        found = Survey.of(folder, await draw_up(folder), wishes, isinstance(backend, GpuBackend), name)
        return await settle(found, backend, report)
    except BaseException:
        backend.close()
        raise
    finally:
        folder.origin.rest()


async def install(found: Survey, resident: Resident, report: Report) -> None:
    """Uploads the weights to the resident's back end, and compiles its programs meanwhile."""

    async def load_weights() -> None:
        await upload(
            found.folder,
            found.plan,
            f"{found.sizing.dtype} {found.part}".strip(),
            resident.outputs(),
            resident.backend,
            lambda *at: report(Progress("weights", *at)),
        )
        report(Progress("compile"))

    await together(load_weights(), resident.compile())


def _notices(found: Survey, language: Language, resident: Resident, device: str) -> Iterator[str]:
    backend = resident.backend
    if found.folder.notice:
        yield found.folder.notice
    if device == "auto" and isinstance(backend, NumPyBackend):
        yield "WebGPU is not available here, so the model runs on the CPU with NumPy, much more slowly."
    if backend.tuning.submit:
        yield "This GPU gave wrong answers at full speed, so it is driven slowly. `doctor` tests it again."
    if type(resident) is not Decoder:
        return
    if unknown := unknown_settings(found.blueprint.config):
        yield f"These settings in config.json mean nothing to this family: {', '.join(unknown):.300}."
    if language.ignored:
        yield f"Not implemented, though generation_config.json sets them: {', '.join(language.ignored)}."


async def _reload(found: Survey, resident: Resident) -> None:
    """Puts a model whose device was lost on a new one."""
    resident.use(await open_backend("gpu"))
    await install(found, resident, lambda progress: None)


def _require_gpu(device: str, found: object) -> None:
    if device == "gpu" and not found:
        raise DeviceError(
            'WebGPU is not available here. Use device="auto" to run on the CPU, which is much slower.'
        )
