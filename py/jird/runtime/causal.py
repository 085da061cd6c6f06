"""The programs of a causal language model: a chunk of one sequence, or one token of each of several."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jird.compiler import Backend
from jird.errors import UnsupportedError
from jird.graph import (
    Array,
    Attention,
    CacheWrite,
    Experts,
    Kept,
    Linear,
    Sample,
    SelectBeams,
    Slot,
    Tensor,
    in_order,
)
from jird.graph.last_token import last_token
from jird.graph.rewrite import rewrite
from jird.layers import HostLookup, InputIds, Step
from jird.layers.step import USUAL_CONTEXT
from jird.models import LanguageModel
from jird.runtime.batch import DecodeBatch
from jird.runtime.kv_cache import KvCache, SequenceState
from jird.runtime.lora import Lora, adapt
from jird.runtime.pace import BATCH_SIZES
from jird.runtime.prompt import Prompt, Row, Token
from jird.runtime.runner import ModelRunner
from jird.weights.tables import Tables

SHORT_CHUNK = 16  # a follow-up turn is often this short, and is better off without the large tiles
ROPE_ROWS = 1024  # that are computed at a time
MAX_LORAS = 4  # that stay on the device while no request uses them


@dataclass(frozen=True)
class StepGraph:
    ids: Slot
    outputs: tuple[Tensor, ...]  # the result, and then other values to keep
    gates: tuple[tuple[Lora, Slot], ...] = ()  # with several adapters: 1 for each sequence that has this one

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @cached_property
    def lookups(self) -> list[HostLookup]:
        """The inputs that the host fills from tables which stay off the device."""
        return [node for node in in_order(self.outputs) if isinstance(node, HostLookup)]


class CausalRunner(ModelRunner):
    output_name = "The model's logits"

    def __init__(self, network: LanguageModel, step: Step, tables: Tables | None = None) -> None:
        super().__init__()
        self.network, self.step, self.tables = network, step, tables
        self.lora: Lora | None = None  # the active adapter, for the requests that name none
        self.single = DecodeBatch(1, step.context, network.vocabulary)  # a prefill runs in it too
        self.cursor = self.single.cursor
        self._batches = {1: self.single}
        self._graphs: dict[object, StepGraph] = {}
        # Tracing also declares the caches and the states.
        nodes = [node for node in in_order(self.graph(1).outputs) if node.cursor]
        linears = [2 * node.width * node.x.width for node in nodes if isinstance(node, Linear)]
        linears += [2 * x.top_k * x.inner * x.width for x in nodes if isinstance(x, Experts)] * 3
        self._largest_linear, self._all_linears = max(linears, default=0), sum(linears)  # FLOPs for a token
        self._attention = Counter(
            (node.width, node.capacity) for node in nodes if isinstance(node, Attention)
        )

    def required_graphs(self) -> Iterator[Sequence[Tensor]]:
        yield from (self.graph(tokens, self.lora).outputs for tokens in self.chunks)
        if self.cache.stateful:
            yield self.cache.copies

    def allocate(self, backend: Backend) -> None:
        super().allocate(backend)
        self.cache = KvCache(self.step, self, self.step.room or self.step.nbytes(self.step.context))
        self._loras: list[Lora] = []  # on the device, the least recently used first
        self._rope: tuple[Array | None, int] = None, 0  # whose positions the tables hold, and how many

    async def compile(self) -> None:
        await self.cache.allocate()
        await super().compile()

    def write_own_weights(self) -> None:
        self.upload(self.lora)

    def forget(self) -> None:
        self.cache.clear()

    def held_bytes(self) -> int:
        return self.cache.nbytes + sum(lora.nbytes for lora in self._loras)

    @property
    def chunks(self) -> list[int]:
        """The sizes of the steps that are compiled at load, in tokens."""
        chunk = self._most_tokens(USUAL_CONTEXT, self.backend.tuning.chunk)
        return sorted({1, min(SHORT_CHUNK, chunk), chunk})

    def next_chunk(self, start: int, left: int, alone: bool) -> tuple[int, int]:
        """How many of the tokens that are left go in the next step, and that step's size.

        A long chunk would hold up other sequences, so it is for one that is `alone`.
        """
        chunks, long = self.chunks, self.backend.tuning.long_chunk
        if left <= 2 * SHORT_CHUNK:  # two short steps take less time than one with the large tiles
            left = min(left, SHORT_CHUNK)
        elif alone and 0 < long * 3 // 4 <= left and self._most_tokens(start, long) == long:
            chunks.append(long)
        count = min(left, self._most_tokens(start, chunks[-1]))
        return count, next(size for size in chunks if size >= count)

    def _most_tokens(self, keys: int, chunk: int) -> int:
        """Shortens a chunk after so many keys until it suits the watchdog and the rings."""
        attention = [(4 * width * min(most, keys), count) for (width, most), count in self._attention.items()]
        whole = self._all_linears + sum(flops * count for flops, count in attention)
        # The work for one token in the largest dispatch, which may be two linears, or a tenth of all.
        flops = max(2 * self._largest_linear, *(flops for flops, _ in attention), whole / 10)
        while chunk > SHORT_CHUNK and chunk * flops > self.backend.tuning.dispatch_flops:
            chunk //= 2
        return min(chunk, self.step.max_tokens)

    def batch(self, places: int) -> DecodeBatch:
        """The smallest with so many places."""
        if (size := next(size for size in BATCH_SIZES if size >= places)) not in self._batches:
            self._batches[size] = DecodeBatch(size, self.step.context, self.network.vocabulary)
        return self._batches[size]

    def ids(self, tokens: int) -> Slot:
        """The input of a step of several tokens."""
        if self.network.accepts_embeddings:
            return InputIds(tokens, self.network.width, self.cursor)
        return Slot((1, tokens), np.int32, self.cursor)

    def graph(self, tokens: int, lora: Lora | None = None, sampled: bool = True) -> StepGraph:
        """A step of up to so many tokens of one sequence. It ends in the next token, or in their logits."""
        if (key := (tokens, lora, sampled)) not in self._graphs:
            network, ids = adapt(self.network, lora), self.single.ids if tokens == 1 else self.ids(tokens)
            x = network(ids, self.step)
            logits = network.head(last_token(x) if sampled and tokens > 1 else x)
            self._graphs[key] = StepGraph(ids, self._sample(logits, self.single) if sampled else (logits,))
        return self._graphs[key]

    def bidirectional_graph(self, tokens: int, lora: Lora | None, sampled: bool = True) -> StepGraph:
        """The same, but each of the step's tokens attends to all of them."""
        if tokens > self.step.max_tokens:
            raise UnsupportedError(f"An image's {tokens} tokens do not fit this model's sliding window.")
        if (key := ("bidirectional", tokens, lora, sampled)) not in self._graphs:
            causal = self.graph(max(tokens, 2), lora, sampled)
            logits = rewrite(causal.outputs[-1], _without_mask)
            self._graphs[key] = StepGraph(
                causal.ids, self._sample(logits, self.single) if sampled else (logits,)
            )
        return self._graphs[key]

    def batch_graph(self, batch: DecodeBatch, loras: Collection[Lora | None]) -> StepGraph:
        """A step of one token for each of several sequences, which have these adapters among them."""
        if batch is self.single:
            return self.graph(1, next(iter(loras)))
        if (key := (batch, frozenset(loras))) not in self._graphs:
            network = self.network
            gates = tuple((lora, Slot((batch.size, 1, 1), np.float32)) for lora in set(loras) if lora)
            for lora, gate in gates:
                network = adapt(network, lora, gate)
            logits = network.head(network(batch.ids, self.step))
            self._graphs[key] = StepGraph(batch.ids, self._sample(logits, batch), gates)
        return self._graphs[key]

    def draft_graph(self, batch: DecodeBatch, lora: Lora | None) -> StepGraph:
        """A batch's step, whose places may be successive tokens of one sequence.

        Each has to see the keys of those before it. As outputs, those are written before attention starts.
        """
        if (key := ("draft", batch, lora)) not in self._graphs:
            graph = self.batch_graph(batch, {lora})
            writes = [node for node in in_order(graph.outputs) if isinstance(node, CacheWrite)]
            self._graphs[key] = replace(graph, outputs=(*graph.outputs, *writes))
        return self._graphs[key]

    def beam_graph(self, batch: DecodeBatch, lora: Lora | None) -> StepGraph:
        """A batch's step, whose places are beams. It ends in the next beams."""
        if (key := ("beams", batch, lora)) not in self._graphs:
            graph = self.batch_graph(batch, {lora})
            assert isinstance(graph.output, Sample)
            self._graphs[key] = replace(graph, outputs=(SelectBeams(graph.output),))
        return self._graphs[key]

    def sampler_graph(self, lora: Lora | None) -> StepGraph:
        """The sampler alone, after `graph(1, lora, sampled=False)`."""
        if (key := ("sampler", lora)) not in self._graphs:
            logits = Kept(self.graph(1, lora, sampled=False).output)
            self._graphs[key] = StepGraph(self.single.ids, self._sample(logits, self.single)[:1])
        return self._graphs[key]

    def restrict(self, logits: Tensor) -> Tensor:
        """The logits as the sampler is to see them."""
        return logits

    def upload(self, *loras: Lora | None) -> None:
        """Puts adapters on the device. The next program that is compiled finds out if they did not fit."""
        for lora in filter(None, loras):
            if lora in self._loras:
                self._loras.remove(lora)
            if not self.backend.filled.issuperset(lora.weights):
                for weight, values in lora.weights.items():
                    self.backend.write_weight(weight, values)
            self._loras.append(lora)

    def unload_loras(self, keep: int = MAX_LORAS) -> None:
        """Frees the least recently used adapters, and with them all programs. Nothing may be running."""
        if unused := [
            lora for lora in self._loras[: max(len(self._loras) - keep, 0)] if lora is not self.lora
        ]:
            kept = self.graph(1)
            self.release_programs(keep=kept.outputs)
            self._graphs, self._batches = {(1, None, True): kept}, {1: self.single}
            for lora in unused:
                self._loras.remove(lora)
                self.backend.free(lora.weights)

    def fill_rope(self, prompt: Prompt, length: int) -> None:
        """Makes the RoPE tables hold the positions of a sequence, for so many tokens."""
        positions, filled = self._rope
        if positions is not prompt.positions:
            filled = 0
        if length > filled:
            length = min(length + -length % ROPE_ROWS, self.step.context)
            for rotary, table in self.step.tables.items():
                assert isinstance(table, Slot)
                rows = rotary.table(prompt.all_positions(length)[filled:], self.step.context)
                self.backend.write(table, rows, filled * table.width)
            self._rope = prompt.positions, length

    async def forward(self, graph: StepGraph, sequence: SequenceState, count: int, prompt: Prompt) -> None:
        """Queues a step over the next tokens of a running sequence, which has rows for them."""
        start = sequence.length
        self.upload(sequence.lora)
        program = await self.program(graph.outputs)
        await self.write_tokens(graph, sequence.tokens[start : start + count])
        self.fill_rope(prompt, start + count)
        self.single.place(self.backend, 0, sequence, start, count)
        sequence.sound = False
        await program(1, keys=start + count)
        sequence.length, sequence.sound = start + count, True

    def place(
        self, batch: DecodeBatch, graph: StepGraph, places: Sequence[tuple[SequenceState, int]]
    ) -> None:
        """Points a batch at one token of each of some sequences, by its position."""
        for index, (sequence, position) in enumerate(places):
            batch.place(self.backend, index, sequence, position, 1)
        for index in range(len(places), batch.size):
            batch.vacate(self.backend, index)
        for lora, gate in graph.gates:
            self.backend.write(gate, np.array([sequence.lora is lora for sequence, _ in places]))

    async def write_tokens(self, graph: StepGraph, tokens: Sequence[Token]) -> None:
        ids = [int(token) for token in tokens]
        for lookup in graph.lookups:
            assert self.tables
            self.backend.write(lookup, await self.wait(self.tables.rows(lookup.table, ids)))
        if isinstance(graph.ids, InputIds):
            self._write_embeddings(graph.ids, tokens)
        self.backend.write(graph.ids, np.array(ids, np.int32))

    def _sample(self, logits: Tensor, batch: DecodeBatch) -> tuple[Tensor, Tensor]:
        return Sample(self.restrict(logits), batch.cursor, batch.ids, batch.sampler), logits

    def _write_embeddings(self, ids: InputIds, tokens: Sequence[Token]) -> None:
        given = np.array([isinstance(token, Row) for token in tokens])
        self.backend.write(ids.given, given)
        if given.any():
            rows: Array = np.zeros((len(tokens), ids.rows.width), np.float32)
            rows[given] = [token.values for token in tokens if isinstance(token, Row)]
            self.backend.write(ids.rows, rows)


def _without_mask(node: Tensor) -> Tensor:
    if isinstance(node, Attention):
        node = copy(node)
        node.causal = False
    return node
