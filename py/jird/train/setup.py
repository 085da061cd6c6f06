"""`start`, `resume` and `estimate`: from data and options to a run that is ready for its next step."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from jird.errors import RequestError
from jird.graph import F32
from jird.io.files import MemoryFolder
from jird.nn.architecture import Architecture
from jird.results import Progress
from jird.runtime.backends import open_backend
from jird.text import ChatTemplate
from jird.text.processor import TextProcessor
from jird.text.tokenizer.learn import learn_tokenizer
from jird.train import scratch
from jird.train.base import BaseModel
from jird.train.batches import Examples
from jird.train.data import Corpus, read_corpus
from jird.train.encoding import PIECE
from jird.train.examples import DEFAULT_CONTEXT, FEW_CHATS, make_examples
from jird.train.previews import Previewer
from jird.train.results import RunEstimate
from jird.train.run import Run, open_run
from jird.train.run_directory import RunDirectory, RunRecord
from jird.train.settings import CHANGEABLE, Callback, CustomArch, Settings, callback, checked
from jird.train.target import TrainingTarget
from jird.weights import safetensors
from jird.weights.sources import Source, open_source

DATA = "data.safetensors"


async def start(
    data: object,
    *,
    out: str | os.PathLike[str],
    resume: bool = True,
    token: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    on_estimate: Callable[[RunEstimate], object] | None = None,
    **options: Any,
) -> Run:
    """Prepares a run in the folder `out`, or in a browser under that name. `train` takes its steps.

    If `out` has a run of the same data and options, that one goes on from its last checkpoint.
    With `resume=False`, any run there is refused.
    """
    settings, directory = Settings.of(options), RunDirectory(out)
    report, report_estimate = callback("on_progress", on_progress), callback("on_estimate", on_estimate)
    if type(resume) is not bool:
        raise RequestError(f"resume must be true or false, not {resume!r:.60}.")
    async with directory.lock.writing(keep=True):
        if (record := await directory.record()) and not resume:
            raise RequestError(f"There is a run named {out} already. Choose another name, or delete that.")
        report(Progress("data"))
        corpus = await read_corpus(data, settings.column)
        given = checked(options)
        changes = {name: given.pop(name) for name in CHANGEABLE if name in given}
        request = _digest(given, corpus)
        last = await directory.manifest() if record and record.request == request else None
        # A run that has ended would ignore a change.
        if last and (last.step < last.settings["steps"] or changes.items() <= last.settings.items()):
            return await _reopen(directory, changes | {"arch": settings.arch}, token, report)
        await directory.require_free()
        return await _create(directory, corpus, settings, request, token, report, report_estimate)


async def resume(
    name: str | os.PathLike[str],
    *,
    token: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    **changes: Any,
) -> Run:
    """Opens a run at its last checkpoint. It needs none of the files that it was started with."""
    directory, report = RunDirectory(name), callback("on_progress", on_progress)
    await directory.require_record()
    async with directory.lock.writing(keep=True):
        return await _reopen(directory, changes, token, report)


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


async def _create(
    directory: RunDirectory,
    corpus: Corpus,
    settings: Settings,
    request: str,
    token: str | None,
    report: Callback,
    report_estimate: Callback,
) -> Run:
    chats = bool(corpus.chats)
    if settings.base:
        report(Progress("files"))
    files = {} if settings.base else _new_model(settings, corpus)
    base = await _open_base(settings, files, token)
    try:
        text_processor, chat_files = await _text_processor(base, settings, chats)
        if settings.base and not settings.lora:
            base.require_floats()
            files = await base.text_files() | chat_files
        settings, examples, validation, notices = await make_examples(
            corpus, text_processor, base, settings, report
        )
        sets = {"training": examples, "validation": validation}
        files[DATA] = safetensors.encode(
            {f"{name}.{part}": array for name, each in sets.items() for part, array in vars(each).items()}
        )

        async def begin(target: TrainingTarget) -> None:
            report_estimate(target.estimate)
            record = RunRecord(
                model=str(base.name or settings.arch),
                adapter=bool(settings.lora),
                parameters=target.parameters,
                nbytes=sum(map(len, files.values())),
                settings=asdict(target.settings),
                request=request,
                chats=chats,
                notices=[*corpus.notices, *notices],
                data=corpus.label,
            )
            await directory.begin(record, files)

        previewer = Previewer(text_processor, settings, chats)
        return await open_run(directory, base, settings, (examples, validation), previewer, report, begin)
    finally:
        base.folder.origin.release()


async def _reopen(
    directory: RunDirectory, changes: dict[str, Any], token: str | None, report: Callback
) -> Run:
    record, name = await directory.require_record(), directory.root.label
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
        base = await BaseModel.fresh(Source(directory.start.source, directory.start, None), settings.arch)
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


async def _open_base(settings: Settings, files: dict[str, bytes], token: str | None) -> BaseModel:
    if not settings.base:
        return await BaseModel.fresh(Source("", MemoryFolder("the new model", files), None), settings.arch)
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
    if isinstance(settings.arch, CustomArch):
        custom = Architecture(settings.arch.build, vocabulary, settings.context)
        return {"config.json": json.dumps(custom.config).encode()}
    sizes = settings.layers, settings.width, settings.heads, settings.context
    return {"config.json": json.dumps(scratch.config(str(settings.arch), *sizes, vocabulary)).encode()}


def _digest(options: dict[str, Any], corpus: Corpus) -> str:
    """Of each part as JSON. Runs store it, so it must not change."""
    digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode())
    for text in corpus.texts:
        digest.update(b'"')
        for start in range(0, len(text), PIECE):
            digest.update(json.dumps(text[start : start + PIECE])[1:-1].encode())
        digest.update(b'"')
    for chat in corpus.chats:
        digest.update(json.dumps(chat, sort_keys=True).encode())
    return digest.hexdigest()
