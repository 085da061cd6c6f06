"""A step over several whole texts, which lie end to end in one sequence."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jird.graph import Array, Constant, Cursor, Rope, Slot, Tensor
from jird.graph.packed import PackedCursor
from jird.layers.rotary import Rotary
from jird.layers.step import Step


class EncodedText(NamedTuple):
    ids: Sequence[int]
    types: Sequence[int] = ()  # the token types, if any is not 0
    prompt: int = 0  # the tokens at its start that pooling leaves out


class PackedTexts:
    """What the host knows of one batch."""

    def __init__(self, texts: Sequence[EncodedText]) -> None:
        # For each text
        self.lengths = np.array([len(text.ids) for text in texts])
        self.prompts = np.array([text.prompt for text in texts])
        self.ends = np.cumsum(self.lengths)
        self.starts = self.ends - self.lengths
        # For each token
        self.ids = np.fromiter(chain.from_iterable(text.ids for text in texts), np.int32)
        self.positions = np.arange(len(self.ids)) - self.per_token(self.starts)
        self.types = np.zeros_like(self.ids)
        for start, text in zip(self.starts.tolist(), texts, strict=True):
            if text.types:
                self.types[start : start + len(text.types)] = text.types

    def per_token(self, per_text: Array) -> Array:
        return np.repeat(per_text, self.lengths, axis=0)


Values = Callable[[PackedTexts], Array]


class PackedStep(Step):
    """Room for so many tokens and texts. `inputs` says how the host fills each slot for a batch."""

    def __init__(self, context: int, tokens: int, texts: int) -> None:
        super().__init__(context, None)
        self.token_cursor, self.text_cursor = PackedCursor(tokens), Cursor()
        self.token_shape, self.text_shape = (1, tokens), (1, texts)
        self.inputs: dict[Slot | Constant, Values] = {
            self.token_cursor: lambda batch: np.array([0, len(batch.ids)]),
            self.token_cursor.bounds: lambda batch: batch.per_token(np.stack([batch.starts, batch.ends], 1)),
            self.text_cursor: lambda batch: np.array([0, len(batch.lengths)]),
        }
        self.ids = self.token_input(lambda batch: batch.ids)
        self._rope_tables: dict[Rotary, Constant] = {}

    def input(self, slot: Slot, values: Values) -> Slot:
        self.inputs[slot] = values
        return slot

    def token_input(self, values: Values, *row: int, dtype: DTypeLike = np.int32) -> Slot:
        return self.input(Slot((*self.token_shape, *row), dtype, self.token_cursor), values)

    def text_input(self, values: Values, *row: int) -> Slot:
        return self.input(Slot((*self.text_shape, *row), np.int32, self.text_cursor), values)

    def positions(self, x: Tensor) -> Tensor:
        return self.token_input(lambda batch: batch.positions)

    def apply_rope(self, x: Tensor, rotary: Rotary, size: int = 0, interleaved: bool = False) -> Tensor:
        if rotary not in self._rope_tables:
            rows = rotary.table(np.arange(self.context))
            table = self._rope_tables[rotary] = Constant(np.zeros((self.token_shape[1], rows.shape[1])))
            self.inputs[table] = lambda batch: rows[batch.positions]
        return Rope(x, self._rope_tables[rotary], size, interleaved)
