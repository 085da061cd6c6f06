"""What the passes make of whole models, at full size. Nothing here needs a device."""

from collections import Counter

import pytest

from jird.compiler import Layout, Scratch, Shard, Tuning, lower
from jird.layers import Step
from jird.models import find_family, unknown_settings
from jird.runtime.decoder import Decoder
from jird.weights import DTYPES, Config, TensorInfo, Weights
from jird.weights.checkpoint import read_quantisation
from jird.weights.experts import stack_experts
from jird.weights.gptq import Gptq
from jird.weights.mlx import Mlx
from kernel_cases import lowered
from real_configs import PUBLISHED, settings_of, shapes_of, unquantised
from shared_files import shared

DENSE = ["Qwen--Qwen3-0.6B", "Qwen--Qwen2.5-0.5B-Instruct", "meta-llama--Llama-3.2-1B-Instruct"]
OTHERS = [
    *(
        "Qwen--Qwen3-0.6B-GPTQ-Int8",
        "Qwen--Qwen3-4B-AWQ",
        "Qwen--Qwen3.5-0.8B",
        "mlx-community--Qwen3.5-0.8B-4bit",
    ),
    *(
        "LiquidAI--LFM2-350M",
        "google--gemma-3-1b-it",
        "google--embeddinggemma-300m",
        "google--gemma-4-E2B-it",
    ),
]
EXPERTS = "Qwen--Qwen3-30B-A3B-GPTQ-Int4"


def decoder_of(settings, dtype):
    """A file that is quantised already is taken at its shape."""
    settings = unquantised(settings)
    tensors = {name: TensorInfo("", "BF16", shape, 0, 0) for name, shape in shapes_of(settings).items()}
    stack_experts(tensors)
    config = Config(settings)
    network = find_family(config)(config, Weights(tensors, DTYPES[dtype]))
    assert unknown_settings(config) == []
    return Decoder(network, Step(4096, "f16"))


@pytest.mark.parametrize("name", DENSE)
def test_decoding_takes_at_most_six_dispatches_a_layer(name):
    settings = settings_of(name)
    program = lowered([decoder_of(settings, "q4").graph(1).output], Tuning(binding_bytes=1 << 30))
    program = [each for each in program if each.context != "short"]
    # Beside the layers: the embedding, the output layer, and two for the sampler.
    assert len(program) <= 6 * settings["num_hidden_layers"] + 4
    assert len({each.kernel for each in program}) <= 10


@pytest.mark.parametrize("name", [*DENSE, *OTHERS, EXPERTS, *PUBLISHED])
@pytest.mark.parametrize("dtype", [pytest.param("f32", marks=pytest.mark.full), "q4"])
def test_programs_fit_default_limits_and_share_their_weights(name, dtype):
    decoder = decoder_of(settings_of(name), dtype)
    layout = Layout.of(decoder.graph(1).outputs)
    programs = [lower([decoder.graph(tokens).output], Tuning(), layout) for tokens in (1, 16, 512)]
    for each in (each for program in programs for each in program):
        assert len(each.memories) <= 8
        assert max(each.grid) <= 65535
        assert max(memory.nbytes for memory in each.memories) <= 128 << 20
    memories = [{memory for each in program for memory in each.memories} for program in programs]
    shards = [{memory for memory in each if isinstance(memory, Shard)} for each in memories]
    assert all(each == shards[0] for each in shards)
    fused_weights = {shard.fused for shard in shards[0]}
    assert max(Counter(weight for fused in fused_weights for weight in fused.weights).values()) == 1

    # Each shard of the embedding and the output layer has kernels of its own: 26 in all for Gemma 4 at f32.
    ends = {shard for shard in shards[0] if shard.fused.rows == decoder.network.vocabulary}
    short = [each for each in programs[0] if each.context != "long" and each.kernel.label != "merge_splits"]
    kernels = {each.kernel for each in short if ends.isdisjoint(each.memories)}
    assert len(kernels) <= 31, "layers of one shape share their kernels"

    pooled = sum(each.nbytes for each in {*decoder.step.caches.values(), *decoder.step.states.values()})
    total = sum(memory.nbytes for memory in set().union(*memories)) - pooled + decoder.step.nbytes(4096)
    print(f"{name} at {dtype}: {total / 1e6:,.0f} MB on the GPU")
    if (name, dtype) == ("Qwen--Qwen3.5-0.8B", "q4"):
        assert total <= 760e6


def test_a_large_embedding_is_split():
    program = lowered([decoder_of(settings_of(DENSE[0]), "q4").graph(1).output], Tuning())
    assert [each.kernel.label for each in program[:3]] == ["gather", "gather", "matvec"]


def test_every_config_is_tried():
    assert {file.stem for file in shared("models/configs").glob("*.json")} - {*DENSE, *OTHERS} == {EXPERTS}


def test_activations_share_a_few_buffers():
    program = lowered([decoder_of(settings_of(DENSE[0]), "q4").graph(512).output], Tuning())
    pool = {memory for each in program for memory in each.memories if isinstance(memory, Scratch)}
    assert len(pool) <= 6
    assert sum(memory.nbytes for memory in pool) < 30e6


@pytest.mark.parametrize(("binding_bytes", "dispatches"), [(1 << 30, 8), (128 << 20, 9)])
def test_a_token_reads_only_its_experts(binding_bytes, dispatches):
    """Qwen3-30B-A3B has 3.3 billion active weights, of which a token reads all but the embedding."""
    decoder = decoder_of(settings := settings_of(EXPERTS), "q4")
    program = lowered([decoder.graph(1).output], Tuning(binding_bytes=binding_bytes))
    program = [each for each in program if each.context != "short"]
    assert len(program) <= dispatches * settings["num_hidden_layers"] + 6
    assert 3.0e9 < sum(each.work.flops for each in program) / 2 < 3.1e9


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("Qwen--Qwen3-0.6B-GPTQ-Int8", Gptq),
        ("Qwen--Qwen3-4B-AWQ", Gptq),
        ("mlx-community--Qwen3.5-0.8B-4bit", Mlx),
    ],
)
def test_published_quantisation_settings_are_accepted(name, method):
    assert isinstance(read_quantisation(Config(settings_of(name))), method)
