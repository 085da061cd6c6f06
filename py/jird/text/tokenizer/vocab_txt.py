"""The tokenizer.json that transformers makes for a BERT that has only a vocab.txt."""

import json
import re
from typing import Any

from jird.errors import CheckpointError, UnsupportedError
from jird.text.template.chat import named_tokens
from jird.together import together
from jird.weights import Checkpoint, Config

FILE = "vocab.txt"
SPECIAL = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
BERT_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
# The default spellings of those, for each tokenizer class that is plain WordPiece
CLASSES = {
    "bert": BERT_TOKENS,
    "distilbert": BERT_TOKENS,
    "electra": BERT_TOKENS,
    "mpnet": ("<pad>", "[UNK]", "<s>", "</s>", "<mask>"),
}


async def read_vocab_txt(checkpoint: Checkpoint) -> bytes | None:
    if (data := await checkpoint.read(FILE)) is None:
        return None
    names = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
    given, specials, added = (file or {} for file in await together(*map(checkpoint.read_json, names)))
    settings, vocab = Config(given, file=names[0]), _vocabulary(data)

    config = checkpoint.config
    name = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or config.get("model_type"))
    kind = name.removesuffix("Fast").removesuffix("Tokenizer").lower()
    if kind not in CLASSES:
        raise UnsupportedError(
            f"This model has no tokenizer.json, and its {FILE} is for a {name:.100} tokenizer, which Jird "
            "does not implement. Choose a model that has a tokenizer.json."
        )
    special = dict(zip(SPECIAL, CLASSES[kind], strict=True)) | named_tokens(given, specials)
    for role in ("unk_token", "cls_token", "sep_token"):
        if special[role] not in vocab:
            raise CheckpointError(f"{FILE} lacks its {role}, {special[role]!r:.100}. Fetch the file again.")
    document = {
        "added_tokens": _added_tokens(settings, added, list(special.values()), vocab),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.flag("tokenize_chinese_chars", True),
            "strip_accents": settings.flag("strip_accents", settings.flag("do_lower_case", True)),
            "lowercase": settings.flag("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": special["unk_token"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocab,
        },
        "post_processor": {
            **{role: [token := special[f"{role}_token"], vocab[token]] for role in ("sep", "cls")},
            "type": "RobertaProcessing" if kind == "mpnet" else "BertProcessing",
            **({"trim_offsets": False, "add_prefix_space": False} if kind == "mpnet" else {}),
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }
    return json.dumps(document).encode()


def _vocabulary(data: bytes) -> dict[str, int]:
    """A token's id is its line. `splitlines` would also cut at U+2028, which some files have as a token."""
    try:
        lines = re.split(r"\r\n?|\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CheckpointError(f"{FILE} is not UTF-8 text ({error}). Fetch the file again.") from error
    return {token: index for index, token in enumerate(lines) if token}


def _added_tokens(
    settings: Config, older: dict[str, Any], special: list[str], vocab: dict[str, int]
) -> list[dict[str, Any]]:
    """New files list them in tokenizer_config.json, and old ones in added_tokens.json."""
    listed, ids = settings.section("added_tokens_decoder"), Config(older, file="added_tokens.json")
    tokens = {
        ids.count(text, least=0): Config({"content": text, "special": text in special}) for text in older
    }
    tokens |= {vocab[text]: Config({"content": text, "special": True}) for text in special if text in vocab}
    tokens |= {int(key): listed.section(key) for key in listed.values if re.fullmatch("[0-9]{1,9}", key)}
    return [
        {
            "id": token_id,
            "content": token.get("content"),
            "normalized": token.flag("normalized", not token.flag("special")),
            **{flag: token.flag(flag) for flag in ("single_word", "lstrip", "rstrip", "special")},
        }
        for token_id, token in sorted(tokens.items())
    ]
