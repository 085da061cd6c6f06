"""`jird.load`: from a source's name to a model that is ready to answer."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from jird import host
from jird.compiler import Backend, GpuBackend, NumPyBackend
from jird.errors import DeviceError, RequestError, UnsupportedError
from jird.models import find_family, unknown_settings
from jird.tasks.decoder import Decoder
from jird.tasks.language import Language
from jird.tasks.model import Model
from jird.tasks.results import ModelInfo, Progress
from jird.tasks.sizing import size
from jird.weights import DTYPES, Checkpoint, Config, upload
from jird.weights.sources import open_source

A = TypeVar("A")
B = TypeVar("B")


async def load(
    source: str | os.PathLike[str],
    dtype: str = "auto",
    context: int | None = None,
    device: str = "auto",
    revision: str = "main",
    token: str | None = None,
    adapter: None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Model:
    """Loads a Hugging Face checkpoint from a Hub id, a URL or a local path."""
    _require_one_of("dtype", dtype, "auto", *DTYPES)
    _require_one_of("device", device, "auto", "gpu", "cpu")
    if context is not None and (type(context) is not int or context < 2):
        raise RequestError(f"context must be a whole number of 2 or more, not {context!r}.")
    if adapter is not None:
        raise UnsupportedError("This release of Jird does not implement adapters.")
    report = on_progress or (lambda progress: None)

    report(Progress("files"))
    checkpoint = await Checkpoint.open(*open_source(source, revision, token))
    config = Config(checkpoint.config)
    family = find_family(config)
    tensors, language = await _both(checkpoint.tensors(), Language.read(checkpoint))

    gpu = None if device == "cpu" else await host.open_gpu()
    if device == "gpu" and not gpu:
        raise DeviceError(
            'WebGPU is not available here. Use device="auto" to run on the CPU, which is much slower.'
        )
    backend: Backend = GpuBackend(gpu) if gpu else NumPyBackend()
    try:
        sizing = size(family, config, tensors, backend, dtype, context)
        decoder = Decoder(sizing.network, sizing.step, backend)

        async def load_weights() -> None:
            outputs = [decoder.graph(1).output]
            await upload(
                checkpoint.folder, tensors, outputs, backend, lambda *at: report(Progress("weights", *at))
            )
            report(Progress("compile"))

        async def compile_programs() -> None:
            for tokens in decoder.chunks:
                await decoder.program(decoder.graph(tokens))

        await _both(load_weights(), compile_programs())
    except BaseException:
        backend.close()
        raise

    notices = []
    if device == "auto" and not gpu:
        notices.append(
            "WebGPU is not available here, so the model runs on the CPU with NumPy, much more slowly."
        )
    if unknown := unknown_settings(config):
        notices.append(
            f"These settings in config.json mean nothing to this family: {', '.join(unknown):.300}."
        )
    info = ModelInfo(
        family=config.get("model_type"),
        dtype=sizing.dtype,
        context=sizing.step.context,
        device="gpu" if gpu else "cpu",
        device_name=gpu.adapter.name if gpu else "NumPy",
        memory_bytes=sizing.nbytes,
        notices=tuple(notices),
    )
    return Model(decoder, language, info)


def _require_one_of(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise RequestError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


async def _both(first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """Like `asyncio.gather`, but a failure of one ends the other."""
    a, b = asyncio.ensure_future(first), asyncio.ensure_future(second)
    try:
        return await asyncio.gather(a, b)
    finally:
        a.cancel()
        b.cancel()
        await asyncio.gather(a, b, return_exceptions=True)
