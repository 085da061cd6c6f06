"""Rotary position embeddings: the frequencies that a config asks for, and their table."""

import math
from dataclasses import dataclass

import numpy as np

from jird.errors import UnsupportedError
from jird.graph import Array
from jird.weights import Config


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: Array  # f32 [head size / 2], in radians a position

    @classmethod
    def from_config(cls, config: Config, head_size: int) -> "Rotary":
        # transformers 5 writes rope_parameters. Earlier ones wrote rope_scaling, with theta beside it.
        rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
        theta = rope.number("rope_theta", config.number("rope_theta", 10000.0))
        for each in (config, rope):
            each.choice("partial_rotary_factor", 1.0)
        config.choice("rope_interleaved", False)
        frequencies = 1 / np.float32(theta) ** (np.arange(0, head_size, 2, dtype=np.float32) / head_size)

        kind = rope.choice(
            "rope_type" if "rope_type" in rope.values else "type", "default", "linear", "llama3"
        )
        if kind == "linear":
            frequencies /= rope.number("factor")
        elif kind == "llama3":
            # Slow waves are stretched by the factor, fast ones are kept, and those between are blended.
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            if high <= low:
                raise rope.wrong("high_freq_factor", "more than low_freq_factor")
            turns = frequencies * rope.count("original_max_position_embeddings") / (2 * math.pi)
            kept = np.clip((turns - low) / (high - low), 0, 1)
            frequencies *= kept + (1 - kept) / rope.number("factor")
        if (divisors := rope.get("rope_freqs")) is not None:  # a GGUF file spells its scaling out
            valid = isinstance(divisors, list) and all(type(d) is float and 1e-9 < d < 1e38 for d in divisors)
            if not valid or len(divisors) != len(frequencies):
                raise rope.wrong("rope_freqs", f"{len(frequencies)} positive numbers")
            frequencies /= np.array(divisors, np.float32)
        if unknown := sorted(rope.unread - {"type"}):
            raise UnsupportedError(
                f"config.json sets {rope.prefix}{unknown[0]}, which Jird does not implement."
            )
        return cls(frequencies)

    def table(self, positions: int) -> Array:
        """Cosines, then sines. A GPU's own are too coarse for large angles."""
        angles = np.arange(positions, dtype=np.float32)[:, None] * self.frequencies
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)
