"""A loaded model, as its user sees it."""

import operator
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Unpack

from jird import host
from jird.errors import ContextError, RequestError
from jird.graph import Array
from jird.tasks.decoder import Decoder
from jird.tasks.generate import Generation
from jird.tasks.language import Language
from jird.tasks.options import Options, Request, resolve
from jird.tasks.results import Done, Event, ModelInfo, Reply, TextDelta
from jird.text import ReplyText

Messages = Sequence[Mapping[str, Any]]


class Model:
    """Made by `jird.load`. Requests that overlap take turns. Cancelling a request's task aborts it."""

    def __init__(self, decoder: Decoder, language: Language, info: ModelInfo) -> None:
        self._decoder, self._language = decoder, language
        self.tokenizer = language.tokenizer
        self.info = info

    async def chat(self, messages: Messages, **options: Unpack[Options]) -> Reply:
        """The assistant's next turn."""
        return await _reply(self.events(messages, **options))

    async def events(self, messages: Messages, **options: Unpack[Options]) -> AsyncGenerator[Event, None]:
        """The next turn as it is written: deltas of thinking and of text, then the whole reply."""
        request = resolve(options, self._language.defaults)
        prompt = self._language.chat_prompt(messages, request.thinking)
        async with aclosing(self._generate(prompt, request, chat=True)) as events:
            async for event in events:
                yield event

    async def stream(self, messages: Messages, **options: Unpack[Options]) -> AsyncGenerator[str, None]:
        """The text of the next turn, piece by piece."""
        async with aclosing(self.events(messages, **options)) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    yield event.text

    async def complete(self, text: str, **options: Unpack[Options]) -> Reply:
        """What follows `text`, with no chat template."""
        request = resolve(options, self._language.defaults)
        return await _reply(
            self._generate(self.tokenizer.encode(text, add_special_tokens=True), request, chat=False)
        )

    async def logits(self, token_ids: Iterable[int]) -> Array:
        """float32 [tokens, vocabulary]: after each token, the scores of the next."""
        ids = self._checked(token_ids)
        if len(ids) > self.info.context:
            raise ContextError(
                f"{len(ids):,} tokens do not fit in a context of {self.info.context:,}. "
                "Give fewer, or load the model with a longer context."
            )
        # On their way to JavaScript the logits are copied twice.
        nbytes, limit = 4 * len(ids) * self._decoder.network.vocabulary, host.memory_limit(on_gpu=False)
        if limit and 3 * nbytes > limit:
            raise RequestError(
                f"The logits would take {nbytes / 1e9:.1f} GB, which is too much. Give fewer tokens."
            )
        return await self._decoder.surviving(lambda: self._decoder.logits(ids))

    def close(self) -> None:
        """Frees the model's memory. Requests that are under way fail."""
        self._decoder.close()

    def _generate(self, prompt: list[int], request: Request, chat: bool) -> AsyncGenerator[Event, None]:
        text = ReplyText(self.tokenizer, prompt, stop=request.stop, split_thinking=chat)
        return Generation(
            self._decoder, self._checked(prompt), request, self._language.stop_ids, text
        ).events()

    def _checked(self, token_ids: Iterable[int]) -> list[int]:
        try:
            ids = [operator.index(token) for token in token_ids]
        except TypeError as error:
            raise RequestError(f"Token ids must be a flat list of whole numbers: {error}.") from error
        vocabulary = self._decoder.network.vocabulary
        for token in ids:
            if not 0 <= token < vocabulary:
                raise RequestError(f"The model has no token {token}; its ids run from 0 to {vocabulary - 1}.")
        return ids


async def _reply(events: AsyncGenerator[Event, None]) -> Reply:
    async with aclosing(events):
        return await anext(event.reply async for event in events if isinstance(event, Done))
