"""A lock on a folder, which the system releases if the process dies."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jird.errors import SourceError
from jird.io.directory import Directory, DiskDirectory

LOCK = ".jird-lock"


async def try_lock(directory: Directory) -> Callable[[], None] | None:
    """What releases the lock, or None if another process has it. Nothing is left on disk afterwards."""
    from filelock import FileLock, Timeout

    folder = Path(directory.source)
    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        made = [each for each in (folder, *folder.parents) if not each.exists()]
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError as error:
        raise SourceError(f"{directory.label} cannot be locked, as {error}. {DiskDirectory.REMEDY}") from None

    def release() -> None:
        with suppress(OSError):  # Windows cannot delete an open file, and filelock does it there
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for each in made:
                each.rmdir()

    return release
