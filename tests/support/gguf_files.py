"""GGUF files, written by the `gguf` package in the way of llama.cpp's converter."""

import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from checkpoints import LLAMA3_ROPE, save_tiny
from gguf_converter import add_settings, architecture, convert, named
from repacking import Case

# Where the blocks that `gguf` cannot make have their f16 factors, and sizes for those. Some are subnormal.
FACTORS = {
    Type.Q2_K: (80, [3e-3, 4.5e-3]),
    Type.Q3_K: (108, [1e-3]),
    Type.Q4_K: (0, [1.5e-4, 1.2e-3]),
    Type.Q5_K: (0, [8e-5, 1.3e-3]),
    Type.Q6_K: (208, [4e-5]),
    Type.IQ4_NL: (0, [7e-4]),
    Type.IQ4_XS: (0, [4e-5]),
}
# An odd number of runs and of blocks, so that rows end in padding and blocks straddle words.
WIDE = {"hidden_size": 256, "intermediate_size": 96, "num_attention_heads": 4, "head_dim": 24}
WIDE |= {"num_key_value_heads": 2}
LINEAR_ROPE = {"rope_type": "linear", "factor": 3.0, "rope_theta": 700.0}
# For each: the types of its matrices, the settings of its model, and the dtype that it should report.
FILES = {
    # Siblings of each kind that llama-quantize makes: nested with nested, and a pair with a centred scale.
    "llama-mixed": (
        {"0.attn_v": "Q6_K", "1.attn_v": "Q8_0", "1.attn_q": "Q5_1", "1.attn_k": "Q5_1", "token_embd": "Q6_K"}
        | {
            "0.attn_output": "Q5_0",
            "1.attn_output": "Q4_1",
            "ffn_down": "Q4_0",
            "1.ffn_up": "Q5_K",
            "": "Q4_K",
        },
        {"rope_parameters": LLAMA3_ROPE},
        "q4",
    ),
    # Codes of 2 and 3 bits and a codebook: alone, and beside the siblings that llama-quantize gives them.
    "llama-narrow": (
        {"0.attn_v": "Q3_K", "0.attn_q": "Q2_K", "0.attn_k": "Q2_K", "1.attn_v": "Q5_K", "ffn_down": "IQ4_NL"}
        | {"0.ffn_gate": "Q2_K", "0.ffn_up": "Q2_K", "token_embd": "Q3_K", "attn_output": "IQ4_NL"}
        | {"2.attn_v": "Q5_0", "2.attn_q": "IQ4_NL", "2.attn_k": "IQ4_NL", "": "IQ4_XS"},
        {"num_hidden_layers": 3},
        "q4",
    ),
    "llama-floats": (
        {"attn_q": "F16", "attn_k": "BF16", "attn_v": "F32", "": "F16"},
        {
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            "rope_parameters": LINEAR_ROPE,
        },
        "f32",
    ),
    "qwen2": ({"0.attn_v": "Q4_0", "1.attn_v": "Q5_0", "": "Q8_0"}, {"family": "qwen2"}, "q8"),
    "qwen3": (
        {"attn_v": "Q6_K", "attn_output": "Q5_0", "": "Q5_K"},
        {"family": "qwen3", "intermediate_size": 768, "num_hidden_layers": 1},
        "q5",
    ),
}


def quantise(values, kind):
    if kind not in FACTORS:
        return gguf.quantize(values, kind)
    rng = np.random.default_rng(values.shape)
    size, nbytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (values.size // size, nbytes), np.uint8)
    start, sizes = FACTORS[kind]
    factors = (rng.uniform(0.2, 2, (len(blocks), 1)) * sizes).astype(np.float16).view(np.uint8)
    blocks[:, start : start + factors.shape[1]] = factors
    return blocks.reshape(*values.shape[:-1], -1)


def add_vocabulary(writer, document, size, pre):
    """From a tokenizer.json. Without `pre` it is SentencePiece's, whose scores fall with the id."""
    entries = {token: (text, gguf.TokenType.NORMAL) for text, token in document["model"]["vocab"].items()}
    if not pre:
        entries |= {
            token: (text, gguf.TokenType.BYTE) for token, (text, _) in entries.items() if text[:3] == "<0x"
        }
    for added in document["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = added["content"], kind
    listed = [entries.get(token, (f"[PAD{token}]", gguf.TokenType.UNUSED)) for token in range(size)]
    writer.add_tokenizer_model("gpt2" if pre else "llama")
    writer.add_tokenizer_pre(pre or "default")
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    if pre:
        merges = [
            merge if isinstance(merge, str) else " ".join(merge) for merge in document["model"]["merges"]
        ]
        writer.add_token_merges(merges)
    else:  # runs of spaces are merged last
        writer.add_token_scores(
            [-float(i) if text.strip("▁") else -1e9 for i, (text, _) in enumerate(listed)]
        )


def write(path, folder, model, kind_of, pre="gpt-2", edit=None):
    """Converts the model that was saved in a folder. `kind_of` gives the type of a matrix from its name."""
    writer = gguf.GGUFWriter(path, architecture(model.config))
    add_settings(writer, model)
    document = json.loads((folder / "tokenizer.json").read_text())
    if not document["model"]["merges"]:  # the writer drops an empty list
        document["model"]["vocab"] |= {"<|im_start|>": 256, "<|im_end|>": 257, "ĊĊ": 258}
        document["model"]["merges"] = ["Ċ Ċ"]
    add_vocabulary(writer, document, model.config.vocab_size, pre)
    gguf.SpecialVocab(folder).add_to_gguf(writer, quiet=True)

    for name, theirs, parameter in named(model):
        values = convert(model.config, name, parameter.detach().numpy())
        is_matrix = values.ndim >= 2 and not theirs.endswith((".conv.weight", "conv1d.weight", "_inp.weight"))
        kind = Type[kind_of(theirs.removesuffix(".weight"))] if is_matrix else Type.F32
        writer.add_tensor(theirs, quantise(values, kind), raw_dtype=kind)
    if edit:
        edit(writer)
    finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_back(path, model):
    """Gives the model's matrices the values that `gguf` finds in a file. Vectors are exact there."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, theirs, parameter in named(model):
        if parameter.ndim >= 2:
            values = np.empty(parameter.numel(), np.float32)
            places = convert(
                model.config, name, np.arange(len(values), dtype=np.int32).reshape(parameter.shape)
            )
            values[places] = gguf.dequantize(tensors[theirs].data, tensors[theirs].tensor_type)
            parameter.copy_(torch.from_numpy(values).view(parameter.shape))
    return Case(path, model)


def tiny_gguf(path, kinds, edit=None, wide=True, **settings):
    """`kinds` maps the ends of matrices' names to types. The first that fits counts, and "" fits all.

    Returns a Case, or just the path if `edit` has had its way with the writer.
    """
    with tempfile.TemporaryDirectory() as folder:
        model = save_tiny(folder, **WIDE | settings if wide else settings)
        for parameter in model.parameters():
            if parameter.ndim == 2:
                parameter.data *= 0.4  # which suits the width
                parameter.data[5:6] *= 2e-3  # and this makes subnormal scales
        kind_of = lambda name: next(kind for end, kind in kinds.items() if name.endswith(end))  # noqa: E731
        write(path, Path(folder), model, kind_of, edit=edit)
    return path if edit else read_back(path, model)


def split(whole, stem, tensors=5):
    """As the `gguf` package writes the parts of a file."""
    reader = gguf.GGUFReader(whole)
    writer = gguf.GGUFWriter(stem.with_name(f"{stem.name}.gguf"), "llama", split_max_tensors=tensors)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)
    return sorted(stem.parent.glob(f"{stem.name}-*.gguf"))
