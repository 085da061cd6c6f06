"""Continuous batching: decodings join and leave at any step, and prefills go in chunks between the steps.

The device samples each token and feeds it to the next step, so submits are queued ahead of their results.
That goes on while a batch keeps its members. When they change, their results are awaited and it is reloaded.
A decoding that is alone may instead speculate, and fill the places of a batch with a draft of its tokens.
"""

from collections import deque
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field

from jird.compiler import Program
from jird.errors import ContextError, DeviceError
from jird.graph import Array, Sample
from jird.graph.sampling import MAX_STEPS
from jird.results import Progress
from jird.runtime.batch import DecodeBatch, Sampled
from jird.runtime.causal import SHORT_CHUNK, CausalRunner, StepGraph
from jird.runtime.decoding import Decoding
from jird.runtime.kv_cache import MIN_SHARED, CacheFull
from jird.runtime.pace import BATCH_SIZES, MAX_SUBMITS, Pace
from jird.runtime.prompt import Row

MAX_RUNNING = 16  # decodings that hold memory; the others wait
DRAFT, DRAFTS_AHEAD = BATCH_SIZES[-1], 2  # the most tokens in a draft, and drafts in flight
ROWS_AHEAD = 64  # that a decoding reserves, so that its page table is seldom extended


@dataclass
class Submit:
    """Work that is queued on the device, with the read of its results."""

    batch: DecodeBatch
    results: Awaitable[Array]
    # For each place: the decoding, its epoch then, and the positions that it samples.
    members: list[tuple[Decoding, int, range]] = field(default_factory=list)
    logits: Awaitable[Array] | None = None
    prefilled: int = 0  # tokens, if it is a chunk
    steps: int = 0  # if they ran ahead
    drafted: bool = False
    unchecked: bool = False
    progress: list[tuple[Decoding, Progress]] = field(default_factory=list)


class Scheduler:
    """Whoever calls `step` holds the runner's lock, and calls `suspend` before giving it up."""

    def __init__(self, runner: CausalRunner, pace: Pace) -> None:
        self.runner, self.pace = runner, pace
        self.decodings: list[Decoding] = []  # in the order of their arrival
        self.in_flight: deque[Submit] = deque()
        self.loaded: dict[DecodeBatch, list[Decoding]] = {}  # whose next step each batch is set up for
        self.delivered = 0  # tokens
        self._clock = 0
        self._streak = 0  # submits of steps since the device was last idle

    def add(self, decoding: Decoding) -> None:
        cached = len(decoding.tokens) - 1
        if not decoding.parent:
            _, cached, _ = self.runner.cache.match(decoding.tokens, decoding.lora)
        decoding.expected_prefill = len(decoding.tokens) - cached
        self.decodings.append(decoding)

    async def step(self) -> None:
        """Queues what it can, and delivers the oldest results."""
        self.runner.require_open()
        for aborted in [each for each in self.decodings if each.done.done()]:
            self.finish(aborted)
        await self._queue_prefills()
        await self._queue_steps()
        if self.in_flight and self.decodings:
            await self._collect()

    async def drain(self) -> None:
        while self.in_flight and self.decodings:
            await self._collect()

    def suspend(self) -> None:
        """Leaves every sequence to the cache, where its decoding will find it again."""
        for decoding in self.decodings:
            self._release(decoding)
        self.in_flight.clear()
        self.pace.note_pause()

    def finish(self, decoding: Decoding, error: Exception | None = None) -> None:
        self._release(decoding)
        self.decodings.remove(decoding)
        for other in self.decodings:
            other.preempted = False
        if decoding.done.done():
            return
        if error:
            decoding.done.set_exception(error)
        else:
            decoding.done.set_result(None)

    # Memory

    async def _admit(self, decoding: Decoding) -> None:
        cache, tokens, prompt = self.runner.cache, decoding.tokens, decoding.prompt
        source, cached, common = decoding.parent, len(tokens) - 1, 0
        if not (source and source in cache.idle and source.length == cached):
            source, cached, common = cache.match(tokens, decoding.lora)
        decoding.sequence = await cache.fork(source, cached, tokens, decoding.lora)
        decoding.sequence.transient, decoding.running = decoding.beam, True
        if decoding.cached is None:
            decoding.cached = min(cached, len(prompt.ids))
        if cache.stateful:
            last = len(prompt.ids) - 1
            places = {last if prompt.stable_prefix is None else min(prompt.stable_prefix, last): False}
            places |= {last: False} if prompt.forked else {}
            for shared in (prompt.system_prefix, common):
                if cached + MIN_SHARED <= shared < min(places):
                    places[shared] = True
            decoding.snapshots = sorted(each for each in places.items() if each[0] > cached)

    def _release(self, decoding: Decoding) -> None:
        if decoding.running:
            self.runner.cache.release(decoding.state)
            decoding.expected_prefill = 1
        decoding.running = False
        self._forget_pending(decoding)

    def _forget_pending(self, decoding: Decoding) -> None:
        decoding.pending, decoding.epoch = 0, decoding.epoch + 1
        decoding.guesses.clear()
        self._unload(decoding)

    def _unload(self, decoding: Decoding) -> None:
        self.loaded = {batch: members for batch, members in self.loaded.items() if decoding not in members}

    def _out_of_memory(self, decoding: Decoding) -> None:
        """The latest arrival gives way, and is computed again later. One that is alone has to end."""
        if others := [each for each in self.decodings if each.running and each is not decoding]:
            latest = max([decoding, *others], key=self.decodings.index)
            self._release(latest)
            latest.preempted = True
        elif decoding.generated or len(decoding.tokens) > decoding.first:
            decoding.out_of_memory = True
            self.finish(decoding)
        else:
            most = self.runner.cache.rows.most
            problem = f"The prompt has {decoding.first:,} tokens, and memory holds only {most:,}."
            self.finish(
                decoding, ContextError(f'{problem} Shorten it, or load the model with kv_dtype="q8".')
            )

    # Prefill

    async def _queue_prefills(self) -> None:
        """The shortest goes first. While others decode, one chunk at a time goes between their steps."""
        while True:
            running = sum(each.running for each in self.decodings)
            waiting = [
                each
                for each in self.decodings
                if not (each.can_decode or each.pending or each.preempted)
                and (each.running or running < MAX_RUNNING)
            ]
            if not waiting:
                return
            decoding = min(waiting, key=lambda each: each.unfed)
            chunks = [submit.prefilled for submit in self.in_flight if submit.prefilled]
            largest = max([self.runner.chunks[-1], *chunks])
            most = largest if any(each.can_decode for each in self.decodings) else 2 * largest
            if decoding.unfed > 1 and (sum(chunks) >= most or len(chunks) >= MAX_SUBMITS):
                return
            try:
                await (self._queue_chunk(decoding) if decoding.running else self._admit(decoding))
            except CacheFull:
                self._out_of_memory(decoding)
            except Exception as error:
                self._fail(decoding, error)

    async def _queue_chunk(self, decoding: Decoding) -> None:
        runner, sequence, tokens = self.runner, decoding.state, decoding.tokens
        start, batch = sequence.length, runner.single
        if start == len(tokens):
            return await self._queue_sampler(decoding)
        await runner.cache.reserve(sequence, len(tokens))
        stop = decoding.snapshots[0][0] if decoding.snapshots else len(tokens)
        end, bidirectional = decoding.prompt.run_at(start, stop)
        if bidirectional:
            count, graph = end - start, runner.bidirectional_graph(end - start, decoding.lora)
        else:
            count, size = runner.next_chunk(start, end - start, alone=len(self.decodings) == 1)
            if size == 1 and isinstance(tokens[start], Row):  # a step of one token takes only ids
                size = runner.chunks[1]
            graph = runner.graph(size, decoding.lora)
        runner.upload(decoding.lora)
        await runner.program(graph.outputs)
        self.loaded.pop(batch, None)
        # Every chunk ends in the sampler, but only the last one's token is wanted.
        if last := start + count == len(tokens):
            self._load_sampler(batch, [decoding])
        await runner.forward(graph, sequence, count, decoding.prompt)
        submit = self._submit(batch, graph, [decoding] if last else [], 1)
        submit.prefilled, total = count, len(decoding.prompt.ids)
        if start < total and total - (decoding.cached or 0) > runner.chunks[-1]:
            submit.progress.append((decoding, Progress("prefill", min(start + count, total), total)))
        if last:
            self.loaded[batch] = [decoding]
            await self._queue_forward(decoding)
        elif decoding.snapshots and start + count == stop:
            await runner.cache.snapshot(sequence, shared=decoding.snapshots.pop(0)[1])
        return None

    # A lone decoding whose mask changes: the model reads a token while the host works out the next mask.

    async def _queue_forward(self, decoding: Decoding) -> None:
        runner, processor, sequence = self.runner, decoding.processor, decoding.state
        alone = len(self.decodings) == 1 and decoding.queued < decoding.end
        if alone and processor.stepwise and not processor.keeps_logits and runner.backend.on_gpu:
            graph = runner.graph(1, decoding.lora, sampled=False)
            if not graph.lookups and decoding.queued <= len(sequence.rows):
                program = await runner.program(graph.outputs)
                runner.fill_rope(decoding.prompt, decoding.queued)
                runner.single.extend(runner.backend, 0, sequence)
                sequence.length += 1
                await program(1, keys=sequence.length)

    async def _queue_sampler(self, decoding: Decoding) -> None:
        runner, batch, sequence = self.runner, self.runner.single, decoding.state
        graph = runner.sampler_graph(decoding.lora)
        program = await runner.program(graph.outputs)
        await runner.cache.reserve(sequence, min(decoding.queued + 1, decoding.end - 1), ROWS_AHEAD)
        if self.loaded.get(batch) == [decoding]:
            batch.set_mask(runner.backend, 0, decoding.processor.allowed)
        else:
            batch.place(runner.backend, 0, sequence, sequence.length - 1, 1)
            self._load_sampler(batch, [decoding])
        await program(1)
        self._submit(batch, graph, [decoding], 1)
        self.loaded[batch] = [decoding]
        await self._queue_forward(decoding)

    # Decode

    async def _queue_steps(self) -> None:
        most = self.pace.submits
        if any(each.running and each.unfed > 1 for each in self.decodings):
            most = 1
        # Two at a time, so that encoding them does not hold up the tokens that have come.
        for _ in range(2 if self.pace.running_ahead else 1):
            if sum(bool(submit.members) for submit in self.in_flight) >= most or not (group := self._group()):
                return
            try:
                draft = self._draft(group[0])
                await (self._queue_draft(group[0], draft) if draft else self._queue_group(group))
            except CacheFull:
                if not self.in_flight:  # until then, one of them may yet end
                    self._out_of_memory(group[0])
                return

    def _group(self) -> list[Decoding]:
        """Those that have waited longest. They must agree on RoPE's positions, which an image may shift."""
        ready = [each for each in self.decodings if each.can_decode and each.queued < each.end]
        ready.sort(key=lambda each: each.served)
        group = [each for each in ready if each.prompt.positions is ready[0].prompt.positions]
        return sorted(group[: self.pace.batch], key=self.decodings.index)

    async def _queue_group(self, group: list[Decoding]) -> None:
        runner, backend = self.runner, self.runner.backend
        batch = runner.batch(len(group))
        needs_host = bool(runner.graph(1).lookups) or any(each.stepwise for each in group)
        loaded = self.loaded.get(batch) == group
        if any(each.pending for each in group) and (needs_host or not loaded):
            return
        graph = runner.batch_graph(batch, {each.lora for each in group})
        # The GPU starts on a submit only when all of it is encoded, so the first ones are short.
        self._streak = self._streak + 1 if self.in_flight else 1
        if any(submit.prefilled > SHORT_CHUNK for submit in self.in_flight):  # which leaves time for that
            self._streak = MAX_STEPS
        most = 1 if needs_host else min(self.pace.steps, self._streak)
        if not (program := await self._program(batch, graph, group)):
            return
        steps = await self._reserve(group, min(most, *(each.end - each.queued for each in group)))
        keys = max(each.state.length for each in group) + steps
        runner.fill_rope(group[0].prompt, keys)
        if not loaded or graph.lookups:
            await runner.write_tokens(graph, [each.tokens[-1] for each in group])
        if loaded:
            for index, each in enumerate(group):
                batch.extend(backend, index, each.state)
                if not each.pending:
                    batch.set_mask(backend, index, each.processor.allowed)
        else:
            self._place(batch, graph, [(each, each.state.length) for each in group])
            self._load_sampler(batch, group)
            self.loaded[batch] = group
        self._clock += 1
        for each in group:
            each.state.sound = False
        await program(steps, keys)
        for each in group:
            each.state.length, each.state.sound, each.served = each.state.length + steps, True, self._clock
        self._submit(batch, graph, group, steps).steps = 0 if needs_host else steps
        if batch is runner.single:
            await self._queue_forward(group[0])

    async def _program(self, batch: DecodeBatch, graph: StepGraph, group: list[Decoding]) -> Program | None:
        """None if it does not fit. Then batches are smaller from now on, or the decoding has failed."""
        runner = self.runner
        try:
            runner.upload(*(each.lora for each in group))
            return await runner.program(graph.outputs)
        except DeviceError as error:
            if batch is runner.single or runner.backend.lost:
                self._fail(group[0], error)
            else:
                self.pace.batch = batch.size // 2
            return None

    async def _reserve(self, group: list[Decoding], steps: int) -> int:
        """Rows for so many steps or, near the end of memory, for one. Returns which."""
        try:
            for each in group:
                length = each.state.length + steps
                await self.runner.cache.reserve(each.state, length, min(ROWS_AHEAD, each.end - 1 - length))
        except CacheFull:
            if steps == 1:
                raise
            return await self._reserve(group, 1)
        return steps

    def _place(self, batch: DecodeBatch, graph: StepGraph, places: list[tuple[Decoding, int]]) -> None:
        self.loaded.pop(batch, None)
        for decoding, _ in places:
            self._unload(decoding)
        self.runner.place(batch, graph, [(decoding.state, position) for decoding, position in places])

    def _load_sampler(self, batch: DecodeBatch, group: Sequence[Decoding]) -> None:
        backend = self.runner.backend
        batch.set_sampling(backend, [each.sampling for each in group])
        for index, each in enumerate(group):
            batch.set_bias(backend, index, each.processor.bias)
            batch.set_mask(backend, index, each.processor.allowed)
            if each.sampling.penalises:
                generated = [int(token) for token in each.tokens[len(each.prompt.ids) :]]
                batch.set_counts(backend, index, each.prompt.ids, generated)

    # Speculation. The sampler's noise depends on the position, so a draft's places sample what steps would.

    def _draft(self, decoding: Decoding) -> list[int]:
        """A guess at the tokens after those that are queued, if one is worth a step now."""
        runner, lookup = self.runner, decoding.lookup
        if not (lookup and len(self.decodings) == 1 and self.pace.may_speculate) or decoding.stepwise:
            return []
        draft = lookup.draft(decoding.tokens, decoding.guesses, min(DRAFT, decoding.end - decoding.queued))
        if len(draft) <= DRAFT // 2:
            return []
        graph = runner.draft_graph(runner.batch(DRAFT), decoding.lora)
        return draft if runner.precompile(graph.outputs) else []

    async def _queue_draft(self, decoding: Decoding, draft: list[int]) -> None:
        runner, sequence, guesses = self.runner, decoding.state, decoding.guesses
        self.pace.note_draft()
        # A wrong guess undoes all that is in flight, so plain steps arrive first.
        if decoding.pending > len(guesses) or len(guesses) >= DRAFTS_AHEAD * DRAFT:
            return
        batch = runner.batch(DRAFT)
        graph = runner.draft_graph(batch, decoding.lora)
        if not (program := await self._program(batch, graph, [decoding])):
            return
        draft = draft[: await self._reserve([decoding], len(draft))]
        positions = range(sequence.length, sequence.length + len(draft))
        runner.fill_rope(decoding.prompt, positions.stop)
        await runner.write_tokens(graph, [(guesses or decoding.tokens)[-1], *draft[:-1]])
        self._place(batch, graph, [(decoding, position) for position in positions])
        if not guesses:
            self._load_sampler(batch, [decoding] * DRAFT)
        sequence.sound = False
        await program(1, positions.stop)
        sequence.length, sequence.sound = positions.stop, True
        guesses += draft
        self._submit(batch, graph, [decoding] * len(draft), 1).drafted = True

    # Results

    def _submit(self, batch: DecodeBatch, graph: StepGraph, group: list[Decoding], steps: int) -> Submit:
        backend = self.runner.backend
        alternatives = max([-1, *(each.sampling.alternatives for each in group)])
        submit = Submit(batch, batch.read(backend, alternatives))
        if any(each.processor.keeps_logits for each in group):
            submit.logits = backend.read(graph.outputs[1], 0, len(group) * batch.vocabulary)
        # A part of a prefill can fail and still leave a token. A failed step after it leaves none.
        submit.unchecked = any(each.queued == each.first and not each.parent for each in group)
        for each in group:
            submit.members.append((each, each.epoch, range(each.queued, each.queued + steps)))
            each.pending += steps
        self.in_flight.append(submit)
        return submit

    async def _collect(self) -> None:
        runner, submit = self.runner, self.in_flight.popleft()
        if submit.unchecked:  # before the read, so that the two waits overlap
            await runner.wait(runner.backend.check())
        results = await runner.wait(submit.results)
        logits = await runner.wait(submit.logits) if submit.logits else None
        before = self.delivered
        for decoding, progress in submit.progress:
            try:
                if not decoding.done.done():
                    decoding.report(progress)
            except Exception as error:
                self._fail(decoding, error)
        for index, (decoding, epoch, positions) in enumerate(submit.members):
            if decoding.epoch != epoch:
                continue
            found = submit.batch.sampled(results, index, positions, decoding.sampling.alternatives)
            if found is None or any(each.token == Sample.FAILED for each in found):
                await runner.backend.check()
                if found is None:
                    raise DeviceError("The GPU did not run a step. Load the model again.")
                decoding.state.sound = False
                self.finish(decoding, runner.not_finite())
                continue
            if decoding.processor.keeps_logits and logits is not None:
                decoding.processor.logits = logits.reshape(len(submit.members), -1)[index]
            try:
                await self._deliver(decoding, found)
            except Exception as error:
                self._fail(decoding, error)
        if submit.steps or submit.drafted:
            self.pace.note_tokens(submit.steps or self.delivered - before)
        else:
            self.pace.note_pause()

    async def _deliver(self, decoding: Decoding, found: list[Sampled]) -> None:
        processor, tokens = decoding.processor, decoding.tokens
        for sampled in found:
            if decoding.done.done():
                return self.finish(decoding)
            tokens.append(sampled.token)
            decoding.pending, allowed = decoding.pending - 1, processor.allowed
            self.delivered += 1
            if decoding.guesses and decoding.guesses.popleft() != sampled.token:
                self._redirect(decoding)
            await processor.accept(sampled)
            if processor.stopped or len(tokens) + len(processor.forced) >= decoding.end:
                return self.finish(decoding)
            if processor.forced or (processor.allowed != allowed and decoding.pending):
                return self._redirect(decoding)
        return None

    def _redirect(self, decoding: Decoding) -> None:
        """Undoes the steps that ran ahead, and appends the forced tokens."""
        if decoding.pending and self.runner.cache.stateful:
            self._release(decoding)
        elif decoding.pending:
            decoding.state.length = len(decoding.tokens) - 1
        self._forget_pending(decoding)
        decoding.tokens += decoding.processor.forced
        decoding.processor.forced.clear()

    def _fail(self, decoding: Decoding, error: Exception) -> None:
        """An error ends one decoding, unless the device or the model is gone."""
        if self.runner.backend.lost or self.runner.closed:
            raise error
        self.finish(decoding, error)
