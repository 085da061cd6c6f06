"""`jird.load` and `jird.estimate`. A load has four steps: plan, allocate, upload, compile.

Embedding, speech and vision are imported only for a checkpoint that needs them.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from jird import host
from jird.compiler import Backend, Layout
from jird.errors import JirdError, RequestError
from jird.generation.defaults import GenerationDefaults
from jird.keywords import checks_options
from jird.loading.adapters import Adapters
from jird.loading.component import Component, Runner, language_model
from jird.loading.downloads import downloading
from jird.loading.plan import LoadOptions, LoadPlan
from jird.loading.upload import upload
from jird.model import Model
from jird.models import ModelSpec, find_spec, unknown_settings
from jird.models.base import trace_step
from jird.results import Estimate, ModelInfo, Progress, Report, unreported
from jird.runtime.backends import closed_on_failure, open_backend, require_gpu
from jird.runtime.decoder import Decoder
from jird.runtime.device import calibrate
from jird.runtime.lora import Lora
from jird.runtime.runner import ModelRunner
from jird.runtime.shaders import cached_shaders
from jird.text.processor import TextProcessor
from jird.together import together
from jird.weights import Checkpoint, Config
from jird.weights.cache import CachedFolder
from jird.weights.opening import open_checkpoint
from jird.weights.sources import Source, open_source

if TYPE_CHECKING:
    from jird.speech.codec import Codec
    from jird.vision.processor import ImageProcessor


@checks_options
async def load(
    source: str | os.PathLike[str],
    dtype: str = "auto",
    context: int | None = None,
    device: str = "auto",
    revision: str = "main",
    token: str | None = None,
    adapter: str | os.PathLike[str] | Literal[False] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    *,
    refresh: bool = False,
    kv_dtype: str = "auto",
    codec: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    arch: Callable[[int], object] | None = None,
) -> Model:
    """Loads a checkpoint from a Hub id, a URL or a local path.

    A model that is cached is loaded without the network, unless `refresh` asks to look for a newer one.
    With `local_files_only`, a model that is not completely cached is an error.
    `arch` is the class of a model that was written with `jird.nn`.
    """
    options = LoadOptions(dtype, kv_dtype, context, device, arch)
    opened = open_source(source, revision, token, refresh)

    with downloading(opened.origin, on_progress, local_files_only, refresh) as report:
        report(Progress("files"))
        with closed_on_failure(await open_backend(device)) as backend:
            on_gpu = backend.on_gpu
            spec, plan, checkpoint = await plan_model(opened, options, on_gpu, refresh)
            text_processor = await TextProcessor.read(checkpoint, plan.folder)
            text_notices = _check_text(spec, plan, text_processor)
            defaults = GenerationDefaults.of(text_processor, plan.component.config)
            adapters = await Adapters.choose(checkpoint, adapter, token)
            del checkpoint  # a GGUF's holds its whole vocabulary
            image_processor = await _image_processor(spec, plan, options, on_gpu)
            codec_plan = await _plan_codec(spec, plan, codec, token, options, on_gpu, refresh)

            lora = adapters.lora(plan.sizing.network, adapters.active)
            runner = await _load(plan, backend, report, lora)
            if codec_plan:
                runner.codec = await _load_on_own_device(codec_plan, device, report)

    info = ModelInfo(
        family=plan.component.config.get("model_type"),
        dtype=plan.sizing.dtype,
        context=plan.sizing.step.context,
        device=backend.device,
        device_name=backend.device_name,
        memory_bytes=sum(each.sizing.fixed for each in (plan, codec_plan) if each),
        notices=(*_notices(spec, plan, defaults, backend, device), *text_notices),
        vision=image_processor is not None,
        task=spec.task,
        source=opened.name,
        **defaults.info,
    )
    reread = None if local_files_only else partial(_reread_text_files, plan.folder, plan.component.config)
    return Model(runner, text_processor, info, defaults.options, adapters, image_processor, reread)


@checks_options
async def estimate(
    source: str | os.PathLike[str],
    dtype: str = "auto",
    context: int | None = None,
    device: str = "auto",
    revision: str = "main",
    token: str | None = None,
    *,
    kv_dtype: str = "auto",
    codec: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    on_progress: Callable[[Progress], object] | None = None,
    arch: Callable[[int], object] | None = None,
) -> Estimate:
    """What `load` would choose, fetch and take up. It reads no weight, and refuses what cannot fit."""
    options = LoadOptions(dtype, kv_dtype, context, device, arch)
    opened = open_source(source, revision, token)
    if gpu := None if device == "cpu" else await host.open_gpu():
        gpu.close()
    require_gpu(device, gpu)
    with downloading(opened.origin, on_progress, local_files_only):
        spec, plan, _ = await plan_model(opened, options, bool(gpu))
        image_processor = await _image_processor(spec, plan, options, bool(gpu))
        codec_plan = await _plan_codec(spec, plan, codec, token, options, bool(gpu))
    plans = [each for each in (plan, codec_plan) if each]
    download, memory = sum(each.download_bytes for each in plans), sum(each.sizing.nbytes for each in plans)
    if image_processor:
        # A vision encoder that cannot load takes no memory. Text still works, and the first image says why.
        with suppress(JirdError):
            memory += image_processor.plan_encoder().sizing.nbytes
    return Estimate(plan.sizing.dtype, plan.sizing.step.context, download, memory, spec.task)


# Plan: from the config and the files' headers, choose the network, its dtype and context, and what to read.


async def plan_model(
    source: Source, options: LoadOptions, on_gpu: bool, refresh: bool = False
) -> tuple[ModelSpec, LoadPlan[Any], Checkpoint]:
    folder, checkpoint = await open_checkpoint(source, refresh, options.dtype)
    if options.arch is None:
        component = await _component(checkpoint, spec := await find_spec(checkpoint))
    else:
        spec, component = await _custom_model(checkpoint, options.arch)
    plan = LoadPlan.of(folder, component, options, on_gpu)
    if not refresh and await plan.is_stale():
        return await plan_model(source, options, on_gpu, refresh=True)
    return spec, plan, checkpoint


async def _component(checkpoint: Checkpoint, spec: ModelSpec) -> Component[ModelRunner]:
    match spec.task:
        case "generate":
            return await language_model(checkpoint)
        case "embed":
            from jird.embedding.embedder import embedding_model

            return await embedding_model(checkpoint, spec)
        case "classify" | "rerank" | "tag":
            from jird.embedding.classifier import classifier_model

            return await classifier_model(checkpoint, spec)
        case "transcribe":
            from jird.speech.transcriber import speech_recognition_model

            return await speech_recognition_model(checkpoint, spec)
        case "speak":
            from jird.speech.synthesizer import speech_synthesis_model

            return await speech_synthesis_model(checkpoint, spec)


async def _custom_model(checkpoint: Checkpoint, arch: object) -> tuple[ModelSpec, Component[ModelRunner]]:
    from jird.nn.architecture import Architecture

    config = Config(checkpoint.config)
    family, dtypes = Architecture.of(arch, config), ("f32", "q8")  # nothing says how it takes to fewer bits
    return ModelSpec("", ""), Component(
        config, await checkpoint.tensors(), family, trace_step, Decoder, dtypes
    )


async def _plan_codec(
    spec: ModelSpec,
    model: LoadPlan[Any],
    codec: object,
    token: str | None,
    options: LoadOptions,
    on_gpu: bool,
    refresh: bool = False,
) -> "LoadPlan[Codec] | None":
    if spec.task != "speak":
        if codec is not None:
            raise RequestError("Only a model that speaks has a codec. Omit codec.")
        return None
    from jird.speech.codec import plan_codec

    return await plan_codec(codec, token, options, on_gpu, refresh, taken=model.sizing.nbytes)


async def _image_processor(
    spec: ModelSpec, model: LoadPlan[Any], options: LoadOptions, on_gpu: bool
) -> "ImageProcessor | None":
    """The processor plans and loads the vision encoder when the first image needs it."""
    if not spec.takes_images(model.component.config, model.component.tensors):
        return None
    from jird.vision.processor import ImageProcessor

    return await ImageProcessor.read(spec, model, options, on_gpu, _load_later)


# Allocate, upload and compile: for the model, its codec and its vision encoder, and after a lost device.


async def _load(plan: LoadPlan[Runner], backend: Backend, report: Report, lora: Lora | None = None) -> Runner:
    # The layout is that of the checkpoint's own network, so it suits every adapter too.
    runner, layout = plan.runner(), Layout.of(plan.sizing.outputs)
    if isinstance(runner, Decoder):
        runner.lora = lora

    async def load_onto(backend: Backend, report: Report) -> None:
        runner.allocate(backend)
        backend.allocate(layout)
        async with cached_shaders(backend) if backend.on_gpu and plan.folder.caching_code else nullcontext():
            await together(upload_weights(backend, report), compile_programs(backend))

    async def compile_programs(backend: Backend) -> None:
        await calibrate(backend, plan.sizing.outputs)
        await runner.compile()

    async def upload_weights(backend: Backend, report: Report) -> None:
        def on_bytes(done: int, total: int) -> None:
            report(Progress("weights", done, total))

        await upload(plan.folder, plan.pieces, plan.cache_label, backend, on_bytes)
        runner.write_own_weights()
        report(Progress("compile"))

    async def reload() -> None:
        await load_onto(await open_backend("gpu"), unreported)

    runner.reload = reload
    await load_onto(backend, report)
    return runner


async def _load_on_own_device(plan: LoadPlan[Runner], device: str, report: Report) -> Runner:
    with closed_on_failure(await open_backend(device)) as backend:
        return await _load(plan, backend, report)


async def _load_later(plan: LoadPlan[Runner], device: str, report: Report) -> Runner:
    with downloading(plan.folder.origin, report) as report:
        return await _load_on_own_device(plan, device, report)


async def _reread_text_files(
    folder: CachedFolder, config: Config
) -> tuple[TextProcessor, GenerationDefaults] | None:
    """Reads the chat template and its companions again, if a file that was absent has turned up."""
    if not await folder.recheck_absent():
        return None
    try:
        text_processor = await TextProcessor.read(Checkpoint(folder, dict(config.values), None), folder)
    finally:
        folder.origin.release()
    return text_processor, GenerationDefaults.of(text_processor, config)


def _check_text(spec: ModelSpec, plan: LoadPlan[Any], text_processor: TextProcessor) -> list[str]:
    """Notices of tokens and heads that the network has no use for."""
    if spec.task in ("transcribe", "speak"):
        return []
    network = plan.sizing.network
    heads = () if spec.task == "generate" else network.notices
    return [*text_processor.check_vocabulary(network.vocabulary), *heads]


def _notices(
    spec: ModelSpec, plan: LoadPlan[Any], defaults: GenerationDefaults, backend: Backend, device: str
) -> Iterator[str]:
    if plan.folder.notice:
        yield plan.folder.notice
    if device == "auto" and not backend.on_gpu:
        yield "WebGPU is not available here, so the model runs on the CPU with NumPy, much more slowly."
    if backend.tuning.submit:
        yield "This GPU gave wrong answers at full speed, so it is driven slowly. `doctor` tests it again."
    if spec.task != "generate":
        return
    if unknown := unknown_settings(plan.component.config):
        yield f"These settings in config.json mean nothing to this family: {', '.join(unknown):.300}."
    yield from defaults.notices
