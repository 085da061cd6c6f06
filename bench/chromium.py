"""Headless Chromium on a real GPU, through Vulkan. It can be packed for a machine that has none."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import kit

ARCHIVE = kit.ROOT / ".build/chromium.tar.gz"
DEBIAN = Path("/usr/lib/chromium")
FLAGS = [
    "--headless",
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    "--disable-vulkan-surface",
    "--ignore-gpu-blocklist",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
F16 = "--enable-dawn-features=vulkan_enable_f16_on_nvidia"  # NVIDIA's subgroup matrices need it too
# These belong to the machine that runs it.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|pthread|rt|resolv|stdc\+\+|gcc_s)\.so")
# NSS opens these itself, so ldd does not list them.
OPENED_LATE = ["libsoftokn3.so", "libfreebl3.so", "libfreeblpriv3.so", "libnssckbi.so", "libsqlite3.so.0"]


@dataclass(frozen=True)
class Chromium:
    program: str | Path
    environment: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def open(self, address: str, profile: Path, f16: bool) -> Iterator[None]:
        flags = [*FLAGS, *[F16] * f16, f"--user-data-dir={profile}", "--remote-debugging-port=0"]
        command = [self.program, *flags, address]
        environment = os.environ | self.environment
        browser = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL, process_group=0)
        try:
            yield
        finally:
            browser.terminate()  # It writes its caches as it leaves.
            with suppress(subprocess.TimeoutExpired):
                browser.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(browser.pid, signal.SIGKILL)


def installed() -> Chromium:
    return Chromium(shutil.which("chromium") or sys.exit("The race needs chromium on PATH."))


def pack() -> None:
    if ARCHIVE.exists():
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "chromium")
        shutil.copytree(DEBIAN, folder, ignore=shutil.ignore_patterns("libVk*", "*swiftshader*"))
        (folder / "lib").mkdir()
        linked = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", DEBIAN / "chromium"], text=True))
        for library in [*linked, *(f"/usr/lib/x86_64-linux-gnu/{name}" for name in OPENED_LATE)]:
            if not SYSTEM_LIBRARIES.search(library):
                shutil.copy(library, folder / "lib")
        subprocess.run(["tar", "-czf", Path(scratch, "packed"), "-C", scratch, "chromium"], check=True)
        shutil.move(Path(scratch, "packed"), ARCHIVE)


def unpack(work: Path) -> Chromium:
    subprocess.run(["tar", "-xf", ARCHIVE, "-C", work], check=True)
    libraries = filter(None, [str(work / "chromium/lib"), os.environ.get("LD_LIBRARY_PATH")])
    return Chromium(work / "chromium/chromium", {"LD_LIBRARY_PATH": ":".join(libraries)})
