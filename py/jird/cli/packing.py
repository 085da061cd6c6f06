"""Packs the installed Jird for the browser, whether it came from a wheel or is an editable checkout."""

import base64
import hashlib
import io
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

from jird.errors import JirdError

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has wgsl/ and a bundled web/ inside the package. A checkout has their sources at its root.
CHECKOUT = None if (PACKAGE / "web").is_dir() else PACKAGE.parent.parent


def page_files() -> dict[str, bytes]:
    """The chat page, jird.js and its worker."""
    if CHECKOUT is None:
        return _read_tree(PACKAGE / "web")
    with TemporaryDirectory() as bundle:
        if subprocess.run([sys.executable, CHECKOUT / "build.py", "bundle", bundle]).returncode:
            raise JirdError("The page could not be bundled, for the reason above.")
        return _read_tree(Path(bundle))


def jird_wheel() -> tuple[str, bytes]:
    """Jird's own wheel, less what Python in a browser never reads."""
    sources = _read_tree(PACKAGE)
    if CHECKOUT is not None:
        sources |= {f"wgsl/{name}": data for name, data in _read_tree(CHECKOUT / "wgsl").items()}
    unused = ("cli/", "host/native/", "web/", "__main__.py")
    files = {f"jird/{name}": data for name, data in sources.items() if not name.startswith(unused)}
    installed = distribution("jird")
    release = f"jird-{installed.version}"
    # The README follows the headers. It is left out, so that editing it does not make a new release.
    headers = (installed.read_text("METADATA") or "").partition("\n\n")[0]
    files[f"{release}.dist-info/METADATA"] = f"{headers}\n".encode()
    files[f"{release}.dist-info/licenses/LICENSE"] = (installed.read_text("licenses/LICENSE") or "").encode()
    return pure_wheel(release, files)


def pure_wheel(release: str, files: dict[str, bytes]) -> tuple[str, bytes]:
    """The file name and bytes of a wheel for any Python. The same `files` give the same bytes."""
    wheel, record = f"{release}.dist-info/WHEEL", f"{release}.dist-info/RECORD"
    files = {
        **dict(sorted(files.items())),
        wheel: b"Wheel-Version: 1.0\nGenerator: jird\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items() if name != record]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # A bare ZipInfo has no date.
    return f"{release}-py3-none-any.whl", buffer.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _read_tree(folder: Path) -> dict[str, bytes]:
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.parent.name != "__pycache__" and not path.name.startswith(".")
    }
