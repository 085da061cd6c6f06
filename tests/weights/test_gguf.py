"""Tiny GGUF files against the `gguf` package, and transformers on the values that it reads."""

import gguf
import numpy as np
import pytest

import jird
from gguf_files import FILES, tiny_gguf
from jird.compiler import FusedWeight, Tuning
from kernel_cases import lowered
from repacking import check_logits, check_repacking, open_checkpoint, trace


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    return {
        name: tiny_gguf(folder / f"{name}.gguf", kinds, **more) for name, (kinds, more, _) in FILES.items()
    }


def small(folder, edit=lambda writer: None):
    return tiny_gguf(folder / "A model.GGUF", {"": "Q8_0"}, edit, hidden_size=32, num_hidden_layers=1)


@pytest.mark.parametrize("name", FILES)
async def test_repacking(cases, name, gpu):
    await check_repacking(cases[name], gpu, limit=15_000)


@pytest.mark.parametrize("name", FILES)
async def test_logits_on_numpy(cases, name):
    await check_logits(cases[name], "cpu", FILES[name][2])


@pytest.mark.full
@pytest.mark.parametrize("name", FILES)
async def test_logits_on_the_gpu(cases, name):
    await check_logits(cases[name], "gpu", FILES[name][2])


async def test_mixed_siblings_cost_no_dispatch(cases, tmp_path):
    plain = tiny_gguf(tmp_path / "plain.gguf", {"": "Q8_0"})
    mixed = tiny_gguf(tmp_path / "mixed.gguf", {"0.attn_v": "Q6_K", "attn_q": "Q4_K", "": "Q4_0"})
    counts = [len(lowered((await trace(case.source))[3], Tuning())) for case in (plain, mixed)]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("kind", "ratio"),
    [
        ("Q4_0", 1),
        ("Q4_1", 1),
        ("Q8_0", 1),
        ("Q4_K", 1.06),
        ("Q5_0", 1),
        ("Q5_1", 1),
        ("Q5_K", 1.05),
        ("Q6_K", 1.11),
        ("Q2_K", 1.24),
        ("Q3_K", 1.24),
        ("IQ4_NL", 1),
        ("IQ4_XS", 1.12),
    ],
)
async def test_gpu_bytes_stay_near_the_files(tmp_path, kind, ratio):
    shape = {"hidden_size": 1024, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
    _, tensors, weights, _ = await trace(tiny_gguf(tmp_path / "m.gguf", {"": kind}, **shape).source)
    name = "model.embed_tokens.weight"
    assert FusedWeight((weights.taken[name],)).whole().nbytes <= ratio * (
        tensors[name].stop - tensors[name].start
    )


async def test_chat_uses_the_files_template_stops_and_sampling(tmp_path):
    def edit(writer):
        writer.add_eot_token_id(7)
        writer.add_eom_token_id(8)
        writer.add_eos_token_id(9)  # <|im_end|> is then known by its spelling alone
        writer.add_sampling_temp(0.5)
        writer.add_sampling_top_k(3)

    path = small(tmp_path, edit)
    generation = await (await open_checkpoint(path)).read_json("generation_config.json")
    assert generation == {"eos_token_id": [7, 8, 9, 257], "do_sample": True, "temperature": 0.5, "top_k": 3}
    model = await jird.load(path, device="cpu")
    reply = await model.chat([{"role": "user", "content": "Hi"}], max_tokens=1)
    assert reply.usage.prompt_tokens == len("user\nHi\nassistant\n") + 3
    assert model.tokenizer.decode([262, 257]) == "<|im_end|>"


def without(name):
    return lambda writer: writer.kv_data[0].pop(name, None) or writer.tensors[0].pop(name)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda w: w.add_string("general.architecture", "mamba"),
            "GGUF is a 'mamba' model, which Jird does not read",
        ),
        (lambda w: w.add_string("general.architecture", "clip"), "is a vision encoder"),
        (lambda w: w.add_type("adapter"), "general.type to 'adapter'"),
        (lambda w: w.add_uint16("split.count", 513), "split.count must be a whole number from 0 to 512"),
        (lambda w: w.add_expert_count(8), "llama.expert_count to 8"),
        (lambda w: w.add_rope_scaling_yarn_log_mul(0.5), "llama.rope.scaling.yarn_log_multiplier to 0.5"),
        (lambda w: w.add_rope_dimension_count(12), "llama.rope.dimension_count to 12"),
        (lambda w: w.add_head_count([4, 4]), "llama.attention.head_count must be a positive whole number"),
        (lambda w: w.add_array("llama.expert_count", [1, 2]), "llama.expert_count"),
        (lambda w: w.add_tokenizer_pre("bloom"), "tokenizer.ggml.pre to 'bloom'"),
        (lambda w: w.add_tokenizer_model("t5"), "tokenizer.ggml.model to 't5'"),
        (lambda w: w.add_eos_token_id(263), "eos_token_id must be the id of a token"),
        (lambda w: w.add_token_types([1, 1]), "token_type must be a list with a number for each token"),
        (lambda w: w.add_token_merges(["no such"]), "merge|no"),
        (lambda w: w.add_tensor("blk.0.ssm_a", np.zeros(4, np.float32)), "unexpected tensor, blk.0.ssm_a"),
        (
            lambda w: w.add_tensor("rope_freqs.weight", np.ones(5, np.float32)),
            "rope_freqs must be 12 positive",
        ),
        (
            lambda w: w.add_tensor("rope_freqs.weight", np.zeros(12, np.float32)),
            "rope_freqs must be 12 positive",
        ),
        (
            lambda w: w.add_tensor(
                "output.weight", np.zeros((263, 17), np.uint8), None, gguf.GGMLQuantizationType.MXFP4
            ),
            "stores output.weight as MXFP4",
        ),
        (without("tokenizer.ggml.pre"), "tokenizer.ggml.pre must be one of"),
        (without("tokenizer.ggml.merges"), "tokenizer.ggml.merges must be a list of strings"),
        (without("llama.block_count"), "llama.block_count must be .* missing"),
        (without("token_embd.weight"), "no tensor token_embd.weight"),
        (without("blk.0.ffn_up.weight"), "no tensor model.layers.0.mlp.up_proj.weight"),
    ],
)
async def test_what_cannot_be_run_is_named(tmp_path, edit, message):
    with pytest.raises(jird.JirdError, match=message):
        await jird.load(small(tmp_path, edit), device="cpu")


async def test_a_setting_that_means_nothing_is_a_notice(tmp_path):
    path = small(tmp_path, lambda writer: writer.add_uint32("llama.mood", 3))
    assert "llama.mood" in (await jird.load(path, device="cpu")).info.notices[0]


async def test_a_file_that_is_cut_short(tmp_path):
    path = small(tmp_path)
    data = path.read_bytes()
    for size in (0, 20, 900, 5000, len(data) - 40):
        path.write_bytes(data[:size])
        with pytest.raises(jird.CheckpointError, match=r"A model\.GGUF .* cut short"):
            await jird.load(path, device="cpu")
