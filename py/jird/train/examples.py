"""From a corpus to the examples that a run trains and validates on."""

import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jird.documents.progress import Reporter
from jird.errors import CheckpointError
from jird.graph import F32, Array
from jird.results import Progress
from jird.text.processor import TextProcessor
from jird.train.base import BaseModel
from jird.train.batches import Examples
from jird.train.data import Chat, Corpus, DataError, split
from jird.train.encoding import encode_chat, encode_text
from jird.train.settings import Settings

DEFAULT_CONTEXT, LONGEST_CHAT = 256, 512  # tokens, in a fine-tune that is given no context
FEW_CHATS = 50  # with fewer, none is held out by default: each may be the only example of its fact


async def make_examples(
    corpus: Corpus,
    text_processor: TextProcessor,
    base: BaseModel,
    settings: Settings,
    report: Callable[[Progress], object],
) -> tuple[Settings, Examples, Examples, list[str]]:
    """The settings with what the data decides, the examples to train and to validate on, and any notice.

    It empties `corpus.texts`, so that a long text is not in memory beside two copies of its tokens.
    """
    prompt = _default_prompt(corpus) if settings.prompt is None else settings.prompt
    fraction = 0.1 if settings.validation is None else settings.validation
    few = settings.validation is None and len(corpus.chats) < FEW_CHATS
    encoder = _Encoder(text_processor, settings.context or LONGEST_CHAT, corpus, report)
    texts = split(await encoder.texts(corpus.texts), fraction, settings.seed)
    corpus.texts.clear()
    encoded = [
        [await encoder.chat(chat) for chat in part]
        for part in split(corpus.chats, 0 if few else fraction, settings.seed, whole=True)
    ]
    chats = [[tokens for chat in part for tokens in chat] for part in encoded]
    network = base.network(F32)
    longest_text = min(sum(map(len, texts[0])), DEFAULT_CONTEXT)
    longest = max([longest_text, *(min(len(tokens), LONGEST_CHAT) for part in chats for tokens in part)])
    context = settings.context or min(-(-max(longest, 1) // 16) * 16, network.max_context)
    examples, validation = (Examples.cut(*parts, context) for parts in zip(texts, chats, strict=True))
    if not examples:
        raise DataError("The data has nothing to learn: no text, and no reply that follows a message.")
    highest = max(max(e.tokens.max(initial=0), ~e.tokens.min(initial=0)) for e in (examples, validation))
    if highest >= network.vocabulary:
        raise CheckpointError(
            f"The tokenizer of {base.name} gives the id {highest}, which is outside the model's vocabulary."
        )
    needs = [max(map(_context_needed, chat)) for part in encoded for chat in part]
    notices = list(_truncation_notices(needs, context, network.max_context if base.name else math.inf))
    settings = replace(settings, context=context, prompt=prompt).with_data_defaults(len(examples))
    return settings, examples, validation, notices


class _Encoder:
    """Reports the characters that it has encoded, and can be cancelled there."""

    def __init__(
        self,
        text_processor: TextProcessor,
        context: int,
        corpus: Corpus,
        report: Callable[[Progress], object],
    ) -> None:
        self.text_processor, self.context = text_processor, context
        self.report = Reporter(lambda at: report(Progress("data", at.done, at.total)))
        self.done, self.total = 0, sum(file.characters for file in corpus.files)

    async def texts(self, texts: list[str]) -> list[Array]:
        """Views of one buffer, which grows in place."""
        tokens, ends = array("i"), []
        for text in texts:
            for characters, piece in encode_text(text, self.text_processor):
                tokens.fromlist(piece)
                await self._advance(characters)
            ends.append(len(tokens))
        return np.split(np.frombuffer(tokens, np.int32), ends)[:-1]

    async def chat(self, chat: Chat) -> list[Array]:
        sequences = list(encode_chat(chat, self.text_processor, self.context, chat.tools))
        await self._advance(sum(len(message["content"]) for message in chat))
        return sequences

    async def _advance(self, characters: int) -> None:
        if characters:
            self.done += characters
            await self.report(self.done, self.total)


def _context_needed(tokens: Array) -> int:
    """The context that lets the last trained token attend to the whole sequence."""
    return int(np.flatnonzero(tokens >= 0).max(initial=0))


def _truncation_notices(needs: list[int], context: int, most: float) -> Iterator[str]:
    """Yields a notice if any chat is longer than the context."""
    if cut := sum(need > context for need in needs):
        remedy = f"Give a context of {max(needs):,}, or shorten" if max(needs) <= most else "Shorten"
        yield (
            f"The context of {context:,} tokens is too short for {cut:,} of the chats. Such a chat is cut "
            f"into pieces, so a reply may be learned without its question. {remedy} the chats."
        )


def _default_prompt(corpus: Corpus) -> str:
    """The first question in the data, or its first few words."""
    if corpus.chats:
        asked = (each["content"] for chat in corpus.chats for each in chat if each["role"] == "user")
        return str(next(asked, "Hello"))[:1000]
    return " ".join(corpus.texts[0][:1000].split(maxsplit=3)[:3])[:24]
