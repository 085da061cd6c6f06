"""A loaded model, as its user sees it. Each task's code is imported at its first use."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

from jird.errors import RequestError
from jird.generation.defaults import GenerationDefaults
from jird.generation.generator import Messages, TextGenerator
from jird.generation.options import Options
from jird.graph import Array
from jird.keywords import checks_options
from jird.loading.adapters import Adapters
from jird.results import Event, ModelInfo, Reply, Span, Task, TextDelta
from jird.runtime.decoder import Decoder
from jird.runtime.runner import ModelRunner
from jird.text.processor import TextProcessor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from jird.embedding.classifier import Classifier, Logits
    from jird.embedding.embedder import Embedded, Embedder
    from jird.inspector import Inspection, Inspector, Prediction
    from jird.speech.results import Audio, Segment, Transcript
    from jird.speech.speak import SpeechOptions
    from jird.text.texts import Notify
    from jird.vision.processor import ImageProcessor

# For the error when a model is asked for another task than its own
_TASKS: dict[Task, tuple[str, str]] = {
    "generate": ("write text", "a language model"),
    "embed": ("embed text", "an embedding model"),
    "classify": ("classify", "a classifier or a language model"),
    "rerank": ("rerank", "a cross-encoder such as cross-encoder/ms-marco-MiniLM-L6-v2"),
    "tag": ("tag words", "a token classifier such as dslim/bert-base-NER"),
    "transcribe": ("transcribe", "Whisper or Moonshine"),
    "speak": ("speak", "Kani-TTS-2"),
}


class Model:
    """A model from `jird.load`. Overlapping replies decode together. Cancelling a request aborts it."""

    def __init__(
        self,
        runner: ModelRunner,
        text_processor: TextProcessor,
        info: ModelInfo,
        defaults: Mapping[str, Any],
        adapters: Adapters,
        image_processor: ImageProcessor | None,
        reread_text_files: Callable[[], Awaitable[tuple[TextProcessor, GenerationDefaults] | None]] | None,
    ) -> None:
        self._runner, self._text_processor, self._image_processor = runner, text_processor, image_processor
        self._defaults, self._adapters, self._reread_text_files = defaults, adapters, reread_text_files
        self.tokenizer = text_processor.tokenizer
        self._info = info  # with the memory that does not change

    @property
    def info(self) -> ModelInfo:
        held = self._runner.held_bytes() + (self._image_processor.held_bytes if self._image_processor else 0)
        return replace(self._info, memory_bytes=0 if self._runner.closed else self._info.memory_bytes + held)

    async def chat(self, messages: Messages, **options: Unpack[Options]) -> Reply:
        """The assistant's next turn."""
        await self._find_template()
        return await self._generator.reply(messages, options)

    def events(self, messages: Messages, **options: Unpack[Options]) -> AsyncGenerator[Event, None]:
        """The next turn as it is generated: deltas of thinking and of text, then the whole reply."""
        generator = self._generator
        if not self._text_processor.template:
            return self._events_without_template(messages, options)
        return generator.events(messages, options)

    async def stream(self, messages: Messages, **options: Unpack[Options]) -> AsyncGenerator[str, None]:
        """The text of the next turn, piece by piece."""
        async with aclosing(self.events(messages, **options)) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    yield event.text

    async def complete(self, text: str, **options: Unpack[Options]) -> Reply:
        """What follows `text`, with no chat template."""
        return await self._generator.reply(text, options, chat=False)

    @checks_options
    async def logits(self, token_ids: Iterable[int]) -> Array:
        """float32 [tokens, vocabulary]: after each token, the scores of the next."""
        return await self._generator.logits(token_ids)

    @checks_options
    async def inspect(
        self, prompt: str | Messages | Iterable[Any], top: int = 5, start: int = 0
    ) -> Inspection:
        """Predictions, attention and hidden states for a text, a chat or token ids, from token `start` on."""
        return await self._inspector.inspect(await self._generator.prompt(prompt), top, start)

    @checks_options
    async def lens(self, hidden_states: ArrayLike, top: int = 5) -> list[Prediction]:
        """What the model would predict from each of these rows, were it the last layer's output."""
        return await self._inspector.lens(hidden_states, top)

    @checks_options
    async def embed(
        self,
        texts: Iterable[str] | str,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        on_notice: Notify | None = None,
    ) -> Array:
        """float32 [texts, width]. A notice, as of a truncated text, goes to `on_notice` or warns."""
        return (await self._embed(texts, prompt_name, prompt, dimensions, normalize, on_notice)).vectors

    @checks_options
    async def classify(
        self,
        texts: Iterable[str] | str,
        labels: Iterable[str] | None = None,
        *,
        on_notice: Notify | None = None,
    ) -> list[dict[str, float]]:
        """For each text, the probability of each label, likeliest first. A language model needs `labels`."""
        if self._info.task == "generate":
            await self._find_template()
            return await self._generator.classify(texts, labels)
        classifier: Classifier = self._runner_for("classify", "rerank")
        return await classifier.classify(self.tokenizer, texts, labels, on_notice)

    @checks_options
    async def rerank(
        self, query: str, texts: Iterable[str] | str, *, on_notice: Notify | None = None
    ) -> Array:
        """float32 [texts]: how well each text answers the query, as the model's raw logit."""
        return (await self._rerank(query, texts, on_notice)).rows[:, 0]

    @checks_options
    async def tag(self, texts: Iterable[str] | str) -> list[list[Span]]:
        """For each text, its labelled spans, such as the names in it."""
        classifier: Classifier = self._runner_for("tag")
        return await classifier.tag(self.tokenizer, texts)

    @checks_options
    async def transcribe(
        self,
        audio: object,
        *,
        sample_rate: int = 16000,
        language: str | None = None,
        on_segment: Callable[[Segment], object] | None = None,
        timestamps: Literal["segment", "word"] | None = None,
        translate: bool = False,
        prompt: str | None = None,
    ) -> Transcript:
        """Transcribes an audio file, given by its path or its bytes, or float samples at `sample_rate`."""
        from jird.speech.transcribe import transcribe

        return await transcribe(
            self._runner_for("transcribe"),
            self.tokenizer,
            audio,
            sample_rate,
            on_segment,
            language=language,
            timestamps=timestamps,
            translate=translate,
            prompt=prompt,
        )

    async def speak(self, text: str, **options: Unpack[SpeechOptions]) -> Audio:
        from jird.speech.speak import joined

        return await joined(self.stream_speech(text, **options))

    def stream_speech(self, text: str, **options: Unpack[SpeechOptions]) -> AsyncGenerator[Audio, None]:
        """`speak`, in chunks as they are made. They join without a seam."""
        from jird.speech.speak import stream_speech

        return stream_speech(self._runner_for("speak"), self.tokenizer, text, options)

    @checks_options
    async def attach(self, adapter: object, name: str | None = None) -> None:
        """Activates an adapter, given by its source or by its name in `adapters`."""
        await self._adapters.attach(self._decoder, adapter, name)

    @checks_options
    async def detach(self) -> None:
        """Goes back to the base model. The adapter stays in `adapters`."""
        await self._adapters.detach(self._decoder)

    @property
    def adapters(self) -> list[str]:
        return list(self._adapters.known)

    @property
    def adapter(self) -> str | None:
        """The name of the active adapter."""
        return self._adapters.active

    def close(self) -> None:
        """Frees the model's memory. Requests that are under way fail."""
        self._runner.close()
        self._text_processor.close()
        if self._image_processor:
            self._image_processor.close()

    @property
    def _decoder(self) -> Decoder:
        decoder: Decoder = self._runner_for("generate")
        return decoder

    @property
    def _generator(self) -> TextGenerator:
        processors, adapters = (self._text_processor, self._image_processor), self._adapters
        return TextGenerator(self._decoder, *processors, self._defaults, adapters, adapters.active)

    @cached_property
    def _inspector(self) -> Inspector:
        from jird.inspector import Inspector

        return Inspector(self._decoder, self.tokenizer)

    async def _find_template(self) -> None:
        """A chat is about to fail for want of a template, whose file may have been missing only once."""
        wanted = self._info.task == "generate" and not self._text_processor.template
        if wanted and self._reread_text_files and (found := await self._reread_text_files()):
            if self._text_processor.template:  # another chat found it meanwhile, and may be using it
                return
            self._text_processor.close()
            self._text_processor, defaults = found
            self.tokenizer = self._text_processor.tokenizer
            self._defaults, self._info = defaults.options, replace(self._info, **defaults.info)

    async def _events_without_template(
        self, messages: Messages, options: Options
    ) -> AsyncGenerator[Event, None]:
        await self._find_template()
        async with aclosing(self._generator.events(messages, options)) as events:
            async for event in events:
                yield event

    async def _embed(self, texts: object, *options: Any, **named: Any) -> Embedded:
        embedder: Embedder = self._runner_for("embed")
        return await embedder.embed(self._text_processor, texts, *options, **named)

    async def _rerank(self, query: object, texts: object, on_notice: Notify | None) -> Logits:
        classifier: Classifier = self._runner_for("rerank")
        return await classifier.rerank(self.tokenizer, query, texts, on_notice)

    def _runner_for(self, task: Task, *others: Task) -> Any:
        if self._info.task not in (task, *others):
            (action, remedy), own = _TASKS[task], _TASKS[self._info.task][0]
            raise RequestError(
                f"This {self.info.family} model is made to {own}, and cannot {action}. "
                f"Load {remedy} for that."
            )
        return self._runner
