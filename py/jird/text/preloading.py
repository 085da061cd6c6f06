"""Work that does not depend on the model, done once before the site's snapshot of Python is taken."""

from jird.text.template.chat import PASS_THROUGH, ChatTemplate
from jird.text.tokenizer import unicode
from jird.text.tokenizer.patterns import translate
from jird.text.tokenizer.pretokenizers import GPT2_WORDS

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
_SPACES = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# `re` takes tens of milliseconds in a browser to compile a pattern with Unicode classes.
COMMON_PATTERNS = (
    GPT2_WORDS,  # and SmolLM2
    _CONTRACTIONS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + _SPACES,  # Qwen2 and Qwen3
    _CONTRACTIONS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + _SPACES,  # Qwen3.5
    _CONTRACTIONS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + _SPACES,  # Llama 3
)


def preload() -> None:
    """Fills the caches of split patterns, Unicode classes and Jinja's lexer. It changes no result."""
    for pattern in COMMON_PATTERNS:
        for astral in False, True:
            translate(pattern, astral)
    unicode.runs("normalizable")
    ChatTemplate({"default": PASS_THROUGH}, {}).render([{"role": "user", "content": ""}])
