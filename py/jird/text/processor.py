"""The files of a model that concern text: its tokenizer, chat template, stop tokens and generation config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jird.errors import CheckpointError, SourceError
from jird.text import ChatTemplate, Tokenizer, from_compact, special_token, to_compact
from jird.text.chat_tokenizer import ChatTokenizer
from jird.text.prompts import ChatEncoder
from jird.text.template.chat import named_tokens
from jird.text.tokenizer import genai
from jird.text.tokenizer.special import SpecialTokenEscaper
from jird.text.tokenizer.tokenizer import backend_of
from jird.together import together
from jird.weights import Checkpoint, genai_vocabulary
from jird.weights.cache import CachedFolder

if TYPE_CHECKING:
    from jird.text.grammar.masks import GrammarVocabulary

COMPACT_TOKENIZER = "tokenizer.json:compact-1"
GGUF_TOKENIZER = "tokenizer.json:gguf-1"
GEMMA_IMAGE = "<image_soft_token>"  # in every Gemma 3's tokenizer, though only those that see have its row


@dataclass(frozen=True)
class TextProcessor:
    tokenizer: ChatTokenizer
    template: ChatTemplate | None
    stop_ids: frozenset[int]
    generation_config: Mapping[str, Any]
    vocabularies: "dict[int, GrammarVocabulary]" = field(
        default_factory=dict
    )  # as grammars need them, by size

    @classmethod
    async def read(cls, checkpoint: Checkpoint, folder: CachedFolder) -> "TextProcessor":
        tokenizer, template, *files = await together(
            _read_tokenizer(checkpoint, folder),
            checkpoint.read("chat_template.jinja"),
            checkpoint.read_json("tokenizer_config.json"),
            checkpoint.read_json("special_tokens_map.json"),
            checkpoint.read_json("generation_config.json"),
        )
        settings, specials, generation = (file or {} for file in files)

        # No one file can be trusted to list every token that ends a turn.
        stop_ids = _stop_ids(checkpoint.config, "config.json") | _stop_ids(
            generation, "generation_config.json"
        )
        if isinstance(inner := checkpoint.config.get("text_config"), Mapping):
            stop_ids |= _stop_ids(inner, "config.json")
        for end in (special_token(settings, None, "eos_token"), special_token({}, specials, "eos_token")):
            if end and (token := tokenizer.token_id(end)) is not None:
                stop_ids.add(token)
        chat = ChatTemplate.from_config(settings, _text(template) if template else None, specials)
        if chat and folder.caching_code:
            await chat.compile_cached()
        tokenizer = ChatTokenizer(tokenizer, chat, named_tokens(settings, specials))
        return cls(tokenizer, chat, frozenset(stop_ids), generation)

    @cached_property
    def special_tokens(self) -> SpecialTokenEscaper:
        return SpecialTokenEscaper(self.tokenizer)

    def chat_prompt(
        self, messages: Sequence[Mapping[str, Any]], thinking: bool | None, tools: Sequence[object] = ()
    ) -> list[int]:
        return ChatEncoder(self.tokenizer, self.template, thinking, tools=tools).encode(messages)[0]

    def check_vocabulary(self, size: int) -> list[str]:
        """Refuses another model's tokenizer. Added tokens that the model has no row for get a notice."""
        backend = backend_of(self.tokenizer)
        if backend.vocabulary_size > size:
            raise CheckpointError(
                f"The tokenizer has {backend.vocabulary_size:,} tokens, but the model's vocabulary has only "
                f"{size:,}, so it is another model's tokenizer. Use the one that the model was trained with."
            )
        extra = [token for token in backend.added_tokens if token.id >= size and token.content != GEMMA_IMAGE]
        if not extra:
            return []
        first = min(extra, key=lambda token: token.id)
        more = f" and {len(extra) - 1:,} more" if extra[1:] else ""
        return [
            f"The tokenizer has ids past the model's vocabulary of {size:,}: {first.content!r:.100} "
            f"({first.id}){more}. A text that spells such a token is refused. If you added it, call "
            "resize_token_embeddings before you save the model."
        ]

    def close(self) -> None:
        while self.vocabularies:
            self.vocabularies.popitem()[1].close()


async def _read_tokenizer(checkpoint: Checkpoint, folder: CachedFolder) -> Tokenizer:
    async def read() -> bytes:
        if (data := await checkpoint.read("tokenizer.json")) is None:
            from jird.text.tokenizer.vocab_txt import read_vocab_txt

            data = await read_vocab_txt(checkpoint)
        if data is None:
            raise SourceError(f"{folder.label} has no tokenizer.json. Save the tokenizer with transformers.")
        return data

    async def read_compact() -> bytes:
        compact = to_compact(await (checkpoint.gguf.tokenizer() if checkpoint.gguf else read()))
        folder.forget("tokenizer.json")
        return compact

    if checkpoint.config.get("tokenizer_class") == genai_vocabulary.CLASS:
        return Tokenizer(genai.NanoGptTokenizer(await checkpoint.read(genai_vocabulary.FILE) or b""))
    if not folder.stores or folder.quantised_only:
        data = await (folder.derive(GGUF_TOKENIZER, read) if checkpoint.gguf else read())
        return Tokenizer.from_json(data or b"")
    return from_compact(await folder.derive(COMPACT_TOKENIZER, read_compact) or b"")


def _stop_ids(settings: Mapping[str, Any], file: str) -> set[int]:
    value = settings.get("eos_token_id")
    ids: list[Any] = value if isinstance(value, list) else [value] * (value is not None)
    if not all(type(token) is int for token in ids):
        raise CheckpointError(
            f"In {file}, eos_token_id must be a token id or a list of them, not {value!r:.200}."
        )
    return set(ids)


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CheckpointError(f"chat_template.jinja is not UTF-8 text: {error}") from error
