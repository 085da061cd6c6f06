"""Speech recognition: from a clip to tokens."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from jird.audio.pauses import RATE
from jird.errors import CheckpointError, ContextError
from jird.graph import Array, Sampling, Tensor
from jird.graph.sampling import log_softmax
from jird.layers import Step
from jird.loading.component import Component
from jird.models import ModelSpec
from jird.models.base import trace_step
from jird.models.speech_base import SpeechModel
from jird.runtime.logits_processor import LogitsProcessor
from jird.speech.scheduled import ScheduledDecoder
from jird.weights import Checkpoint, Config


@dataclass(frozen=True)
class TranscriptionTokens:
    """A model's special tokens. A prompt is the start token, a language if there are any, and the task."""

    start: int
    end: int
    languages: dict[str, int] = field(default_factory=dict)
    task: Sequence[int] = ()
    no_speech: int | None = None
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()

    @classmethod
    def read(cls, config: Config, generation: Config) -> "TranscriptionTokens":
        vocabulary = config.count("vocab_size")

        def token(settings: Config, key: str) -> int:
            return settings.count(key, least=0, most=vocabulary - 1)

        def tokens(key: str) -> list[int]:
            ids = generation.get(key, [])
            if not (
                isinstance(ids, list) and all(type(each) is int and 0 <= each < vocabulary for each in ids)
            ):
                raise generation.wrong(key, "a list of token ids")
            return ids

        start, end = token(config, "decoder_start_token_id"), token(config, "eos_token_id")
        if config.get("model_type") != "whisper":
            return cls(start, end)
        task, named = [token(generation, "no_timestamps_token_id")], generation.section("lang_to_id")
        if named.values:
            task.insert(0, token(generation.section("task_to_id"), "transcribe"))
        languages = {name.strip("<|>"): token(named, name) for name in named.values}
        suppressed = [*tokens("suppress_tokens"), *range(end + 1, vocabulary)]  # markers and timestamps
        return cls(start, end, languages, task, task[-1] - 1, suppressed, tokens("begin_suppress_tokens"))


@dataclass
class ClipTokens:
    language: str | None  # if the model knows several
    ids: list[int] = field(default_factory=list)  # without the end token
    logprobs: list[float] = field(default_factory=list)  # among the allowed tokens, with the end token
    no_speech_prob: float = 0.0  # it stays 0 for a model that has no such token


class Transcriber(ScheduledDecoder):
    network: SpeechModel
    no_speech_threshold = 0.7  # a clip is skipped if Whisper's no-speech token is likelier than this

    def __init__(self, network: SpeechModel, step: Step, special: TranscriptionTokens) -> None:
        self.special = special
        if step.context <= len(special.task) + 2:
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

    async def encode(self, samples: Array) -> None:
        """Queues the encoder, which fills the caches of cross-attention on the device."""
        self.forget()
        await self.run(self.encoder, self.network.inputs(samples))

    async def transcribe_clip(self, samples: Array, language: str | None, scored: bool) -> ClipTokens:
        """With `scored` the host reads the logits of each step, so the GPU cannot run ahead."""
        special, clip = self.special, ClipTokens(language)
        await self.encode(samples)
        if special.no_speech is not None:
            (logits,) = await self.logits([special.start])
            clip.no_speech_prob = float(np.exp(log_softmax(logits)[special.no_speech]))
            if clip.no_speech_prob > self.no_speech_threshold:
                return clip
            clip.language = language = language or max(
                special.languages, key=lambda code: logits[special.languages[code]], default=None
            )
        prompt = [special.start, *([special.languages[language]] if language else []), *special.task]
        self.backend.write(self.schedule, np.arange(self.step.context) == len(prompt))
        most = min(round(len(samples) / RATE * self.network.tokens_a_second), self.step.context - len(prompt))
        processor = LogitsProcessor(keeps_logits=scored)
        async with aclosing(self.decode(prompt, [], most, Sampling(), processor)) as steps:
            async for tokens in steps:
                if processor.logits is not None:
                    allowed = self.allowed[0 if clip.ids else 1]
                    logprobs = log_softmax(np.where(allowed, processor.logits, -np.inf))
                    clip.logprobs.append(float(logprobs[tokens[0]]))
                clip.ids += takewhile(lambda token: token != special.end, tokens)
                if special.end in tokens:
                    break
        return clip


async def speech_recognition_model(checkpoint: Checkpoint, spec: ModelSpec) -> Component[Transcriber]:
    config = Config(checkpoint.config)
    generation = await checkpoint.read_json("generation_config.json")
    if generation is None and config.get("model_type") == "whisper":
        raise CheckpointError(
            "Whisper needs its generation_config.json, which names its languages and special tokens."
        )
    special = TranscriptionTokens.read(config, Config(generation or {}, file="generation_config.json"))
    return Component(
        config,
        await checkpoint.tensors(),
        build=spec.network_class(),
        trace=_trace,
        runner=lambda network, step, tables: Transcriber(network, step, special),
    )


def _trace(network: SpeechModel, step: Step) -> list[Tensor]:
    return [*network.encode_audio(step), *trace_step(network, step)]
