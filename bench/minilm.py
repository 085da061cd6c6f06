"""all-MiniLM-L6-v2 with random weights, in one folder that both Jird and Transformers.js load.

The ONNX graph is the one that Transformers.js's users get. It is packed without its weights, and
`python minilm.py FOLDER` fills it.
"""

import shutil
import sys
from pathlib import Path

import kit
import numpy as np

SOURCE, PACKED = "Xenova/all-MiniLM-L6-v2", kit.ROOT / ".build/minilm"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")


def pack() -> None:
    if (PACKED / "graph.onnx").exists():
        return
    import onnx
    from huggingface_hub import hf_hub_download

    PACKED.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        shutil.copyfile(hf_hub_download(SOURCE, name), PACKED / name)
    model = onnx.load(hf_hub_download(SOURCE, "onnx/model.onnx"))
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.ClearField("raw_data")
    onnx.save(model, PACKED / "graph.onnx")


def make(folder: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from safetensors.numpy import save_file

    shutil.copytree(PACKED, folder)
    model, random, tensors = onnx.load(folder / "graph.onnx"), np.random.default_rng(0), {}
    # A matrix has lost its name, and is transposed. Its MatMul is named after the module.
    modules = {node.input[1]: node.name for node in model.graph.node if node.op_type == "MatMul"}
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = random.normal(tensor.name.endswith("Norm.weight"), 0.05, tensor.dims).astype(np.float32)
            tensor.raw_data = values.tobytes()
            if module := modules.get(tensor.name):
                tensors[module[1:].replace("/", ".").replace("MatMul", "weight")] = values.T.copy()
            else:
                tensors[tensor.name] = values
    save_file(tensors, folder / "model.safetensors")
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx/model.onnx")
    onnx.save(convert_float_to_float16(model, keep_io_types=True), folder / "onnx/model_fp16.onnx")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
