"""What a user's `source` names."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from jird import host
from jird.errors import RequestError, SourceError
from jird.host.files import LocalFolder

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def open_source(
    source: str | os.PathLike[str], revision: str, token: str | None
) -> tuple[host.Folder, str | None]:
    """The model's folder, and the name of the file in it if the source named one."""
    if not isinstance(source, str | os.PathLike) or not (text := os.fspath(source).strip()):
        raise RequestError(f"The source must be a Hub id, a URL or a path, not {source!r}.")
    if text.lower().startswith(("http://", "https://")):
        return _open_url(text)
    path = Path(text).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return LocalFolder(str(path)), None
    if os.path.isfile(path):  # noqa: PTH113
        return LocalFolder(str(path.parent)), path.name
    if isinstance(source, str) and HUB_ID.fullmatch(text):
        return host.open_hub(text, revision, token), None
    raise SourceError(
        f"{text} is not a folder, a URL or a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def _open_url(text: str) -> tuple[host.Folder, str | None]:
    try:
        url = urlsplit(text)._replace(query="", fragment="").geturl()
    except ValueError as error:
        raise SourceError(f"{text} is not a valid URL: {error}") from error
    parent, _, name = url.rpartition("/")
    if name.endswith((".safetensors", ".json")):
        return host.open_folder(parent + "/"), unquote(name)
    return host.open_folder(url.rstrip("/") + "/"), None
