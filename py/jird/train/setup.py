"""`start`, `resume` and `estimate`: from data and options to a run that is ready for its next step."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jird.errors import CheckpointError, RequestError
from jird.graph import F32
from jird.io.files import MemoryFolder
from jird.results import Progress
from jird.runtime.backends import open_backend
from jird.text import ChatTemplate
from jird.text.processor import TextProcessor
from jird.text.tokenizer.learn import learn_tokenizer
from jird.train import scratch
from jird.train.base import BaseModel
from jird.train.batches import Examples, context_needed, encode_chat, encode_text
from jird.train.data import Corpus, DataError, read_corpus, split
from jird.train.previews import Previewer
from jird.train.results import RunEstimate
from jird.train.run import Run, open_run
from jird.train.run_directory import RunDirectory, RunRecord
from jird.train.settings import CHANGEABLE, Settings, callback, checked
from jird.train.target import TrainingTarget
from jird.weights import safetensors
from jird.weights.sources import Source, open_source

DATA = "data.safetensors"
DEFAULT_CONTEXT, LONGEST_CHAT = 256, 512  # tokens, in a fine-tune that is given no context
FEW_CHATS = 50  # with fewer, none is held out by default: each may be the only example of its fact


async def start(
    data: object,
    *,
    out: str | os.PathLike[str],
    token: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    on_estimate: Callable[[RunEstimate], object] | None = None,
    **options: Any,
) -> Run:
    """Prepares a run in the folder `out`, or in a browser under that name. `train` takes its steps.

    If `out` has a run of the same data and options, that one goes on from its last checkpoint.
    """
    settings, directory, report = (
        Settings.of(options),
        RunDirectory(out),
        callback("on_progress", on_progress),
    )
    report_estimate = callback("on_estimate", on_estimate)
    report(Progress("data"))
    corpus = await read_corpus(data, settings.column)
    given = checked(options)
    changes = {name: given.pop(name) for name in CHANGEABLE if name in given}
    request = _digest(given, corpus)
    last = (
        await directory.manifest()
        if (record := await directory.record()) and record.request == request
        else None
    )
    # A run that has ended would ignore a change.
    if last and (last.step < last.settings["steps"] or changes.items() <= last.settings.items()):
        return await resume(out, token=token, on_progress=on_progress, **changes)
    await directory.require_free()

    report(Progress("files"))
    files = {} if settings.base else _new_model(settings, corpus)
    base = await _open_base(settings, files, token)
    try:
        text_processor, chat_files = await _text_processor(base, settings, bool(corpus.chats))
        if settings.base and not settings.lora:
            base.require_floats()
            files = await base.text_files() | chat_files
        settings, examples, validation, notices = _examples(corpus, text_processor, base, settings)
        sets = {"training": examples, "validation": validation}
        arrays = {
            f"{name}.{part}": array for name, each in sets.items() for part, array in vars(each).items()
        }
        files[DATA] = safetensors.encode(arrays)

        async def begin(target: TrainingTarget) -> None:
            report_estimate(target.estimate)
            model, nbytes = str(base.name or settings.arch), sum(map(len, files.values()))
            facts = bool(settings.lora), target.parameters, nbytes, asdict(target.settings)
            await directory.begin(RunRecord(model, *facts, request, bool(corpus.chats), notices), files)

        previewer = Previewer(text_processor, settings, bool(corpus.chats))
        return await open_run(directory, base, settings, (examples, validation), previewer, report, begin)
    finally:
        base.folder.origin.release()


async def resume(
    name: str | os.PathLike[str],
    *,
    token: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    **changes: Any,
) -> Run:
    """Opens a run at its last checkpoint. It needs none of the files that it was started with."""
    directory, report = RunDirectory(name), callback("on_progress", on_progress)
    record = await directory.require_record()
    if not record.settings:
        raise RequestError(f"{name} is a merged model, and has no run to resume.")
    last, saved = await directory.manifest(), await directory.saved()
    if saved and saved.step and not last:  # starting over would replace the model with a worse one
        raise RequestError(f"The checkpoint of {name} was deleted. Fine-tune its model in a new run.")
    settings = Settings(**(last or record).settings).changed(changes)
    report(Progress("files"))
    if settings.base:
        base = await BaseModel.open(open_source(settings.base, settings.revision, token))
    else:
        base = await BaseModel.open(Source(directory.start.source, directory.start, None), fresh=True)
    try:
        text_processor, _ = await _text_processor(base, settings, record.chats)
        previewer = Previewer(text_processor, settings, record.chats)
        arrays = safetensors.decode(DATA, await directory.file(directory.start, DATA))
        examples, validation = (
            Examples(arrays[f"{n}.tokens"], arrays[f"{n}.spans"]) for n in ("training", "validation")
        )
        return await open_run(directory, base, settings, (examples, validation), previewer, report)
    finally:
        base.folder.origin.release()


async def estimate(*, token: str | None = None, **options: Any) -> RunEstimate:
    """What `start` would train, take up and fetch, as far as that is known without the data."""
    settings = Settings.of(options)
    base = await _open_base(settings, {} if settings.base else _config(settings, settings.vocab), token)
    base.folder.origin.release()
    context = settings.context or min(DEFAULT_CONTEXT, base.network(F32).max_context)
    with closing(await open_backend(settings.device)) as backend:
        return TrainingTarget(
            base, replace(settings, context=context).with_data_defaults(FEW_CHATS), backend
        ).estimate


async def _open_base(settings: Settings, files: dict[str, bytes], token: str | None) -> BaseModel:
    if not settings.base:
        return await BaseModel.open(Source("", MemoryFolder("the new model", files), None), fresh=True)
    return await BaseModel.open(open_source(settings.base, settings.revision, token))


async def _text_processor(
    base: BaseModel, settings: Settings, chats: bool
) -> tuple[TextProcessor, dict[str, bytes]]:
    """The base's text processor, and the files that change if a model of plain text now learns to chat."""
    text_processor = await TextProcessor.read(base.checkpoint, base.folder)
    if not (
        chats
        and text_processor.template
        and text_processor.template.source() == scratch.CONTINUATION_TEMPLATE
    ):
        return text_processor, {}
    if settings.lora:
        raise RequestError(
            f"{base.name} has seen only plain text, and an adapter cannot give it a chat template. "
            "Omit lora to fine-tune the model itself."
        )
    return replace(
        text_processor, template=ChatTemplate.from_config({}, scratch.CHAT_TEMPLATE)
    ), scratch.reply_files(chats)


def _new_model(settings: Settings, corpus: Corpus) -> dict[str, bytes]:
    turns = (f"{each['role']}\n{each.get('content', '')}" for chat in corpus.chats for each in chat)
    kind: Any = settings.tokenizer
    tokenizer = learn_tokenizer([*corpus.texts, *turns], kind, settings.vocab, scratch.SPECIAL)
    vocabulary = len(json.loads(tokenizer)["model"]["vocab"])
    return _config(settings, vocabulary) | scratch.text_files(tokenizer, bool(corpus.chats))


def _config(settings: Settings, vocabulary: int) -> dict[str, bytes]:
    sizes = settings.layers, settings.width, settings.heads, settings.context
    return {"config.json": json.dumps(scratch.config(str(settings.arch), *sizes, vocabulary)).encode()}


def _examples(
    corpus: Corpus, text_processor: TextProcessor, base: BaseModel, settings: Settings
) -> tuple[Settings, Examples, Examples, list[str]]:
    """The settings with what the data decides, the examples to train and to validate on, and any notice."""
    fraction = 0.1 if settings.validation is None else settings.validation
    few = settings.validation is None and len(corpus.chats) < FEW_CHATS
    texts = split([encode_text(text, text_processor) for text in corpus.texts], fraction, settings.seed)
    encoded = [
        [list(encode_chat(chat, text_processor)) for chat in part]
        for part in split(corpus.chats, 0 if few else fraction, settings.seed, whole=True)
    ]
    chats = [[tokens for chat in part for tokens in chat] for part in encoded]
    network = base.network(F32)
    longest_text = min(sum(map(len, texts[0])), DEFAULT_CONTEXT)
    longest = max([longest_text, *(min(len(tokens), LONGEST_CHAT) for part in chats for tokens in part)])
    context = settings.context or min(-(-max(longest, 1) // 16) * 16, network.max_context)
    examples, validation = (Examples.cut(*parts, context) for parts in zip(texts, chats, strict=True))
    if not examples:
        raise DataError("The data has nothing to learn: no text, and no reply that follows a message.")
    if (
        highest := max(np.maximum(e.tokens, ~e.tokens).max(initial=0) for e in (examples, validation))
    ) >= network.vocabulary:
        raise CheckpointError(
            f"The tokenizer of {base.name} gives the id {highest}, which is outside the model's vocabulary."
        )
    prompt = _default_prompt(corpus) if settings.prompt is None else settings.prompt
    needs = [max(map(context_needed, chat)) for part in encoded for chat in part]
    notices = list(_truncation_notices(needs, context, network.max_context if base.name else math.inf))
    return (
        replace(settings, context=context, prompt=prompt).with_data_defaults(len(examples)),
        examples,
        validation,
        notices,
    )


def _truncation_notices(needs: list[int], context: int, most: float) -> Iterator[str]:
    """Yields a notice if any chat is longer than the context."""
    if cut := sum(need > context for need in needs):
        remedy = f"Give a context of {max(needs):,}, or shorten" if max(needs) <= most else "Shorten"
        yield (
            f"The context of {context:,} tokens is too short for {cut:,} of the chats. Such a chat is cut "
            f"into pieces, so a reply may be learned without its question. {remedy} the chats."
        )


def _default_prompt(corpus: Corpus) -> str:
    """The first question in the data, or its first few words."""
    if corpus.chats:
        asked = (each["content"] for chat in corpus.chats for each in chat if each["role"] == "user")
        return str(next(asked, "Hello"))[:1000]
    return " ".join(corpus.texts[0].split(maxsplit=3)[:3])[:24]


def _digest(options: dict[str, Any], corpus: Corpus) -> str:
    digest = hashlib.sha256()
    for part in (options, *corpus.texts, *corpus.chats):
        digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()
