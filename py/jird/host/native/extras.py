"""What a browser fetches at its first use is an ordinary dependency here."""

from typing import Any

from jird.errors import UnsupportedError


async def load_packages(*names: str) -> None:
    """pip has installed them with Jird."""


async def load_script(name: str) -> Any:
    raise UnsupportedError(f"This needs {name}.js, and so works only in a browser.")


async def site_models() -> dict[str, str]:
    """Only a site has a catalogue."""
    return {}
