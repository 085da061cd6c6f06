"""What a user's `source` names."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from jird import host
from jird.errors import RequestError, SourceError
from jird.io.directory import TRAINED
from jird.io.files import LocalFolder, Origin, UnavailableOrigin
from jird.io.hub import HUB, Repository
from jird.weights.archive import ZipFolder
from jird.weights.gguf.parts import first_part

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
HUB_PAGE = re.compile(
    rf"/(?!(?:datasets|spaces)/)(?P<name>{HUB_ID.pattern}?)"
    r"(/(?P<view>tree|blob|resolve|raw)/(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)(/(?P<path>.*?))?)?/?",
    re.ASCII,
)
QUANTISED_ID = re.compile(
    rf"((https://)?({'|'.join(map(re.escape, HUB_HOSTS))})/)?(?P<name>\w[\w.-]*/\w[\w.-]*)"
    r"(/tree/(?P<revision>[^/:]+))?:(?P<tag>\w[\w.-]*)",
    re.ASCII,
)
REVISION = re.compile(r"\w[\w.+@-]*(/\w[\w.+@-]*)*")
WEIGHTS = (".safetensors", ".gguf", ".zip")
PICKED = "picked:"  # with a label after it, the name in the cache of a model that was picked from disk
CONFIGS = ("config.json", "adapter_config.json")


@dataclass(frozen=True)
class Source:
    name: str  # the same for every way to spell it; the cache knows a model by this
    origin: Origin
    file: str | None  # in the folder, if the source named one
    token: str | None = field(default=None, repr=False)  # for a source that this one names
    quantisation: str | None = None  # that chooses among the GGUF files of a repository


def open_source(
    source: object, revision: str = "main", token: str | None = None, refresh: bool = False
) -> Source:
    opened = replace(_open(source, revision, token, refresh), token=token)
    if opened.file and opened.file.lower().endswith(".zip"):
        return replace(opened, origin=ZipFolder(opened.origin, opened.file, CONFIGS), file=None)
    return opened


def _open(source: object, revision: str, token: str | None, refresh: bool) -> Source:
    if not (isinstance(revision, str) and REVISION.fullmatch(revision)):
        raise RequestError(f"revision must be a branch, tag or commit, not {revision!r}.")
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]*", token := token.strip())):
        raise RequestError("token must be a Hub access token, such as hf_abc123.")
    if (files := host.picked_files(source)) is not None:
        return _open_picked(files)
    if not isinstance(source, str | os.PathLike) or not (text := os.fspath(source).strip()):
        raise RequestError(f"The source must be a Hub id, a URL or a path, not {source!r}.")
    if text.startswith(TRAINED):
        directory = host.open_directory(text.removeprefix(TRAINED))
        return Source(directory.source, directory, None)
    if text.startswith(PICKED):
        label = text.removeprefix(PICKED)
        message = f"{label} is not completely saved on this device with these options. Pick its files again."
        return Source(text, UnavailableOrigin(label, message), None)
    if (found := QUANTISED_ID.fullmatch(text)) and not os.path.exists(text):  # noqa: PTH110
        if not REVISION.fullmatch(revision := unquote(found["revision"] or revision)):
            raise SourceError(f"{text} is not the URL of a model on the Hub.")
        opened, tag = (
            _open_hub(Repository(found["name"], revision), None, token, refresh),
            found["tag"].upper(),
        )
        return opened if tag == "LATEST" else replace(opened, name=f"{opened.name}:{tag}", quantisation=tag)
    if text.lower().startswith(("http://", "https://")):
        return _open_url(text, revision, token, refresh)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own methods raise for some wrong names)
    if os.path.isdir(path):  # noqa: PTH112
        return Source(str(path.resolve()), LocalFolder(path.absolute()), None)
    if os.path.isfile(path):  # noqa: PTH113
        return Source(str(path.absolute()), LocalFolder(path.absolute().parent), path.name)
    if text.lower().startswith(tuple(f"{name}/" for name in HUB_HOSTS)):
        return _open_url(f"https://{text}", revision, token, refresh)
    if isinstance(source, str) and HUB_ID.fullmatch(text):
        return _open_hub(Repository(text, revision), None, token, refresh)
    raise SourceError(
        f"{text} is not a folder, a URL or a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def _open_url(text: str, revision: str, token: str | None, refresh: bool) -> Source:
    try:
        url = urlsplit(text)
    except ValueError as error:
        raise SourceError(f"{text} is not a valid URL: {error}") from error
    if url.netloc.lower() in HUB_HOSTS and (page := HUB_PAGE.fullmatch(url.path)):
        revision = unquote(page["revision"] or revision) if revision == "main" else revision
        path = unquote(page["path"] or "")
        if not REVISION.fullmatch(revision) or {".", ".."} & set(re.split(r"[/\\]", path)):
            raise SourceError(f"{text} is not the URL of a model on the Hub.")
        folder, file = _split(path, is_file=page["view"] in ("blob", "raw"))
        return _open_hub(Repository(page["name"], revision, folder), file, token, refresh)
    # Escapes that are there already stay as they are.
    folder, file = _split(quote(url.path, safe="/%+@:,=~!$&'()*;") or "/", is_file=False)
    address = url._replace(path=folder or "/", query="", fragment="").geturl()
    query = f"?{url.query}" if url.query else ""  # it may be what grants access
    return Source(address + (file or "") + query, host.open_folder(address, query), file and unquote(file))


def _split(path: str, is_file: bool) -> tuple[str, str | None]:
    """A folder, ending in a slash, and the file of weights in it if the path names one."""
    parent, slash, name = path.rpartition("/")
    if name.lower().endswith(WEIGHTS):
        return parent + slash, name
    if is_file or not name or name.endswith(".json"):
        return parent + slash, None
    return path + "/", None


def _open_hub(repository: Repository, file: str | None, token: str | None, refresh: bool) -> Source:
    name = repository.name
    if file or repository != Repository(name):
        place = f"{quote(repository.revision, safe='')}/{quote(repository.folder + (file or ''))}"
        name = f"{HUB}/{name}/{'blob' if file else 'tree'}/{place.rstrip('/')}"
    return Source(name, host.open_hub(repository, token, refresh), file)


def _open_picked(files: list[tuple[str, Any]]) -> Source:
    """The model is where the topmost config.json is, or else it is the one file of weights."""
    paths = sorted((path for path, _ in files), key=lambda path: (path.count("/"), path))
    configs = [path for path in paths if path.rpartition("/")[2] in CONFIGS]
    anchors = configs or list({first_part(path): 0 for path in paths if path.lower().endswith(WEIGHTS)})
    if not anchors or (not configs and anchors[1:] and anchors[0].lower().endswith((".gguf", ".zip"))):
        raise SourceError(
            "Pick one GGUF file or all the parts of one, a model's folder with its config.json, tokenizer "
            "and safetensors files, or one zip of such a folder."
        )
    folder, _ = _split(anchors[0], is_file=True)
    inside = [(path.removeprefix(folder), file) for path, file in files if path.startswith(folder)]
    kinds = WEIGHTS[:2] if configs else WEIGHTS  # a zip beside a config.json is not the model
    weights = [(name, file) for name, file in inside if "/" not in name and name.lower().endswith(kinds)]
    file = weights[0][0] if len(weights) == 1 and "-of-" not in weights[0][0] else None
    if not configs and anchors[0].lower().endswith(".gguf"):
        file = anchors[0].removeprefix(folder)
    # Loose files are named alike in every model, so their size has to tell the models apart.
    megabytes = sum(file.size for _, file in weights) / 1e6
    label = folder.rstrip("/") or f"{file or 'files'} ({megabytes:,.1f} MB)"
    return Source(PICKED + label, host.open_picked(label, inside), file)
