"""A run: steps, log points and checkpoints."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from time import perf_counter

import numpy as np

from jird.compiler import Backend, NumPyBackend
from jird.errors import DeviceError, RequestError, SourceError
from jird.graph import Array
from jird.keywords import checks_options
from jird.results import Progress, unreported
from jird.runtime.backends import closed_on_failure, open_backend
from jird.train.base import BaseModel
from jird.train.batches import Batches, Examples
from jird.train.previews import Previewer
from jird.train.results import Metrics, RunInfo
from jird.train.run_directory import CheckpointManifest, Divergence, RunDirectory
from jird.train.settings import Callback, Settings, callback
from jird.train.target import TrainingTarget
from jird.train.trainer import DivergedError

QUEUE_SECONDS = 0.5  # seconds of steps that are queued at once, and so the longest that a pause waits
PAUSE_SECONDS = 2  # after so long, a pause drops the CPU's step, to take it again later
CHECKPOINT_SECONDS = 10  # the least time between checkpoints
CHECKPOINT_OVERHEAD = 0.05  # the largest fraction of the time that checkpoints may take
VALIDATION_BATCHES = 4
DIVERGED_WEIGHT = 1e6  # no usable model has a weight this large
SAFE_RATE = 0.003  # the highest learning rate that a diverged run is advised to take


class _PausedError(Exception):
    """Ends work on the CPU that a pause will not wait for."""


class Run:
    """A training run, made by `start` or `resume`. It takes steps only inside `train`."""

    info: RunInfo
    history: list[Metrics]  # every log point so far

    def __init__(
        self,
        directory: RunDirectory,
        target: TrainingTarget,
        examples: Examples,
        validation: Examples,
        previewer: Previewer,
    ) -> None:
        self._directory, self._target, self._previewer = directory, target, previewer
        self._settings = settings = target.settings
        self._trainer = target.trainer
        self._trainer.reload = self._reload
        self._batches = Batches(
            examples, settings.batch * settings.accumulate, settings.context, settings.seed
        )
        self._validation = (
            validation.subset(VALIDATION_BATCHES * settings.batch, settings.context) if validation else None
        )
        self._step_seconds = QUEUE_SECONDS  # as last measured
        self._interval = float(CHECKPOINT_SECONDS)
        self._log_seconds = 0.0
        self._busy = self._closed = False
        self._paused_at = math.inf

    @checks_options
    async def train(
        self,
        steps: int | None = None,
        on_metrics: Callable[[Metrics], object] | None = None,
        on_step: Callable[[RunInfo], object] | None = None,
    ) -> RunInfo:
        """Takes so many steps, by default all that are left, or fewer if `pause` is called.

        Then it writes a checkpoint and saves the model. Call it again to go on. `on_metrics` is called at
        each log point, and `on_step` about twice a second.
        """
        if steps is not None and (type(steps) is not int or steps < 0):
            raise RequestError(f"steps must be a whole number of 0 or more, not {steps!r}.")
        listeners = callback("on_metrics", on_metrics), callback("on_step", on_step)
        self._require_open()
        if self._busy:
            raise RequestError("This run is training already. Pause it, or wait for it.")
        self._busy, self._paused_at = True, math.inf
        try:
            async with self._directory.lock.writing():
                await self._require_unchanged()
                stop = self._settings.steps if steps is None else self._trainer.steps + steps
                work = partial(self._advance, min(stop, self._settings.steps), *listeners)
                try:
                    await self._trainer.execute(work, progress=lambda: self._checkpointed)
                except DivergedError as error:
                    raise await self._with_advice(error) from None
        except (DivergedError, DeviceError):
            self.close()
            raise
        finally:
            self._busy = False
            if self._closed:
                self.close()
        return self.info

    def pause(self) -> None:
        """Makes `train` return soon."""
        self._paused_at = min(self._paused_at, perf_counter())

    def close(self) -> None:
        """Cancels the run, frees its memory and lets others open it. Its last checkpoint stays."""
        self._closed = True
        if not self._busy:  # or else `train` does it, once it can stop
            self._trainer.close()
            self._directory.lock.release()

    async def _open(self, backend: Backend, report: Callable[[Progress], object]) -> None:
        """Loads the run onto a device, from its last checkpoint."""
        await self._target.load(backend, report)
        manifest = await self._directory.manifest() or CheckpointManifest(0, {}, [], [])
        async for name, array in self._directory.read_checkpoint(manifest):
            self._trainer.write(name, array)
        await backend.check()
        self._previewer.allocate(self._trainer.network, backend, self._trainer.tables)
        self.history, self._recent = [Metrics(**each) for each in manifest.history], manifest.recent
        self._record = await self._directory.record()
        self._checkpointed, self.info = manifest.step, await self._directory.info()
        if seconds := self._target.step_seconds:
            self.info = replace(self.info, seconds_left=(self.info.steps - self.info.step) * seconds)
        if isinstance(backend, NumPyBackend):
            backend.interrupt = self._interrupt

    def _interrupt(self) -> None:
        self._require_open()
        if perf_counter() > self._paused_at + PAUSE_SECONDS:
            raise _PausedError

    async def _reload(self) -> None:
        """A tab can lose its device by going to the background, and with it the steps since a checkpoint."""
        try:
            with closed_on_failure(await open_backend("gpu")) as backend:
                await self._open(backend, unreported)
        except BaseException:
            self.close()
            raise

    async def _advance(self, stop: int, on_metrics: Callback, on_step: Callback) -> None:
        trainer, settings = self._trainer, self._settings
        due = perf_counter() + self._interval
        while trainer.steps < stop and self._paused_at == math.inf:
            ahead = [
                every - trainer.steps % every
                for every in (settings.log_every, settings.checkpoint_every)
                if every
            ]
            count = min(stop - trainer.steps, *ahead, math.ceil(QUEUE_SECONDS / self._step_seconds))
            if not await self._run_steps(count):
                break
            on_step(self.info)
            if trainer.steps % settings.log_every == 0 or trainer.steps == settings.steps:
                self.history.append(await self._measure())
                self._recent, self.info = [], replace(self.info, loss=self.history[-1].loss)
                on_metrics(self.history[-1])
            every = settings.checkpoint_every
            if trainer.steps % every == 0 if every else perf_counter() > due:
                await self._checkpoint()
                due = perf_counter() + self._interval
        await self._checkpoint()
        untouched = stop > 0 and not trainer.steps  # A saved model would keep `start` from beginning again.
        if not untouched and (not (saved := await self._directory.saved()) or saved.step != trainer.steps):
            await self._target.save(self._directory)
        self.info = replace(await self._directory.info(), seconds_left=self.info.seconds_left)

    async def _run_steps(self, steps: int) -> bool:
        """Whether it took them all."""
        await asyncio.sleep(0)  # A listener may have cancelled the task.
        self._require_open()
        trainer, start, stop = self._trainer, perf_counter(), self._trainer.steps + steps
        with suppress(_PausedError):
            while trainer.steps < stop:
                await trainer.step(*self._batches[trainer.steps])
        self.info = replace(self.info, step=trainer.steps)
        done = await trainer.metrics()
        self._recent += [[each.loss, each.accuracy, each.gradient_norm] for each in done if not each.skipped]
        if trainer.steps < stop:
            return False
        self._step_seconds = max((perf_counter() - start) / steps, 1e-6)
        self.info = replace(self.info, seconds_left=self._seconds_left(), advised_lr=None)
        return True

    def _seconds_left(self) -> float:
        left = self._settings.steps - self._trainer.steps
        return left * (self._step_seconds + self._log_seconds / self._settings.log_every)

    async def _measure(self) -> Metrics:
        settings, step, start = self._settings, self._trainer.steps, perf_counter()
        loss, accuracy, norm = np.mean(self._recent or [[math.nan] * 3], axis=0).tolist()
        validation = sample = None
        with suppress(_PausedError):
            validation = await self._trainer.evaluate(*self._validation) if self._validation else None
            sample = await self._previewer.generate()
        # The first log point also compiles the sample's programs.
        self._log_seconds = perf_counter() - start if self.history or not self._target.on_gpu else 0
        return Metrics(
            step=step,
            steps=settings.steps,
            loss=loss,
            validation_loss=validation.loss if validation else None,
            perplexity=math.exp(min(validation.loss if validation else loss, 700)),
            accuracy=validation.accuracy if validation else accuracy,
            gradient_norm=norm,
            learning_rate=self._trainer.hparams.rate(step),
            tokens_per_second=self._batches.rows * settings.context / self._step_seconds,
            memory_bytes=self._target.nbytes,
            seconds_left=self._seconds_left(),
            sample=sample,
        )

    async def _checkpoint(self) -> None:
        trainer, start = self._trainer, perf_counter()
        await self._require_unchanged()
        if trainer.steps == self._checkpointed:
            return
        manifest = CheckpointManifest(
            trainer.steps, asdict(self._settings), list(map(asdict, self.history)), self._recent
        )
        await self._directory.write_checkpoint(manifest, self._target.state_sizes, self._read_checked)
        self._checkpointed = trainer.steps
        self._interval = max(CHECKPOINT_SECONDS, (perf_counter() - start) / CHECKPOINT_OVERHEAD)

    async def _read_checked(self, name: str) -> Array:
        """Reads a tensor for a checkpoint. The last update may have diverged, which no loss has shown yet."""
        values = await self._trainer.read(name)
        if name in self._trainer.weights and not np.abs(values).max() < DIVERGED_WEIGHT:
            raise self._trainer.not_finite()
        return values

    async def _with_advice(self, error: DivergedError) -> DivergedError:
        rate = float(f"{min(self._settings.lr / 10, SAFE_RATE):.2g}")
        self.info = replace(self.info, advised_lr=rate)
        with suppress(SourceError):  # The error matters more than its note.
            await self._directory.note_divergence(Divergence(self._checkpointed, rate))
        return DivergedError(
            f"{error} You can resume from step {self._checkpointed:,} at a rate of {rate:g}."
        )

    async def _require_unchanged(self) -> None:
        """The lock does not keep out a later `Run` of this process, or a user who deletes the folder."""
        if await self._directory.record() != self._record:
            self.close()
            raise RequestError(f"The run {self.info.name} was deleted or replaced meanwhile. Start it again.")
        if (last := await self._directory.manifest()) and last.step > self._trainer.steps:
            self.close()
            raise RequestError(f"The run {self.info.name} has gone on elsewhere meanwhile. Resume it again.")

    def _require_open(self) -> None:
        if self._closed:
            raise RequestError("This run is closed. Resume it by its name to go on from its last checkpoint.")


async def open_run(
    directory: RunDirectory,
    base: BaseModel,
    settings: Settings,
    data: tuple[Examples, Examples],
    previewer: Previewer,
    report: Callable[[Progress], object],
    begin: Callable[[TrainingTarget], Awaitable[None]] | None = None,
) -> Run:
    """Opens a run on a new back end. `begin` is called once the run is known to fit."""
    with closed_on_failure(await open_backend(settings.device)) as backend:
        run = Run(directory, target := TrainingTarget(base, settings, backend), *data, previewer)
        if begin:
            await begin(target)
        await run._open(backend, report)
    return run
