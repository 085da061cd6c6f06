"""Whole training steps, against PyTorch's."""

from dataclasses import replace

import numpy as np
import pytest

from jird import graph as g
from jird.compiler import FusedWeight, Layout, NumPyBackend, Shard, lower
from jird.diagnostics import train_bench as speed
from jird.errors import DeviceError, RequestError, UnsupportedError
from jird.graph import learning
from jird.train import step
from jird.train import trainer as trainers
from jird.train.hyperparameters import Hyperparameters
from jird.train.trainer import DivergedError, Trainer
from training_oracle import ARCHITECTURES, batches, full, model_pair, run, started, torch_run, torch_score

HPARAMS = Hyperparameters(steps=20, batch=2, context=19, learning_rate=3e-3, warmup=3)
SHORT = replace(HPARAMS, steps=6)
NOISY = replace(SHORT, dropout=0.1, layer_drop=0.2, accumulation=2, seed=5)


def losses(metrics):
    return np.array([each.loss for each in metrics])


async def follows(architecture, hparams, backend, trained=None, within=1e-3, **sizes):
    trainer, model = await started(architecture, hparams, backend, trained, **sizes)
    metrics = await run(trainer, batches(hparams))
    loss, accuracy, norm = torch_run(model, hparams, trained).T
    assert [each.step for each in metrics] == list(range(1, hparams.steps + 1))
    assert np.abs(losses(metrics) - loss).max() < within
    assert [each.gradient_norm for each in metrics] == pytest.approx(norm, rel=within)
    return trainer, model, metrics, accuracy


KINDS = ["numpy", full("software"), full("gpu")]


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [
        (each, kind) if kind == "numpy" or (each, kind) == ("nanogpt-v2", "software") else full(each, kind)
        for each in ARCHITECTURES
        for kind in ("numpy", "gpu", "software")
    ],
)
async def test_twenty_steps_follow_pytorch(open_backend, architecture, kind):
    # The delta rule's first outputs are near 0. Their norm would make two runs of PyTorch itself drift apart.
    settings = {"rms_norm_eps": 0.01} if architecture == "qwen3_5_text" else {}
    trainer, model, metrics, accuracy = await follows(architecture, HPARAMS, open_backend(kind), **settings)
    assert metrics[-1].loss < metrics[0].loss - 1
    assert [each.accuracy for each in metrics] == pytest.approx(accuracy, abs=1e-5)
    ids, targets = next(batches(replace(HPARAMS, batch=5), seed=1))
    for _ in range(2):  # an evaluation changes nothing
        score = await trainer.evaluate(ids, targets)
        assert [score.loss, score.accuracy] == pytest.approx(
            [x.item() for x in torch_score(model, ids, targets)], abs=1e-3
        )
        assert score.tokens == (targets >= 0).sum()


@pytest.mark.parametrize("kind", KINDS)
async def test_accumulation_smoothing_chunks_and_recomputation(open_backend, kind, monkeypatch):
    monkeypatch.setattr(step, "LOGITS_BYTES", 4 * 263 * 14)  # three chunks, of which the last runs over
    hparams = replace(SHORT, accumulation=3, label_smoothing=0.1, recompute=True, clip=0)
    await follows("qwen3", hparams, open_backend(kind))


@pytest.mark.parametrize("kind", [*KINDS, full("f16")])
@pytest.mark.parametrize("format", [g.Q4, full(g.Q8), full(g.F16)], ids=lambda each: each.name)
async def test_a_weight_learns_through_a_frozen_packed_base(open_backend, kind, format):
    network, model = model_pair("qwen2", format)
    trainer, backend = Trainer(network, SHORT, ["model.layers.0.mlp.up_proj.weight"]), open_backend(kind)
    await trainer.start(backend)
    for name, parameter in model.named_parameters():
        weight, values = trainer.weights[name], parameter.detach().numpy()
        if weight.format is not g.F32:
            words = weight.format.pack(values)
            values[:] = weight.format.unpack(words, weight.width)
        if weight.format is g.F32 or kind == "numpy":
            trainer.write(name, values)
        else:
            backend.reserve(weight)
            backend.gpu.write(backend.linker.buffer(FusedWeight((weight,)).whole()), words.tobytes())
    wanted = torch_run(model, SHORT, trainer.trained)
    metrics = await run(trainer, batches(SHORT))
    assert np.array([(each.loss, each.gradient_norm) for each in metrics]) == pytest.approx(
        wanted[:, ::2], abs=1e-3
    )


@pytest.mark.parametrize("kind", KINDS)
async def test_gemma3_with_its_real_head_size_and_a_context_beyond_its_window(open_backend, kind):
    sizes = {"head_dim": 256, "sliding_window": 7, "num_hidden_layers": 2}
    await follows("gemma3_text", replace(SHORT, steps=4, recompute=True), open_backend(kind), **sizes)


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [("qwen2", "numpy"), ("nanogpt-v2", "software"), full("gpt2", "gpu"), full("qwen2", "gpu")],
)
async def test_muon_follows_pytorch(open_backend, architecture, kind, monkeypatch):
    monkeypatch.setattr(step, "MUON_BYTES", 60_000)  # several stacks of a shape
    hparams = replace(SHORT, optimizer="muon", learning_rate=0.01, accumulation=2)
    trainer, model, *_ = await follows(architecture, hparams, open_backend(kind))
    for name, parameter in model.named_parameters():
        if (weight := trainer.weights[name]) in trainer.graphs.by_muon:
            wanted = parameter.detach().numpy()
            assert np.abs(await trainer.read(name) - (wanted.T if weight.transposed else wanted)).max() < 1e-4
            assert f"{name}.m" in trainer.state and f"{name}.v" not in trainer.state
    assert len(trainer.graphs.by_muon) >= 8


@pytest.mark.parametrize(
    ("optimizer", "kind"), [("muon", "numpy"), ("adamw", "software"), full("muon", "gpu")]
)
async def test_orthograd_follows_pytorch(open_backend, optimizer, kind):
    hparams = replace(SHORT, optimizer=optimizer, orthograd=True, learning_rate=0.03)
    *_, metrics, _ = await follows("nanogpt-v2", hparams, open_backend(kind))
    plain = torch_run(model_pair("nanogpt-v2")[1], replace(hparams, orthograd=False))
    assert np.abs(losses(metrics) - plain[:, 0]).max() > 3e-3


async def test_a_long_step_goes_in_parts(open_backend):
    backend = open_backend("software")
    backend.tuning = replace(backend.tuning, dispatch_flops=4e5)
    trainer, *_ = await follows("nanogpt-v2", SHORT, backend)
    assert 0 < trainer.programs[tuple(trainer.graphs.step)].submit < len(trainer.launches()) / 3


async def test_chosen_weights():
    trained = [name for name, _ in model_pair("qwen2")[1].named_parameters() if ".1." in name]
    trainer, *_ = await follows("qwen2", SHORT, NumPyBackend(), trained)
    assert len(trainer.state) == 3 * len(trained) + 1


@pytest.mark.parametrize("kind", [*KINDS, full("f16")])
async def test_mixed_precision_stays_close(open_backend, kind):
    """f16 has 11 bits, so it is held to 2e-2, and must differ from f32 by more than rounding."""
    _, _, metrics, _ = await follows(
        "nanogpt-v2", replace(SHORT, precision="mixed"), open_backend(kind), within=2e-2
    )
    plain, _ = await started("nanogpt-v2", SHORT, NumPyBackend())
    assert np.abs(losses(metrics) - losses(await run(plain, batches(SHORT)))).max() > 1e-5
    assert {each.loss_scale for each in metrics} == {trainers.INITIAL_LOSS_SCALE}


@pytest.mark.parametrize("kind", KINDS)
async def test_the_loss_scale_falls_after_an_overflow_and_rises_again(open_backend, kind):
    hparams = replace(HPARAMS, steps=12, precision="mixed")
    trainer, model = await started("nanogpt-v2", hparams, open_backend(kind))
    trainer.write("optimiser", np.array(learning.State(scale=2.0**23)))
    first, *rest = batches(hparams)
    (skipped,) = await run(trainer, [first])
    assert skipped.skipped and skipped.gradient_norm == 0 and np.isfinite(skipped.loss)
    for name, parameter in model.named_parameters():
        assert np.array_equal(await trainer.read(name), parameter.detach().numpy())
    metrics = await run(trainer, rest)
    assert metrics[0].loss_scale == 2.0**22 and not metrics[-1].skipped

    trainer.write("optimiser", np.array(learning.State(scale=64, streak=learning.PATIENCE - 1)))
    assert [each.loss_scale for each in await run(trainer, rest[:2])] == [64, 128]


@pytest.mark.parametrize("kind", ["numpy", "software"])
async def test_a_loss_that_is_not_finite_stops_the_updates(open_backend, kind):
    trainer, _ = await started("nanogpt-v2", HPARAMS, open_backend(kind))
    first, *rest = batches(HPARAMS)
    await run(trainer, [first])
    name = "model.layers.0.mlp.up_proj.weight"
    good = await trainer.read(name)
    trainer.write(name, good * 1e30)
    await trainer.step(*rest[0])
    trainer.write(name, good)
    with pytest.raises(DivergedError, match=r"at step 2: .* below 0.003"):
        await run(trainer, rest[1:3])
    assert np.array_equal(await trainer.read(name), good)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_seed_repeats_a_run_and_a_resumed_one_is_the_same(open_backend, kind):
    whole, _ = await started("llama", NOISY, open_backend(kind))
    wanted = await run(whole, batches(NOISY))
    first, _ = await started("llama", NOISY, open_backend(kind))
    found = await run(first, list(batches(NOISY))[:3])
    second = Trainer(model_pair("llama")[0], NOISY)
    await second.start(open_backend(kind))
    for name in first.state:
        second.write(name, await first.read(name))
    assert found + await run(second, list(batches(NOISY))[3:]) == wanted
    for name in whole.state:
        assert np.array_equal(await whole.read(name), await second.read(name))


async def test_the_optimisers_state_keeps_its_layout():
    """Checkpoints hold it."""
    trainer, _ = await started("nanogpt-v2", replace(SHORT, precision="mixed", clip=0), NumPyBackend())
    await run(trainer, list(batches(SHORT))[:2])
    wanted = [2, 2**14, 2, 1 - 0.9**2, 1 - 0.95**2, 0, 2**-14, 0, 0]
    assert (await trainer.read("optimiser")).tolist() == pytest.approx(wanted)


async def test_dropout_follows_the_seed_and_survives_recomputation():
    async def train(**changes):
        trainer, _ = await started("nanogpt-v1", replace(NOISY, **changes), NumPyBackend())
        return losses(await run(trainer, batches(NOISY)))

    usual = await train()
    assert await train(recompute=True) == pytest.approx(usual, abs=1e-5)
    for changes in {"seed": 6}, {"dropout": 0}, {"layer_drop": 0}:
        assert np.abs(await train(**changes) - usual).max() > 0.01


async def test_metrics_outlast_the_log(monkeypatch):
    for module in step, trainers:
        monkeypatch.setattr(module, "LOG_STEPS", 4)
    await follows("nanogpt-v2", replace(HPARAMS, steps=10), NumPyBackend())


async def test_the_estimate_is_what_gets_allocated(open_backend, gpu):
    backend, before = open_backend("software"), gpu.allocated
    trainer = Trainer(model_pair("nanogpt-v2")[0], HPARAMS)
    estimate = trainer.nbytes(backend)
    assert gpu.allocated == before
    await trainer.start(backend)
    assert gpu.allocated - before == pytest.approx(estimate, rel=0.01)


def test_recomputation_and_mixed_precision_save_memory(open_backend):
    network, _ = model_pair("llama", num_hidden_layers=8, intermediate_size=200)

    def activations(**changes):
        trainer = Trainer(network, replace(HPARAMS, batch=16, context=128, **changes))
        memories = {
            m
            for each in lower(trainer.graphs.step, open_backend("gpu").tuning, Layout())
            for m in each.memories
        }
        return sum(memory.nbytes for memory in memories if not isinstance(memory, Shard))

    assert activations(recompute=True) < 0.4 * activations()
    assert activations(precision="mixed") < 0.75 * activations()


def test_a_large_vocabulary_fits_the_default_binding(open_backend):
    network, _ = model_pair("llama", vocab_size=151_936, hidden_size=12, num_attention_heads=2)
    backend = open_backend("gpu")
    assert Trainer(network, replace(HPARAMS, batch=8, context=256)).nbytes(backend) < 0.3 * 2048 * 151_936 * 4
    backend.tuning = replace(backend.tuning, binding_bytes=32 << 20)
    with pytest.raises(DeviceError, match="smaller batch"):
        Trainer(network, replace(HPARAMS, batch=8, context=256)).nbytes(backend)


def test_the_learning_rate_warms_up_and_follows_a_cosine():
    hparams = Hyperparameters(steps=100, batch=1, context=1, learning_rate=2.0)
    assert [hparams.rate(step) for step in (1, 5, 6, 53, 100)] == pytest.approx([0.4, 2, 2, 1.1, 0.2])


@pytest.mark.parametrize(
    "wrong",
    [
        {"steps": 0},
        {"batch": 1.5},
        {"dropout": 1},
        {"learning_rate": float("nan")},
        {"precision": "f16"},
        {"seed": True},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(RequestError, match=f"^{next(iter(wrong))} must be"):
        replace(HPARAMS, **wrong)


async def test_refusals():
    network, _ = model_pair("llama")
    with pytest.raises(RequestError, match="no weight nothing"):
        Trainer(network, HPARAMS, ["nothing"])
    trainer, _ = await started("nanogpt-v2", HPARAMS, NumPyBackend())
    with pytest.raises(RequestError, match="vocabulary of 263"):
        await trainer.step(np.zeros((2, 19), int), np.full((2, 19), 263))


def test_an_op_without_a_gradient_is_named():
    network, _ = model_pair("gemma3_text", use_bidirectional_attention=True)
    with pytest.raises(UnsupportedError, match="no gradient for attention without a causal mask"):
        Trainer(network, HPARAMS)


async def test_the_benchmark_reports_its_rate(monkeypatch):
    monkeypatch.setattr(speed, "SIZES", speed.SIZES | {"layers": 1, "width": 32, "vocab": 64})
    monkeypatch.setattr(speed, "PATIENCE", 0.2)
    report = await speed.bench("cpu")
    assert report["train_tps"] == pytest.approx(128 / report["step_ms"] * 1e3)
    assert report["last_loss"] != report["first_loss"] == pytest.approx(np.log(64), abs=0.3)
