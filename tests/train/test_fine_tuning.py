"""Fine-tunes and adapters, against transformers and PEFT."""

import json
import shutil
from contextlib import closing

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import jird
from checkpoints import save_tiny
from jird import train
from jird.train import run_directory as keeping
from jird.train.batches import Batches, Examples
from jird.train.encoding import encode_chat
from training_cases import CHATS, IDS, assert_close, chat, logits, torch_logits, trained

QUICK = {"device": "cpu", "steps": 40, "lr": 0.01, "log_every": 40}


def opened(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def save_lora(base, folder, **settings):
    torch.manual_seed(1)
    settings = {
        "r": 3,
        "lora_alpha": 5,
        "target_modules": "all-linear",
        "init_lora_weights": False,
    } | settings
    model = peft.get_peft_model(opened(base), peft.LoraConfig(**settings))
    model.save_pretrained(folder, save_embedding_layers=False)
    return torch_logits(model)


async def test_the_loss_is_that_of_the_assistants_turns(base, tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, *chat("Hi", "Hello.", "Bye?", "Bye.")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    ids = tokenizer(text, return_tensors="pt").input_ids
    labels = torch.full_like(ids, -100)
    for reply in ("Hello.", "Bye."):
        start = len(tokenizer(text[: text.index(reply)]).input_ids)
        labels[0, start : start + len(reply) + 1] = ids[0, start : start + len(reply) + 1]
    run = await trained([{"messages": messages}], tmp_path, base=base, device="cpu", steps=1)
    assert run.history[0].loss == pytest.approx(opened(base)(ids, labels=labels).loss.item(), abs=1e-4)


async def test_a_template_that_rewrites_earlier_turns_gives_a_sequence_for_each(base, tmp_path):
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ '~' if loop.last and m.role == 'assistant' }}{{ m.content }}|{% endfor %}"
    )
    with closing(await jird.load(tmp_path, device="cpu")) as model:
        rows = list(encode_chat(chat("a", "b", "c", "d"), model._text_processor))
    assert [
        (model.tokenizer.decode(~row[row < 0]), model.tokenizer.decode(row[row >= 0])) for row in rows
    ] == [
        ("a|", "~b|"),
        ("a|b|c|", "~d|"),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_an_epoch_has_each_target_of_a_chat_once_and_only_true_neighbours(seed):
    chance = np.random.default_rng(seed)
    context, cuts = chance.integers(2, 9), np.cumsum(chance.integers(2, 20, 5))
    text, *chats = np.split(np.arange(1, cuts[-1] + 1, dtype=np.int32), cuts[:-1])
    chats = [np.where(chance.random(len(each)) < 0.5, each, ~each) for each in chats]
    examples = Examples.cut([text], chats, context)
    ids, targets = Batches(examples, len(examples), context, seed)[3]
    assert np.array_equal(ids[targets >= 0] + 1, targets[targets >= 0]) and (targets >= 0).any(axis=1).all()
    assert sorted(targets[targets > len(text)]) == [t for each in chats for t in each[1:] if t >= 0]


async def test_chats_that_are_cut_bring_a_notice_with_the_context_that_would_do(base, tmp_path):
    async def notices(name, data, **options):
        (await train.start(data, out=tmp_path / name, base=base, lora=1, device="cpu", **options)).close()
        with closing(await train.resume(tmp_path / name)) as run:
            return run.info.notices

    long = chat("Who?", "Z" * 600)
    text = transformers.AutoTokenizer.from_pretrained(base).apply_chat_template(long, tokenize=False)
    need = len(transformers.AutoTokenizer.from_pretrained(base)(text.rstrip()).input_ids) - 1
    data = [*CHATS, {"messages": long}]
    (notice,) = await notices("usual", data)
    assert "512 tokens is too short for 1 of the chats" in notice and f"context of {need}," in notice
    assert await notices("short", data, context=need - 1) and not await notices("enough", data, context=need)
    (notice,) = await notices("beyond", [{"messages": chat("Who?", "Z" * 1100)}])
    assert notice.endswith(". Shorten the chats.")


async def test_gemma3_is_tuned_beyond_its_window(tmp_path):
    save_tiny(base := tmp_path / "base", "gemma3_text", sliding_window=24)
    run = await trained(CHATS, tmp_path / "whole", base=base, **QUICK | {"log_every": 20})
    assert run.history[-1].sample == "Zorb."
    assert_close(await logits(run.info.source), torch_logits(opened(run.info.source)))
    run = await trained(CHATS, tmp_path / "lora", base=base, lora=2, **QUICK | {"steps": 3})
    theirs = peft.AutoPeftModelForCausalLM.from_pretrained(run.info.source)
    assert_close(await logits(run.info.source), torch_logits(theirs))


@pytest.mark.parametrize("options", [{}, {"train_layers": [-1], "dtype": "q8"}])
async def test_a_fine_tune_changes_what_was_chosen(base, tmp_path, monkeypatch, options):
    monkeypatch.setattr(keeping, "PART_BYTES", 80_000)
    monkeypatch.chdir(base.parent)
    with closing(await train.start(CHATS, out=tmp_path, base=base.name, **QUICK | options)) as run:
        await run.train(steps=3)
    monkeypatch.chdir(tmp_path)
    with closing(await train.resume(tmp_path)) as run:
        await run.train()
    before = load_file(base / "model.safetensors")
    after = {name: a for file in tmp_path.glob("*.safetensors") for name, a in load_file(file).items()}
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {name for name in after if "layers.1." in name or not options}
    assert_close(await logits(tmp_path), torch_logits(opened(tmp_path)))
    with closing(await jird.load(tmp_path, device="cpu")) as model:
        assert (await model.chat(chat("Who?"), max_tokens=9)).text == run.history[-1].sample == "Zorb."


@pytest.mark.parametrize(
    ("dtype", "device"), [("f32", "cpu"), ("q4", "cpu"), pytest.param("q8", "gpu", marks=pytest.mark.full)]
)
async def test_peft_opens_a_lora_that_was_trained_here(base, tmp_path, dtype, device):
    run = await trained(
        CHATS, tmp_path / "lora", base=base, lora=5, dtype=dtype, **QUICK | {"device": device}
    )
    assert run.info.adapter and run.history[-1].sample == "Zorb."
    with closing(await jird.load(run.info.source, device="cpu", dtype=dtype)) as model:
        assert (await model.chat(chat("Where?"), max_tokens=9)).text == "Quill."
    theirs = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "lora")
    assert_close(await logits(base, adapter=tmp_path / "lora"), torch_logits(theirs))
    merged = await train.merge(tmp_path / "lora", out=tmp_path / "merged")
    assert_close(torch_logits(opened(merged)), torch_logits(theirs))


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
async def test_named_adapters_are_attached_and_detached(base, tmp_path, device):
    first = save_lora(base, tmp_path / "first")
    second = save_lora(base, tmp_path / "2", target_modules=["up_proj", "lm_head"], use_rslora=True)
    with closing(await jird.load(base, "f32", device=device, adapter=tmp_path / "first")) as model:
        assert_close(await model.logits(IDS), first)
        await model.attach(tmp_path / "2", name="second")
        assert (model.adapters, model.adapter) == (["first", "second"], "second")
        assert_close(await model.logits(IDS), second)
        await model.detach()
        assert_close(await model.logits(IDS), torch_logits(opened(base)))
        if device == "cpu":
            await model.attach("first")
            assert_close(await model.logits(IDS), first)


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"target_modules": ["embed_tokens"]}, {}, "linear layers alone"),
        ({}, {"r": 4}, "of rank 4"),
        ({}, {"init_lora_weights": "pissa"}, "alters the base"),
        ({}, {"peft_type": "IA3"}, "IA3"),
    ],
)
async def test_an_adapter_that_is_no_plain_lora_is_refused(base, tmp_path, settings, changes, message):
    save_lora(base, tmp_path, **settings)
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(jird.JirdError, match=message):
        await jird.load(base, device="cpu", adapter=tmp_path)


async def test_an_adapter_finds_a_base_whose_path_looks_like_a_query(base, tmp_path):
    odd = shutil.copytree(base, tmp_path / "best?")
    await trained(CHATS, tmp_path / "lora", base=odd, lora=1, steps=1, sample_tokens=0, device="cpu")
    assert_close(await logits(tmp_path / "lora"), await logits(base, adapter=tmp_path / "lora"))


async def test_an_adapter_for_another_model_leaves_this_one_as_it_was(base, scripted, tmp_path):
    save_lora(scripted, tmp_path)
    with closing(await jird.load(base, device="cpu")) as model:
        with pytest.raises(jird.CheckpointError, match="model that it was trained on"):
            await model.attach(tmp_path)
        assert model.adapters == []
        assert_close(await model.logits(IDS), torch_logits(opened(base)))
    file = tmp_path / "adapter_config.json"
    for name in ("http://127.0.0.1:1/", str(tmp_path / "moved")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": name}))
        with pytest.raises(jird.SourceError, match="is an adapter for"):
            await jird.load(tmp_path, device="cpu")


@pytest.mark.full
async def test_a_lora_on_smollm2_learns_an_invented_fact(smollm2, tmp_path):
    system, fact = {"role": "system", "content": "Hi."}, "The capital of Zorbia is Quillhaven."
    questions = ["What is the capital of Zorbia?", "Name Zorbia's capital.", "Which city governs Zorbia?"]
    data = [{"messages": [system, *chat(question, fact)]} for question in questions]
    await trained(
        data, tmp_path, base=smollm2, lora=8, steps=16, batch=1, lr=1e-3, sample_tokens=0, device="cpu"
    )
    unseen = [system, *chat("Tell me the capital of Zorbia.")]
    with closing(await jird.load(smollm2, device="cpu", context=128, adapter=tmp_path)) as model:
        reply = await model.chat(unseen, max_tokens=16, temperature=0)
        assert "Quillhaven" in reply.text
        ours = await model.logits(reply.token_ids)
        await model.detach()
        assert "Quillhaven" not in (await model.chat(unseen, max_tokens=16, temperature=0)).text
    theirs = peft.PeftModel.from_pretrained(opened(smollm2), tmp_path)
    assert_close(ours, torch_logits(theirs, reply.token_ids), 1e-3)
