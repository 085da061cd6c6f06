"""A loaded model's GPU buffers, through aborts, failed allocations and changes of adapter."""

import asyncio
from contextlib import closing
from dataclasses import dataclass, field, replace

import pytest

import jird
from checkpoints import save_lora
from jird.runtime.runner import MAX_ABANDONED_READS
from training_cases import IDS, assert_close, torch_logits

HELLO = [{"role": "user", "content": "Hello"}]


@dataclass
class Traffic:
    created: list = field(default_factory=list)
    freed: list = field(default_factory=list)
    written: int = 0  # bytes


@pytest.fixture(scope="module")
def model(tiny):
    with closing(asyncio.run(jird.load(tiny[0], "f32", context=128, device="gpu"))) as model:
        model._text_processor = replace(model._text_processor, stop_ids=frozenset())
        yield model


@pytest.fixture
def traffic(model, monkeypatch):
    gpu, traffic = model._decoder.backend.gpu, Traffic()
    buffer, free, write = gpu.buffer, gpu.free, gpu.write

    def count_buffer(*arguments):
        traffic.created.append(buffer(*arguments))
        return traffic.created[-1]

    def count_write(target, data, offset=0):
        traffic.written += len(data)
        write(target, data, offset)

    monkeypatch.setattr(gpu, "buffer", count_buffer)
    monkeypatch.setattr(gpu, "free", lambda each: traffic.freed.append(each) or free(each))
    monkeypatch.setattr(gpu, "write", count_write)
    return traffic


def fail_next_allocation(gpu, monkeypatch):
    """As in a browser: making the buffer seems to work, and the next check reports the failure."""
    buffer, invalid, pending = gpu.buffer, [], []

    def allocate(*arguments):
        made = buffer(*arguments)
        if not invalid:
            invalid.append(made)
            pending.append(jird.DeviceError("The GPU is out of memory."))
        return made

    async def check():
        if pending:
            raise pending.pop()

    monkeypatch.setattr(gpu, "buffer", allocate)
    monkeypatch.setattr(gpu, "check", check)
    monkeypatch.setattr(gpu, "recover", lambda: True)
    return invalid


@pytest.fixture(scope="module")
def lora(tiny, tmp_path_factory):
    return save_lora(tmp_path_factory.mktemp("lora"), tiny[1])


async def test_a_program_whose_allocation_failed_is_not_cached(model, tiny, traffic, monkeypatch):
    decoder = model._decoder
    programs, allocated = set(decoder.programs), decoder.backend.gpu.allocated
    invalid = fail_next_allocation(decoder.backend.gpu, monkeypatch)
    with pytest.raises(jird.DeviceError, match="out of memory"):
        await model.logits(IDS)  # a load does not compile this program
    assert set(decoder.programs) == programs
    assert invalid[0] in traffic.freed and decoder.backend.gpu.allocated <= allocated
    assert_close(await model.logits(IDS), torch_logits(tiny[1]))


async def test_aborts_that_outpace_the_device_make_and_drop_no_buffers(model, traffic, monkeypatch):
    """Each abort leaves reads in flight, and each of those holds a read-back buffer until it ends."""
    gpu, wanted = model._decoder.backend.gpu, await model.chat(HELLO, max_tokens=8)
    await model._decoder.cache.limit(model._decoder.cache.nbytes)  # or it would grow, to keep these prompts
    copy_and_map, reading = gpu._copy_and_map, asyncio.Event()

    def slow_read(*arguments):  # Firefox answers this slowly
        reading.set()
        return asyncio.gather(copy_and_map(*arguments), asyncio.sleep(0.1))

    monkeypatch.setattr(gpu, "_copy_and_map", slow_read)
    for index in range(100):
        reading.clear()
        task = asyncio.ensure_future(model.chat([{"role": "user", "content": "ab" * (index % 20)}]))
        await asyncio.wait_for(reading.wait(), 60)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
    assert traffic.freed == [] and len(traffic.created) <= MAX_ABANDONED_READS + 1
    assert (await model.chat(HELLO, max_tokens=8)).token_ids == wanted.token_ids


async def test_attaching_an_adapter_uploads_only_the_adapter(model, tiny, lora, traffic):
    folder, nbytes, merged = lora
    backend = model._decoder.backend
    await model.attach(folder, "lora")
    assert traffic.written == nbytes
    assert model._decoder.backend is backend
    assert_close(await model.logits(IDS), torch_logits(merged))
    await model.detach()
    allocated = backend.gpu.allocated
    await model.attach("lora")
    await model.logits(IDS)
    await model.detach()
    assert backend.gpu.allocated == allocated
    assert_close(await model.logits(IDS), torch_logits(tiny[1]))


async def test_an_adapter_that_does_not_fit_leaves_the_model_as_it_was(model, tiny, lora, monkeypatch):
    fail_next_allocation(model._decoder.backend.gpu, monkeypatch)
    with pytest.raises(jird.DeviceError, match="out of memory"):
        await model.attach(lora[0], "too large")
    assert model.adapter is None and "too large" not in model.adapters
    assert_close(await model.logits(IDS), torch_logits(tiny[1]))


@pytest.mark.full
async def test_an_attached_adapter_comes_back_after_a_lost_device(tiny, lora):
    folder, _, merged = lora
    with closing(await jird.load(tiny[0], "f32", context=128, device="gpu")) as model:
        await model.attach(folder)
        first = model._decoder.backend
        first.gpu.device.destroy()
        assert_close(await model.logits(IDS), torch_logits(merged))
        assert model._decoder.backend is not first
