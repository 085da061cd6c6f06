"""A mistake in a model is an error that gives the user's line and the shapes."""

import math

import numpy as np
import pytest
import torch

import jird
from jird import nn
from jird.nn.architecture import Architecture

MISTAKES = [
    (
        lambda m, ids, x: m.up(m.up(x)),
        "Linear(8, 12) takes [batch, tokens, 8], and was given [batch, tokens, 12]",
    ),
    (lambda m, ids, x: x + m.up(x), "Cannot add [batch, tokens, 8] and [batch, tokens, 12]"),
    (lambda m, ids, x: x * np.ones(3), "Cannot multiply [batch, tokens, 8] and [3]"),
    (lambda m, ids, x: x @ m.up.weight, "Cannot compute [batch, tokens, 8] @ [12, 8]: 8 is not 12"),
    (lambda m, ids, x: x @ x, "Use nn.Attention"),
    (lambda m, ids, x: x + m.up.weight, "was given [12, 8]"),
    (lambda m, ids, x: x * m.up.weight.T, "A transposed matrix [8, 12]"),
    (lambda m, ids, x: m.up(ids), "the token ids [batch, tokens]. Put them through nn.Embedding"),
    (lambda m, ids, x: ids + 1, "Put them through nn.Embedding"),
    (lambda m, ids, x: m.embed(x), "Cannot look up [batch, tokens, 8] in [11, 8]"),
    (lambda m, ids, x: m.position(ids), "too short for a context of 16"),
    (lambda m, ids, x: x if x.sum(-1) else -x, "values of a tensor [batch, tokens, 1]"),
    (lambda m, ids, x: x if x.mean(-1) > 0 else -x, "In place of a branch"),
    (lambda m, ids, x: x if ids == 0 else -x, "values of a tensor [batch, tokens]"),
    (lambda m, ids, x: max(x, 0), "values of a tensor"),
    (lambda m, ids, x: math.sqrt(x), "In place of NumPy or math"),
    (lambda m, ids, x: np.concatenate([x, x]), "In place of NumPy"),
    (lambda m, ids, x: np.tanh(x), "np.tanh cannot take a tensor [batch, tokens, 8]"),
    (lambda m, ids, x: torch.tanh(x), "PyTorch's tanh"),
    (lambda m, ids, x: x.view(-1, 8), "A tensor [batch, tokens, 8] has no `view`"),
    (lambda m, ids, x: nn.softplus(x), "jird.nn has no `softplus`. It has Attention"),
    (lambda m, ids, x: nn.ModuleList(), "A plain list"),
    (lambda m, ids, x: x % 2, "only these operators"),
    (lambda m, ids, x: x[:, -1], "Only the width of [batch, tokens, 8] can be sliced"),
    (lambda m, ids, x: x[..., 9:], "is empty"),
    (lambda m, ids, x: x[..., : 8 / 2], "whole numbers"),
    (lambda m, ids, x: x.mean(1), "give dim=-1, not 1"),
    (lambda m, ids, x: x.sum(-1, keepdim=False), "keepdim=True"),
    (lambda m, ids, x: x.split([3, 3]), "do not add up"),
    (lambda m, ids, x: x * math.inf, "finite numbers"),
    (lambda m, ids, x: x**x, "A power must be a number"),
    (lambda m, ids, x: nn.cat(x, x), "a list of tensors"),
    (lambda m, ids, x: nn.Linear(8, 11)(x), "in no attribute of Mine"),
    (lambda m, ids, x: m.wrong(x), "must be a Parameter [11, 8], and it is [8, 11]"),
    (lambda m, ids, x: nn.Module()(x), "no `forward` method"),
    (lambda m, ids, x: nn.Linear(8, 2.5), "out_features must be a whole number"),
    (lambda m, ids, x: nn.Attention(10, 4), "does not make 4 heads"),
    (lambda m, ids, x: nn.Attention(16, 4, kv_heads=3), "must divide"),
    (lambda m, ids, x: nn.Attention(16, 4, qk_norm=True), "qk_norm=nn.RMSNorm"),
    (lambda m, ids, x: nn.Dropout(1), "from 0 to below 1"),
    (lambda m, ids, x: nn.Parameter(np.ones((2, 3, 4))), "not an array [2, 3, 4]"),
    (lambda m, ids, x: nn.Parameter("ones"), "not 'ones'"),
]


def model(body):
    class Mine(nn.Module):
        def __init__(self, vocab):
            self.embed, self.position = nn.Embedding(vocab, 8), nn.PositionEmbedding(15, 8)
            self.up, self.head, self.wrong = nn.Linear(8, 12), nn.Linear(8, vocab), nn.Linear(8, vocab)
            self.wrong.weight = nn.Parameter(np.ones((8, vocab)))

        def forward(self, ids):
            return body(self, ids, self.embed(ids))

    return Mine


def refusal(build):
    with pytest.raises(jird.JirdError) as error:
        Architecture(build, 11, 16)
    return str(error.value)


@pytest.mark.parametrize(("body", "message"), MISTAKES, ids=[message[:30] for _, message in MISTAKES])
def test_an_error_names_the_line(body, message):
    found = refusal(model(body))
    assert message in found
    assert f'File "{__file__}", line {body.__code__.co_firstlineno}, in <lambda>\n' in found


def test_what_is_wrong_with_the_whole_model():
    found = refusal(model(lambda m, ids, x: x))
    assert (
        "logits [batch, tokens, 11]" in found and "returned [batch, tokens, 8]" in found and __file__ in found
    )
    assert "returned None" in refusal(model(lambda m, ids, x: None))
    assert "something else each time" in refusal(model(lambda m, ids, x: m.head(x / x.shape[1])))
    assert "something else each time" in refusal(model(lambda m, ids, x: m.head(x + np.random.rand(8))))
    fine = model(lambda m, ids, x: m.head(np.float32(2) * x - np.arange(x.shape[-1])))
    assert list(Architecture(fine, 11, 16).parameters) == ["embed.weight", "head.weight", "head.bias"]
    assert "give arch=Mine" in refusal(fine(11))
    assert "Model(vocab)" in refusal(lambda: fine(11))
    assert "must be a jird.nn.Module" in refusal(lambda vocab: torch.nn.Embedding(vocab, vocab))
    assert "table [5, 11]" in refusal(lambda vocab: nn.Embedding(5, vocab))
    with pytest.raises(nn.ModelError, match="only inside `forward`"):
        fine(11)(np.zeros((1, 3), int))
    assert not hasattr(nn, "Conv2d")
