"""One reply, sampled token by token."""

import asyncio
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from jird.generation.completion import Completion
from jird.generation.logprobs import make_logprob
from jird.generation.options import Request
from jird.graph import Sampling
from jird.results import Event, Logprob, Reply, Usage
from jird.runtime.batch import Sampled
from jird.runtime.decoder import Decoder
from jird.runtime.decoding import Decoding
from jird.runtime.logits_processor import LogitsProcessor
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt
from jird.runtime.prompt_lookup import PromptLookup
from jird.text import Tokenizer

if TYPE_CHECKING:
    from jird.generation.matcher import ConstraintMatcher

READER_TIMEOUT = 1.0  # seconds for which decoding continues while nobody reads the events
STEADY_MASKS = 2  # times in a row that a grammar's mask has to stay the same before steps run ahead under it


class Generation(LogitsProcessor):
    """A task has the scheduler decode the tokens, and the reader takes events from a queue.

    If the reader stops reading, the task ends, and a new one resumes the reply when the reader returns. A new
    task also takes over when the context slides.
    """

    def __init__(
        self,
        decoder: Decoder,
        tokenizer: Tokenizer,
        prompt: Prompt,
        request: Request,
        lora: Lora | None,
        completion: Completion,
        matcher: "ConstraintMatcher | None",
    ) -> None:
        super().__init__(request.bias)
        self.decoder, self.tokenizer, self.prompt, self.request = decoder, tokenizer, prompt, request
        self.lora, self.completion, self.matcher = lora, completion, matcher
        self.limit = token_limit(request, prompt, decoder.step.context)
        self.queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self.task: asyncio.Future[None] | None = None
        self.finished = self.out_of_memory = False
        self.reader_left: float | None = None
        self.cached: int | None = None
        self.dropped = self.steady_masks = 0
        self.prefill_seconds = self.decode_seconds = self.last_token_at = 0.0

    async def next_event(self) -> Event | None:
        """The next delta, or None when the reply is complete."""
        self.reader_left = None
        while self.task or not self.finished or not self.queue.empty():
            if not self.task and not self.finished:
                await self.resume()
            elif event := await self.queue.get():
                self.reader_left = time.perf_counter()
                return event
            elif task := self.task:
                self.task = None
                await task
        return None

    async def resume(self) -> None:
        """Starts a task for the rest of the reply or, if the reply has ended, queues its last events."""
        completion = self.completion
        if not completion.tokens:
            await self._constrain()
        if completion.stopped or len(completion.tokens) >= self.limit or self.out_of_memory:
            self.finished = True
            for event in completion.finish():
                self.queue.put_nowait(event)
        else:
            self.task = asyncio.ensure_future(self._decode())
            self.task.add_done_callback(self._on_task_done)

    def reply(self) -> Reply:
        counts = len(self.prompt.ids), len(self.completion.tokens), self.cached or 0
        usage = Usage(*counts, self.prefill_seconds, self.decode_seconds)
        return self.completion.reply(usage, self.out_of_memory)

    def close(self) -> None:
        if self.task:
            self.task.cancel()
        self.stopped = True
        if self.matcher:
            self.matcher.close()
            self.matcher = None

    async def accept(self, sampled: Sampled) -> None:
        if self.stopped:  # it was closed, and the scheduler has not heard yet
            return
        now = time.perf_counter()
        if self.prefill_seconds:
            self.decode_seconds += now - self.last_token_at
        else:
            self.prefill_seconds = now - self.last_token_at
        self.last_token_at = now
        self._push(
            sampled.token, make_logprob(self.tokenizer, sampled.logprobs) if sampled.logprobs else None
        )
        await self._constrain()
        self.stopped |= self.completion.stopped or now - (self.reader_left or now) > READER_TIMEOUT

    async def _decode(self) -> None:
        prompt, generated, sampling = self._window()
        left = self.decoder.step.context - len(prompt.ids) - len(generated)
        count = min(left, self.limit - len(self.completion.tokens))
        decoding = Decoding(prompt, generated, count, sampling, self, self.lora, self.request.report)
        # A draft's places would each need the penalties' counts and a recurrent state of their own.
        if self.decoder.backend.tuning.speculates and not (sampling.penalises or self.decoder.cache.stateful):
            decoding.lookup = PromptLookup(prompt.ids)
        self.forced.clear()
        self.stopped, self.last_token_at = False, time.perf_counter()
        await self.decoder.generate(decoding)
        self.cached = decoding.cached if self.cached is None else self.cached
        self.out_of_memory = decoding.out_of_memory

    def _window(self) -> tuple[Prompt, list[int], Sampling]:
        """The tokens that the model sees. When they would fill the context, half a context is kept."""
        ids, tokens, context = self.prompt.ids, self.completion.tokens, self.decoder.step.context
        if len(ids) + len(tokens) - self.dropped >= context:
            self.dropped = len(ids) + len(tokens) - context // 2
        # The sampler's noise depends on the position, and positions repeat after a slide.
        sampling = replace(
            self.request.sampling,
            seed=(self.request.sampling.seed + (self.dropped << 8)) % 2**32,
            alternatives=-1 if self.request.logprobs is None else self.request.logprobs,
        )
        prompt = Prompt(ids[self.dropped :]) if self.dropped else self.prompt
        return prompt, tokens[max(self.dropped - len(ids), 0) :], sampling

    def _push(self, token: int, logprob: Logprob | None = None) -> None:
        for event in self.completion.push(token, logprob):
            self.queue.put_nowait(event)
        if self.matcher and not self.completion.stopped:
            self.matcher.accept(token)

    async def _constrain(self) -> None:
        """Adds the tokens that the grammar forces, and finds the mask for the one after them."""
        completion, matcher = self.completion, self.matcher
        if not matcher:
            return
        # A forced token's log-probability takes a step of its own, under a mask that leaves no other.
        while (
            self.request.logprobs is None and not completion.stopped and len(completion.tokens) < self.limit
        ):
            if (token := await matcher.forced_token()) is None:
                break
            self._push(token)
            self.forced.append(token)
        if completion.stopped:
            return
        allowed = await matcher.allowed()
        self.steady_masks = self.steady_masks + 1 if allowed == self.allowed else 0
        # Steps that ran ahead under the wrong mask are cheap to undo, but not from a recurrent state.
        runs_ahead = self.steady_masks >= STEADY_MASKS and not self.decoder.cache.stateful
        self.allowed, self.stepwise = allowed, matcher.applies and not runs_ahead
        completion.stopped |= matcher.complete

    def _on_task_done(self, task: "asyncio.Future[None]") -> None:
        if not task.cancelled():
            task.exception()  # the reader raises it, if there still is a reader
        self.queue.put_nowait(None)


def token_limit(request: Request, prompt: Prompt, context: int) -> int:
    """The most tokens that a reply may have."""
    wanted = context if request.max_tokens is None else request.max_tokens
    return wanted if request.slide else min(wanted, context - len(prompt.ids))
