"""`jird.bench`: how fast a model runs on this device, and where the time goes."""

import os
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from jird.compiler import measure
from jird.compiler.ceilings import ceilings
from jird.compiler.linker import Launch
from jird.diagnostics.speech_bench import speech, transcription
from jird.errors import RequestError
from jird.generation.options import Options
from jird.host import Gpu
from jird.loader import load
from jird.model import Model
from jird.speech.synthesizer import Synthesizer
from jird.speech.transcriber import Transcriber
from jird.text import ChatTemplate

TEXT = (
    "A jird digs its burrow in dry sand, with one room for sleeping and several for seeds. It comes out "
    "at dusk, drums a hind foot when it is alarmed, and seldom needs to drink. "
)
SAMPLED: Options = {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "seed": 0}
GREEDY: Options = {"temperature": 0, "repetition_penalty": 1}
PATIENCE = 4.0  # seconds for one figure. A slow device gets fewer tokens, contexts and rounds.


async def bench(source: str | os.PathLike[str], profile: bool = False, **options: Any) -> dict[str, Any]:
    """Loads a model, with the options of `load`, and times it. docs/performance.md explains each key."""
    start = time.perf_counter()
    with closing(await load(source, **options)) as model:
        report = {
            "load_s": time.perf_counter() - start,
            "dtype": model.info.dtype,
            "device": model.info.device_name,
        }
        if isinstance(runner := model._runner, Transcriber):
            return report | await transcription(model, runner, 2 * PATIENCE)
        if isinstance(runner, Synthesizer):
            return report | await speech(model, runner, 2 * PATIENCE)
        if model.info.context < 64:
            raise RequestError(f"The benchmark needs a context of 64 tokens, not {model.info.context}.")
        report |= await _Timer(model).figures()
        if (gpu := model._decoder.backend.gpu) is None:
            return report | {"dispatches_per_token": 0, "gpu_bytes": 0}
        return report | await _gpu_figures(model, gpu, report, profile)


class _Timer:
    """Times the public `stream` call. The prompt is bare text of known length, and nothing stops a reply."""

    def __init__(self, model: Model) -> None:
        self.model = model
        bare = ChatTemplate.from_config({}, "{{ messages[0].content }}")
        model._text_processor = replace(model._text_processor, template=bare, stop_ids=frozenset())
        self.ids = model.tokenizer.encode(TEXT * 140)

    async def seconds(self, prompt: int, tokens: int, cached: bool, **options: Unpack[Options]) -> float:
        if not cached:
            self.model._decoder.forget()
        messages = [{"role": "user", "content": self.model.tokenizer.decode(self.ids[:prompt])}]
        options = GREEDY | options | {"max_tokens": tokens, "stop": []}
        start = time.perf_counter()
        async for _ in self.model.stream(messages, **options):
            pass
        return time.perf_counter() - start

    async def median(self, prompt: int, tokens: int, cached: bool, **options: Unpack[Options]) -> float:
        rounds: list[float] = []
        while len(rounds) < 7 and sum(rounds) < PATIENCE / 2:
            rounds.append(await self.seconds(prompt, tokens, cached, **options))
        return statistics.median(rounds)

    async def decode(self, context: int, tokens: int, **options: Unpack[Options]) -> float:
        """Tokens a second. The same request for one token measures all that is not decoding."""
        await self.seconds(context, 2, cached=True, **options)
        first, whole = [await self.median(context, count, True, **options) for count in (1, 1 + tokens)]
        return tokens / (whole - first if whole > first else whole)

    async def figures(self) -> dict[str, Any]:
        room = self.model.info.context
        for shorter in self.model._decoder.chunks[:-1]:  # some drivers compile a program when it first runs
            await self.seconds(shorter + 2, 2, cached=False)
        token_seconds = await self.seconds(1, 2, cached=False) / 2
        tokens = int(np.clip(PATIENCE / token_seconds, 4, min(128, room // 2)))
        prompt = min(512 if token_seconds < 0.1 else 16, room // 2 - 1)
        first_token = await self.median(prompt, 1, cached=False)
        contexts = sorted({16, prompt})
        if room >= 4096 and first_token / prompt * 4000 < 2 * PATIENCE:
            contexts.append(4000)
        decode = {size: await self.decode(size, min(tokens, room - size - 1)) for size in contexts}
        return {
            "prompt_tokens": prompt,
            "first_token_s": first_token,
            "prefill_tps": prompt / first_token,
            "decode_tokens": tokens,
            "decode_tps": decode[prompt],
            "decode_tps_by_context": {str(size): rate for size, rate in decode.items()},
            "sampled_tps": await self.decode(prompt, tokens, **SAMPLED),
        }


async def _gpu_figures(model: Model, gpu: Gpu, report: dict[str, Any], profile: bool) -> dict[str, Any]:
    decoder, prompt = model._decoder, report["prompt_tokens"]
    chunk, backend = decoder.chunks[-1], decoder.backend
    decode, prefill = [
        (await decoder.program(decoder.graph(n).outputs)).launches(prompt + 1) for n in (1, chunk)
    ]
    figures: dict[str, Any] = {"dispatches_per_token": len(decode), "gpu_bytes": gpu.allocated}
    figures |= await ceilings(gpu, backend.tuning)
    read = measure.total_work(decode, prompt).nbytes * report["decode_tps"]
    computed = measure.total_work(prefill, prompt // 2).flops / chunk * report["prefill_tps"]
    figures["decode_bandwidth_share"] = read / 1e9 / figures["read_gbps"]
    figures["prefill_arithmetic_share"] = computed / 1e12 / figures["arithmetic_tflops"]
    if profile:
        length = min(chunk, model.info.context - 1)
        decoder.forget()
        # The steps need rows in the KV cache, and what they write there is of no use afterwards.
        sequence = await decoder.cache.fork(None, 0, [0] * min(prompt + 1024, model.info.context), None)
        decoder.single.place(backend, 0, sequence, prompt, 1)
        decode, prefill = [
            (await decoder.program(decoder.graph(n).outputs)).launches(prompt + 1) for n in (1, chunk)
        ]
        figures["profile"] = {
            "gpu_ms_per_token": (await measure.speed(gpu, decode)).seconds * 1e3,
            "host_ms_per_token": await _host_seconds(model, gpu, prompt) * 1e3,
            "decode": await _profile(model, gpu, decode, prompt, 1),
            "prefill": await _profile(model, gpu, prefill, 0, length),
        }
    return figures


async def _host_seconds(model: Model, gpu: Gpu, position: int) -> float:
    """The host's time to encode and submit a step, in a batch of four."""
    run = await model._decoder.program(model._decoder.graph(1).outputs)
    rounds: list[float] = []
    while len(rounds) < (1 if gpu.adapter.software else 9):
        model._decoder.backend.write(model._decoder.cursor, np.array([position, 1]))
        start = time.perf_counter()
        await run(4, keys=position + 4)
        rounds.append((time.perf_counter() - start) / 4)
        await gpu.idle()
    return statistics.median(rounds)


async def _profile(
    model: Model, gpu: Gpu, program: Sequence[Launch], position: int, length: int
) -> list[dict[str, Any]]:
    rows, cursor, whole = [], np.array([position, length]), gpu.program([each.command for each in program])
    for dispatches in measure.by_kernel(program):
        model._decoder.backend.write(model._decoder.cursor, cursor)
        kernel = dispatches[0].dispatch.kernel
        if kernel.label == "score":  # how long the sampler takes depends on the logits
            whole(1)
            model._decoder.backend.write(model._decoder.cursor, cursor)
        speed = await measure.speed(gpu, dispatches, position + (length + 1) // 2)
        constants = dict(kernel.constants)
        shape = f" {constants['rows']}x{constants['width']}" if "rows" in constants else ""
        rows.append(
            {
                "kernel": kernel.label + shape,
                "dispatches": len(dispatches),
                "ms": speed.seconds * 1e3,
                "gbps": speed.bytes_per_second / 1e9,
                "tflops": speed.flops / 1e12,
            }
        )
    return rows
