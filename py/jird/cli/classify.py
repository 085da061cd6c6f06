"""Print the probability of each label, as a line of JSON for each text."""

import asyncio
import json
from argparse import ArgumentParser, Namespace
from contextlib import closing

from jird.cli import loading, texts
from jird.cli.chat import load


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    texts.add_argument(parser)
    parser.add_argument("--label", action="append", help="for a language model; give it once for each label")


def run(arguments: Namespace) -> None:
    asyncio.run(_classify(arguments, texts.read(arguments)))


async def _classify(arguments: Namespace, given: list[str]) -> None:
    with closing(await load(arguments)) as model:
        for part, notify in texts.in_parts(given):
            for row in await model.classify(part, arguments.label, on_notice=notify):
                print(json.dumps({label: texts.shortest(value) for label, value in row.items()}))
