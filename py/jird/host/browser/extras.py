"""Wheels and scripts that only some features need. They come at their first use.

Jird's worker has a table of their addresses. Any other Pyodide finds them on the site that Jird came from.
"""

import json
import os
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urljoin
from zipfile import BadZipFile

from pyodide.code import run_js
from pyodide.ffi import JsException

from jird.errors import SourceError
from jird.host.browser.ffi import worker_glue

SCRATCH = "/lib"  # in memory, also under Node, where /tmp is on the disk


async def load_packages(*names: str) -> None:
    """Makes sure of these distributions. Their own dependencies must be among them."""
    if not (missing := [name for name in names if not any(metadata.distributions(name=name))]):
        return
    path = "jird-site.json"
    try:
        paths = _assets() or json.loads(await _read(path))["extras"]
        wheels = {path.partition("-")[0]: path for path in paths}
        # micropip reads a wheel's name, which a bundler changes. So it gets copies under the true names.
        with TemporaryDirectory(dir=SCRATCH) as folder:
            for name in missing:
                path = wheels[f"extras/{name.replace('-', '_')}"]
                Path(folder, Path(path).name).write_bytes(await _read(path))
            copies = [f"emfs:{copy}" for copy in Path(folder).iterdir()]
            await import_module("micropip").install(copies, deps=False)
    except (OSError, ValueError, KeyError, BadZipFile, JsException) as error:
        raise _unreachable(", ".join(missing), path, error) from error


async def load_script(name: str) -> Any:
    """The module that was bundled from web/extras/NAME.ts. Jird's worker lends `import`, to need no eval."""
    importer = glue.importScript if (glue := worker_glue()) else run_js("(address) => import(address)")
    path = f"extras/{name}.js"
    try:
        return await importer(_address(path))
    except JsException as error:
        raise _unreachable(f"{name}.js", path, error) from error


async def site_models() -> dict[str, str]:
    """The address of each model in the site's catalogue, by its source as written there."""
    with suppress(KeyError, TypeError, ValueError, JsException):  # a library's site need not have one
        catalogue = urljoin(_assets()["worker.js"], "models.json")
        return {
            each["source"]: urljoin(catalogue, each["source"]) for each in json.loads(await _read(catalogue))
        }
    return {}


async def _read(path: str) -> bytes:
    if glue := worker_glue():
        return bytes((await glue.readAsset(_address(path))).to_bytes())
    response = await import_module("pyodide.http").pyfetch(_address(path), cache="no-cache")
    response.raise_for_status()
    return bytes(await response.bytes())


def _assets() -> dict[str, str]:
    return json.loads(glue.assets) if (glue := worker_glue()) else {}


def _address(path: str) -> str:
    if assets := _assets():
        return assets.get(path, path)
    if site := os.environ.get("JIRD_SITE"):
        return urljoin(site, path)
    return urljoin(metadata.distribution("jird").read_text("PYODIDE_URL") or "", f"../{path}")


def _unreachable(what: str, path: str, error: Exception) -> SourceError:
    remedy = "" if worker_glue() else ", and install Jird from the wheel of a site that `jird site` wrote"
    return SourceError(
        f"This needs {what}, which could not be fetched from {_address(path)} ({error}). "
        f"Go online for its first use{remedy}."
    )
