"""The steps of building the image that run inside Pyodide. web/image/build.ts calls them by name."""

import gc
import pkgutil
import random
import sys
from importlib import import_module
from pathlib import Path

PACKAGES = Path("/lib/python3.14/site-packages")
# numpy.ma, which np.percentile imports, edits the docstrings of numeric.py and fails without them.
WITH_DOCSTRINGS = [PACKAGES / "jird", PACKAGES / "numpy/_core/numeric.py"]
ENCODINGS = ["ascii", "cp437", "cp1252", "latin_1", "utf_8_sig", "utf_16", "utf_32"]
# Imported from inside functions of NumPy and of the standard library, so not by importing Jird.
IMPORTED_LATE = [
    "numpy.fft",
    "numpy.ma",
    "numpy.polynomial",
    "numpy.random",
    "_strptime",
    "importlib.metadata._adapters",
    "importlib.readers",
    "importlib.resources._adapters",
    *(f"encodings.{name}" for name in ENCODINGS),
]


def preload() -> list[str]:
    """Does what every start would do. Returns the extension modules that this imported."""
    import_module("jird.worker").preload()
    import_module("numpy").__all__.remove("f2py")  # The image lacks it, and `from numpy import *` must work.
    return [str(path) for path in _imported() if path.suffix == ".so"]


def standard_modules() -> list[str]:
    """The modules of the standard library that any feature of Jird imports."""
    modules = pkgutil.walk_packages([str(PACKAGES / "jird")], "jird.", onerror=lambda _: None)
    for name in [*(module.name for module in modules if ".native" not in module.name), *IMPORTED_LATE]:
        import_module(name)
    return [name for name in sys.modules if name.partition(".")[0] in sys.stdlib_module_names]


def compile_to_bytecode() -> list[str]:
    """Replaces the source of each module that was imported. Returns all files."""
    import py_compile

    for path in _imported():
        if path.suffix == ".py":
            py_compile.compile(
                str(path),
                f"{path}c",
                doraise=True,
                optimize=0 if any(map(path.is_relative_to, WITH_DOCSTRINGS)) else 2,
                invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            )
            path.unlink()
    return _files()


def finish(*modules: str) -> list[str]:
    """Returns the files to ship. A module that is in the snapshot needs none, unless it must be linked."""
    for name in modules:
        import_module(name)
    for path in _imported():
        if path.suffix == ".pyc":
            path.unlink()
    files = _files()
    random.seed(0)  # for a reproducible image. The worker seeds it again.
    gc.collect()
    gc.freeze()  # so that no collection ever walks the snapshot's objects
    return files


def _imported() -> list[Path]:
    paths = (Path(getattr(module, "__file__", None) or "") for module in list(sys.modules.values()))
    return [path for path in dict.fromkeys(paths) if path.is_relative_to(PACKAGES)]


def _files() -> list[str]:
    return sorted(str(path) for path in PACKAGES.rglob("*") if path.is_file())
