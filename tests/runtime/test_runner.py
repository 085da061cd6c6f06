"""The runner: its program cache, its steps in flight, and carrying on when the device is lost."""

import asyncio
from dataclasses import replace
from itertools import count

import pytest

import jird
from jird import host
from jird.compiler import Tuning

HELLO = [{"role": "user", "content": "Hello"}]


async def test_a_slow_device_gets_shorter_dispatches(tiny):
    decoder = (await jird.load(tiny[0], device="cpu"))._decoder
    attention = 4 * 72 * 1024  # for one token, over the whole context
    decoder.backend.tuning = Tuning(dispatch_flops=40 * attention)
    assert decoder.chunks == [1, 16, 32]


async def test_slow_read_backs_are_hidden_by_steps_in_flight(tiny, monkeypatch):
    """Firefox answers every 100 ms, so each answer must carry many tokens. The clock is simulated."""
    model = await jird.load(tiny[0], device="cpu")
    backend, clock, outstanding = model._decoder.backend, [0.0], [0]
    read = backend.read

    def slow_read(*arguments):
        values, due = read(*arguments), clock[0] + 0.1
        outstanding.append(outstanding[-1] + 1)

        async def wait():
            clock[0] = max(clock[0], due)
            outstanding.append(outstanding[-1] - 1)
            return await values

        return wait()

    monkeypatch.setattr(backend, "read", slow_read)
    monkeypatch.setattr("jird.runtime.pace.perf_counter", lambda: clock[0])
    model._text_processor = replace(model._text_processor, stop_ids=frozenset())
    assert len((await model.chat(HELLO, max_tokens=128)).token_ids) == 128
    assert 128 / clock[0] > 80
    assert max(outstanding) <= 4


async def test_closing_a_device_between_the_mapping_and_the_copy_of_a_read_is_an_error(monkeypatch):
    """wgpu ends the process if a buffer is read that was mapped before its device was destroyed."""
    gpu = await host.open_gpu()
    gpu.write(buffer := gpu.buffer(16), b"jird")
    assert await gpu.read_bytes(buffer, 4) == b"jird"
    copy_and_map = gpu._copy_and_map

    async def close_once_mapped(*arguments):
        await copy_and_map(*arguments)
        gpu.close()

    monkeypatch.setattr(gpu, "_copy_and_map", close_once_mapped)
    with pytest.raises(jird.DeviceError, match="closed or lost"):
        await asyncio.wait_for(gpu.read_bytes(buffer, 4), 60)


async def test_closing_a_device_ends_every_read_that_is_queued():
    for _ in range(10):
        gpu = await host.open_gpu()
        buffer = gpu.buffer(1 << 20)
        reads = asyncio.gather(*(gpu.read_bytes(buffer, 1 << 20) for _ in range(3)), return_exceptions=True)
        gpu.close()
        assert [type(each) for each in await asyncio.wait_for(reads, 60)] == [jird.DeviceError] * 3


async def test_a_reply_goes_on_after_wgpu_loses_its_device(tiny, monkeypatch):
    model, options = await jird.load(tiny[0], "f32", device="gpu"), {"max_tokens": 60, "temperature": 0}
    whole, first = await model.chat(HELLO, **options), model._decoder.backend
    read, reads = first.gpu.read, count()

    def lose_at_the_third(*arguments):
        """Unlike a real loss, `destroy` leaves earlier reads unsettled, so a submit has to meet it."""
        if next(reads) == 2:
            first.gpu.device.destroy()
        return read(*arguments)

    monkeypatch.setattr(first.gpu, "read", lose_at_the_third)
    pieces = [piece async for piece in model.stream(HELLO, **options)]
    assert "".join(pieces) == whole.text == (await model.chat(HELLO, **options)).text != ""
    assert model._decoder.backend is not first


async def test_closing_a_model_while_it_compiles_says_that_it_is_closed(tiny, monkeypatch):
    model = await jird.load(tiny[0], device="gpu")
    gpu = model._decoder.backend.gpu
    pipeline = gpu.pipeline

    async def close_once_compiled(*arguments):
        compiled = await pipeline(*arguments)
        model.close()
        return compiled

    monkeypatch.setattr(gpu, "pipeline", close_once_compiled)
    with pytest.raises(jird.RequestError, match="closed"):
        await model.logits([1, 2, 3])
