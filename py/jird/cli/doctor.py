"""Test this machine's GPU, and print a report to paste into a bug."""

import asyncio
import json
from argparse import ArgumentParser, Namespace

import jird


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace) -> None:
    print(json.dumps(asyncio.run(jird.doctor()), indent=2))
