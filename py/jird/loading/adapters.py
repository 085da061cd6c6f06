"""The adapters that a loaded model knows by name, one of which may be active."""

import os
import re
from dataclasses import dataclass, field
from typing import Self

from jird.errors import RequestError, UnsupportedError
from jird.models import LanguageModel
from jird.runtime.decoder import Decoder
from jird.runtime.lora import Lora
from jird.weights import Checkpoint
from jird.weights.adapter import LoraAdapter
from jird.weights.opening import read_adapter


@dataclass
class Adapters:
    known: dict[str, LoraAdapter] = field(default_factory=dict)
    active: str | None = None
    token: str | None = field(default=None, repr=False)
    _matched: dict[str, Lora] = field(default_factory=dict)  # those of `known` that have been used

    @classmethod
    async def choose(cls, checkpoint: Checkpoint, choice: object, token: str | None) -> Self:
        """Reads the `adapter` option of `load`: None is the checkpoint's own choice, and False is none."""
        adapters = cls(dict(checkpoint.adapters), checkpoint.active if choice is None else None, token)
        if choice is not None and choice is not False:
            adapters.active, adapter = await adapters._find(choice, None)
            adapters.known[adapters.active] = adapter
        elif adapters.active and adapters.active not in adapters.known:
            raise UnsupportedError(
                f"The model has an adapter, {adapters.active:.50}, but does not record its alpha. "
                "Load it with adapter=False to use its base weights alone."
            )
        return adapters

    def lora(self, network: object, name: str | None) -> Lora | None:
        """The adapter of this name, for the model's network. No name, or an empty one, is the bare model."""
        if not name:
            return None
        if name not in self.known:
            names = ", ".join(map(repr, sorted(self.known))) or "none"
            raise RequestError(f"The model has no adapter {name!r:.100}; it has {names}. Attach it first.")
        if name not in self._matched:
            self._matched[name] = Lora(_require_language(network), self.known[name])
        return self._matched[name]

    async def attach(self, decoder: Decoder, choice: object, name: str | None) -> None:
        if not (name is None or (name and isinstance(name, str))):
            raise RequestError(f"An adapter's name must be a string, not {name!r}.")
        name, adapter = await self._find(choice, name)
        lora = self.lora(decoder.network, name) if self.known.get(name) is adapter else None
        lora = lora or Lora(decoder.network, adapter)

        async def activate() -> None:
            old, decoder.lora = decoder.lora, lora
            try:
                decoder.upload(lora)
                decoder.unload_loras()
                await decoder.compile()
            except BaseException:
                decoder.lora = old
                if not decoder.closed:
                    decoder.unload_loras(keep=0)
                raise
            self.active, self.known[name], self._matched[name] = name, adapter, lora

        await decoder.execute(activate)

    async def detach(self, decoder: Decoder) -> None:
        async def deactivate() -> None:
            self.active = decoder.lora = None

        await decoder.execute(deactivate)

    async def _find(self, choice: object, name: str | None) -> tuple[str, LoraAdapter]:
        """The name and the adapter for a source or a known name. A source is named by its last part."""
        if isinstance(choice, str) and choice in self.known:
            return name or choice, self.known[choice]
        path = os.fspath(choice) if isinstance(choice, str | os.PathLike) else "default"
        last = re.split(r"[/\\:]", path.partition("?")[0].rstrip("/\\"))[-1].removesuffix(".zip")
        return name or last or "default", await read_adapter(choice, self.token)


def _require_language(network: object) -> LanguageModel:
    if not isinstance(network, LanguageModel):
        raise UnsupportedError("Jird implements adapters for language models alone. Omit adapter.")
    return network
