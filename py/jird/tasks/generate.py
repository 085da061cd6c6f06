"""One reply, from the prompt's ids to the last event."""

import asyncio
import time
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing

from jird.errors import ContextError, RequestError
from jird.tasks.decoder import Decoder
from jird.tasks.options import Request
from jird.tasks.results import Done, Event, Reply, TextDelta, ThinkingDelta, Usage
from jird.text import ReplyText

PATIENCE = 1.0  # seconds for which a reply goes on without its reader


class Generation:
    """A task draws the tokens, and the reader takes events from a queue.

    So the reader never holds the decoder. If it stays away, the task stands aside for other requests, and
    a new one takes up the reply should the reader come back.
    """

    def __init__(
        self,
        decoder: Decoder,
        prompt: list[int],
        request: Request,
        stop_ids: Collection[int],
        text: ReplyText,
    ) -> None:
        context = decoder.step.context
        if not prompt:
            raise RequestError("The prompt is empty. Give some text to go on from.")
        if len(prompt) >= context:
            raise ContextError(
                f"The prompt has {len(prompt):,} tokens, which leaves no room for a reply in a context of "
                f"{context:,}. Shorten it, or load the model with a longer context."
            )
        self.decoder, self.prompt, self.sampling = decoder, prompt, request.sampling
        self.stop_ids, self.text = stop_ids, text
        self.room = min(context - len(prompt), context if request.max_tokens is None else request.max_tokens)
        self.tokens: list[int] = []
        self.stopped = False
        self.parts: dict[str, list[str]] = {"text": [], "thinking": []}
        self.queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self.reader_left: float | None = None
        self.cached = 0
        self.prefill_seconds = self.decode_seconds = 0.0

    async def events(self) -> AsyncGenerator[Event, None]:
        while not self.stopped and len(self.tokens) < self.room:
            turn = asyncio.ensure_future(self.decoder.surviving(self._take_turn))
            turn.add_done_callback(self._end_turn)
            try:
                while event := await self.queue.get():
                    self.reader_left = time.perf_counter()
                    yield event
                    self.reader_left = None
                await turn
            finally:
                turn.cancel()
        self._publish(self.text.finish())
        while not self.queue.empty() and (event := self.queue.get_nowait()):
            yield event
        usage = Usage(
            len(self.prompt), len(self.tokens), self.cached, self.prefill_seconds, self.decode_seconds
        )
        text, thinking = ("".join(self.parts[kind]) for kind in ("text", "thinking"))
        yield Done(Reply(text, thinking, [], self.tokens, "stop" if self.stopped else "length", usage))

    async def _take_turn(self) -> None:
        if not self.tokens:
            self.cached = self.decoder.rewind(self.prompt)
        before = time.perf_counter()
        draws = self.decoder.draw(self.prompt, self.tokens, self.room - len(self.tokens), self.sampling)
        async with aclosing(draws):
            async for tokens in draws:
                now = time.perf_counter()
                if self.tokens:
                    self.decode_seconds += now - before
                else:
                    self.prefill_seconds = now - before
                before = now
                self._accept(tokens)
                if self.stopped or (self.reader_left and now - self.reader_left > PATIENCE):
                    return

    def _end_turn(self, turn: "asyncio.Future[None]") -> None:
        if not turn.cancelled():
            turn.exception()  # it is the reader's to raise, if there still is one
        self.queue.put_nowait(None)

    def _accept(self, tokens: list[int]) -> None:
        for token in tokens:
            self.tokens.append(token)
            if token not in self.stop_ids:
                self._publish(self.text.push(token))
            self.stopped = token in self.stop_ids or self.text.stopped
            if self.stopped:
                return

    def _publish(self, pieces: Iterable[tuple[str, str]]) -> None:
        for kind, piece in pieces:
            self.parts[kind].append(piece)
            self.queue.put_nowait((TextDelta if kind == "text" else ThinkingDelta)(piece, len(self.tokens)))
