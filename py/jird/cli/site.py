"""Write the chat page, jird.js and Python into a folder, as a static site."""

import hashlib
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from jird.cli import packing, runtime
from jird.cli.terminal import say
from jird.errors import RequestError

# It tells the worker which wheels to install, and the next build which files it may replace.
MANIFEST = "jird-site.json"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="made if missing; other files in it are kept"
    )


def run(arguments: Namespace) -> None:
    files = collect()
    write(files, arguments.folder)
    say(f"Wrote {sum(map(len, files.values())) / 1e6:.0f} MB to {arguments.folder}")


def collect() -> dict[str, bytes]:
    """The files of the site, by their paths in it."""
    pyodide, wheels = runtime.fetch()
    return {
        **packing.page_files(),
        **{f"pyodide/{name}": data for name, data in pyodide.items()},
        **{f"wheels/{name}": data for name, data in [*wheels.items(), packing.jird_wheel()]},
    }


def write(files: dict[str, bytes], folder: Path) -> None:
    """Write `files`, replacing or removing only what an earlier build wrote and nobody has edited."""
    ours = _unedited_files(folder)
    in_the_way = [name for name in files if name not in ours and (folder / name).exists()]
    if in_the_way:
        raise RequestError(
            f"The site would overwrite files in {folder} that it did not write, or that were edited since: "
            f"{', '.join(in_the_way)}. Move them, or choose another folder."
        )
    for name in ours:
        (folder / name).unlink()
    manifest = {
        "wheels": [name for name in files if name.endswith(".whl")],
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    # The manifest goes first, so that an interrupted build can be run again.
    for name, data in {MANIFEST: json.dumps(manifest, indent=2).encode(), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _unedited_files(folder: Path) -> set[str]:
    manifest = folder / MANIFEST
    if not manifest.exists():
        return set()
    try:
        digests = dict(json.loads(manifest.read_bytes())["sha256"])
    except (ValueError, KeyError, TypeError) as error:
        raise RequestError(
            f"{manifest} is not a site's manifest. Move it, or choose another folder."
        ) from error
    return {
        name
        for name, digest in digests.items()
        if (path := folder / name).is_file()
        and path.resolve().is_relative_to(folder.resolve())
        and hashlib.sha256(path.read_bytes()).hexdigest() == digest
    }
