"""The `jird` command.

Each subcommand is a module with a one-line docstring for its help, `add_arguments` and `run`.
"""

import argparse
import io
import os
import sys
from importlib.metadata import version

from jird.cli import (
    bench,
    chat,
    classify,
    doctor,
    embed,
    npm,
    rerank,
    serve,
    site,
    speak,
    tag,
    train,
    transcribe,
)
from jird.cli.terminal import report
from jird.errors import JirdError

COMMANDS = {
    command.__name__.rpartition(".")[2]: command
    for command in (
        bench,
        chat,
        classify,
        doctor,
        embed,
        npm,
        rerank,
        serve,
        site,
        speak,
        tag,
        train,
        transcribe,
    )
}


def main() -> int:
    """Run the command line and give its exit status."""
    parser = argparse.ArgumentParser(prog="jird", description="Run and train language models on WebGPU.")
    parser.add_argument("--version", action="version", version=f"jird {version('jird')}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file on Windows cannot hold all that a model writes
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        COMMANDS[arguments.command].run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python's last flush would fail on the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (JirdError, OSError) as error:
        report(error)
        return 1
    return 0
