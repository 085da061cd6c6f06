"""A tiny model of each architecture, in Jird and in PyTorch, with the same weights."""

from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from checkpoints import save_tiny
from jird import graph as g
from jird.models import find_family
from jird.train import scratch
from jird.train.trainer import Trainer
from jird.weights import Config, TensorInfo, Weights

ARCHITECTURES = ["nanogpt-v1", "nanogpt-v2", "llama", "qwen2", "qwen3", "gemma3_text"]
ARCHITECTURES += ["gpt2", "lfm2", "qwen3_5_text"]
VOCABULARY = 263


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


class NanoGPT(torch.nn.Module):
    """The classroom models, as their archives define them."""

    def __init__(self, config):
        super().__init__()
        self.v2, self.heads = config["model_type"] == "nanogpt_v2", config["num_attention_heads"]
        self.layers = config["num_hidden_layers"]
        torch.manual_seed(0)
        self.named = {
            name: torch.nn.Parameter(torch.randn(each.shape) * 0.15 + (len(each.shape) == 1))
            for name, each in scratch.tensors(config).items()
        }

    def named_parameters(self, *arguments, **options):
        return self.named.items()

    def norm(self, x, name=None):
        return F.rms_norm(x, x.shape[-1:], None if self.v2 else self.named[f"model.{name}.weight"], 1e-8)

    def rotate(self, x):
        tokens, size = x.shape[-2:]
        angles = torch.arange(tokens)[:, None] * 10000 ** (-torch.arange(0, size, 2) / size)
        pairs = torch.complex(*x.chunk(2, -1))  # Jird keeps a head's even dimensions first, and then the odd
        x = torch.view_as_real(pairs * torch.exp(1j * angles)).flatten(-2)
        return self.norm(x) if self.v2 else x

    def block(self, x, layer):
        def project(x, name):
            return F.linear(x, self.named[f"model.{layer}.{name}_proj.weight"])

        h = self.norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            project(h, f"self_attn.{n}").unflatten(-1, (self.heads, -1)).transpose(1, 2) for n in "qkv"
        )
        mixed = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True)
        x = x + project(mixed.transpose(1, 2).flatten(2), "self_attn.o")
        u = project(self.norm(x, f"{layer}.post_attention_layernorm"), "mlp.up")
        return x + project(u.relu() ** 2 if self.v2 else F.gelu(u, approximate="tanh"), "mlp.down")

    def forward(self, ids):
        table = self.named["model.embed_tokens.weight"]
        x = table[ids]
        for layer in range(self.layers):
            x = self.block(x, f"layers.{layer}")
        return SimpleNamespace(logits=F.linear(self.norm(x, "norm"), table))


def model_pair(architecture, format=g.F32, **settings):
    """(Jird's network, PyTorch's)."""
    if architecture.startswith("nanogpt"):
        config = scratch.config(architecture, layers=2, width=48, heads=3, context=64, vocabulary=VOCABULARY)
        model = NanoGPT(config)
    else:
        with TemporaryDirectory() as folder:
            # PyTorch would give the padding token's row no gradient, and here it is a token like any other.
            model = save_tiny(folder, architecture, pad_token_id=None, **settings)
        config = model.config.to_dict()
    tensors = {
        name: TensorInfo("", "F32", tuple(each.shape), 0, 0) for name, each in model.named_parameters()
    }
    return find_family(Config(config))(Config(config), Weights(tensors, format)), model


async def started(architecture, hparams, backend, trained=None, **sizes):
    """A trainer that has its weights, and PyTorch's model."""
    network, model = model_pair(architecture, **sizes)
    trainer = Trainer(network, hparams, trained)
    await trainer.start(backend)
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        weight = trainer.weights[name]
        trainer.write(name, values.T if weight.transposed else values.reshape(weight.shape))
    return trainer, model


def batches(hparams, seed=0):
    """Text with something to learn, and about a third of its targets masked."""
    random = np.random.default_rng(seed)
    for _ in range(hparams.steps):
        tokens = random.integers(0, 3, (hparams.batch * hparams.accumulation, hparams.context + 1)).cumsum(
            axis=1
        )
        tokens = tokens * 37 % VOCABULARY
        yield tokens[:, :-1], np.where(random.random(tokens[:, 1:].shape) < 0.3, -1, tokens[:, 1:])


async def run(trainer, batches):
    for batch in batches:
        await trainer.step(*batch)
    return await trainer.metrics()


def torch_score(model, ids, targets, smoothing=0.0):
    logits, targets = model(torch.tensor(ids)).logits.flatten(0, 1), torch.tensor(targets).long().flatten()
    loss = F.cross_entropy(logits, targets, ignore_index=-1, label_smoothing=smoothing)
    return loss, (logits.argmax(-1) == targets)[targets >= 0].float().mean()


def torch_run(model, hparams, trained=None):
    """(loss, accuracy, gradient norm) of each step."""
    chosen = [each for name, each in model.named_parameters() if trained is None or name in trained]
    matrices = [each for each in chosen if each.dim() == 2]
    inner = {each for name, each in model.named_parameters() if ".layers." in name or ".h." in name}
    hidden = [each for each in matrices if each in inner and hparams.optimizer == "muon"]
    groups = [
        {"params": [each for each in chosen if each.dim() != 2], "weight_decay": 0},
        {
            "params": [each for each in matrices if each not in set(hidden)],
            "weight_decay": hparams.weight_decay,
        },
    ]
    optimisers = [torch.optim.AdamW(groups, betas=(hparams.beta1, hparams.beta2), eps=hparams.epsilon)]
    if hidden:
        # Jird's steps are twice as long as those of "match_rms_adamw", and its weight decay is not.
        options = {"weight_decay": hparams.weight_decay / 2, "momentum": hparams.momentum}
        optimisers.append(torch.optim.Muon(hidden, adjust_lr_fn="match_rms_adamw", **options))
    log = []
    for step, batch in enumerate(batches(hparams), 1):
        loss, accuracy = torch_score(model, *batch, hparams.label_smoothing)
        for optimiser in optimisers:
            optimiser.zero_grad()
        loss.backward()
        log.append(
            (
                loss.item(),
                accuracy.item(),
                torch.nn.utils.clip_grad_norm_(chosen, hparams.clip or 1e30).item(),
            )
        )
        for each in matrices if hparams.orthograd else ():
            weight, norm = each.detach().flatten(), each.grad.norm()
            each.grad -= each.detach() * weight.dot(each.grad.flatten()) / weight.dot(weight)
            each.grad *= norm / each.grad.norm()
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = hparams.rate(step) * (2 if isinstance(optimiser, torch.optim.Muon) else 1)
            # PyTorch's Muon rounds, and Jird's keeps f32.
            with patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
                optimiser.step()
    return np.array(log)
