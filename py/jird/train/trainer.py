"""The runner of training: batches go in, and metrics and weights come out."""

import asyncio
import math
from collections.abc import Awaitable, Collection, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from jird.compiler import Backend, NumPyBackend
from jird.compiler.linker import Launch
from jird.errors import RequestError, UnsupportedError
from jird.graph import F32, Array, Slot, Tensor, Weight, in_order
from jird.graph.gradients import NoRuleError
from jird.graph.learning import SKIPPED, Feed, Squares, State
from jird.graph.optimisers import Muon
from jird.graph.sampling import scramble
from jird.layers import HostLookup, Step
from jird.models import LanguageModel
from jird.models.base import trace_step
from jird.runtime.device import calibrate
from jird.runtime.runner import ModelRunner
from jird.train.hyperparameters import Hyperparameters
from jird.train.passes import MasterWeights
from jird.train.step import LOG_STEPS, TrainingGraphs
from jird.weights.tables import Tables

OPTIMISER = "optimiser"
INITIAL_LOSS_SCALE = 2.0**14
LogRead = tuple[range, Awaitable[Array], Awaitable[Array]]  # some steps, and the log and the state after them


class DivergedError(RequestError):
    """The loss or the gradient is no longer a finite number."""


@dataclass(frozen=True)
class StepMetrics:
    step: int  # from 1
    loss: float
    accuracy: float
    gradient_norm: float  # before clipping; 0 if the step was skipped
    learning_rate: float
    loss_scale: float
    skipped: bool  # a gradient overflowed f16, so the step only halved the loss scale


@dataclass(frozen=True)
class Evaluation:
    loss: float
    accuracy: float
    tokens: int


class Trainer(ModelRunner):
    """Trains the weights named in `trained`, or all of them. The caller fills the weights after `start`."""

    tables: Tables  # the caller sets this, if the network has `host_tables`

    def __init__(
        self, network: LanguageModel, hparams: Hyperparameters, trained: Collection[str] | None = None
    ) -> None:
        super().__init__()
        self.hparams = hparams
        nodes = in_order(trace_step(network, Step(1, None)))
        found = {node.name: node for node in nodes if isinstance(node, Weight)}
        if unknown := sorted(set(trained or ()) - set(found)):
            raise RequestError(f"The model has no weight {unknown[0]} to train.")
        self.trained = [name for name in found if trained is None or name in trained]
        assert self.trained
        self.weights = found | {name: _master(found[name]) for name in self.trained}
        self.network = MasterWeights(network, {found[name]: self.weights[name] for name in self.trained})
        try:
            self.graphs = TrainingGraphs(self.network, [self.weights[name] for name in self.trained], hparams)
        except NoRuleError as error:
            raise UnsupportedError(f"Jird cannot train this model: it has no gradient for {error}.") from None
        state = (each for weight, moments in self.graphs.moments.items() for each in (weight, *moments))
        self._state_weights = {weight.name: weight for weight in state}
        self.state = [*self._state_weights, OPTIMISER]  # the names of all that it takes to resume
        self.host_tables = [node.table for node in nodes if isinstance(node, HostLookup)]
        self._lookups = {
            tuple(outputs): [node for node in in_order(outputs) if isinstance(node, HostLookup)]
            for outputs in self.required_graphs()
        }
        self.steps = self._logged = 0
        self._reads: list[LogRead] = []  # of the log, queued before it could wrap around

    def required_graphs(self) -> list[Sequence[Tensor]]:
        return [self.graphs.step, self.graphs.evaluation]

    def submits(self, outputs: Sequence[Tensor]) -> int:
        """A step of over a second goes in several submits, or a watchdog might end it."""
        flops = 6 * self._size(self.weights) * self.hparams.batch * self.hparams.context
        flops += sum(each.flops for each in self.graphs.step if isinstance(each, Muon))
        is_step = list(outputs) == self.graphs.step
        return math.ceil(flops / (10 * self.backend.tuning.dispatch_flops)) if is_step else 1

    @property
    def step_flops(self) -> int:
        """Of the matrix products. A frozen matrix needs no gradient of its own."""
        hparams = self.hparams
        per_token = (6 if hparams.recompute else 4) * self._size(self.weights) + 2 * self._size(self.trained)
        return per_token * hparams.accumulation * hparams.batch * hparams.context

    def not_finite(self) -> DivergedError:
        return DivergedError(
            f"Training diverged at step {self.steps:,}: the weights have grown too large for a finite loss. "
            f"Try a learning rate below {self.hparams.learning_rate:g}, or a longer warm-up."
        )

    def nbytes(self, backend: Backend) -> int:
        """The memory that training takes, weights included. Nothing is allocated."""
        return backend.memory_bytes(*self.required_graphs())

    async def start(self, backend: Backend) -> None:
        """Starts afresh on a back end, which has no weights yet.

        No weight is fused, so that each lies as its gradient and its moments do.
        """
        graphs = self.graphs
        self.allocate(backend)
        await calibrate(backend, graphs.evaluation)
        await self.compile()
        for weight, moments in graphs.moments.items():
            for each in (graphs.gradients[weight], *moments):
                backend.reserve(each)
        backend.write(graphs.cursor, np.tile([0, self.hparams.context], self.hparams.batch))
        loss_scale = INITIAL_LOSS_SCALE if self.hparams.precision == "mixed" else 1
        self.write(OPTIMISER, np.array(State(scale=loss_scale)))
        await backend.check()

    def launches(self) -> list[Launch]:
        """What a step gives a GPU to do."""
        return self.programs[tuple(self.graphs.step)].launches()

    async def step(self, ids: Array, targets: Array) -> None:
        """Queues a step on [batch * accumulation, context] ids. A negative target has no loss."""
        hparams = self.hparams
        self._check(ids, targets)
        assert len(ids) == hparams.batch * hparams.accumulation
        if self.steps - self._logged == LOG_STEPS:
            self._reads.append(self._read_log())
        self.steps += 1
        loss_weight = 1 / max(int(np.count_nonzero(targets >= 0)), 1)
        stream = scramble(scramble(np.array([hparams.seed], np.uint32)) ^ np.uint32(self.steps))
        for first in range(0, len(ids), hparams.batch):
            noise = int(scramble(stream ^ np.uint32(first))[0]) >> 8  # f32 holds 24 bits
            step = self.steps if first + hparams.batch == len(ids) else 0
            feed = np.array(Feed(loss_weight, noise, step, hparams.rate(self.steps)))
            try:
                inputs = await self._batch(self.graphs.step, ids, targets, first)
                await self.run(self.graphs.step, {self.graphs.feed: feed, **inputs})
            except BaseException:
                self._drop_step()
                raise

    def metrics(self) -> Awaitable[list[StepMetrics]]:
        """The metrics of each step since the last call. The read is queued at once."""
        reads, self._reads = [*self._reads, self._read_log()], []

        async def collect() -> list[StepMetrics]:
            return [each for read in reads for each in await self._parse(*read)]

        return asyncio.ensure_future(collect())

    async def evaluate(self, ids: Array, targets: Array) -> Evaluation:
        """Scores any number of sequences, in f32, without dropout, label smoothing or an update."""
        self._check(ids, targets)
        padding = (0, -len(ids) % self.hparams.batch), (0, 0)
        ids, targets = np.pad(ids, padding), np.pad(targets, padding, constant_values=-1)
        reads = []
        for first in range(0, len(ids), self.hparams.batch):
            await self.run(
                self.graphs.evaluation, await self._batch(self.graphs.evaluation, ids, targets, first)
            )
            reads.append(self._read(self.graphs.token_losses))
        tokens = int(np.count_nonzero(targets >= 0))
        loss, hits = sum([(await read).reshape(-1, 2).sum(0, np.float64) for read in reads], np.zeros(2))
        await self.backend.check()
        if not math.isfinite(loss):
            raise self.not_finite()
        return Evaluation(float(loss) / max(tokens, 1), float(hits) / max(tokens, 1), tokens)

    async def read(self, name: str) -> Array:
        """Reads a tensor that `state` names."""
        if name == OPTIMISER:
            return await self._read(self.graphs.state)
        return await self.backend.read_weight(self._state_weights[name])

    def write(self, name: str, values: Array) -> None:
        """Writes a tensor that `state` names, or a frozen f32 weight."""
        if name != OPTIMISER:
            self.backend.write_weight(self._state_weights.get(name) or self.weights[name], values)
            return
        self.backend.write(self.graphs.state, values)
        self.steps = self._logged = int(State(*values).step)
        self._reads = []

    def _size(self, names: Collection[str]) -> int:
        return sum(math.prod(self.weights[name].shape) for name in names)

    def _drop_step(self) -> None:
        """Undoes an interrupted step. On the CPU it has only begun its sums. A GPU may be past that."""
        self.steps -= 1
        if not isinstance(backend := self.backend, NumPyBackend):
            self._needs_reload = True
            return
        squares = {
            node.home for node in in_order(self.graphs.step) if isinstance(node, Squares) and node.home
        }
        for total in (*self.graphs.gradients.values(), *squares):
            backend.array(total)[...] = 0
        state = backend.array(self.graphs.state)
        state[:] = State(*state)._replace(loss=0, accuracy=0)

    def _check(self, ids: Array, targets: Array) -> None:
        assert ids.shape == targets.shape == (len(ids), self.hparams.context)
        if ids.size and not 0 <= ids.min() <= max(ids.max(), targets.max()) < self.network.vocabulary:
            raise RequestError(
                f"A token id lies outside the model's vocabulary of {self.network.vocabulary:,}."
            )

    async def _batch(
        self, outputs: list[Tensor], ids: Array, targets: Array, first: int
    ) -> dict[Slot, Array]:
        rows = slice(first, first + self.hparams.batch)
        inputs = {self.graphs.ids: ids[rows], self.graphs.targets: targets[rows]}
        for lookup in self._lookups[tuple(outputs)]:
            inputs[lookup] = await self.wait(self.tables.rows(lookup.table, ids[rows].ravel().tolist()))
        return inputs

    def _read(self, slot: Tensor) -> Awaitable[Array]:
        return self.backend.read(slot, 0, slot.nbytes // 4)

    def _read_log(self) -> LogRead:
        steps, self._logged = range(self._logged + 1, self.steps + 1), self.steps
        return steps, self._read(self.graphs.log), self._read(self.graphs.state)

    async def _parse(self, steps: range, log: Awaitable[Array], state: Awaitable[Array]) -> list[StepMetrics]:
        rows = (await log).reshape(LOG_STEPS, -1)[np.array(steps, int) % LOG_STEPS].tolist()
        broken = int(State(*await state).broken)
        await self.backend.check()
        if broken:
            raise DivergedError(
                f"Training diverged at step {broken:,}: the loss or its gradient is not a finite number. "
                f"Try a learning rate below {self.hparams.learning_rate:g}, or a longer warm-up"
                + (", or f32 precision." if self.hparams.precision == "mixed" else ".")
            )
        return [
            StepMetrics(step, loss, accuracy, max(norm, 0), self.hparams.rate(step), scale, norm == SKIPPED)
            for step, (loss, accuracy, norm, scale) in zip(steps, rows, strict=True)
        ]


def _master(weight: Weight) -> Weight:
    if weight.format.name == "codes":
        raise UnsupportedError(
            f"{weight.name} is quantised in the checkpoint, so it cannot be trained. "
            "Train a LoRA adapter over it, or start from a checkpoint of floats."
        )
    master = copy(weight)
    master.format = F32
    return master
