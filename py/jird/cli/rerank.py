"""Score texts against a query, and print them as lines of JSON, the best first."""

import asyncio
import json
from argparse import ArgumentParser, Namespace
from contextlib import closing

from jird.cli import loading, texts
from jird.cli.chat import load
from jird.cli.terminal import say


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    parser.add_argument("query", metavar="QUERY")
    texts.add_argument(parser)


def run(arguments: Namespace) -> None:
    asyncio.run(_rerank(arguments, texts.read(arguments)))


async def _rerank(arguments: Namespace, given: list[str]) -> None:
    with closing(await load(arguments)) as model:
        scores = await model.rerank(arguments.query, given, on_notice=say)
    for index in sorted(range(len(given)), key=lambda index: -scores[index]):
        print(json.dumps({"index": index, "score": texts.shortest(scores[index]), "text": given[index]}))
