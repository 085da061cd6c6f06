"""Speech recognition: from a clip to tokens."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from jird.audio.pauses import RATE
from jird.errors import CheckpointError, ContextError
from jird.graph import Array, Attention, Cache, Sampling, Tensor, in_order
from jird.graph.elementwise import softmax
from jird.graph.sampling import log_softmax
from jird.layers import Step
from jird.loading.component import Component
from jird.models import ModelSpec
from jird.models.base import trace_step
from jird.models.speech_base import SpeechModel
from jird.runtime.kv_cache import SequenceState
from jird.runtime.prompt import Prompt
from jird.speech.alignment import align
from jird.speech.scheduled import ScheduledDecoder
from jird.speech.special_tokens import TranscriptionTokens
from jird.speech.timestamps import FRAME_RATE, apply_rules
from jird.together import together
from jird.weights import Checkpoint, Config


@dataclass(frozen=True)
class ClipOptions:
    language: str | None = None
    translate: bool = False
    previous: Sequence[int] = ()  # the tokens of the user's prompt
    timestamps: str | None = None  # "segment" or "word"
    scored: bool = False


@dataclass
class ClipTokens:
    language: str | None  # if the model knows several
    ids: list[int] = field(default_factory=list)  # without the end token
    logprobs: list[float] = field(default_factory=list)  # among the allowed tokens, with the end token
    no_speech_prob: float = 0.0  # it stays 0 for a model that has no such token
    ends: list[int] = field(default_factory=list)  # the frame at which each token ends, if words are timed


class Transcriber(ScheduledDecoder):
    network: SpeechModel
    no_speech_threshold = 0.7  # a clip is skipped if Whisper's no-speech token is likelier than this

    def __init__(
        self, network: SpeechModel, step: Step, special: TranscriptionTokens, generation: Config
    ) -> None:
        self.special, self.generation = special, generation
        if step.context <= len(special.prompt()) + 1:
            raise ContextError(f"A context of {step.context} leaves no room for text. Omit context.")
        self.allowed = allowed = np.ones((2, network.vocabulary), bool)
        allowed[:, list(special.suppressed)] = allowed[1, list(special.suppressed_first)] = False
        step.max_tokens = 1  # a prompt is too short to be worth a program of its own
        self.encoder = network.encode_audio(step)
        super().__init__(network, step, list(allowed))

    def required_graphs(self) -> Iterator[Sequence[Tensor]]:
        yield self.encoder
        yield from super().required_graphs()
        if self.special.no_speech is not None:
            yield self.graph(1, sampled=False).outputs

    @cached_property
    def alignment_heads(self) -> dict[Attention, list[int]]:
        """By layer, the heads of cross-attention that follow the audio. Only the times of words need them."""
        nodes = in_order(self.graph(1, sampled=False).outputs)
        layers = [node for node in nodes if isinstance(node, Attention) and node.extent]
        pairs = self.generation.get("alignment_heads")
        known = [[layer, head] for layer, node in enumerate(layers) for head in range(node.heads)]
        if not (isinstance(pairs, list) and pairs and all(pair in known for pair in pairs)):
            raise self.generation.wrong(
                "alignment_heads", "a list of this model's [layer, head] pairs for the times of words"
            )
        heads: dict[Attention, list[int]] = {}
        for layer, head in (pair for pair in known if pair in pairs):
            heads.setdefault(layers[layer], []).append(head)
        return heads

    async def encode(self, samples: Array) -> None:
        """Queues the encoder, which fills the caches of cross-attention on the device."""
        self.forget()
        await self.run(self.encoder, self.network.inputs(samples))

    async def transcribe_clip(self, samples: Array, options: ClipOptions) -> ClipTokens:
        special, clip, seconds = self.special, ClipTokens(options.language), len(samples) / RATE
        await self.encode(samples)
        if special.no_speech is not None:
            (logits,) = await self.logits([special.start])
            clip.no_speech_prob = float(np.exp(log_softmax(logits)[special.no_speech]))
            if clip.no_speech_prob > self.no_speech_threshold:
                return clip
            clip.language = clip.language or max(
                special.languages, key=lambda code: logits[special.languages[code]], default=None
            )
        prompt = special.prompt(options.previous, clip.language, options.translate, bool(options.timestamps))
        most = min(round(seconds * self.network.tokens_a_second), self.step.context - len(prompt))
        if options.timestamps or options.scored:
            queries = await self._decode_on_host(prompt, most, clip, options.timestamps)
            if options.timestamps == "word" and clip.ids:
                clip.ends = await self._align(queries, round(seconds * FRAME_RATE))
        else:
            await self._decode_on_device(prompt, most, clip)
        return clip

    async def _decode_on_device(self, prompt: list[int], most: int, clip: ClipTokens) -> None:
        end = self.special.end
        self.backend.write(self.schedule, np.arange(self.step.context) == len(prompt))
        async with aclosing(self.decode(prompt, [], most, Sampling())) as steps:
            async for tokens in steps:
                clip.ids += takewhile(lambda token: token != end, tokens)
                if end in tokens:
                    break

    async def _decode_on_host(
        self, prompt: list[int], most: int, clip: ClipTokens, timestamps: str | None
    ) -> Array:
        """Chooses each token from its logits, so the GPU cannot run ahead.

        For words, returns the queries of the alignment heads' layers: [tokens, layers, width].
        """
        special, graph = self.special, self.graph(1, sampled=False)
        if timestamps == "word":
            graph = replace(graph, outputs=(graph.output, *(node.q for node in self.alignment_heads)))

        async def step(sequence: SequenceState) -> Sequence[Array]:
            await self.cache.reserve(sequence, len(sequence.tokens))
            await self.forward(graph, sequence, 1, start)
            return await together(*(self.result(each, each.width, check=False) for each in graph.outputs))

        start, queries = Prompt(prompt), []
        async with self.sequence(start, reused=0) as sequence:
            while sequence.length < len(prompt):
                logits, *_ = await step(sequence)
            while len(clip.ids) < most:
                if timestamps:
                    scores = apply_rules(logits, self.allowed[0], clip.ids, special.timestamps, special.end)
                else:
                    scores = np.where(self.allowed[0 if clip.ids else 1], logits, -np.inf)
                token = int(scores.argmax())
                clip.logprobs.append(float(log_softmax(scores)[token]))
                if token == special.end:
                    break
                clip.ids.append(token)
                sequence.tokens.append(token)
                logits, *rows = await step(sequence)
                queries.append(rows)
        await self.backend.check()
        return np.array(queries)

    async def _align(self, queries: Array, frames: int) -> list[int]:
        """The kernels never hold an attention matrix, so the host computes it from the cached keys.

        A token's query looks at the sound of the next, so its turn begins where the token ends.
        """
        attention = []
        for layer, (node, heads) in enumerate(self.alignment_heads.items()):
            cache = node.k
            assert isinstance(cache, Cache)
            stored = await self.wait(self.backend.read(cache, 0, cache.shape[1] * cache.shape[2]))
            keys = cache.decode(stored.reshape(cache.shape[1:]))
            for head in heads:
                columns = np.s_[head * node.head_size : (head + 1) * node.head_size]
                scores = queries[:, layer, columns] @ keys[:, columns].T * node.scale
                attention.append(softmax(scores)[:, :frames])
        return list(map(int, align(attention)))


async def speech_recognition_model(checkpoint: Checkpoint, spec: ModelSpec) -> Component[Transcriber]:
    config = Config(checkpoint.config)
    generation = await checkpoint.read_json("generation_config.json")
    if generation is None and config.get("model_type") == "whisper":
        raise CheckpointError(
            "Whisper needs its generation_config.json, which names its languages and special tokens."
        )
    settings = Config(generation or {}, file="generation_config.json")
    special = TranscriptionTokens.read(config, settings)
    return Component(
        config,
        await checkpoint.tensors(),
        build=spec.network_class(),
        trace=_trace,
        runner=lambda network, step, tables: Transcriber(network, step, special, settings),
    )


def _trace(network: SpeechModel, step: Step) -> list[Tensor]:
    return [*network.encode_audio(step), *trace_step(network, step)]
