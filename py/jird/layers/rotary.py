"""Rotary position embeddings: the frequencies that a config asks for, and their table."""

import math
from dataclasses import dataclass

import numpy as np

from jird.errors import UnsupportedError
from jird.graph import Array
from jird.weights.config import MOST, Config


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: Array  # f32, in radians a position, for each pair of a head's dimensions that rotates
    axes: Array | None = None  # for multimodal RoPE: whether each follows time (0), height (1) or width (2)
    amplitude: float = 1.0  # of the cosines and sines: the attention factor of yarn and longrope
    long: tuple[int, Array] | None = None  # longrope's frequencies for a context of over so many tokens

    @classmethod
    def from_config(
        cls,
        config: Config,
        head_size: int,
        theta: float = 10000.0,
        rotary_fraction: float | None = None,
        rope: Config | None = None,
    ) -> "Rotary":
        """`theta` is the family's default. A `rotary_fraction` allows partial and multimodal RoPE."""
        if rope is None:
            rope = _section(config)
            theta = config.number("rope_theta", theta)
        config.choice("rope_interleaved", False)
        kind = _kind(rope)
        partial = rotary_fraction is not None
        if not partial and kind != "proportional":
            for each in (config, rope):
                each.choice("partial_rotary_factor", 1.0)
        default_fraction = config.number("partial_rotary_factor", rotary_fraction or 1.0)
        rotary_dim = int(head_size * rope.number("partial_rotary_factor", default_fraction))
        if not 1 <= rotary_dim <= head_size:
            raise rope.wrong("partial_rotary_factor", f"a fraction of a head's {head_size} dimensions")
        size = head_size if kind == "proportional" else rotary_dim
        exponents = np.arange(0, size, 2, dtype=np.float32) / size
        theta = rope.number("rope_theta", theta)
        frequencies, amplitude, long = 1 / np.float32(theta) ** exponents, 1.0, None

        if kind == "proportional":  # the pairs are those of the whole head, and low frequencies are zero
            frequencies[rotary_dim // 2 :] = 0
            frequencies /= rope.number("factor", 1.0)
        elif kind == "linear":
            frequencies /= rope.number("factor")
        elif kind == "llama3":
            # Low frequencies are divided by the factor, high ones are kept, and the rest are blended.
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            if high <= low:
                raise rope.wrong("high_freq_factor", "more than low_freq_factor")
            rotations = frequencies * rope.count("original_max_position_embeddings") / (2 * math.pi)
            smooth = np.clip((rotations - low) / (high - low), 0, 1)
            frequencies *= smooth + (1 - smooth) / rope.number("factor")
        elif kind == "yarn":
            original, factor = _extension(config, rope)
            kept = 1 - _yarn_ramp(rope, size, theta, original)
            frequencies *= kept + (1 - kept) / factor
            amplitude = rope.number("attention_factor", _yarn_amplitude(rope, factor))
        elif kind in ("longrope", "su"):
            original, factor = _extension(config, rope)
            long = original, frequencies / _divisors(rope, "long_factor", len(frequencies))
            frequencies /= _divisors(rope, "short_factor", len(frequencies))
            amplitude = rope.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), original)))
        if "rope_freqs" in rope.values:  # a GGUF file lists each divisor
            frequencies /= _divisors(rope, "rope_freqs", len(frequencies))
        axes = _axes(rope, len(frequencies)) if partial else None
        if unknown := sorted(rope.unread - {"type"}):
            raise UnsupportedError(
                f"config.json sets {rope.prefix}{unknown[0]}, which Jird does not implement."
            )
        return cls(frequencies, axes, amplitude, long)

    def table(self, positions: Array, context: int = 0) -> Array:
        """Cosines, then sines, for positions [tokens] or [tokens, 3]. WGSL's are too imprecise.

        Give the `context` if the positions are only a part of it.
        """
        # The keys in a cache are rotated already, so a sequence cannot change its frequencies as it grows.
        frequencies = (
            self.long[1] if self.long and (context or len(positions)) > self.long[0] else self.frequencies
        )
        each = positions[:, None] if positions.ndim == 1 else positions[:, self.axes]
        angles = each.astype(np.float32) * frequencies
        return np.asarray(np.concatenate([np.cos(angles), np.sin(angles)], axis=-1) * self.amplitude)


def yarn_context(config: Config) -> int:
    """The context that yarn reaches, or 0. Model cards have people add it, and leave the stated limit."""
    rope = _section(config)
    return min(int(math.prod(_extension(config, rope))), MOST) if _kind(rope) == "yarn" else 0


def _section(config: Config) -> Config:
    """transformers 5 writes rope_parameters. Earlier ones wrote rope_scaling, with theta beside it."""
    return config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def _kind(rope: Config) -> str:
    key = "rope_type" if "rope_type" in rope.values else "type"
    return str(rope.choice(key, "default", "linear", "llama3", "proportional", "yarn", "longrope", "su"))


def _extension(config: Config, rope: Config) -> tuple[int, float]:
    """The context that the model was first trained on, and the factor by which it was extended."""
    key, longest = "original_max_position_embeddings", config.count("max_position_embeddings", 2048)
    original = config.count(key, rope.count(key, longest, least=2), least=2)
    return original, rope.number("factor", longest / original)


def _yarn_ramp(rope: Config, size: int, theta: float, original: int) -> Array:
    """How far each pair is slowed: not at all if it rotates often in the original context, else fully."""
    if theta <= 1:
        raise rope.wrong("rope_theta", "more than 1")

    def pair_with(rotations: float) -> float:
        return size / 2 * math.log(original / (2 * math.pi * rotations), theta)

    low, high = pair_with(rope.number("beta_fast", 32)), pair_with(rope.number("beta_slow", 1))
    if rope.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, size - 1)
    return np.clip((np.arange(0, size, 2, dtype=np.float32) / 2 - low) / (high - low or 0.001), 0, 1)


def _yarn_amplitude(rope: Config, factor: float) -> float:
    growth, keys = 0.1 * math.log(max(factor, 1)), ("mscale", "mscale_all_dim")
    own, shared = (rope.number(key) if rope.get(key) else 0 for key in keys)
    return (1 + own * growth) / (1 + shared * growth) if own and shared else 1 + growth


def _divisors(rope: Config, key: str, pairs: int) -> Array:
    values = rope.get(key)
    valid = isinstance(values, list) and all(type(d) in (int, float) and 1e-9 < d < 1e38 for d in values)
    if not valid or len(values) != pairs:
        raise rope.wrong(key, f"{pairs} positive numbers")
    return np.array(values, np.float32)


def _axes(rope: Config, pairs: int) -> Array:
    """The axis of each pair: time, height and width alternate until the last two have their counts."""
    rope.choice("mrope_interleaved", True)
    counts = rope.get("mrope_section", [11, 11, 10])
    if not (isinstance(counts, list) and len(counts) == 3 and all(type(n) is int for n in counts)):
        raise rope.wrong("mrope_section", "three whole numbers")
    return np.array([i % 3 if i < 3 * counts[i % 3] else 0 for i in range(pairs)])
