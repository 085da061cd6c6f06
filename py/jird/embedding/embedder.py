"""Texts to vectors: an encoder with the pooling and the dense layers of sentence-transformers."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jird import graph
from jird.embedding.modules import Dense, EmbeddingConfig
from jird.embedding.pooling import pool
from jird.embedding.runner import EncoderNetwork, EncoderRunner, encoder_component, encoder_tensors
from jird.errors import RequestError
from jird.graph import Array, Tensor
from jird.layers import Activation, Linear
from jird.layers.packed import EncodedText, PackedStep
from jird.loading.component import Component
from jird.models import ModelSpec
from jird.models.encoder import Encoder, Head, unused_head
from jird.text.processor import TextProcessor
from jird.text.texts import Notify, notifier, read_texts, truncation_notice
from jird.weights import Checkpoint, Config, Weights
from jird.weights.sentence_modules import read_modules

ACTIVATIONS: dict[str, Activation] = {
    "Tanh": graph.tanh,
    "Identity": lambda x: x,
    "ReLU": graph.relu,
    "GELU": graph.gelu,
    "SiLU": graph.silu,
    "Sigmoid": graph.sigmoid,
}


class Embedded(NamedTuple):
    vectors: Array
    tokens: int


class EmbeddingNetwork(EncoderNetwork):
    """It ends before a last Normalize, which a request may turn off."""

    def __init__(self, spec: ModelSpec, settings: EmbeddingConfig, config: Config, weights: Weights) -> None:
        super().__init__(spec, config, weights, settings.longest)
        self.settings, self.width, self.stages = settings, self.body.width, list[Head]()
        self.normalises = settings.stages[-1:] == [None]
        for stage in settings.stages[: -1 if self.normalises else None]:
            self.stages += self._dense(stage, weights) if stage else [_normalised]
        if isinstance(self.body, Encoder) and (head := unused_head(weights)):
            self.notices = [
                f"This checkpoint has a head that Jird does not run ({head[0]:.100}), so `embed` pools its "
                "hidden states. For search, choose a model that was trained to embed, such as "
                "sentence-transformers/all-MiniLM-L6-v2."
            ]

    def _dense(self, dense: Dense, weights: Weights) -> list[Head]:
        config = dense.config
        config.choice("use_residual", False)
        name = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
        name = Config({"activation_function": name}, file=config.file).choice(
            "activation_function", *ACTIVATIONS
        )
        inputs, self.width = self.width, config.count("out_features")
        return [
            Linear(weights / dense.prefix, inputs, self.width, config.flag("bias", True)),
            ACTIVATIONS[name],
        ]

    def __call__(self, step: PackedStep) -> Tensor:
        x = pool(self.body.last_hidden_state(step.ids, step), self.settings.pooling, step)
        for stage in self.stages:
            x = stage(x)
        return x


def _normalised(x: Tensor) -> Tensor:
    return graph.RMSNorm(x, x.width, 1e-24 / x.width) / math.sqrt(x.width)


class Embedder(EncoderRunner[EmbeddingNetwork]):
    output_name = "The embeddings"

    async def embed(
        self,
        text_processor: TextProcessor,
        texts: object,
        prompt_name: object = None,
        prompt: object = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        on_notice: Notify | None = None,
    ) -> Embedded:
        network, settings, notify = self.network, self.network.settings, notifier(on_notice)
        width = min(network.width, settings.dimensions or network.width)
        if dimensions is not None and (type(dimensions) is not int or not 0 < dimensions <= width):
            raise RequestError(f"dimensions must be a whole number from 1 to {width}, not {dimensions!r}.")
        if not isinstance(normalize, bool | None):
            raise RequestError(f"normalize must be true or false, not {normalize!r:.100}.")
        prefix, strings = settings.sentences.prompt(prompt_name, prompt, notify), read_texts(texts)
        skipped = 0 if settings.pools_prompt else settings.sentences.prompt_length(text_processor, prefix)
        lengths, truncated = list[int](), list[int]()

        def encoded() -> Iterator[EncodedText]:
            for index, text in enumerate(strings):
                ids, whole = settings.sentences.encode(text_processor, prefix, text, self.context)
                self.require_text(ids, index)
                lengths.append(len(ids))
                if not whole:
                    truncated.append(index)
                yield EncodedText(ids, prompt=skipped)

        vectors = await self.encode(encoded())
        if truncated:
            notify(truncation_notice(truncated, self.context))
        # A model's own truncate_dim comes after its Normalize, as in sentence-transformers.
        vectors = vectors[:, : dimensions or (width if normalize else None)]
        if network.normalises if normalize is None else normalize:
            vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return Embedded(np.ascontiguousarray(vectors[:, :width]), sum(lengths))


async def embedding_model(checkpoint: Checkpoint, spec: ModelSpec) -> Component[Embedder]:
    config, folder = Config(checkpoint.config), checkpoint.folder
    modules, tensors = await read_modules(folder), await encoder_tensors(checkpoint)
    settings = await EmbeddingConfig.read(folder, modules, tensors, spec.pooling)
    config.values["tie_word_embeddings"] = True  # so that no head is looked for
    return encoder_component(config, tensors, partial(EmbeddingNetwork, spec, settings), Embedder)
