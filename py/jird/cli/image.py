"""The image that the worker starts Python from: bytecode, and a snapshot taken after importing Jird."""

import gzip
import hashlib
import io
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from jird.cli.terminal import say
from jird.errors import JirdError

PATH = "python.bin"
BUILDER = "build-image.mjs"  # bundled with the page, and no part of the site
KEPT_IMAGES = 12
# What Python never reads, and the tools that NumPy has for compiling and testing.
UNUSED = re.compile(
    r"/(tests|f2py|_pyinstaller|include)/|(_tests|lapack_lite)\.|\.(pyi|pxd|a|pc)$|\.dist-info/RECORD$"
)


def build(files: dict[str, bytes]) -> bytes:
    """The image for a site's Pyodide and wheels. The last few are kept in the user's cache folder."""
    inputs = {name: data for name, data in files.items() if name.startswith(("pyodide/", BUILDER))}
    inputs["prepare.py"] = Path(__file__).with_name("prepare_image.py").read_bytes()
    for name in files:
        if name.startswith("wheels/"):
            inputs |= _unpack(files[name])
    digests = b"".join(name.encode() + hashlib.sha256(data).digest() for name, data in sorted(inputs.items()))
    folder = user_cache_path("jird") / "images"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(digests).hexdigest()}.bin"
    if not path.exists():
        with TemporaryDirectory(dir=folder) as scratch:
            _run_builder(inputs, Path(scratch)).replace(path)
        for old in sorted(folder.glob("*.bin"), key=os.path.getmtime)[:-KEPT_IMAGES]:
            old.unlink(missing_ok=True)
    return path.read_bytes()


def _unpack(wheel: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        names = [name for name in archive.namelist() if not (name.endswith("/") or UNUSED.search(name))]
        return {f"packages/{name}": archive.read(name) for name in names}


def _run_builder(inputs: dict[str, bytes], scratch: Path) -> Path:
    if (node := shutil.which("node")) is None:
        raise JirdError("Python is compiled with node, which is not on PATH. Install Node.js 20 or newer.")
    say("Compiling Python for the browser")
    for name, data in inputs.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(data)
    environment = os.environ | {"TZ": "UTC"}
    result = subprocess.run(
        [node, scratch / BUILDER, scratch], env=environment, capture_output=True, text=True
    )
    if result.returncode:
        raise JirdError(f"Python could not be compiled for the browser: {result.stderr[-1500:]}")
    image = scratch / "image.bin"
    image.write_bytes(gzip.compress(image.read_bytes(), mtime=0))  # 85 kB smaller than by Node's zlib
    return image
