"""Log-probabilities as a caller gets them."""

from collections.abc import Sequence

from jird.results import Logprob
from jird.text import Tokenizer
from jird.text.tokenizer.tokenizer import token_bytes


def make_logprob(tokenizer: Tokenizer, pairs: Sequence[tuple[int, float]]) -> Logprob:
    """From (token, log-probability) of the chosen token, and then of its alternatives."""
    spelled = token_bytes(tokenizer, [token for token, _ in pairs])
    chosen, *others = (
        (token, data.decode(errors="replace"), data, logprob)
        for (token, logprob), data in zip(pairs, spelled, strict=True)
    )
    return Logprob(*chosen, tuple(Logprob(*other) for other in others))
