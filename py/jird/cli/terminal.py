"""What the commands say beside their output. It goes to stderr, so that stdout can be piped."""

import sys


def say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def report(error: Exception) -> None:
    say("jird: " + " ".join(str(error).split()))


def show_status(text: str) -> None:
    """Replace the terminal's last line. A log file gets nothing."""
    if sys.stderr.isatty():
        say(f"\r\x1b[K{text}", end="")
