"""The real-time factors of full-size speech models with random weights, in Pyodide on Chrome's Dawn.

It needs PyTorch, transformers, and the kit that `compare.py --pack` leaves. The kernels of sound and the
listeners' logits are checked before anything is timed. Each result is a line of JSON.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import checkpoint
import files
import kit
import numpy as np
import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).resolve().parent
IDS = [1, 70, 9, 200, 31, 5]


def sides(**sizes: int) -> dict[str, int]:
    return {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}


def whisper(width: int, layers: int) -> dict[str, Any]:
    sizes = sides(layers=layers, attention_heads=width // 64, ffn_dim=4 * width)
    return {"model_type": "whisper", "d_model": width, "eos_token_id": 50257, **sizes}


def moonshine(width: int, layers: int, turned: float) -> dict[str, Any]:
    sizes = sides(num_hidden_layers=layers) | {"hidden_size": width, "intermediate_size": 4 * width}
    return {"model_type": "moonshine", "partial_rotary_factor": turned, **sizes}


KANI = checkpoint.SHAPES["lfm2-350m"] | {"vocab_size": 80538, "audio_tokens_start": 64410}
SHAPES = {
    "whisper-tiny": whisper(384, 4),
    "whisper-base": whisper(512, 6),
    "whisper-small": whisper(768, 12),
    "moonshine-tiny": moonshine(288, 6, 0.9),
    "moonshine-base": moonshine(416, 8, 0.62),
    "kani": KANI,
    # To try the benchmark out without a GPU
    "toy-moonshine": moonshine(32, 1, 0.5) | {"vocab_size": 300},
    "toy-kani": KANI
    | {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "full_attn_idxs": [2]},
}


def make_listener(config: Any, folder: Path) -> None:
    """With the logits that PyTorch gets for 30 s of noise."""
    model = transformers.AutoModelForSpeechSeq2Seq.from_config(config).eval()
    for parameter in model.parameters():
        parameter.copy_(
            parameter.half() if parameter.ndim > 1 else parameter + torch.randn_like(parameter) / 9
        )
    model.save_pretrained(folder)
    markers = {
        "no_timestamps_token_id": 50363,
        "task_to_id": {"transcribe": 50359},
        "lang_to_id": {"<|en|>": 50259},
    }
    (folder / "generation_config.json").write_text(json.dumps(markers))
    heard = samples = torch.randn(1, 480_000) / 9
    if config.model_type == "whisper":
        extractor = transformers.WhisperFeatureExtractor()
        heard = extractor(samples.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    logits = model(heard, decoder_input_ids=torch.tensor([IDS])).logits[0]
    np.savez(folder / "reference.npz", samples=samples[0], ids=IDS, logits=logits)


def make_voice(config: Any, folder: Path) -> None:
    tensors = transformers.Lfm2Model(config).state_dict(prefix="model.")
    for layer in (i for i, kind in enumerate(config.layer_types) if kind != "conv"):
        tensors[f"model.learnable_rope_layers.{layer}.alpha_weight"] = torch.randn(())
    config.save_pretrained(folder)
    save_file({name: values.bfloat16() for name, values in tensors.items()}, folder / "model.safetensors")
    make_codec(folder / "codec", *((864, [7, 7, 6, 3, 2]) if config.hidden_size == 1024 else (8, [2])))


def make_codec(folder: Path, width: int, rates: list[int]) -> None:
    tensors = {}

    def convolution(name: str, outputs: int, *shape: int) -> None:
        tensors[f"{name}.conv.bias"] = torch.randn(outputs) / 99
        tensors[f"{name}.conv.parametrizations.weight.original0"] = torch.rand(shape[0], 1, 1)
        tensors[f"{name}.conv.parametrizations.weight.original1"] = torch.randn(shape)

    def activation(name: str) -> None:
        tensors[f"{name}.activation.snake_act.alpha"] = torch.rand(1, width // 2, 1) + 0.5

    convolution("pre_conv", width, width, 16, 7)
    for stage, rate in enumerate(rates):
        activation(f"activations.{stage}")
        convolution(f"up_sample_conv_layers.{stage}", width // 2, width, 1, 2 * rate)
        width //= 2
        for branch, block, half in np.ndindex(3, 3, 2):
            name = f"res_layers.{stage}.res_blocks.{branch}.res_blocks.{block}.{('input', 'skip')[half]}"
            activation(f"{name}_activation")
            convolution(f"{name}_conv", width, width, width, (3, 7, 11)[branch])
    activation("post_activation")
    convolution("post_conv", 1, 1, width, 3)
    folder.mkdir()
    save_file(
        {f"audio_decoder.{name}": values for name, values in tensors.items()}, folder / "model.safetensors"
    )


def main(work: Path, shapes: list[str]) -> None:
    kit.unpack(work)
    address, jird = (
        files.serve(work),
        [work / "node", HERE / "pyodide.mjs", work, HERE / "speech_in_pyodide.py"],
    )
    torch.manual_seed(0)
    for shape in shapes:
        config = transformers.AutoConfig.for_model(**SHAPES[shape])
        (make_voice if config.model_type == "lfm2" else make_listener)(config, work / shape)
        shutil.copytree(work / "tokenizer", work / shape, dirs_exist_ok=True)
    subprocess.run([*jird, address, *shapes], check=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, torch.no_grad():
        main(Path(scratch), sys.argv[1:] or [shape for shape in SHAPES if not shape.startswith("toy")])
