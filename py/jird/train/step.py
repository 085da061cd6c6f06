"""The graphs that training runs: a step, and an evaluation."""

from collections import defaultdict

import numpy as np

from jird.graph import F32, Cursor, Gather, Linear, Slot, Tensor, Weight, in_order
from jird.graph.backward import Accumulate, After, Rows, Stack
from jird.graph.gradients import Tape
from jird.graph.learning import Adam, CrossEntropy, Feed, PrepareUpdate, Squares, State
from jird.graph.optimisers import AdamW, Muon, MuonMatrix, OrthoGrad
from jird.layers import Step
from jird.models import LanguageModel
from jird.train import passes
from jird.train.hyperparameters import Hyperparameters

LOGITS_BYTES = 64 << 20  # the most that exist at once
LOG_STEPS = 1024
MUON_BYTES = 32 << 20  # of the matrices that are orthogonalised together
MUON_MATRIX_BYTES = 64 << 20  # a larger matrix might not fit one binding, and is left to AdamW
PARTIAL_SUMS = 16384  # of squares: one for each thread, as there are no float atomics


class TrainingGraphs:
    def __init__(self, network: LanguageModel, trained: list[Weight], hparams: Hyperparameters) -> None:
        self.network, self.hparams = network, hparams
        self.cursor = Cursor(hparams.batch)
        self.ids = Slot((hparams.batch, hparams.context), np.int32, self.cursor)
        self.targets = Slot(self.ids.shape, np.int32)
        self.token_losses = Slot((hparams.batch * hparams.context, 2), np.float32)
        self.feed, self.state = (Slot((len(kind._fields),), np.float32) for kind in (Feed, State))
        self.log = Slot((LOG_STEPS, 4), np.float32)
        self.gradients = {weight: _like(weight, "gradient") for weight in trained}

        tables = Step(hparams.context, None)
        self.evaluation = [self._evaluate(x := network(self.ids, tables))]
        self.by_muon = _hidden_matrices(network.head(x)) if hparams.optimizer == "muon" else set()
        self.moments = {
            weight: [_like(weight, name) for name in (["m"] if weight in self.by_muon else ["m", "v"])]
            for weight in trained
        }
        tables.feed = self.feed
        x = passes.with_dropout(network(self.ids, tables), self.feed, hparams.dropout, hparams.layer_drop)
        self.step = self._update(self._backward(x))
        if hparams.precision == "mixed":
            passes.autocast(self.step)

    def _chunks(self) -> tuple[range, int]:
        """Where each chunk of the loss starts, and its tokens. All are of one size, to share kernels."""
        tokens = self.token_losses.shape[0]
        count = -(-tokens // max(LOGITS_BYTES // (4 * self.network.vocabulary), 1))
        size = -(-tokens // count)
        return range(0, tokens, size), size

    def _evaluate(self, x: Tensor) -> Tensor:
        firsts, size = self._chunks()
        earlier: list[Tensor] = []
        for first in firsts:
            rows = Rows(After(x, *earlier), first, size)
            earlier = [CrossEntropy(self.network.head(rows), rows, self.targets, self.token_losses)]
        return earlier[0]

    def _backward(self, x: Tensor) -> Tape:
        tape = Tape(self.gradients)
        tape.pull(x, self._loss(tape, x), kept=passes.residual_stream(x) if self.hparams.recompute else ())
        return tape

    def _loss(self, tape: Tape, x: Tensor) -> Tensor:
        """The gradient of x. Each chunk goes through the head and back before the next one starts."""
        firsts, size = self._chunks()
        parts: dict[Rows, Tensor] = {}
        earlier: list[Tensor] = []
        for first in firsts:
            rows = Rows(After(x, *earlier), first, size)
            logits, learning = self.network.head(rows), (self.feed, self.state)
            dy = CrossEntropy(
                logits, rows, self.targets, self.token_losses, learning, self.hparams.label_smoothing
            )
            parts[rows] = tape.pull(logits, dy, rows)
            earlier = [parts[rows], *(each for each in tape.sums.values() if isinstance(each, Accumulate))]
        return Stack(x, parts)

    def _update(self, tape: Tape) -> list[Tensor]:
        hparams = self.hparams
        squares: Tensor = Slot((PARTIAL_SUMS,), np.float32)
        for gradient in reversed(tape.sums.values()):  # in the order in which they are finished
            assert isinstance(gradient, Accumulate)
            squares = Squares(squares, gradient, self.feed)
        adam = Adam(hparams.beta1, hparams.beta2, hparams.epsilon, hparams.weight_decay)
        scaled = hparams.precision == "mixed"
        state: Tensor = PrepareUpdate(
            self.state, self.log, squares, self.token_losses, self.feed, adam, hparams.clip, scaled
        )
        for weight, gradient in self.gradients.items():
            if hparams.orthograd and weight.shape[1:]:
                state = OrthoGrad(weight, gradient, state)
        updates: list[Tensor] = []
        stacks: dict[tuple[int, ...], list[MuonMatrix]] = defaultdict(list)
        for weight, moments in self.moments.items():
            if weight in self.by_muon:
                stacks[tuple(sorted(weight.shape))].append(
                    MuonMatrix(weight, self.gradients[weight], *moments)
                )
            else:
                own = adam if weight.shape[1:] else adam._replace(decay=0)
                updates.append(AdamW(weight, self.gradients[weight], moments, state, self.feed, own))
        for stack in stacks.values():
            count = -(-len(stack) // max(MUON_BYTES // stack[0].weight.nbytes, 1))
            updates += [
                Muon(stack[i::count], state, self.feed, hparams.momentum, adam.decay) for i in range(count)
            ]
        return updates


def _hidden_matrices(logits: Tensor) -> set[Weight]:
    """The matrices that suit Muon: those of the projections, but for embeddings and the output layer."""
    nodes = in_order([logits])
    linears = {node for node in nodes if isinstance(node, Linear)}
    last = linears.intersection([logits, *(x for node in in_order([logits], linears) for x in node.inputs)])
    ends = {node.weight for node in last} | {node.table for node in nodes if isinstance(node, Gather)}
    return {node.weight for node in linears if node.weight.nbytes <= MUON_MATRIX_BYTES} - ends


def _like(weight: Weight, suffix: str) -> Weight:
    return Weight(f"{weight.name}.{suffix}", weight.shape, F32)
