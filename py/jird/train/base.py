"""The model that a run starts from, and the files that it is saved as."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Self

from jird.errors import RequestError, UnsupportedError
from jird.graph import Array, Format
from jird.loading.component import language_model
from jird.models import CUSTOM, LanguageModel, find_family
from jird.nn.architecture import Architecture
from jird.train import scratch
from jird.train.run_directory import TEXT_FILES, RunDirectory, in_parts
from jird.train.settings import CustomArch
from jird.weights import Checkpoint, Config, TensorInfo, Weights, safetensors
from jird.weights.cache import CachedFolder
from jird.weights.checkpoint import INDEX
from jird.weights.opening import open_checkpoint
from jird.weights.sources import Source


@dataclass(frozen=True)
class BaseModel:
    name: str | None  # its source. A model made from scratch has none, and no weights to read.
    folder: CachedFolder
    checkpoint: Checkpoint
    config: dict[str, Any]
    tensors: dict[str, TensorInfo]
    custom: Architecture | None = None  # if the user wrote the model

    @classmethod
    async def fresh(cls, source: Source, arch: str | None) -> Self:
        """A model that has a config, and no weights yet."""
        folder, checkpoint = await open_checkpoint(source, refresh=False)
        config = dict(checkpoint.config)
        custom = _custom(arch, Config(config)) if config["model_type"] == CUSTOM else None
        return cls(
            None, folder, checkpoint, config, custom.tensors if custom else scratch.tensors(config), custom
        )

    @classmethod
    async def open(cls, source: Source) -> Self:
        folder, checkpoint = await open_checkpoint(source, refresh=False)
        config = dict(checkpoint.config)
        component = await language_model(checkpoint)
        config |= component.config.values
        ignored = "lm_head.weight" if config.get("tie_word_embeddings") else None  # it would go stale
        tensors = {name: each for name, each in component.tensors.items() if name != ignored}
        return cls(folder.source, folder, checkpoint, config, tensors)

    def network(self, format: Format) -> LanguageModel:
        config = Config(self.config)
        return (self.custom or find_family(config))(config, Weights(self.tensors, format))

    def require_floats(self) -> None:
        if self.checkpoint.gguf or any(each.encoding for each in self.tensors.values()):
            raise UnsupportedError(
                f"{self.name} is quantised or a GGUF file, so its weights cannot be changed and saved. "
                "Use the safetensors model that it was made from, or keep to an adapter."
            )

    async def read(self, name: str) -> Array:
        return await safetensors.read_floats(self.folder.origin, name, self.tensors[name])

    async def text_files(self) -> dict[str, bytes]:
        files = {name: await self.folder.origin.read(name) for name in TEXT_FILES}
        return {name: data for name, data in files.items() if data is not None}

    async def save(
        self,
        directory: RunDirectory,
        step: int,
        files: Mapping[str, bytes],
        changed: Collection[str],
        read: Callable[[str], Awaitable[Array]],
    ) -> None:
        """Writes a Hugging Face folder in f32, with new values for the tensors that have `changed`."""
        names = sorted(self.tensors, key=lambda name: (name in changed, self.tensors[name].start))
        sizes = {name: 4 * prod(self.tensors[name].shape) for name in names}
        parts = list(in_parts(sizes))
        shards = {f"model-{i:05}-of-{len(parts):05}.safetensors": part for i, part in enumerate(parts, 1)}
        settings = {name: value for name, value in self.config.items() if name != "torch_dtype"}
        files = {**files, "config.json": json.dumps(settings | {"dtype": "float32"}, indent=2).encode()}
        if parts[1:]:
            places = {name: file for file, part in shards.items() for name in part}
            index = {"metadata": {"total_size": sum(sizes.values())}, "weight_map": places}
            files[INDEX] = json.dumps(index, indent=2).encode()
        else:
            shards = {"model.safetensors": names}

        again = await directory.saved()
        await directory.begin_save()
        try:
            for file, part in shards.items():
                if not again or part[-1] in changed:
                    arrays = {name: await (read if name in changed else self.read)(name) for name in part}
                    shaped = {name: array.reshape(self.tensors[name].shape) for name, array in arrays.items()}
                    await directory.root.put(file, safetensors.encode(shaped))
        finally:
            self.folder.origin.release()
        await directory.save(step, files, sum(sizes.values()))


def _custom(arch: str | None, config: Config) -> Architecture:
    """The user's model, which must compute what it did when its run started."""
    if not isinstance(arch, CustomArch):
        raise RequestError(
            f"This run trains a model that was written with jird.nn, and stores no code. "
            f"Resume it from Python, and give its class: arch={arch}."
        )
    custom = Architecture.of(arch.build, config)
    if custom.digest != config.get("forward_digest"):
        raise RequestError(
            f"{arch} has changed since this run started. Choose another name for the new version, "
            "or delete the run with train.remove."
        )
    return custom
