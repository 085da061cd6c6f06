"""Turn texts into vectors, and print each as a line of JSON."""

import asyncio
import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import closing

from jird.cli import loading, texts
from jird.cli.chat import load


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    texts.add_argument(parser)
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt-name", metavar="NAME", help="one of the model's prompts, such as query")
    prompts.add_argument("--prompt", metavar="TEXT", help="what goes before each text")
    parser.add_argument("--dimensions", type=int, metavar="N", help="keep only the first N of each vector")
    parser.add_argument("--normalize", action=BooleanOptionalAction, help="give each vector a length of 1")


def run(arguments: Namespace) -> None:
    asyncio.run(_embed(arguments, texts.read(arguments)))


async def _embed(arguments: Namespace, given: list[str]) -> None:
    names = "prompt_name", "prompt", "dimensions", "normalize"
    options = {name: getattr(arguments, name) for name in names}
    with closing(await load(arguments)) as model:
        for part, notify in texts.in_parts(given):
            for vector in await model.embed(part, on_notice=notify, **options):
                print(json.dumps(list(map(texts.shortest, vector))))
