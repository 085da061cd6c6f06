"""Files by `fetch`. Bodies stay in JavaScript until someone asks for their bytes."""

from urllib.parse import quote

import js
from pyodide.ffi import JsException

from jird.errors import SourceError
from jird.host.browser.ffi import plain
from jird.host.files import Bytes, Folder, HttpFolder

HUB = "https://huggingface.co"


def open_folder(url: str) -> Folder:
    return _FetchFolder(url, url, {})


def open_hub(repository: str, revision: str, token: str | None) -> Folder:
    # fetch drops this header when a redirect leaves the Hub's origin.
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return _FetchFolder(repository, f"{HUB}/{repository}/resolve/{quote(revision, safe='')}/", headers)


class _FetchFolder(HttpFolder):
    def __init__(self, label: str, url: str, headers: dict[str, str]) -> None:
        super().__init__(label)
        self.url, self.headers = url, headers

    async def get(self, name: str, headers: dict[str, str], most: int) -> tuple[int, int, Bytes]:
        abort = js.AbortController.new()
        options = {"headers": self.headers | headers, "referrerPolicy": "no-referrer", "signal": abort.signal}
        try:
            response = await js.fetch(self.url + quote(name), plain(options))
            size = int(response.headers.get("Content-Length") or 0)
            if not response.ok or size > most:
                return response.status, size, b""
            body = await response.arrayBuffer()
            return response.status, body.byteLength, body
        except JsException as error:
            raise SourceError(
                f"Could not fetch {name} from {self.label} ({error.message}). "
                "Check the connection, and that the server allows requests from other origins."
            ) from error
        finally:
            abort.abort()  # ends a download that was refused or cancelled
