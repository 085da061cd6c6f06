"""Races Jird, Transformers.js and wllama in Chromium, on this machine's GPU.

It needs PyTorch, transformers and onnx. Each engine gets the same random weights at 4 bits, and a new
profile. Each result is a line of JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

import chromium
import files
import kit
import minilm
import peers

HERE = Path(__file__).resolve().parent
# name: (its script in page/, the format that it loads, whether the browser is told to offer f16)
ENGINES = {
    "jird": ("jird", "gguf", False),
    "jird-f16": ("jird", "gguf", True),
    "jird-bf16": ("jird", "bf16", False),
    "transformers.js": ("transformers", "onnx", True),
    "wllama": ("wllama", "gguf", True),
}
# name: (its script, its dtype, whether f16 is offered)
EMBEDDERS = {
    "jird": ("jird", "auto", False),
    "jird-f16": ("jird", "auto", True),
    "transformers.js": ("transformers", "fp32", True),
    "transformers.js-fp16": ("transformers", "fp16", True),
}
TIMEOUT = 180  # seconds for one step


class Race:
    def __init__(self, work: Path, packed: bool) -> None:
        self.work, self.posted = work, SimpleQueue[dict[str, Any]]()
        kit.unpack(work)
        peers.unpack(work)
        shutil.copytree(HERE / "page", work / "page", dirs_exist_ok=True)
        self.browser = chromium.unpack(work) if packed else chromium.installed()
        self.address = files.serve(work, self.posted.put)

    def make_models(self, *commands: list[Any]) -> None:
        environment = os.environ | {"PYTHONPATH": str(self.work / "converters"), "ORT_DISABLE_TELEMETRY": "1"}
        jobs = [subprocess.Popen([sys.executable, *command], env=environment) for command in commands]
        if any([job.wait() for job in jobs]):  # noqa: C419 (every job is waited for)
            sys.exit("A model could not be made, for the reason above.")

    def run(self, settings: dict[str, object], f16: bool, *sittings: list[str]) -> dict[str, Any]:
        """Each sitting starts the browser anew, and each of its steps opens the page anew."""
        results: dict[str, Any] = {}
        with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
            for steps in sittings:
                query = urlencode({**settings, "steps": ",".join(steps)})
                with self.browser.open(f"{self.address}/page/race.html?{query}", Path(profile), f16):
                    for step in steps:
                        try:
                            results |= self.posted.get(timeout=TIMEOUT)
                        except Empty:
                            results["failed"] = f"{step} took more than {TIMEOUT} s"
                        if "failed" in results:
                            return results
        return results


def race_generation(race: Race, shapes: list[str], engines: list[str], with_modes: bool) -> None:
    formats = {ENGINES[engine][1] for engine in engines}
    race.make_models(*([HERE / "convert.py", race.work, shape, *formats] for shape in shapes))
    for shape in shapes:
        for engine in engines:
            script, kind, f16 = ENGINES[engine]
            modes = ["modes"] if with_modes and engine == "jird-bf16" else []
            sittings = ["first", "return", "rates"], ["restart", *modes]
            result = race.run({"engine": script, "model": f"{shape}.{kind}"}, f16, *sittings)
            print(json.dumps({f"{shape} {engine}": result}), flush=True)


def race_embedding(race: Race, texts: int) -> None:
    race.make_models([HERE / "minilm.py", race.work / "models/minilm"])
    for engine, (script, dtype, f16) in EMBEDDERS.items():
        settings = {"engine": script, "model": "minilm", "dtype": dtype, "texts": texts}
        result = race.run(settings, f16, ["embed"])
        print(json.dumps({f"minilm {engine}": result}), flush=True)


def race_editing(race: Race, model: Path) -> None:
    (race.work / "models").mkdir(exist_ok=True)
    (shutil.copytree if model.is_dir() else shutil.copy)(model, race.work / "models" / model.name)
    print(json.dumps({f"{model.name} jird": race.run({"model": model.name}, False, ["edit"])}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["qwen3-0.6b", "qwen3-1.7b"])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--modes", action="store_true", help="also time Jird's schemas, beams and long chats")
    parser.add_argument(
        "--embed", type=int, nargs="?", const=1024, metavar="TEXTS", help="time embedding instead, on MiniLM"
    )
    parser.add_argument(
        "--edit", type=Path, metavar="MODEL", help="time speculation instead, on a real model"
    )
    offline = parser.add_mutually_exclusive_group()
    offline.add_argument("--pack", metavar="PYTHON", help="only fill .build/, for a machine with this Python")
    offline.add_argument("--packed", action="store_true", help="use .build/ as it is, with no network")
    arguments = parser.parse_args()
    if not arguments.packed:
        kit.pack()
        peers.pack(arguments.pack or "{}.{}".format(*sys.version_info))
        if arguments.embed:
            minilm.pack()
    if arguments.pack:
        chromium.pack()
        return
    with TemporaryDirectory() as work:
        race = Race(Path(work), arguments.packed)
        if arguments.embed:
            race_embedding(race, arguments.embed)
        elif arguments.edit:
            race_editing(race, arguments.edit)
        else:
            race_generation(race, arguments.shapes, arguments.engines, arguments.modes)


if __name__ == "__main__":
    main()
