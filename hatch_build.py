"""Puts what lives outside py/jird into the wheel: the kernels, and the page bundled from web/."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.bundle = TemporaryDirectory()
        if version == "editable":  # It reads both from the checkout, so that edits show at once.
            return
        root = Path(self.root)
        subprocess.run([sys.executable, root / "build.py", "bundle", self.bundle.name], check=True)
        build_data["force_include"] |= {str(root / "wgsl"): "jird/wgsl", self.bundle.name: "jird/web"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.bundle.cleanup()
