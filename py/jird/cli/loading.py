"""The arguments and the progress line of the commands that load a model."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jird
from jird.cli.terminal import show_status


def add_arguments(parser: ArgumentParser, optional: bool = False) -> None:
    source = "a Hub id, a local folder or file, or a URL"
    parser.add_argument("model", nargs="?" if optional else None, metavar="MODEL", help=source)
    parser.add_argument("--adapter", metavar="SOURCE", help="a LoRA in PEFT's format")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--dtype", default="auto", choices=["auto", "f32", "f16", "q8", "q4"])
    parser.add_argument("--kv-dtype", default="auto", choices=["auto", "q8"], help="q8 halves the KV cache")
    parser.add_argument("--device", default="auto", choices=["auto", "gpu", "cpu"])
    parser.add_argument("--context", type=int, metavar="N", help="room for prompt and reply, in tokens")


@contextmanager
def options(arguments: Namespace) -> Iterator[dict[str, Any]]:
    """The arguments for `jird.load`. The progress line is cleared on exit."""
    try:
        names = ("dtype", "kv_dtype", "device", "context", "adapter")
        yield {name: getattr(arguments, name) for name in names} | {"on_progress": show_progress}
    finally:
        show_status("")


def show_progress(progress: jird.Progress) -> None:
    if progress.phase == "weights":
        show_status(f"Loading weights: {progress.loaded / 1e6:.0f} of {progress.total / 1e6:.0f} MB")
    elif progress.phase == "data" and progress.total:
        show_status(f"Encoding the data: {progress.loaded / progress.total:.0%}")
    else:
        doing = {"data": "Reading the data", "files": "Reading the model's files", "compile": "Compiling"}
        show_status(doing[progress.phase])
