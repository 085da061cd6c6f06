"""Trains a model from scratch for each combination of some options, and prints each one's last losses.

python recipes.py book.txt '{"size": "tiny", "optimizer": ["adamw", "muon"], "seed": [0, 1, 2]}'
"""

import argparse
import asyncio
import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any

from jird import train


async def _losses(text: str, options: dict[str, Any]) -> dict[str, Any]:
    with (
        TemporaryDirectory() as folder,
        closing(await train.start([text], out=folder, sample_tokens=0, **options)) as run,
    ):
        try:
            await run.train()
        except train.DivergedError:
            return options | {"diverged": True}
    return options | {"loss": run.history[-1].loss, "validation_loss": run.history[-1].validation_loss}


def losses(text: str, options: dict[str, Any]) -> dict[str, Any]:
    return asyncio.run(_losses(text, options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("grids", nargs="+", type=json.loads, help="options; a list gives one several values")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    runs = [
        dict(zip(grid, values, strict=True))
        for grid in arguments.grids
        for values in product(*(each if isinstance(each, list) else [each] for each in grid.values()))
    ]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for result in pool.map(partial(losses, arguments.text), runs):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
