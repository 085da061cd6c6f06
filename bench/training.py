"""Compares Jird's training with that of @genai-fi/nanogpt on this machine's GPU.

Both run on Chrome's Dawn, and Jird in Pyodide. Its losses are checked before anything is timed.
Each result is a line of JSON.
"""

import argparse
import json
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import kit
from compare import HERE, report

NANOGPT = "@genai-fi/nanogpt@1.3.0", "bf789fc364d58e93b10233487ba1f17b944cb62128c1190a1b1ba6ee774830ae"
ARCHIVE = kit.KIT / "nanogpt.tgz"
SECONDS = "5"


def compare(work: Path) -> None:
    kit.unpack(work)
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(work / "nanogpt", filter="data")
    jird = [work / "node", HERE / "pyodide.mjs", work, HERE / "training_in_pyodide.py"]
    report("loss error", *jird, "check")
    for precision in "f32", "mixed":
        sizes = json.dumps(report(f"Jird {precision}", *jird, "time", precision)["sizes"])
        report(f"nanogpt {precision}", work / "node", HERE / "nanogpt.mjs", work, precision, SECONDS, sizes)
    report("Jird f32 portable", *jird, "time", "f32", "portable")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    offline = parser.add_mutually_exclusive_group()
    offline.add_argument("--pack", action="store_true", help="only fill .build/")
    offline.add_argument("--packed", action="store_true", help="use .build/ as it is, with no network")
    arguments = parser.parse_args()
    if not arguments.packed:
        kit.pack()
        kit.fetch(*NANOGPT, kit.KIT).rename(ARCHIVE)
    if not arguments.pack:
        with TemporaryDirectory() as work:
            compare(Path(work))


if __name__ == "__main__":
    main()
