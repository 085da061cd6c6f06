"""Every family takes an adapter, whose gradients are PEFT's, and a whole fine-tune."""

from contextlib import closing

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import jird
from checkpoints import WRAPPERS, save_tiny
from jird import train
from jird.train.base import BaseModel
from jird.train.settings import Settings
from jird.train.target import TrainingTarget
from jird.weights.sources import open_source
from training_cases import CHATS, assert_close, logits, torch_logits, trained
from training_oracle import batches, full, torch_score

FAMILIES = ["gpt2", "lfm2", "qwen3_5_text", "gemma4_text"]
OTHERS = ["qwen3_5", "gemma4", "gemma3", "smollm3", "mistral", "phi3"]
QUICK = {"device": "cpu", "steps": 3, "log_every": 3, "lr": 0.01, "sample_tokens": 4}
pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


def opened(folder, family):
    auto = (
        transformers.AutoModelForImageTextToText if family in WRAPPERS else transformers.AutoModelForCausalLM
    )
    return auto.from_pretrained(folder, dtype=torch.float32).eval()


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        *((family, "numpy", {"recompute": True}) for family in FAMILIES),
        *(full(family, "numpy", {}) for family in FAMILIES),
        *(full(family, "gpu", {"recompute": True}) for family in FAMILIES),
        *(full(family, "software", {"mixed_precision": True}) for family in FAMILIES),
    ],
    ids=str,
)
async def test_each_gradient_of_an_adapter_is_pefts(tmp_path, open_backend, family, kind, options):
    model, backend = save_tiny(tmp_path, family), open_backend(kind)
    sizes = {"batch": 2, "context": 35, "steps": 1, "clip": 0}  # beyond Gemma's window
    settings = Settings.of({"base": tmp_path, "lora": 3, "dtype": "f32"} | sizes | options)
    target = TrainingTarget(await BaseModel.open(open_source(tmp_path)), settings, backend)
    await target.load(backend, lambda progress: None)
    torch.manual_seed(1)
    config = peft.LoraConfig(
        r=3, lora_alpha=6, target_modules=list(target.adapter.factors), init_lora_weights=False
    )
    model = peft.get_peft_model(model, config).eval()
    factors = {
        name.replace(".default", ""): each for name, each in model.named_parameters() if each.requires_grad
    }
    assert set(factors) == set(target.trainer.trained)
    for name, factor in factors.items():
        target.trainer.write(name, factor.data.mul_(0.3).numpy())

    (batch,) = batches(settings.hparams)
    for _ in range(8):  # A step that overflows f16 only halves the loss scale.
        await target.trainer.step(*batch)
        if not (metrics := (await target.trainer.metrics())[0]).skipped:
            break
    loss, _ = torch_score(model, *batch)
    loss.backward()
    within = 2e-2 if "mixed_precision" in options else 2e-4
    assert metrics.loss == pytest.approx(loss.item(), abs=within)
    for name, factor in factors.items():
        gradient = await target.trainer.read(f"{name}.m") / (1 - settings.hparams.beta1)  # after a first step
        assert np.abs(gradient - factor.grad.numpy()).max() < within * factor.grad.abs().max(), name


@pytest.mark.parametrize("family", ["gemma4", *map(full, sorted({*FAMILIES, *OTHERS} - {"gemma4"}))])
async def test_an_adapter_trains_and_opens_in_peft(tmp_path, family):
    bare = save_tiny(base := tmp_path / "base", family)
    run = await trained(CHATS, tmp_path / "lora", base=base, lora=2, dropout=0.1, layer_drop=0.1, **QUICK)
    theirs = torch_logits(peft.PeftModel.from_pretrained(opened(base, family), run.info.source))
    assert np.abs(theirs - torch_logits(bare)).max() > 0.1
    assert_close(await logits(run.info.source), theirs)
    merged = await train.merge(run.info.source, out=tmp_path / "merged")
    assert_close(torch_logits(opened(merged, family)), theirs)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES + OTHERS)
async def test_a_whole_fine_tune_opens_in_transformers(tmp_path, family):
    save_tiny(base := tmp_path / "base", family)
    run = await trained(CHATS, tmp_path / "out", base=base, **QUICK | {"steps": 6, "lr": 0.003})
    assert run.history[-1].loss < run.history[0].loss
    assert_close(await logits(run.info.source), torch_logits(opened(run.info.source, family)))


async def test_peft_opens_an_adapter_of_gpt2s_first_files(tmp_path):
    save_tiny(base := tmp_path / "base", "gpt2")
    tensors = load_file(base / "model.safetensors")
    save_file(
        {name.removeprefix("transformer."): each for name, each in tensors.items()},
        base / "model.safetensors",
    )
    run = await trained(CHATS, tmp_path / "lora", base=base, lora=2, **QUICK)
    theirs = peft.PeftModel.from_pretrained(opened(base, "gpt2"), run.info.source)
    assert_close(await logits(run.info.source), torch_logits(theirs))


async def test_dropout_leaves_shared_keys_and_values_shared(tmp_path):
    save_tiny(tmp_path, "gemma4_text")

    async def projections(**options):
        with closing(
            await train.start(
                CHATS, out=tmp_path / str(len(options)), base=tmp_path, lora=1, **QUICK | options
            )
        ) as run:
            return sum(
                isinstance(node, jird.graph.Linear) for node in jird.graph.in_order(run._trainer.graphs.step)
            )

    assert await projections(dropout=0.1) == await projections()
