"""A model that is written once has PyTorch's logits and gradients, on NumPy and on the kernels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torch_nn
from jird import nn
from jird.compiler import Layout
from jird.compiler.lowering import lower
from jird.compiler.tuning import Tuning
from jird.graph import F32, Sampling, in_order
from jird.graph.learning import Dropout, Feed
from jird.layers import Step
from jird.models.base import trace_step
from jird.nn.architecture import Architecture
from jird.runtime.decoder import Decoder
from jird.train.hyperparameters import Hyperparameters
from jird.train.trainer import Trainer
from jird.weights import Config, Weights
from nn_models import CONTEXT, bigram, everything, tangled
from training_oracle import full

VOCABULARY = 53
IDS, TARGETS = np.random.default_rng(0).integers(0, VOCABULARY, (2, 3, CONTEXT))


def network_of(model):
    architecture = Architecture(model, VOCABULARY, CONTEXT)
    return architecture(Config({}), Weights(architecture.tensors, F32))


async def started(define, backend, **options):
    """Jird's trainer, PyTorch's model and its parameters, with the same random weights."""
    trainer = Trainer(network_of(define(nn)), Hyperparameters(1, len(IDS), CONTEXT, **options))
    await trainer.start(backend)
    random, values = np.random.default_rng(1), {}
    for name, weight in trainer.weights.items():
        scale = weight.width**-0.5 if weight.shape[1:] else 0.6
        values[name] = (random.standard_normal(weight.shape) * scale).astype(np.float32)
        trainer.write(name, values[name])
    twin = define(torch_nn)(VOCABULARY)
    return trainer, twin, torch_nn.fill(twin, values)


async def gradients(trainer):
    """Of a batch that does not end a step, so that no update clears them."""
    graphs = trainer.graphs
    feed = np.array(Feed(token_weight=1 / IDS.size, noise=5))
    await trainer.run(graphs.step, {graphs.feed: feed, graphs.ids: IDS, graphs.targets: TARGETS})
    return {each.name: await trainer.backend.read_weight(total) for each, total in graphs.gradients.items()}


async def check_gradients(define, backend, tolerance=1e-4, scale=1, **options):
    trainer, twin, parameters = await started(define, backend, **options)
    F.cross_entropy(twin(torch.tensor(IDS)).flatten(0, 1), torch.tensor(TARGETS).flatten()).backward()
    largest = max(each.grad.abs().max().item() for each in parameters.values())
    for name, found in (await gradients(trainer)).items():
        wanted = parameters[name].grad.numpy().reshape(found.shape)
        # Some gradients are zero but for rounding, such as that of the keys' bias.
        assert np.abs(found / scale - wanted).max() < tolerance * max(np.abs(wanted).max(), largest / 100), (
            name
        )


async def check_generation(define, backend):
    """Prefill and then a token at a time, from the caches, against PyTorch on the whole text."""
    trainer, twin, _ = await started(define, backend)
    decoder = Decoder(trainer.network, Step(CONTEXT, "f32"))
    decoder.allocate(backend)
    tokens = IDS[0, :19].tolist()
    async for new in decoder.decode(list(tokens), [], 12, Sampling(temperature=0.0)):
        tokens += new
    wanted = twin(torch.tensor([tokens]))[0].detach().numpy()
    assert tokens[19:] == wanted[18:-1].argmax(-1).tolist()
    for chunk in 1, 16:
        assert np.abs(await decoder.logits(tokens, chunk) - wanted).max() < 1e-4 * np.abs(wanted).max()


@pytest.mark.parametrize("kind", ["numpy", full("gpu"), full("software")])
@pytest.mark.parametrize("define", [everything, bigram])
async def test_gradients_and_generation(open_backend, define, kind):
    await check_gradients(define, open_backend(kind))
    await check_generation(define, open_backend(kind))


@pytest.mark.parametrize("kind", ["numpy", full("software")])
async def test_recomputation_and_mixed_precision(open_backend, kind):
    await check_gradients(everything, open_backend(kind), recompute=True)
    await check_gradients(everything, open_backend(kind), 2e-2, scale=2**14, precision="mixed")


@pytest.mark.parametrize(
    ("kind", "seed"),
    [*(("numpy", seed) for seed in range(24)), *(full("software", seed) for seed in range(10))],
)
async def test_random_models(open_backend, kind, seed):
    await check_gradients(tangled(seed), open_backend(kind), recompute=seed % 2 == 1)
    await check_generation(tangled(seed), open_backend(kind))


def test_the_models_above_use_all_that_is_public():
    used = set()

    class Spy:
        def __getattr__(self, name):
            used.add(name)
            return getattr(nn, name)

    network_of(everything(Spy()))
    assert set(nn.__all__) - used == {"Dropout", "ModelError", "Tensor"}


async def test_dropout_acts_in_training_steps_alone(open_backend):
    def dropping(masks):
        def define(nn):
            class Dropping(nn.Module):
                def __init__(self, vocab):
                    super().__init__()
                    self.embed, self.head = nn.Embedding(vocab, 10), nn.Linear(10, vocab)
                    self.drop = nn.Dropout(0.25) if nn is not torch_nn else lambda x: x * next(masks)

                def forward(self, ids):
                    return self.head(self.drop(nn.tanh(self.drop(self.embed(ids)))))

            return Dropping

        return define

    await check_generation(dropping(iter([1, 1])), open_backend("numpy"))
    trainer, *_ = await started(dropping(None), open_backend("numpy"))
    assert not any(isinstance(node, Dropout) for node in in_order(trainer.graphs.evaluation))
    sites = dict.fromkeys(
        node.site.value[0] for node in in_order(trainer.graphs.step) if type(node) is Dropout
    )
    node = next(node for node in in_order(trainer.graphs.step) if type(node) is Dropout)
    masks = [
        node.compute(np.ones(node.shape), np.array(Feed(noise=5)), np.array([site])) for site in sorted(sites)
    ]
    assert len(masks) == 2 and (masks[0] != masks[1]).any()
    await check_gradients(dropping(map(torch.tensor, masks)), open_backend("numpy"))


def kernels(model):
    outputs = trace_step(network_of(model), Step(CONTEXT, "f16"))
    return [each.kernel for each in lower(outputs, Tuning(), Layout.of(outputs)) if each.context != "long"]


def test_a_block_is_fused_as_a_familys_is():
    class Llama(nn.Module):
        def __init__(self, vocab):
            self.embed, self.norms = nn.Embedding(vocab, 64), [nn.RMSNorm(64) for _ in range(3)]
            self.attention, self.down = nn.Attention(64, 4), nn.Linear(96, 64)
            self.gate, self.up = nn.Linear(64, 96), nn.Linear(64, 96)

        def forward(self, ids):
            x = self.embed(ids)
            x = x + self.attention(self.norms[0](x))
            h = self.norms[1](x)
            x = x + self.down(nn.silu(self.gate(h)) * self.up(h))
            return self.norms[2](x) @ self.embed.weight.T

    labels = [kernel.label.partition("_")[0] for kernel in kernels(Llama)]
    assert labels == ["gather", "matvec", "attend", "matvec", "matvec", "matvec", "matvec"]


def test_a_long_formula_does_not_grow_exponentially():
    class Iterated(bigram(nn)):
        def forward(self, ids):
            x = self.scores(ids)
            for _ in range(40):
                x = x + nn.tanh(x)
            return x

    assert sum(len(kernel.source()) for kernel in kernels(Iterated)) < 200_000
