"""From texts and chats to token ids, in time and memory that grow in step with their length.

A token that the loss ignores is held as its complement, ~id, which is negative.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jird.errors import RequestError
from jird.graph import Array
from jird.text import ChatTemplate, Tokenizer
from jird.text.processor import TextProcessor

PIECE = 50_000  # characters that a tokenizer gets at once. It takes about 200 bytes for each.
OVERLAP = 256  # characters on each side of a cut, beyond which a tokenizer is taken not to look
CUTS_TRIED = 32
RECENT_REPLIES = 3  # a template sees from so many to twice so many before the one that it renders

Messages = Sequence[Mapping[str, Any]]


def encode_text(text: str, text_processor: TextProcessor) -> Iterator[tuple[int, list[int]]]:
    """A text in pieces, as (characters, tokens). The last ends in the model's end-of-text token."""
    tokenizer, end = text_processor.tokenizer, sorted(text_processor.stop_ids)[:1]
    if len(text) <= PIECE:
        yield len(text), tokenizer.encode(text, add_special_tokens=True) + end
        return
    framed, bare = tokenizer.encode("a", add_special_tokens=True), tokenizer.encode("a")
    at = next(at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare)
    yield 0, framed[:at]
    yield from _pieces(text, tokenizer)
    yield 0, framed[at + len(bare) :] + end


def _pieces(text: str, tokenizer: Tokenizer) -> Iterator[tuple[int, list[int]]]:
    """Each piece is encoded after the end of the last, as a tokenizer may treat a start differently."""
    start = overlap = skipped = 0
    while start < len(text):
        stop, shared = _cut(text, start + PIECE, tokenizer)
        yield stop - start, tokenizer.encode(text[start - overlap : stop])[skipped:]
        start, overlap, skipped = stop, OVERLAP if shared else 0, shared


def _cut(text: str, near: int, tokenizer: Tokenizer) -> tuple[int, int]:
    """A place that no token spans and the tokens in the overlap before it, or else any place and 0."""
    if near + OVERLAP >= len(text):
        return len(text), 0
    space = text.find(" ", near, near + OVERLAP)
    for cut in range(first := max(space, near), first + CUTS_TRIED):
        before = tokenizer.encode(text[cut - OVERLAP : cut])
        if tokenizer.encode(text[cut - OVERLAP : cut + OVERLAP])[: len(before)] == before:
            return min(cut, len(text)), len(before)
    return near, 0


class _Exchange(NamedTuple):
    starts: bool  # whether it starts a sequence. Otherwise the prompt goes on from the last reply.
    prompt: str
    reply: str


def encode_chat(
    chat: Messages, text_processor: TextProcessor, context: int = 2**15, tools: Sequence[object] = ()
) -> Iterator[Array]:
    """The sequences of a chat. Each reply follows its exact prompt, and is trained up to its stop token.

    A chat is one sequence, unless the template rewrites earlier turns, for example to drop their thinking.
    Each reply then has its own, without the old turns that `context` could not reach.
    """
    if (template := text_processor.template) is None:
        raise RequestError("This model has no chat template. Give it plain text, or choose a chat model.")
    chat = _with_written_calls(chat, template, bool(tools))

    def encode(text: str) -> list[int]:
        return [token for _, piece in _pieces(text, text_processor.tokenizer) for token in piece]

    def render(messages: Messages, prompting: bool) -> str:
        return template.render(messages, add_generation_prompt=prompting, tools=tools or None)

    tokens: list[int] = []
    for starts, prompt, text in _Renderer(chat, render, encode, context).exchanges():
        if starts and tokens:
            yield np.array(tokens, np.int32)
            tokens = []
        reply = encode(text)
        stops = (at + 1 for at, token in enumerate(reply) if token in text_processor.stop_ids)
        end = max(stops, default=len(reply))
        tokens += [*(~token for token in encode(prompt)), *reply[:end], *(~token for token in reply[end:])]
    yield np.array(tokens, np.int32)


class _Renderer:
    """Renders each reply after the chat's opening and latest turns alone, so that the time is linear."""

    def __init__(
        self,
        chat: Messages,
        render: Callable[[Messages, bool], str],
        encode: Callable[[str], list[int]],
        context: int,
    ) -> None:
        self.chat, self.render, self.context = chat, render, context
        self.replies = [turn for turn, message in enumerate(chat) if turn and message["role"] == "assistant"]
        self.length = cache(lambda turn: len(encode(chat[turn]["content"])))

    def exchanges(self) -> list[_Exchange]:
        found = list(self._exchanges(RECENT_REPLIES))
        if found[2 * RECENT_REPLIES + 1 :] and not any(each.starts for each in found):
            whole = self.render(self._messages(0, len(found) - 1), False)
            if "".join(each.prompt + each.reply for each in found) != whole:  # it numbers the turns, say
                return list(self._exchanges(len(found)))
        return found

    def _exchanges(self, recent: int) -> Iterator[_Exchange]:
        first, done = 0, ""
        for index in range(len(self.replies)):
            if index - first > 2 * recent:
                first = index - recent
                done = self.render(self._messages(first, index - 1), False)
            prompt, reply = self._split(first, index)
            if prompt.startswith(done):
                yield _Exchange(False, prompt[len(done) :], reply)
            else:
                reach = self._reach(index)
                yield _Exchange(True, *((prompt, reply) if reach == first else self._split(reach, index)))
            done = prompt + reply

    def _reach(self, index: int) -> int:
        """The latest reply from which turns fill the context. The last sequence is whole, for notices."""
        first, tokens = index, 0
        while first and (tokens < self.context or index == len(self.replies) - 1):
            first -= 1
            tokens += sum(1 + self.length(turn) for turn in range(*self.replies[first : first + 2]))
        return first

    def _split(self, first: int, last: int) -> tuple[str, str]:
        messages = self._messages(first, last)
        whole = self.render(messages, False)
        prompt = os.path.commonprefix([self.render(messages[:-1], True), whole])  # noqa: RUF071 (not paths)
        return prompt, whole[len(prompt) :]

    def _messages(self, first: int, last: int) -> Messages:
        """The opening, and the turns from one reply to another. Roles follow each other as in the chat."""
        return [*self.chat[: self.replies[0]], *self.chat[self.replies[first] : self.replies[last] + 1]]


def _with_written_calls(chat: Messages, template: ChatTemplate, tools: bool) -> Messages:
    """A template that ignores tool calls would teach an empty reply. For it, they are written as JSON."""
    if any(mark in template.source(tools) for mark in ("tool_calls", "<|tool_list_start|>")):
        return chat

    def written(message: Mapping[str, Any]) -> Mapping[str, Any]:
        calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", ())]
        return {**message, "content": "\n".join(filter(None, [message["content"], *calls]))}

    return list(map(written, chat))
