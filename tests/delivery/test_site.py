"""`jird site`: what it writes, what it leaves alone, and the downloads that it trusts."""

import dataclasses
import gzip
import io
import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from jird.cli import runtime, site
from jird.errors import RequestError, SourceError

ROOT = Path(__file__).parents[2]
# Vocabulary, width, MLP width, layers, heads, KV heads and head width. All tie their embeddings.
SHAPES = {
    "SmolLM2 135M": (49152, 576, 1536, 30, 9, 3, 64),
    "Qwen2.5 0.5B": (151936, 896, 4864, 24, 14, 2, 64),
    "Qwen3 0.6B": (151936, 1024, 3072, 28, 16, 8, 128),
    "Llama 3.2 1B": (128256, 2048, 8192, 16, 32, 8, 64),
    "Qwen3 1.7B": (151936, 2048, 6144, 28, 16, 8, 128),
    "Qwen3 4B": (151936, 2560, 9728, 36, 32, 8, 128),
}


@pytest.fixture(scope="module")
def files():
    return site.collect()


def wheel(files, project):
    (name,) = [name for name in files if name.startswith(f"wheels/{project}-")]
    return zipfile.ZipFile(io.BytesIO(files[name]))


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_site_has_the_page_the_library_and_python(files):
    assert {"index.html", "jird.js", "jird.d.ts", "worker.js", "pyodide/pyodide.asm.wasm"} <= files.keys()
    projects = {name.removeprefix("wheels/").split("-")[0] for name in files if name.startswith("wheels/")}
    assert projects == {"jird", "jinja2", "markupsafe", "micropip", "numpy"}


def test_the_browsers_wheel_has_every_kernel_and_nothing_native(files):
    names = set(wheel(files, "jird").namelist())
    kernels = {f"jird/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("wgsl/**/*.wgsl")}
    assert kernels
    assert kernels | {"jird/bridge.py"} <= names
    assert not [name for name in names if name.startswith("jird/cli/") or name.endswith(".pyc")]
    assert not [name for name in wheel(files, "markupsafe").namelist() if name.endswith(".so")]


def test_pyodide_lists_the_sites_wheels_and_no_other(files):
    packages = json.loads(files["pyodide/pyodide-lock.json"])["packages"]
    assert packages.keys() == {"jinja2", "markupsafe", "micropip", "numpy"}
    assert {package["file_name"].removeprefix("../") for package in packages.values()} <= files.keys()


def test_the_same_source_gives_the_same_site(files):
    assert site.collect() == files


def test_a_first_visit_costs_at_most_15_mb(files):
    """The service worker keeps every file but the extras."""
    kept = [data for name, data in files.items() if not name.startswith("extras/")]
    assert sum(len(gzip.compress(data, 5)) for data in kept) <= 15e6


def test_any_file_but_the_catalogue_makes_a_new_release(files):
    def worker_with(name):
        return site.seal(files | {name: b"changed"})[site.SERVICE_WORKER]

    assert worker_with("style.css") != files[site.SERVICE_WORKER] == worker_with(site.CATALOGUE)


def test_the_catalogues_sizes_follow_from_the_models_shapes(files):
    derived = {}
    for name, (vocabulary, width, inner, layers, heads, kv_heads, head) in SHAPES.items():
        weights = vocabulary * width + layers * width * (3 * inner + 2 * head * (heads + kv_heads))
        # SmolLM2 comes as bf16 and is kept as q8. The others are MLX's 4 bits, with a line for each 64.
        fetched, kept = (16, 8.5) if name.startswith("SmolLM2") else (4.5, 4.5)
        kv_cache = 4096 * layers * 2 * kv_heads * head * 2
        derived[name] = [round(size, -6) for size in (weights * fetched / 8, weights * kept / 8 + kv_cache)]
    entries = [each for each in json.loads(files[site.CATALOGUE]) if each["name"] in SHAPES]
    assert {each["name"]: [each["downloadBytes"], each["memoryBytes"]] for each in entries} == derived


@pytest.mark.full
def test_actionlint_passes_the_workflows():
    actionlint = shutil.which("actionlint") or pytest.fail("Install actionlint, which conda-forge has.")
    subprocess.run([actionlint, *ROOT.glob(".github/workflows/*.yml")], check=True)


def test_a_rebuild_replaces_its_own_files_and_keeps_the_users(tmp_path):
    (tmp_path / "wheels").mkdir()
    (tmp_path / "wheels/mine.whl").write_bytes(b"mine")
    site.write({"index.html": b"one", "wheels/old.whl": b"old"}, tmp_path)
    site.write({"index.html": b"two", "wheels/new.whl": b"new"}, tmp_path)
    written = contents(tmp_path)
    assert json.loads(written.pop(site.MANIFEST))["wheels"] == ["wheels/new.whl"]
    assert written == {"index.html": b"two", "wheels/new.whl": b"new", "wheels/mine.whl": b"mine"}


@pytest.mark.parametrize("built_before", [False, True])
@pytest.mark.parametrize("name", ["index.html", site.MANIFEST])
def test_a_file_of_the_users_in_the_way_stops_the_build_untouched(tmp_path, built_before, name):
    if built_before:
        site.write({"index.html": b"one", "jird.js": b"one"}, tmp_path)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(RequestError, match=name):
        site.write({"index.html": b"two", "jird.js": b"two"}, tmp_path)
    assert contents(tmp_path) == before


def test_a_download_with_another_hash_is_refused_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "user_cache_path", lambda _: tmp_path)
    with pytest.raises(SourceError, match="pinned SHA-256"):
        runtime.download(dataclasses.replace(runtime.MARKUPSAFE, sha256="0" * 64))
    assert contents(tmp_path) == {}


def test_a_damaged_copy_in_the_cache_is_fetched_again(tmp_path, monkeypatch):
    good = runtime.download(runtime.MARKUPSAFE)
    monkeypatch.setattr(runtime, "user_cache_path", lambda _: tmp_path)
    damaged = tmp_path / "runtime" / good.parent.name / good.name
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(good.read_bytes()[:100])
    assert runtime.download(runtime.MARKUPSAFE) == damaged
    assert damaged.read_bytes() == good.read_bytes()


def test_without_npm_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SourceError, match=r"Install Node\.js"):
        runtime.download(runtime.PYODIDE)


def test_the_worker_is_type_checked_against_the_pyodide_that_it_runs():
    package = json.loads((ROOT / "package.json").read_text())
    assert package["devDependencies"]["pyodide"] == runtime.PYODIDE.version


@pytest.mark.parametrize("folder", [ROOT, ROOT / "tests/browser/project"])
def test_the_lock_file_leaves_the_choice_of_registry_to_npm(folder):
    packages = json.loads((folder / "package-lock.json").read_text())["packages"]
    del packages[""]
    assert all("integrity" in package and "resolved" not in package for package in packages.values())
