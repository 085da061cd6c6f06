"""Find names and other labelled spans, and print them as a line of JSON for each text."""

import asyncio
import json
from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import asdict

from jird.cli import loading, texts
from jird.cli.chat import load


def add_arguments(parser: ArgumentParser) -> None:
    loading.add_arguments(parser)
    texts.add_argument(parser)


def run(arguments: Namespace) -> None:
    asyncio.run(_tag(arguments, texts.read(arguments)))


async def _tag(arguments: Namespace, given: list[str]) -> None:
    with closing(await load(arguments)) as model:
        for part, _ in texts.in_parts(given):
            for spans in await model.tag(part):
                print(json.dumps([asdict(span) | {"score": texts.shortest(span.score)} for span in spans]))
