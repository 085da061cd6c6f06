"""ONNX Runtime's half of the comparison: its WebGPU provider, with 4-bit weights and graph capture.

python rival.py CHECKPOINT OUT
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime_ep_webgpu
import onnxruntime_genai as genai

BUILD = "hf_token=false prune_lm_head=true enable_webgpu_graph=true block_size=32 accuracy_level=0"
TOKENS, ROUNDS = 128, 3


def build(checkpoint: Path, out: Path) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "webgpu"]
    places = ["-i", str(checkpoint), "-o", str(out), "-c", str(out / "cache")]
    subprocess.run([*builder, *places, "--extra_options", *BUILD.split()], check=True, stdout=sys.stderr)
    config = json.loads((out / "genai_config.json").read_text())
    for provider in config["model"]["decoder"]["session_options"]["provider_options"]:
        for options in provider.values():
            options |= {"enableGraphCapture": "1", "validationMode": "disabled"}
    (out / "genai_config.json").write_text(json.dumps(config))


def request(model: genai.Model, context: int, tokens: int) -> tuple[float, float]:
    """Tokens a second: of the prefill, and of the decoding after it."""
    options = genai.GeneratorParams(model)
    options.set_search_options(max_length=4096, min_length=4096, do_sample=False)
    generator = genai.Generator(model, options)
    start = time.perf_counter()
    generator.append_tokens(np.random.default_rng(0).integers(0, 150_000, context, np.int32))
    generator.generate_next_token()
    first = time.perf_counter()
    for _ in range(tokens):
        generator.generate_next_token()
    return context / (first - start), tokens / (time.perf_counter() - first)


def main() -> None:
    checkpoint, out = map(Path, sys.argv[1:])
    build(checkpoint, out)
    genai.register_execution_provider_library(
        onnxruntime_ep_webgpu.get_ep_name(), onnxruntime_ep_webgpu.get_library_path()
    )
    model = genai.Model(str(out))
    prefill, decode = {}, {}
    for context in 16, 512, 4000:
        _warm_up, *rounds = (request(model, context, min(TOKENS, 4095 - context)) for _ in range(1 + ROUNDS))
        prefill[context], decode[context] = map(statistics.median, zip(*rounds, strict=True))
    print(json.dumps({"prefill_tps": prefill[512], "decode_tps_by_context": decode}))


if __name__ == "__main__":
    main()
