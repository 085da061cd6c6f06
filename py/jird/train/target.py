"""The training target: a base model's weights or an adapter, and how they are loaded onto a device."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from jird import host
from jird.compiler import Backend
from jird.compiler.numpy_backend import numpy_flops
from jird.errors import ContextError, DeviceError, RequestError
from jird.graph import Array, Weight, in_order
from jird.layers import Step
from jird.loading.downloads import downloading
from jird.loading.upload import upload
from jird.models import LanguageModel
from jird.models.base import trace_step
from jird.results import Progress
from jird.runtime.lora import Adapted, Lora, matrices
from jird.train import scratch
from jird.train.base import BaseModel
from jird.train.results import RunEstimate
from jird.train.run_directory import TEXT_FILES, RunDirectory
from jird.train.settings import Settings
from jird.train.trainer import Trainer
from jird.weights import DTYPES, pieces
from jird.weights.adapter import LoraAdapter, factor_names
from jird.weights.tables import Tables

LAYER = re.compile(r"(?:^|\.)(\d+)\.")  # the first number in a weight's name


class TrainingTarget:
    """Chooses the first dtype and recomputation setting that fit. Nothing is allocated until `load`."""

    def __init__(self, base: BaseModel, settings: Settings, backend: Backend) -> None:
        self.base, self.on_gpu = base, backend.on_gpu
        self.adapter: LoraAdapter | None = None
        if base.checkpoint.active:
            raise RequestError(f"{settings.base} has an adapter. Merge it in first, or start from its base.")
        if not settings.lora:
            base.require_floats()
        on_gpu = backend.on_gpu
        quantised = on_gpu and (settings.lora or settings.train_layers)
        dtypes = [settings.dtype] if settings.dtype != "auto" else ["q8", "q4"] if quantised else ["f32"]
        for dtype, recompute in product(dtypes, dict.fromkeys([settings.recompute, True])):
            self.settings = replace(settings, base=base.name, dtype=dtype, recompute=recompute)
            self.trainer = self._trainer(base.network(DTYPES[dtype]))
            self.nbytes = self.trainer.nbytes(backend)
            if self.nbytes <= host.memory_budget(on_gpu):
                break
        if (limit := host.memory_limit(on_gpu)) is not None and self.nbytes > limit:
            raise DeviceError(
                f"This run needs {self.nbytes / 1e9:.2f} GB, and {limit / 1e9:.2f} GB is available. Choose a "
                "smaller batch (and accumulate), a shorter context, an adapter or a smaller model."
            )
        weights = self.trainer.weights
        self.parameters = sum(prod(weights[name].shape) for name in self.trainer.trained)
        stored = [weight for name, weight in weights.items() if base.name and name in base.tensors]
        self.plan = pieces.plan([*stored, *self.trainer.host_tables], base.tensors, pieces.PIECE_BYTES)
        self.trainer.tables = Tables(base.folder, self.plan)

    @property
    def estimate(self) -> RunEstimate:
        download = self.base.folder.download_bytes(self.plan)
        seconds = self.step_seconds and self.step_seconds * self.settings.steps
        return RunEstimate(self.parameters, self.nbytes, download, self.settings, seconds)

    @property
    def step_seconds(self) -> float | None:
        """A guess, for the CPU."""
        return None if self.on_gpu else self.trainer.step_flops / numpy_flops()

    @property
    def state_sizes(self) -> dict[str, int]:
        """The bytes of each tensor in a checkpoint: a weight or one of its moments, or a few numbers."""
        weights = self.trainer.weights
        owners = {name: weights.get(name) or weights.get(name[:-2]) for name in self.trainer.state}
        return {name: owner.nbytes if owner else 0 for name, owner in owners.items()}

    async def load(self, backend: Backend, report: Callable[[Progress], object]) -> None:
        """Compiles, and gives every weight its initial values."""
        trainer, settings = self.trainer, self.settings
        report(Progress("compile"))
        await trainer.start(backend)
        if self.plan:
            # The cache keeps one entry for each label, and the entry for chat must stay.
            label = settings.dtype if self.adapter or settings.dtype == "f32" else f"{settings.dtype}+f32"
            with downloading(self.base.folder.origin, report) as show:
                await upload(
                    self.base.folder, self.plan, label, backend, lambda *at: show(Progress("weights", *at))
                )
        for name, array in self.adapter.arrays.items() if self.adapter else ():
            trainer.write(name, array)
        for name in () if self.base.name else trainer.trained:
            if self.base.custom:
                trainer.write(name, self.base.custom.initial(name, settings.seed))
                continue
            shape = trainer.weights[name].shape
            trainer.write(
                name, scratch.initial(name, shape, settings.layers, settings.seed, settings.init_std)
            )
        await backend.check()

    async def save(self, directory: RunDirectory) -> None:
        trainer = self.trainer
        if self.adapter is None:
            files = {name: data for name in TEXT_FILES if (data := await directory.start.get(name))}
            await self.base.save(directory, trainer.steps, files, set(trainer.trained), self._read_as_stored)
            return
        factors = {}
        for module in self.adapter.factors:
            a, b = factor_names(module)
            factors[_name_in_transformers(module)] = await trainer.read(a), await trainer.read(b)
        await directory.begin_save()
        await directory.save(trainer.steps, replace(self.adapter, factors=factors).files())

    async def _read_as_stored(self, name: str) -> Array:
        values = await self.trainer.read(name)
        return values.T if self.trainer.weights[name].transposed else values

    def _trainer(self, network: LanguageModel) -> Trainer:
        settings = self.settings
        if settings.context > network.max_context:
            raise ContextError(
                f"This model's context is at most {network.max_context:,}, not {settings.context:,}."
            )
        if not (settings.lora or settings.train_layers):
            return Trainer(network, settings.hparams)
        nodes = in_order(trace_step(network, Step(1, None)))
        chosen = set(self._in_layers([node for node in nodes if isinstance(node, Weight)]))
        if not settings.lora:
            return Trainer(network, settings.hparams, [weight.name for weight in chosen])
        rank, factors = settings.lora, {}
        for module, matrix in matrices(network).items():
            if matrix in chosen:  # B is zero, so the model starts as its base. A has PEFT's variance.
                a = scratch.noise(module, (rank, matrix.width), settings.seed, (3 * matrix.width) ** -0.5)
                factors[module] = a, np.zeros((matrix.shape[0], rank), np.float32)
        base = str(self.base.name)
        if "://" in base:  # a query may grant access, and adapters are shared
            base = base.partition("?")[0]
        self.adapter = LoraAdapter(factors, settings.lora, settings.lora_alpha, base)
        return Trainer(
            Adapted(network, Lora(network, self.adapter)), settings.hparams, list(self.adapter.arrays)
        )

    def _in_layers(self, weights: list[Weight]) -> Iterator[Weight]:
        layers = {weight: int(found[1]) for weight in weights if (found := LAYER.search(weight.name))}
        count = max(layers.values()) + 1
        wanted = self.settings.train_layers or range(count)
        if wrong := [layer for layer in wanted if not -count <= layer < count]:
            raise RequestError(f"train_layers names layer {wrong[0]}, and the model's are 0 to {count - 1}.")
        return (weight for weight, layer in layers.items() if layer in wanted or layer - count in wanted)


def _name_in_transformers(module: str) -> str:
    """PEFT goes by the loaded model, whose root differs from that in GPT-2's, Gemma 3's and MLX's files."""
    for stored, loaded in ("h.", "transformer.h."), ("language_model.model.", "model.language_model."):
        if module.startswith(stored):
            return loaded + module.removeprefix(stored)
    return module
