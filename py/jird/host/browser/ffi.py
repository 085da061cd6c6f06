"""Python values as the plain objects that web interfaces take."""

from typing import Any

import js
from pyodide.ffi import to_js


def plain(value: object) -> Any:
    return to_js(value, dict_converter=js.Object.fromEntries, create_pyproxies=False)
