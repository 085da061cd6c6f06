"""Runs from scratch: what they learn, what they save, and how they stop and go on."""

import asyncio
import io
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import jird
from jird import host, train
from jird.compiler import numpy_backend
from jird.train import run as running
from jird.train import run_directory as keeping
from jird.train.stored import archive
from training_cases import CHATS, TEXTS, TINY, assert_close, chat, logits, torch_logits, trained
from training_oracle import torch_score

NOISY = TINY | {"steps": 12, "log_every": 5, "checkpoint_every": 4, "dropout": 0.1, "accumulate": 2}


class Killed(BaseException):
    pass


def curve(run):
    return [(each.step, each.loss, each.validation_loss, each.sample) for each in run.history]


@pytest.mark.parametrize("arch", ["llama", "qwen3", "nanogpt-v1", "nanogpt-v2"])
async def test_each_architecture_learns_and_is_saved(tmp_path, arch):
    options = TINY | {"arch": arch, "steps": 60, "lr": 0.02, "log_every": 30, "prompt": "The cat"}
    estimate = await train.estimate(**options)
    run = await trained(TEXTS, tmp_path, **options)
    last = run.history[-1]
    assert [each.step for each in run.history] == [30, 60] and last.validation_loss < 2
    assert last.perplexity == pytest.approx(np.exp(last.validation_loss)) and last.accuracy > 0.5
    assert (estimate.parameters, estimate.memory_bytes) == (run.info.parameters, last.memory_bytes)

    with closing(await jird.load(run.info.source, device="cpu")) as model:
        assert model.info.notices == ()
        count = min(48, 20 - len(model.tokenizer.encode("The cat")))
        reply = await model.chat(chat("The cat"), seed=0, max_tokens=count)
        assert "The cat" + reply.text == last.sample
    if "nanogpt" not in arch:
        theirs, report = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
        assert not any(report.values()) and theirs.num_parameters() == run.info.parameters
        text = TEXTS[0]["text"][:25] + " 漢"
        ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(text).input_ids
        assert ids == model.tokenizer.encode(text, add_special_tokens=True)
        assert_close(await logits(tmp_path, ids[:20]), torch_logits(theirs, ids[:20]))


async def test_a_new_model_learns_to_chat(tmp_path):
    options = TINY | {"tokenizer": "char", "context": 40, "steps": 80, "lr": 0.02, "log_every": 80}
    run = await trained(CHATS, tmp_path, **options)
    assert run.history[-1].sample == "Zorb." and run.history[-1].validation_loss is None
    with closing(await jird.load(tmp_path, device="cpu")) as model:
        assert (await model.chat(chat("Where?"))).text == "Quill."


async def test_a_model_of_plain_text_is_taught_to_chat(tmp_path):
    await trained(TEXTS, text := tmp_path / "text", **TINY | {"context": 40, "steps": 1})
    options = {"base": text, "device": "cpu", "steps": 80, "lr": 0.02, "log_every": 80}
    with pytest.raises(jird.RequestError, match="Omit lora"):
        await train.start(CHATS, out=tmp_path / "chat", lora=2, **options)
    (await train.start(CHATS, out=tmp_path / "chat", **options)).close()
    with closing(await train.resume(tmp_path / "chat")) as run:
        await run.train()
    assert run.history[-1].sample == "Zorb."
    with closing(await jird.load(run.info.source, device="cpu")) as model:
        assert (await model.chat(chat("Where?"))).text == "Quill."


async def test_a_seed_repeats_a_run_however_it_is_paused(tmp_path):
    whole = await trained(TEXTS, tmp_path / "whole", **NOISY)
    other = await trained(TEXTS, tmp_path / "other", **NOISY, seed=1)
    with closing(await train.start(TEXTS, out=tmp_path / "parts", **NOISY)) as run:
        assert (await run.train(steps=1)).step == 1
        assert (await run.train(on_metrics=lambda _: run.pause())).step == 5
        assert (await run.train(steps=2)).step == 7
    resumed = await trained(TEXTS, tmp_path / "parts", **NOISY)
    assert curve(resumed) == curve(whole) != curve(other)
    assert await train.history(tmp_path / "parts") == resumed.history
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts")}) == 1


async def test_a_run_that_is_killed_at_any_write_ends_the_same(store, monkeypatch):
    monkeypatch.setattr(keeping, "PART_BYTES", 150_000)
    write, left = store.write, None

    async def dying(group, record, digest, data):
        nonlocal left
        if (left := left - 1) < 0:
            await write(group, record, digest, data[: len(data) // 2])
            raise Killed
        await write(group, record, digest, data)

    options = NOISY | {"steps": 6, "sample_tokens": 0}
    whole = await trained(TEXTS, "whole", **options)
    monkeypatch.setattr(store, "write", dying)
    for writes in range(100):
        left, name = writes, f"run+{writes}/é"
        try:
            await trained(TEXTS, name, **options)
            break
        except Killed:
            left = 1000
        assert curve(await trained(TEXTS, name, **options)) == curve(whole)
        assert np.array_equal(await logits(f"trained:{name}"), await logits("trained:whole"))
    assert 15 < writes < 99


async def test_a_browser_lists_downloads_and_deletes_its_runs(store, tmp_path, monkeypatch):
    monkeypatch.setattr(keeping, "PART_BYTES", 30_000)
    run = await trained(TEXTS, "My run", **TINY, steps=2)
    (await train.start(TEXTS, out="later", **TINY)).close()
    later, info = await train.runs()
    assert (later.name, later.step, later.source) == ("later", 0, None)
    assert info == run.info and (info.name, info.source, info.step) == ("My run", "trained:My run", 2)
    stored = sum(len(data) for (group, _), (_, data) in store.data.items() if "My" in group)
    assert info.nbytes == pytest.approx(stored, rel=0.1)

    (path := tmp_path / "model.zip").write_bytes(b"".join([part async for part in archive("My run")]))
    zipfile.ZipFile(io.BytesIO(path.read_bytes())).extractall(tmp_path / "model")
    theirs = torch_logits(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model"))
    assert (tmp_path / "model/model.safetensors.index.json").exists()
    for source in (path, info.source):
        assert_close(await logits(source), theirs)
    for name in ("My run", "later", "never there"):
        await train.remove(name)
    assert store.data == {}


async def test_a_run_does_not_write_into_one_that_took_its_name(store):
    first = await train.start(TEXTS, out="run", **TINY, steps=1)
    second = await trained(TEXTS, "run", **TINY, steps=2)
    with pytest.raises(jird.RequestError, match="deleted or replaced"):
        await first.train()
    assert await train.runs() == [second.info]


async def test_a_second_process_is_told_that_the_run_is_in_use(tmp_path):
    out = tmp_path / "a/run"
    script = f"""
import asyncio, sys
from jird import train
run = asyncio.run(train.start({TEXTS!a}, out=sys.argv[1], **{TINY}, steps=2))
print(asyncio.run(run.train(steps=1)).step, flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", script, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert int(other.stdout.readline()) == 1
        (link := tmp_path / "link").symlink_to(out)
        for call in (train.start(TEXTS, out=out, **TINY, steps=2), train.resume(link), train.remove(out)):
            with pytest.raises(jird.RequestError, match="in use in another tab or process"):
                await call
        other.kill()
    assert (await trained(TEXTS, out, **TINY, steps=2)).info.step == 2
    assert not list(out.glob(".*"))


async def test_one_call_at_a_time_writes_and_a_run_that_was_left_open_gives_way(store):
    starts = (train.start(TEXTS, out="run", **NOISY) for _ in range(2))
    first, refused = await asyncio.gather(*starts, return_exceptions=True)
    assert "is in use by another call" in str(refused)
    await first.train(steps=1)
    with pytest.raises(jird.RequestError, match="a run named run already"):
        await train.start(TEXTS, out="run", **NOISY, resume=False)
    second = await trained(TEXTS, "run", **NOISY)
    with pytest.raises(jird.RequestError, match="gone on elsewhere"):
        await first.train()
    assert await train.runs() == [second.info]
    assert (second.info.data, second.info.loss) == ("The data", second.history[-1].loss)


async def test_a_slow_step_on_the_cpu_is_dropped_at_any_op_and_taken_again(tmp_path, monkeypatch):
    for name, value in {"TIME_SLICE": 0, "PAUSE": 0, "SLICE_FLOPS": 1, "SLICE_TOKENS": 25}.items():
        monkeypatch.setattr(numpy_backend, name, value)
    monkeypatch.setattr(running, "PAUSE_SECONDS", -1)
    options = NOISY | {"steps": 3, "log_every": 3, "layers": 1, "sample_tokens": 0, "validation": 0}
    whole = await trained(TEXTS, tmp_path / "whole", **options)
    with closing(await train.start(TEXTS, out=tmp_path / "parts", **options)) as run:
        assert run.info.seconds_left > 0
        for attempt in range(1000):
            task = asyncio.ensure_future(run.train())
            for _ in range(1 + 23 * attempt):
                await asyncio.sleep(0)
            (task.cancel if attempt % 2 else run.pause)()
            await asyncio.wait([task])
            if not task.cancelled() and task.result().step == 3:
                break
    assert attempt > 10 and curve(run) == curve(whole)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts")}) == 1
    monkeypatch.undo()
    assert_close(curve(await trained(TEXTS, tmp_path / "unsliced", **options))[0][1], curve(whole)[0][1])


async def test_a_full_store_says_so_and_the_run_goes_on_once_there_is_room(store):
    with closing(await train.start(TEXTS, out="run", **NOISY)) as run:
        store.room = 0
        with pytest.raises(jird.SourceError, match="it is full"):
            await run.train()
        store.room = float("inf")
        assert (await run.train()).step == 12


async def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(tmp_path):
    with closing(await train.start(TEXTS, out=tmp_path, **TINY, steps=6, checkpoint_every=1)) as run:
        await run.train(steps=3)
    good = await logits(tmp_path)
    run = await train.resume(tmp_path, lr=1e25, clip=0)
    with pytest.raises(train.DivergedError, match="learning rate below"):
        await run.train()
    with pytest.raises(jird.RequestError, match="closed"):
        await run.train()
    assert np.array_equal(await logits(tmp_path), good)
    with closing(await train.resume(tmp_path, lr=run.info.advised_lr)) as run:
        assert (run.info.step, run.info.advised_lr) == (3, 0.003)
        assert (await run.train()).step == 6 and run.info.advised_lr is None


async def test_cancelling_and_closing(tmp_path):
    run = await train.start(TEXTS, out=tmp_path, **NOISY)
    task = asyncio.ensure_future(run.train(on_metrics=lambda _: task.cancel()))
    await asyncio.sleep(0)
    with pytest.raises(jird.RequestError, match="training already"):
        await run.train()
    await asyncio.wait([task])
    assert task.cancelled()
    with pytest.raises(jird.RequestError, match="closed"):
        await run.train(on_metrics=lambda _: run.close())
    with closing(await train.resume(tmp_path)) as run:
        assert (run.info.step, run.info.saved_step) == (8, None)
        assert (await run.train(steps=0)).saved_step == 8


async def test_a_run_on_the_gpu_follows_numpy_and_survives_a_lost_device(tmp_path):
    options = TINY | {"layers": 1, "width": 32, "context": 16, "vocab": 288}
    options |= {"steps": 6, "log_every": 3, "checkpoint_every": 2, "sample_tokens": 4}
    cpu = await trained(TEXTS, tmp_path / "cpu", **options)
    with closing(await train.start(TEXTS, out=tmp_path / "gpu", **options | {"device": "gpu"})) as run:
        first = run._trainer.backend
        await run.train(on_metrics=lambda _: run._trainer.backend is first and first.gpu.device.destroy())
        assert run._trainer.backend is not first
    assert [each.sample for each in run.history] == [each.sample for each in cpu.history]
    assert_close([each[:3] for each in curve(run)], [each[:3] for each in curve(cpu)], 1e-3)
    assert_close(await logits(tmp_path / "gpu"), await logits(tmp_path / "cpu"), 1e-2)


async def test_a_run_that_would_not_fit_recomputes(monkeypatch):
    usual = await train.estimate(size="medium", device="cpu")
    monkeypatch.setattr(host, "memory_budget", lambda on_gpu: usual.memory_bytes - 1)
    lean = await train.estimate(size="medium", device="cpu")
    assert lean.options.recompute and not usual.options.recompute and lean.memory_bytes < usual.memory_bytes


async def test_nothing_of_a_users_is_overwritten_or_deleted(base, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    await trained(TEXTS, tmp_path, **TINY, steps=1)
    for out, data, changes in [(base, TEXTS, {}), (tmp_path, TEXTS[1:], {}), (tmp_path, TEXTS, {"lr": 0.5})]:
        with pytest.raises(jird.RequestError, match="already holds"):
            await train.start(data, out=out, **TINY, steps=1, **changes)
    with pytest.raises(jird.RequestError, match="steps cannot change"):
        await train.resume(tmp_path, steps=5)
    for folder in (tmp_path, base):
        await train.remove(folder)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"] and (base / "config.json").exists()


async def test_a_model_in_the_folder_of_a_run_that_saved_none_is_the_users(base, tmp_path):
    (await train.start(TEXTS, out=tmp_path, **TINY)).close()
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    with pytest.raises(jird.RequestError, match="already holds"):
        await train.start(TEXTS, out=tmp_path, **TINY)
    await train.remove(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in base.iterdir()}


@pytest.mark.parametrize("out", [".", "~draft"])
async def test_a_run_inside_its_data_is_not_read_as_data(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.txt").write_text(TEXTS[0]["text"], encoding="utf-8")
    await trained(".", out, **TINY, steps=1)
    with closing(await train.start(".", out=out, **TINY, steps=1)) as run:
        assert run.info.step == 1


async def test_a_saved_model_is_not_started_over_when_its_checkpoint_is_gone(tmp_path):
    await trained(TEXTS, tmp_path, **TINY, steps=1)
    shutil.rmtree(tmp_path / "jird-checkpoint-1")
    with pytest.raises(jird.RequestError, match="was deleted"):
        await train.resume(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "no option epochs"),
        ({"steps": 0}, "steps must be a whole number from 1"),
        ({"lr": float("nan")}, "lr must be a number"),
        ({"arch": "gpt"}, "arch must be one of"),
        ({"width": 30, "heads": 2}, "twice the heads"),
        ({"lora": 4}, "lora is for fine-tuning"),
        ({"base": "a/b"}, "for a model made from scratch"),
        ({"base": ""}, "empty name"),
        ({"vocab": 100}, "too small"),
        ({"width": 4096, "heads": 32}, "needs .* GB, and 1.00 GB is available"),
    ],
)
async def test_wrong_options_are_refused_and_write_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(host, "memory_limit", lambda on_gpu: 10**9)
    with pytest.raises(jird.JirdError, match=message):
        await train.start(TEXTS, out=tmp_path, **TINY | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["", "a\0b", Path("a\0b"), None])
async def test_a_name_that_no_folder_can_have_is_refused(out):
    with pytest.raises(jird.RequestError, match="A run is named by"):
        await train.start(TEXTS, out=out, **TINY)


@pytest.mark.full
async def test_the_default_recipe_beats_pytorchs_defaults(tmp_path):
    """PyTorch trains the same architecture on the same batches, from its own first weights, with AdamW."""
    book, ours, theirs = Path(__file__).parents[2] / "web/page/static/extras/samples/moby-dick.txt", [], []
    options = {"size": "tiny", "vocab": 400, "batch": 8, "steps": 300, "sample_tokens": 0, "device": "cpu"}
    for seed in range(3):
        run = await trained(book, tmp_path / str(seed), seed=seed, **options)
        ours.append(run.history[-1].validation_loss)
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_pretrained(run.info.source)
        for module in reversed(list(model.modules())):  # the embedding last, as the head shares it
            getattr(module, "reset_parameters", lambda: None)()
            if "Norm" in type(module).__name__:
                torch.nn.init.ones_(module.weight)
        optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
        for step in range(300):
            optimiser.zero_grad()
            torch_score(model, *run._batches[step])[0].backward()
            optimiser.step()
        theirs.append(torch_score(model, *run._validation)[0].item())
    print(ours, theirs)
    assert np.mean(ours) < np.mean(theirs) - 0.3
