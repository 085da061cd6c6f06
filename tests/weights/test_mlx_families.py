"""The `mlx_lm.convert` copies of the families that test_mlx.py lacks, against mlx-lm's own logits."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.overrides import TorchFunctionMode

import jird
from checkpoints import save_tiny
from mlx_files import convert
from repacking import error

IDS = np.random.default_rng(0).integers(0, 263, 141).tolist()
# MLX quantises only multiples of 64. It rounds Gemma 3's sqrt(width) to bf16, which 8 survives.
SHAPE = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
WIDE = SHAPE | {"head_dim": 32, "intermediate_size": 128}
EXPERTS = {"intermediate_size": 128, "moe_intermediate_size": 64}
# (settings, and those that real files have and mlx-lm needs, but transformers no longer writes)
FAMILIES = {
    "qwen3_5": (
        WIDE
        | {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "tie_word_embeddings": True}
        | {"layer_types": ["linear_attention", "full_attention", "linear_attention"]},
        {"full_attention_interval": 2},
    ),
    "lfm2": (SHAPE | {"block_multiple_of": 64}, {"block_dim": 64}),
    "lfm2_moe": (SHAPE | EXPERTS, {}),
    "qwen3_moe": (WIDE | EXPERTS, {"rope_theta": 10000.0, "num_experts": 11}),
    "smollm3": (WIDE, {"rope_theta": 2e6}),
    "mistral": (WIDE | {"sliding_window": None}, {"rope_theta": 10000.0}),
    "phi3": (SHAPE | {"intermediate_size": 128}, {}),
    "gemma3_text": (WIDE, {"sliding_window_pattern": 2}),
    "gemma4": (
        WIDE | {"global_head_dim": 64, "hidden_size_per_layer_input": 64},
        {"global_head_dim": 64},
    ),
    "gpt2": ({"hidden_size": 64, "num_attention_heads": 2, "n_inner": 256}, {"n_ctx": 1024}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mlx")
    for family, (settings, published) in FAMILIES.items():
        save_tiny(folder := root / f"hf-{family}", family, **settings)
        config = json.loads((folder / "config.json").read_text())
        config["vocab_size"] = 263  # where mlx-lm looks for it in a wrapper
        config.get("text_config", config).update(published)
        (folder / "config.json").write_text(json.dumps(config))
    file = root / "hf-gpt2/model.safetensors"  # the real one has no prefix
    save_file({name.removeprefix("transformer."): value for name, value in load_file(file).items()}, file)
    # Qwen3.5 is initialised with small time steps. With random ones a head forgets at once, its output
    # can be near zero, and the norm after it magnifies rounding. The test in float64 has that checkpoint.
    shutil.copytree(root / "hf-qwen3_5", root / "hf-forgetful")
    file = root / "hf-qwen3_5/model.safetensors"
    save_file({name: x - 3 if name.endswith("dt_bias") else x for name, x in load_file(file).items()}, file)
    names = [*FAMILIES, "forgetful"]
    convert(*({"hf_path": root / f"hf-{each}", "mlx_path": root / each, "ids": IDS} for each in names))
    return root


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.full)])
@pytest.mark.full
async def test_logits_of_the_copy(root, family, device):
    model = await jird.load(root / family, dtype="f32", device=device)
    assert (model.info.dtype, model.info.notices) == ("q4", ())
    want = np.load(root / f"{family}.npz")["logits"]
    assert error(await model.logits(IDS), want) < 2e-5
    assert error(await model._decoder.logits(IDS, chunk=1), want) < 2e-5, "cached decode"


class Float64(TorchFunctionMode):
    """Keeps transformers from going back to f32 in its norms and in the delta rule."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widened(value):
            return torch.float64 if value is torch.float32 else value

        function = torch.Tensor.double if function is torch.Tensor.float else function
        return function(*map(widened, args), **{name: widened(x) for name, x in (kwargs or {}).items()})


@pytest.mark.full
async def test_an_ill_conditioned_hybrid_differs_from_float64_by_rounding_alone(root):
    """At its worst token MLX and PyTorch are off by 1.1e-5 in f32, and the kernels for codes by 2.4e-5.

    The kernels multiply codes as they are and apply a group's offset afterwards, which rounds about three
    times as much as multiplying floats does. A fault would not follow each token's own sensitivity.
    """
    model = transformers.AutoModelForImageTextToText.from_pretrained(root / "hf-forgetful").eval()
    with np.load(root / "forgetful.npz") as dequantised:
        for name, parameter in model.model.language_model.named_parameters():
            if parameter.ndim == 2:
                parameter.data = torch.tensor(dequantised[f"language_model.model.{name}"])
    model.save_pretrained(floats := shutil.copytree(root / "hf-forgetful", root / "floats"))
    weights = {name: value.clone() for name, value in model.double().state_dict().items()}

    def exact(noise):
        model.load_state_dict(
            {name: x * (1 + noise * (2 * torch.rand_like(x) - 1)) for name, x in weights.items()}
        )
        with torch.no_grad(), Float64():
            return model(torch.tensor([IDS])).logits[0].numpy()

    torch.manual_seed(0)
    want = exact(0)
    # How far each token's logits move if the weights are merely rounded to f32 once more.
    sensitivity = np.mean([np.abs(exact(2**-24) - want).max(axis=1) for _ in range(8)], axis=0)

    assert error(await (await jird.load(floats, dtype="f32", device="gpu")).logits(IDS), want) < 2e-5
    codes = await jird.load(root / "forgetful", dtype="f32", device="gpu")
    for chunk in (0, 1):
        got = await codes._decoder.logits(IDS, chunk)
        assert (np.abs(got - want).max(axis=1) < 32 * sensitivity).all()
