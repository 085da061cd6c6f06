"""A language model's requests: from messages or text and their options to the events of a reply."""

import operator
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import ExitStack, aclosing, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from jird import host
from jird.errors import ContextError, RequestError
from jird.generation.job import Job
from jird.generation.options import Options, Request, resolve
from jird.graph import Array
from jird.loading.adapters import Adapters
from jird.results import Done, Event, Reply, Report, unreported
from jird.runtime.decoder import Decoder
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt
from jird.text.prefix import common_prefix_length
from jird.text.processor import TextProcessor
from jird.text.prompts import ChatEncoder, encode_within

if TYPE_CHECKING:
    from jird.generation.constraint import Constraint
    from jird.vision.processor import ImageProcessor

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class TextGenerator:
    decoder: Decoder
    text_processor: TextProcessor
    image_processor: "ImageProcessor | None"
    defaults: Mapping[str, Any]
    adapters: Adapters
    active_adapter: str | None  # as the request was made

    async def events(self, given: Any, options: Options, chat: bool = True) -> AsyncGenerator[Event, None]:
        """The events of the first reply to messages or, without `chat`, to text. `Done` has all replies."""
        request = resolve(options, self.defaults)
        adapter = (self.active_adapter if request.adapter is None else request.adapter) or None
        lora = self.adapters.lora(self.decoder.network, adapter)
        job = await self._chat_job(given, request, lora) if chat else self._text_job(given, request, lora)
        if request.beams > 1:
            events, replies = await job.search()
            for each in events:
                yield each
        else:
            with ExitStack() as stack:
                generations = [stack.enter_context(closing(await job.sample(i))) for i in range(request.n)]
                for generation in generations:
                    await generation.resume()
                for generation in generations:
                    while event := await generation.next_event():
                        if generation is generations[0]:
                            yield event
            replies = [generation.reply() for generation in generations]
        first, *others = (replace(reply, adapter=adapter) for reply in replies)
        yield Done(replace(first, others=tuple(others)))

    async def reply(self, given: Any, options: Options, chat: bool = True) -> Reply:
        async with aclosing(self.events(given, options, chat)) as events:
            async for event in events:
                last = event
        assert isinstance(last, Done)
        return last.reply

    async def classify(self, texts: object, labels: object) -> list[dict[str, float]]:
        from jird.generation.classify import classify

        lora = self.adapters.lora(self.decoder.network, self.active_adapter)
        return await classify(self.decoder, self.text_processor, lora, texts, labels)

    async def logits(self, token_ids: Iterable[int]) -> Array:
        ids, context = self._checked(token_ids), self.decoder.step.context
        if len(ids) > context:
            raise ContextError(
                f"{len(ids):,} tokens do not fit in a context of {context:,}. "
                "Give fewer, or load the model with a longer context."
            )
        # On their way to JavaScript the logits are copied twice.
        nbytes, limit = 4 * len(ids) * self.decoder.network.vocabulary, host.memory_limit(on_gpu=False)
        if limit and 3 * nbytes > limit:
            raise RequestError(
                f"The logits would take {nbytes / 1e9:.1f} GB, which is too much. Give fewer tokens."
            )
        return await self.decoder.execute(lambda: self.decoder.logits(ids))

    async def prompt(self, given: str | Messages | Iterable[Any]) -> Prompt:
        """The prompt of a text, a chat or token ids, with default options."""
        context = self.decoder.step.context
        if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping):
            encoder = ChatEncoder(
                self.text_processor.tokenizer, self.text_processor.template, context=context
            )
            return await self._chat_prompt(given, encoder)
        return self._text_prompt(given, context) if isinstance(given, str) else Prompt(self._checked(given))

    def _text_job(self, text: str, request: Request, lora: Lora | None) -> Job:
        if request.continue_final_message:
            raise RequestError("continue_final_message is for `chat`. `complete` always continues its text.")
        constraint = self._constraint(request, chat=False)
        prompt = self._text_prompt(text, self._context(request), request.split_special_tokens)
        return Job(self.decoder, self.text_processor, prompt, request, lora, constraint, "text")

    async def _chat_job(self, messages: Messages, request: Request, lora: Lora | None) -> Job:
        """A constrained reply thinks only if it is asked to, or if its template insists."""
        constraint = self._constraint(request, chat=True)
        is_constrained = bool(constraint and constraint.covers_reply)
        encoder = ChatEncoder(
            self.text_processor.tokenizer,
            self.text_processor.template,
            thinking=bool(request.thinking) if is_constrained else request.thinking,
            force_thinking=is_constrained and bool(request.thinking),
            tools=list(constraint.tools.values()) if constraint else (),
            tools_as_text=bool(constraint and constraint.tools_as_text),
            continue_final_message=request.continue_final_message,
            split_tokens=self.text_processor.special_tokens if request.split_special_tokens else None,
            context=self._context(request),
        )
        prompt = await self._chat_prompt(messages, encoder, request.report)
        start = encoder.reply_start(messages)
        return Job(self.decoder, self.text_processor, prompt, request, lora, constraint, start)

    def _text_prompt(self, text: str, context: int | None, split_special_tokens: bool = False) -> Prompt:
        encode = partial(self.text_processor.tokenizer.encode, add_special_tokens=True)
        split = self.text_processor.special_tokens.encode_as_text if split_special_tokens else None
        return Prompt(self._checked(encode_within(split or encode, text, context)))

    async def _chat_prompt(
        self, messages: Messages, encoder: ChatEncoder, report: Report = unreported
    ) -> Prompt:
        def encode(messages: Messages, padding: tuple[str, str] = ("", "")) -> Prompt:
            stateful = self.decoder.cache.stateful
            ids, stable = replace(encoder, padding=padding).encode(messages, find_stable=stateful)
            system = common_prefix_length(ids, encoder.system_prefix(messages)) if stateful else 0
            return Prompt(self._checked(ids), stable_prefix=stable, system_prefix=system)

        if self.image_processor:
            return await self.image_processor.prompt(
                messages, encode, encoder.tokenizer, self.decoder, report
            )
        return encode(messages)

    def _context(self, request: Request) -> int | None:
        """The bound on a prompt's tokens. A sliding context takes a prompt of any length."""
        return None if request.slide else self.decoder.step.context

    def _constraint(self, request: Request, chat: bool) -> "Constraint | None":
        if not request.constraint:
            return None
        # Imported here, so that a plain reply does not wait for grammars and tool-call parsing.
        from jird.generation.constraint import Constraint

        return Constraint(request.constraint, self.text_processor, chat)

    def _checked(self, token_ids: Iterable[Any]) -> list[int]:
        try:
            ids = list(map(operator.index, token_ids))
        except TypeError as error:
            raise RequestError(f"Token ids must be a flat list of whole numbers: {error}.") from error
        vocabulary = self.decoder.network.vocabulary
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < vocabulary:
                raise RequestError(f"The model has no token {token}; its ids run from 0 to {vocabulary - 1}.")
        return ids
