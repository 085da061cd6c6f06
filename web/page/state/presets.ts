// Train's architectures, written out with jird.nn. The layers have the names that the presets save them under.

import type { TrainOptions } from "../../jird.js";

type Options = Partial<TrainOptions>;

const GATED_MLP = `        inner = -(-WIDTH // 12) * 32  # about 8/3 of the width
        self.gate_proj = nn.Linear(WIDTH, inner, bias=False)
        self.up_proj = nn.Linear(WIDTH, inner, bias=False)
        self.down_proj = nn.Linear(inner, WIDTH, bias=False)`;
const PLAIN_MLP = `        self.up_proj = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down_proj = nn.Linear(4 * WIDTH, WIDTH, bias=False)`;

const LLAMA = {
  name: "Llama",
  norm: "nn.RMSNorm(width)",
  qkNorm: false,
  mlp: GATED_MLP,
  hidden: "nn.silu(self.gate_proj(x)) * self.up_proj(x)",
};
const PRESETS = {
  llama: LLAMA,
  qwen3: { ...LLAMA, name: "Qwen3", qkNorm: true },
  "nanogpt-v1": {
    name: "NanoGPT",
    norm: "nn.RMSNorm(width, eps=1e-8)",
    qkNorm: false,
    mlp: PLAIN_MLP,
    hidden: 'nn.gelu(self.up_proj(x), approximate="tanh")',
  },
  "nanogpt-v2": {
    name: "NanoGPT",
    norm: "nn.RMSNorm(width, eps=1e-8, elementwise_affine=False)",
    qkNorm: true,
    mlp: PLAIN_MLP,
    hidden: "nn.relu(self.up_proj(x)) ** 2",
  },
};

/** A program that trains what the form describes. `given` is what the form sends, and `filled` has the defaults. */
export function presetCode(given: Options, filled: Options, hasFiles: boolean): string {
  const { arch: _, layers, width, heads, ...rest } = given;
  const { name, norm, qkNorm, mlp, hidden } = PRESETS[filled.arch ?? "llama"];
  const options = Object.entries({ ...rest, steps: filled.steps }).flatMap(([key, value]) => {
    const text = typeof value === "boolean" ? (value ? "True" : "False") : JSON.stringify(value);
    return text ? `    ${key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`)}=${text},\n` : [];
  });
  const out = `"my-${filled.arch}-code"`;
  return `from jird import load, nn, train

LAYERS, WIDTH, HEADS = ${filled.layers}, ${filled.width}, ${filled.heads}


def norm(width):
    return ${norm}


class MLP(nn.Module):
    def __init__(self):
${mlp}

    def forward(self, x):
        return self.down_proj(${hidden})


class Block(nn.Module):
    def __init__(self):
        self.input_layernorm = norm(WIDTH)
        self.self_attn = nn.Attention(WIDTH, HEADS${qkNorm ? ", qk_norm=norm" : ""})
        self.post_attention_layernorm = norm(WIDTH)
        self.mlp = MLP()

    def forward(self, x):
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


class ${name}(nn.Module):
    def __init__(self, vocab):
        self.embed_tokens = nn.Embedding(vocab, WIDTH)
        self.layers = [Block() for _ in range(LAYERS)]
        self.norm = norm(WIDTH)

    def forward(self, ids):
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer(x)
        return self.norm(x) @ self.embed_tokens.weight.T  # the embedding is the head too


await train.remove(${out})  # or else the last run of that name would go on
run = await train.start(
    ${hasFiles ? "train_files,  # those in the Train view" : "moby_dick,"}
    out=${out},
    arch=${name},
${options.join("")})
await run.train(on_metrics=plot)
run.close()

mine = await load(run.info.source, arch=${name})
reply = await mine.chat([{"role": "user", "content": ${JSON.stringify(given.prompt ?? "The")}}], max_tokens=60)
print(reply.text)
`;
}
