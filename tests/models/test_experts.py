"""Mixtures of experts in each form that people download. test_families.py has the published floats."""

import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file

import jird
from checkpoints import save_tiny
from gptq_files import AWQ, GPTQ, awq_module, edit_config, gptq_module, replace_tensors
from jird.compiler import Tuning
from jird.weights import pieces
from repacking import IDS, Case, check_logits, error, held

ALIGNED = {"hidden_size": 96, "head_dim": 32, "moe_intermediate_size": 64, "num_experts": 5}
DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.full)]
EXPERT = "model.layers.0.mlp.experts.{}.up_proj.weight"


@pytest.fixture
def small_pieces(monkeypatch):
    """Both pieces and shards end within experts."""
    usual = Tuning.of
    monkeypatch.setattr(pieces, "PIECE_BYTES", 3000)
    monkeypatch.setattr(Tuning, "of", lambda adapter: replace(usual(adapter), binding_bytes=20_000))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_moe", {"mlp_only_layers": [], "decoder_sparse_step": 2}),
        ("lfm2_moe", {"use_expert_bias": False, "norm_topk_prob": False, "num_dense_layers": 0}),
    ],
)
async def test_gate_and_up_saved_as_one_tensor(tmp_path, family, settings):
    reference = save_tiny(tmp_path, family, **settings)
    reference.save_pretrained(tmp_path / "fused", save_original_format=False)
    replace_tensors(tmp_path, tensors := load_file(tmp_path / "fused/model.safetensors"))
    assert any(name.endswith("gate_up_proj") for name in tensors)
    await check_logits(Case(tmp_path, reference), "cpu", "f32")


def quantised_experts(folder, settings):
    """A checkpoint whose experts are random codes, and the transformers model with their values."""
    save_tiny(folder, "qwen3_moe", torch.float16, **ALIGNED)
    floats, codes = (load_file(folder / "model.safetensors") for _ in range(2))
    for name in [name for name in floats if ".experts." in name]:
        linear = torch.nn.Linear(*codes.pop(name).shape[::-1], bias=False)
        if settings["quant_method"] == "awq":
            parts, matrix = awq_module(linear, 32, torch.float16)
        else:
            parts, matrix = gptq_module(linear, 4, 32, torch.float16, 0 if settings["desc_act"] else None, 1)
        floats[name] = matrix.contiguous()
        codes |= {name.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
    replace_tensors(twin := shutil.copytree(folder, folder / "floats"), floats)
    replace_tensors(folder, codes)
    edit_config(folder, quantization_config=settings)
    return Case(folder, transformers.AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32).eval())


@pytest.mark.parametrize("settings", [GPTQ, pytest.param(AWQ, marks=pytest.mark.full)], ids=["gptq", "awq"])
@pytest.mark.parametrize("device", DEVICES)
async def test_experts_that_are_quantised_by_column(tmp_path, settings, device, small_pieces):
    case = quantised_experts(tmp_path, settings)
    model = await jird.load(tmp_path, dtype="f32", device=device, context=32)
    assert (model.info.dtype, model.info.notices) == ("q4", ())
    assert error(await model.logits(IDS), case.logits()) < 2e-5


@pytest.mark.parametrize("dtype", ["q8", "q4"])
@pytest.mark.full
async def test_experts_that_are_quantised_while_they_load(tmp_path, dtype, gpu_kernels, small_pieces):
    """transformers gets the values that the GPU holds, so only the f16 cache is left to differ."""
    reference = save_tiny(tmp_path, "qwen3_moe")
    model = await jird.load(tmp_path, dtype=dtype, device="gpu", context=32)
    values = {name: torch.tensor(x) for name, x in (await held(model._decoder.backend)).items()}
    for name, parameter in reference.state_dict().items():
        if name.endswith("gate_up_proj"):
            halves = (values[f"{name.replace('gate_up', part)}.weight"] for part in ("gate", "up"))
            value = torch.cat([half.view(len(parameter), -1, half.shape[1]) for half in halves], dim=1)
        else:
            value = values[name.removesuffix(".weight") + ".weight"].view(parameter.shape)
        limit = 1e-3 if name.endswith(".gate.weight") else {"q8": 0.01, "q4": 0.1}[dtype]
        assert (value - parameter).norm() < limit * parameter.norm(), name
        parameter.copy_(value)
    want = Case(tmp_path, reference).logits()
    assert error(await model.logits(IDS), want) < 5e-3
    assert error(await model._decoder.logits(IDS, chunk=1), want) < 5e-3


async def test_act_order_is_refused(tmp_path):
    quantised_experts(tmp_path, GPTQ | {"desc_act": True})
    with pytest.raises(jird.UnsupportedError, match=r"experts\.0\..* is in act-order.*desc_act off"):
        await jird.load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({EXPERT.format(4): None}, {}, "but not that tensor of expert 4"),
        ({EXPERT.format(10): None}, {}, r"\[10, 37, 54\], but the config requires \[11, 37, 54\]"),
        ({EXPERT.format(3): torch.zeros(37, 54).half()}, {}, r"experts\.3\.up_proj.* another shape or type"),
        ({}, {"num_experts_per_tok": 12}, "num_experts_per_tok must be a whole number from 1 to 11"),
        ({}, {"mlp_only_layers": 1}, "mlp_only_layers must be a list"),
    ],
)
async def test_a_wrong_checkpoint_is_named(tmp_path, tensors, settings, message):
    save_tiny(tmp_path, "qwen3_moe")
    replace_tensors(tmp_path, load_file(tmp_path / "model.safetensors") | tensors)
    edit_config(tmp_path, **settings)
    with pytest.raises(jird.JirdError, match=message):
        await jird.load(tmp_path, device="cpu")
