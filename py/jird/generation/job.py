"""One request with its prompt: checks them against the model, and starts each of its replies."""

import time
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from jird.errors import ContextError, RequestError
from jird.generation.beams import BeamSearch
from jird.generation.completion import Completion
from jird.generation.generate import Generation, token_limit
from jird.generation.options import Request
from jird.results import Event, Reply, Usage
from jird.runtime.decoder import Decoder
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt
from jird.text.processor import TextProcessor
from jird.text.reply import ReplyStart, ReplyText, ends_in_thinking

if TYPE_CHECKING:  # an unconstrained request imports nothing about grammars
    from jird.generation.constraint import Constraint


class Job:
    def __init__(
        self,
        decoder: Decoder,
        text_processor: TextProcessor,
        prompt: Prompt,
        request: Request,
        lora: Lora | None,
        constraint: "Constraint | None",
        start: ReplyStart,
    ) -> None:
        self.decoder, self.tokenizer = decoder, text_processor.tokenizer
        self.prompt = replace(prompt, forked=request.n > 1 or request.beams > 1)
        self.request, self.lora, self.constraint = request, lora, constraint
        self.is_constrained = bool(constraint and constraint.covers_reply)
        self._check()
        if self.is_constrained and start == "message" and not ends_in_thinking(self.tokenizer, prompt.ids):
            start = "text"
        self.start = start
        self.grammar = constraint and constraint.grammar(self.is_constrained and start != "text")
        stop_ids = text_processor.stop_ids | (constraint.stop_ids if constraint else set())
        self.stop_ids = {token for token in stop_ids if 0 <= token < decoder.network.vocabulary}

    async def sample(self, index: int) -> Generation:
        """One of the `n` replies. Each has the next seed, and forks from the prompt in the KV cache."""
        sampling = replace(self.request.sampling, seed=self.request.sampling.seed + index)
        completion, matcher = self._completion(), None
        if (constraint := self.constraint) and (grammar := self.grammar):
            size = self.decoder.network.vocabulary
            matcher = await constraint.matcher(grammar, completion.text, self.stop_ids, size)
        request = replace(self.request, sampling=sampling)
        return Generation(self.decoder, self.tokenizer, self.prompt, request, self.lora, completion, matcher)

    async def search(self) -> tuple[list[Event], list[Reply]]:
        """The events of the best beam, and the `n` best replies."""
        prompt, request, start = self.prompt, self.request, time.perf_counter()
        search = BeamSearch(self.decoder, prompt, request, self.lora, self.tokenizer, self.stop_ids)
        beams = await search.run(token_limit(request, prompt, self.decoder.step.context))
        first = search.first_token_at or start
        seconds = first - start, time.perf_counter() - first
        events, replies = list[list[Event]](), list[Reply]()
        for beam in beams[: request.n]:
            completion = self._completion()
            events.append([])
            for token, logprob in zip_longest(beam.tokens, beam.logprobs):
                events[-1] += [] if completion.stopped else completion.push(token, logprob)
            events[-1] += completion.finish()
            usage = Usage(len(prompt.ids), len(completion.tokens), search.cached, *seconds)
            replies.append(completion.reply(usage, search.out_of_memory))
        return events[0], replies

    def _check(self) -> None:
        context, vocabulary = self.decoder.step.context, self.decoder.network.vocabulary
        length, request = len(self.prompt.ids), self.request
        if not length:
            raise RequestError("The prompt is empty. Give some text to continue.")
        if length >= context and not request.slide:
            raise ContextError(
                f"The prompt has {length:,} tokens, which leaves no room for a reply in a context of "
                f"{context:,}. Shorten it, or load the model with a longer context."
            )
        if request.slide and (self.prompt.inserts or context < 2):
            raise RequestError("slide needs a prompt of text alone, and a context of two tokens or more.")
        if (last := max(request.bias, default=0)) >= vocabulary:
            raise RequestError(f"logit_bias names token {last}, but the ids run from 0 to {vocabulary - 1}.")
        if request.beams > 1 and self.constraint and (self.is_constrained or self.constraint.is_strict):
            raise RequestError("Beam search cannot follow a constraint or a required call. Omit beams.")

    def _completion(self) -> Completion:
        constraint = self.constraint
        text = ReplyText(
            self.tokenizer,
            self.prompt.ids,
            stop=() if self.is_constrained else self.request.stop,
            start=self.start,
            kept=constraint.call_tokens if constraint and (self.is_constrained or constraint.tools) else (),
            calls=constraint.call_text(self.request.stream_arguments) if constraint else None,
        )
        return Completion(text, self.stop_ids, constraint, self.request)
