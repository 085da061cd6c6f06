"""Choosing the next token, as an op, so that one step can feed the next without the host."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jird.graph.tensor import Array, Cursor, Slot, Tensor

MAX_STEPS = 8  # whose results the sampler keeps, and so the most between two reads
MAX_ALTERNATIVES = 100
ANY_TOKEN = -1  # as a mask, which is a number with a bit for each token that it allows
SLICE = 32  # tokens of the vocabulary, as in wgsl/sampling/scores.wgsl
_SETTINGS = struct.Struct("<6f2Ii")


@dataclass(frozen=True)
class Sampling:
    """The sampler's settings. The fields are in the order of `Settings` in wgsl/sampling/scores.wgsl."""

    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    top_k: int = 0  # 0 is off
    seed: int = 0
    alternatives: int = -1  # how many of the likeliest tokens to report; -1 is no log-probabilities at all

    @property
    def penalises(self) -> bool:
        return (self.repetition_penalty, self.presence_penalty, self.frequency_penalty) != (1, 0, 0)

    def pack(self) -> Array:
        return np.frombuffer(_SETTINGS.pack(*vars(self).values()), np.int32)

    @classmethod
    def unpack(cls, words: Array) -> "Sampling":
        return cls(*_SETTINGS.unpack(words.tobytes()))


class Sampler(NamedTuple):
    """The sampler's memory, with a row for each sequence. Zeros in `bias` and `banned` change nothing.

    `results` is [2 + MAX_ALTERNATIVES, batch, position % MAX_STEPS, 2]. Plane 0 has (position, token).
    The others have (token, the bits of its log-probability): of the sampled one, and then of the likeliest.
    """

    settings: Slot
    counts: Slot  # see `token_counts`
    bias: Slot  # added to each logit
    banned: Slot  # see `pack_banned`
    results: Slot

    @classmethod
    def of(cls, batch: int, vocabulary: int) -> "Sampler":
        slices = -(-vocabulary // SLICE)
        return cls(
            Slot((batch, _SETTINGS.size // 4), np.int32),
            Slot((batch, slices * SLICE), np.int32),
            Slot((batch, slices * SLICE), np.float32),
            Slot((batch, slices), np.int32),
            Slot((2 + MAX_ALTERNATIVES, batch, MAX_STEPS, 2), np.int32),
        )

    @staticmethod
    def token_counts(vocabulary: int, prompt: Sequence[int], generated: Sequence[int]) -> Array:
        """For the penalties: twice the times that a token was generated, plus 1 if it is in the prompt."""
        counts = 2 * np.bincount(np.array(generated, np.int32), minlength=vocabulary)
        counts[np.array(prompt, np.int32)] |= 1
        return counts.astype(np.int32)

    def pack_banned(self, allowed: int) -> Array:
        """A bit for each token, from the lowest of a word up."""
        words = allowed.to_bytes(4 * (self.banned.width + 1), "little", signed=True)  # the last is the sign's
        return ~np.frombuffer(words, np.int32)[:-1]


class Sample(Tensor):
    """Samples a token for each sequence from logits [batch, 1, vocabulary], and sets up the next step.

    The token goes to `next_ids` and to the sampler's results, which are this op's value. It is counted for
    the penalties, and the cursor moves on to it.
    """

    FAILED = -1
    """Sampled in place of a token when a logit is not finite."""

    def __init__(self, logits: Tensor, cursor: Cursor, next_ids: Slot, sampler: Sampler) -> None:
        assert logits.shape[:2] == (sampler.counts.shape[0], 1)
        super().__init__(sampler.results.shape, logits, cursor, next_ids, *sampler)
        self.home, self.dtype = sampler.results, sampler.results.dtype

    def compute(self, logits: Array, cursor: Array, next_ids: Array, *sampler: Array) -> Array:
        settings, counts, bias, banned, results = sampler
        size = logits.shape[-1]
        for b in np.flatnonzero(cursor[:, 1]):
            position, token, row = int(cursor[b, :2].sum()), self.FAILED, logits[b, 0]
            planes, sampling = results[:, b, position % MAX_STEPS], Sampling.unpack(settings[b])
            if np.isfinite(row).all():
                scores = penalise(row, counts[b, :size], sampling) + bias[b, :size]
                scores[np.unpackbits(banned[b].view(np.uint8), count=size, bitorder="little") > 0] = -np.inf
                token = _sample(scores, sampling, position)
                counts[b, token] += 2
                if sampling.alternatives >= 0:
                    tokens = [token, *top_k(row, sampling.alternatives)]
                    planes[1 : 1 + len(tokens)] = np.c_[tokens, log_softmax(row)[tokens].view(np.int32)]
            planes[0], next_ids[b], cursor[b, :2] = (position, token), token, (position, 1)
        return results


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def top_k(scores: Array, count: int) -> list[int]:
    """The indices of the highest scores, highest first."""
    count = min(count, len(scores))
    indices = np.sort(np.argpartition(-scores, count - 1)[:count])
    return list(map(int, indices[np.argsort(-scores[indices], kind="stable")]))


def penalise(logits: Array, counts: Array, sampling: Sampling) -> Array:
    """Repetition counts the prompt, as in transformers. The other two do not, as in OpenAI's interface."""
    factor = sampling.repetition_penalty
    scores = np.where(counts > 0, np.where(logits > 0, logits / factor, logits * factor), logits)
    times = (counts >> 1).astype(np.float32)
    return np.asarray(
        scores - sampling.presence_penalty * np.sign(times) - sampling.frequency_penalty * times
    )


def _sample(scores: Array, sampling: Sampling, position: int) -> int:
    if sampling.temperature == 0:
        return int(scores.argmax())
    scores = (scores.astype(np.float64) - scores.max()) / sampling.temperature
    kept = np.sort(scores)[::-1]
    if sampling.top_k:
        kept = kept[kept >= kept[: sampling.top_k][-1]]
    if sampling.top_p < 1:
        mass = np.cumsum(np.exp(kept))
        kept = kept[: np.searchsorted(mass, sampling.top_p * mass[-1]) + 1]
    tokens = np.flatnonzero((scores >= kept[-1]) & (np.exp(scores) >= sampling.min_p))
    # Adding Gumbel noise and taking the largest samples from the softmax, with no running sum to walk.
    stream = scramble(scramble(np.array([sampling.seed], np.uint32)) ^ np.uint32(position))
    uniform = (scramble(scramble(tokens.astype(np.uint32)) ^ stream) + 0.5) / 2**32
    return int(tokens[np.argmax(scores[tokens] - np.log(-np.log1p(-uniform)))])


def scramble(x: Array) -> Array:
    """PCG's output permutation. As in wgsl/common/hash.wgsl, so a seed means the same on every device."""
    x = x * np.uint32(747796405) + np.uint32(2891336453)
    x = ((x >> ((x >> 28) + 4)) ^ x) * np.uint32(277803737)
    return np.asarray((x >> 22) ^ x)
