"""Turn texts into vectors, and print each as a line of JSON."""

import asyncio
import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from jird.cli import loading
from jird.cli.chat import load
from jird.errors import RequestError

AT_ONCE = 256  # texts, so that the first vectors of a long file come early


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    texts = parser.add_argument(
        "texts", nargs="+", metavar="TEXT", help="or else each line of standard input"
    )
    texts.required = False  # Python 3.11 ends a nargs="*" at the first option
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt-name", metavar="NAME", help="one of the model's prompts, such as query")
    prompts.add_argument("--prompt", metavar="TEXT", help="what goes before each text")
    parser.add_argument("--dimensions", type=int, metavar="N", help="keep only the first N of each vector")


def run(arguments: Namespace) -> None:
    asyncio.run(_embed(arguments, arguments.texts or _lines()))


def _lines() -> list[str]:
    try:
        return [line.decode("utf-8-sig") for line in sys.stdin.buffer.read().splitlines()]
    except UnicodeDecodeError as error:
        raise RequestError("Standard input is not UTF-8 text. Save it in that encoding.") from error


async def _embed(arguments: Namespace, texts: list[str]) -> None:
    options = {name: getattr(arguments, name) for name in ("prompt_name", "prompt", "dimensions")}
    with closing(await load(arguments)) as model:
        for start in range(0, len(texts), AT_ONCE):
            for vector in await model.embed(texts[start : start + AT_ONCE], **options):
                print(json.dumps([float(str(value)) for value in vector]))  # no digits beyond a float32's
