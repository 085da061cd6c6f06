"""Train a model from scratch, or fine-tune one. The same command again resumes a run that was stopped."""

import asyncio
import math
import signal
from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

from tqdm import tqdm

from jird import train
from jird.cli.loading import show_progress
from jird.cli.terminal import say, show_status
from jird.errors import RequestError
from jird.train.data.choice import OTHERS
from jird.train.run_directory import RunDirectory
from jird.train.settings import CHOICES, RANGES, Choice, Settings

LONG_SECONDS = 600
FLAGS: dict[str, dict[str, str | None]] = {
    "a new model": {
        "arch": "by default llama",
        "size": "a preset for the sizes, the batch and the learning rate; by default small",
        "layers": None,
        "width": None,
        "heads": None,
        "tokenizer": "by default bpe",
        "vocab": "the most tokens that the tokenizer may have",
        "init_std": "the standard deviation of the first weights",
    },
    "fine-tuning": {
        "revision": "of a model on the Hub",
        "lora": "train an adapter of this rank, and leave the model as it is",
        "lora_alpha": "by default twice the rank",
        "dtype": "of the matrices that are not trained",
    },
    "the run": {
        "steps": None,
        "seed": None,
        "context": "tokens in a sequence",
        "batch": "sequences at once",
        "accumulate": "batches in a step",
        "optimizer": "by default muon for a new model, and adamw for fine-tuning",
        "lr": "the peak learning rate",
        "warmup": "steps; by default 5%% of them",
        "weight_decay": None,
        "clip": "the largest norm of the gradient; 0 is off",
        "dropout": None,
        "layer_drop": None,
        "label_smoothing": None,
        "validation": "the fraction of the data that is held out",
        "log_every": "steps",
        "checkpoint_every": "steps; by default at intervals of time",
        "prompt": "what sample text starts from",
        "sample_tokens": "0 writes no sample text",
        "device": None,
    },
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="texts or chats: files, folders or zips")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the model and its checkpoints")
    _, tuning, run = groups = [parser.add_argument_group(title) for title in FLAGS]
    tuning.add_argument("--from", dest="base", metavar="MODEL", help="a Hub id, a folder, a zip or a URL")
    for group, flags in zip(groups, FLAGS.values(), strict=True):
        for name, text in flags.items():
            kind = type(RANGES[name][0]) if name in RANGES else str
            metavar = None if name in CHOICES else {int: "N", float: "X"}.get(kind, "TEXT")
            flag = "--" + name.replace("_", "-")
            group.add_argument(flag, type=kind, choices=CHOICES.get(name), metavar=metavar, help=text)
    tuning.add_argument(
        "--train-layers", type=int, nargs="+", metavar="N", help="these alone; -1 is the last"
    )
    tuning.add_argument("--merge", metavar="DIR", help="also save the model with the adapter added in")
    run.add_argument(
        "--column", action="append", metavar="NAME", help="that holds the text; twice for question and answer"
    )
    run.add_argument(
        "--columns", action="append", nargs="+", metavar=("FILE", "NAME"), help="the same, for one file"
    )
    run.add_argument("--mixed-precision", action="store_true", default=None, help="keep activations as f16")
    run.add_argument(
        "--orthograd", action="store_true", default=None, help="keep each gradient orthogonal to its matrix"
    )
    run.add_argument("--recompute", action="store_true", default=None, help="save memory, at a cost in time")


def run(arguments: Namespace) -> None:
    if arguments.merge and not arguments.lora:
        raise RequestError("--merge is for an adapter. Give --lora too, or omit it.")
    if arguments.merge and Path(arguments.merge).resolve() == Path(arguments.out).resolve():
        raise RequestError("--out is for the adapter. Give --merge another folder.")
    arguments.column = _columns(arguments.column, arguments.columns)
    asyncio.run(_train(arguments, {field.name: getattr(arguments, field.name) for field in fields(Settings)}))


def _columns(for_all: list[str] | None, by_file: list[list[str]] | None) -> Choice:
    chosen = for_all[0] if for_all and not for_all[1:] else for_all
    if not by_file:
        return chosen
    return {file: names for file, *names in by_file} | ({OTHERS: chosen} if chosen else {})


async def _train(arguments: Namespace, options: dict[str, Any]) -> None:
    if arguments.merge:
        await RunDirectory(arguments.merge).require_free()
    try:
        run = await train.start(
            arguments.files, out=arguments.out, on_progress=show_progress, on_estimate=_announce, **options
        )
    except train.DataError as error:
        if "Choose one of" in str(error):
            error.args = (f"{error} Name them with --column NAME, or --columns FILE NAME [NAME].",)
        raise
    finally:
        show_status("")
    for notice in run.info.notices:
        say(notice)
    if run.info.step == run.info.steps:
        say(f"The run in {arguments.out} has taken all its steps. To train anew, choose another --out.")
    elif run.info.step:
        say(f"Resuming from step {run.info.step:,}.")

    def pause(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)  # so a second Ctrl-C does not wait for the checkpoint
        run.pause()

    usual = signal.signal(signal.SIGINT, pause)
    with closing(run), tqdm(total=run.info.steps, initial=run.info.step, unit="step", disable=None) as bar:

        def log(metrics: train.Metrics) -> None:
            with tqdm.external_write_mode():
                print(_line(metrics), flush=True)

        try:
            info = await run.train(on_metrics=log, on_step=lambda info: bar.update(info.step - bar.n))
        except train.DivergedError as error:
            error.args = (f"{error} Give the same command with --lr {run.info.advised_lr:g}.",)
            raise
    if info.step < info.steps:
        say(f"Paused at step {info.step:,}, and saved in {arguments.out}. The same command resumes it.")
        raise KeyboardInterrupt
    say(f"Saved in {arguments.out}. Try: jird chat {arguments.out}")
    if arguments.merge:
        await train.merge(arguments.out, out=arguments.merge, base=info.model)  # with its revision
        say(f"Merged into {arguments.merge}.")


def _announce(estimate: train.RunEstimate) -> None:
    show_status("")
    options = estimate.options
    say(
        f"Training {estimate.parameters:,} parameters for {options.steps:,} steps of "
        f"{options.batch * options.accumulate} by {options.context} tokens, "
        f"in about {math.ceil(estimate.memory_bytes / 1e6):,} MB."
    )
    if (seconds := estimate.seconds or 0) >= LONG_SECONDS:
        time = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
        say(f"Without a GPU this takes {time} or more.")


def _line(metrics: train.Metrics) -> str:
    parts = [
        f"step {metrics.step:>{len(str(metrics.steps))}}",
        f"loss {metrics.loss:.4f}",
        *([] if metrics.validation_loss is None else [f"validation {metrics.validation_loss:.4f}"]),
        f"perplexity {metrics.perplexity:.4g}",
        f"accuracy {metrics.accuracy:.1%}",
        f"norm {metrics.gradient_norm:.3g}",
        f"lr {metrics.learning_rate:.2e}",
        f"{metrics.tokens_per_second:,.0f} tokens/s",
    ]
    return "  ".join(parts) + ("" if metrics.sample is None else f"\n  {metrics.sample!r}")
