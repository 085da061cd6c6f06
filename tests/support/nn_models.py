"""Models that are written once, for `jird.nn` or for `torch_nn`. Each function gives a class."""

import random

import numpy as np

CONTEXT = 37


def everything(nn):
    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.norm, self.rms = nn.LayerNorm(width), nn.RMSNorm(width, 1e-3)
            self.attention = nn.Attention(
                width, 6, kv_heads=2, window=5, qk_norm=lambda size: nn.RMSNorm(size, 1e-3), bias=True
            )
            self.conv, self.up = nn.CausalConv1d(width, 3), nn.Linear(width, 21)
            self.mix, self.gate = nn.Parameter(np.zeros((16, width))), nn.Parameter(0.0)
            self.gain = nn.Parameter(np.ones(width))

        def forward(self, x):
            x = x + nn.sigmoid(self.gate) * self.attention(self.norm(x))
            a, b, c = self.up(self.conv(self.rms(x))).chunk(3, dim=-1)
            spread = nn.sqrt(((a - a.mean(-1, keepdim=True)) ** 2).sum(-1, keepdim=True) + 1)
            weights = nn.softmax(b * 3, dim=-1) / spread
            parts = [
                nn.gelu(a) * weights - nn.relu(c),
                2 / (1 + nn.exp(-b)),
                nn.log(spread),
                nn.tanh(c[..., 2:3]),
            ]
            return x + nn.silu(nn.cat(parts, dim=-1) @ self.mix) * (1 - 0.5 * self.gain) + spread * self.gain

    class Everything(nn.Module):
        def __init__(self, vocab):
            super().__init__()
            self.embed, self.position = nn.Embedding(vocab, 36), nn.PositionEmbedding(CONTEXT, 36)
            self.blocks = [Block(36)]
            self.parts = {"plain": nn.Attention(36, 2, rope=False), "unused": nn.Linear(3, 3)}
            self.head = nn.Linear(36, vocab)
            self.head.weight = self.embed.weight

        def forward(self, ids):
            x = self.blocks[0](self.embed(ids) + self.position(ids))
            for _ in range(2):  # one layer, two caches
                x = x + self.parts["plain"](x * 0.5)
            return 9 * nn.tanh(self.head(x) / 9)

    return Everything


def bigram(nn):
    class Bigram(nn.Module):
        def __init__(self, vocab):
            super().__init__()
            self.scores = nn.Embedding(vocab, vocab)

        def forward(self, ids):
            return self.scores(ids)

    return Bigram


def tangled(seed):
    """Random steps, each on any of the values before it: so with skips, reuse and no residual stream."""

    def define(nn):
        def steps(choose, width, other):
            """Each is (its layer, what it does with that and two values, the result's width)."""
            cut = choose.randrange(width)
            rest = width - cut
            yield None, lambda _, x, y: x + x, width
            yield None, lambda _, x, y: nn.cat([x[..., cut:], y], dim=-1), rest + other
            yield None, lambda _, x, y: nn.cat([nn.tanh(x[..., :1]), x] * 4, dim=-1), 4 * width + 4
            yield None, lambda _, x, y: x[..., cut::2], (rest + 1) // 2
            yield None, lambda _, x, y: x + y.mean(-1, keepdim=True), width
            yield None, lambda _, x, y: nn.softmax(x, dim=-1) * y[..., :1] + x, width
            yield None, lambda _, x, y: (x**2 + 1) ** -1.5 + (x * x + 2) ** 0.3 - 2 ** nn.tanh(x), width
            yield nn.Parameter(np.ones(width)), lambda p, x, y: nn.tanh(p * p) + x, width
            yield nn.Parameter(np.ones(5)), lambda p, x, y: p * nn.sigmoid(x.mean(-1, keepdim=True)), 5
            yield nn.Parameter(np.ones((width, 10))), lambda p, x, y: nn.gelu(x @ p) @ p.T + x, width
            yield nn.Linear(other, width), lambda f, x, y: x + f(y), width
            yield nn.Linear(width, width), lambda f, x, y: f(nn.silu(f(x))) - f(x), width
            yield [nn.Linear(width, 12) for _ in "ab"], lambda f, x, y: nn.silu(f[0](x)) * f[1](x), 12
            yield nn.LayerNorm(width, 0.1), lambda f, x, y: f(x) + x, width
            yield nn.RMSNorm(width, 0.1), lambda f, x, y: f(x), width
            yield nn.CausalConv1d(width, 4), lambda f, x, y: x + f(x), width
            if width % 2 == 0:
                attention = nn.Attention(width, 1, window=choose.choice([None, 3]))
                yield attention, lambda f, x, y: x + f(x), width

        class Tangled(nn.Module):
            def __init__(self, vocab):
                super().__init__()
                choose, widths = random.Random(seed), [12]
                self.embed, self.layers, self.plan = nn.Embedding(vocab, 12), [], []
                for _ in range(7):
                    earlier = choose.randrange(len(widths))
                    layer, step, width = choose.choice(list(steps(choose, widths[-1], widths[earlier])))
                    self.layers.append(layer)
                    self.plan.append((step, earlier))
                    widths.append(width)
                self.head = nn.Linear(widths[-1], vocab)

            def forward(self, ids):
                values = [self.embed(ids)]
                for layer, (step, earlier) in zip(self.layers, self.plan, strict=True):
                    values.append(step(layer, values[-1], values[earlier]))
                return self.head(values[-1])

        return Tangled

    return define
