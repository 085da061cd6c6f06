# Step 3 of 3. A GPT is a stack of blocks. In each, attention gathers from
# earlier tokens, and then an MLP works on what each token has gathered.
from jird import load, nn, train

WIDTH, LAYERS = 64, 2


class Block(nn.Module):
    def __init__(self):
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.Attention(WIDTH, heads=2)  # RoPE tells it the positions
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(nn.gelu(self.up(self.norm2(x))))


class GPT(nn.Module):
    def __init__(self, vocab):
        self.embed = nn.Embedding(vocab, WIDTH)
        self.blocks = [Block() for _ in range(LAYERS)]
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocab)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


# Try more layers or steps, nn.relu, nn.Dropout(0.1), or window=8 in the attention.
await train.remove("my-gpt")
run = await train.start(moby_dick, out="my-gpt", arch=GPT, size="tiny", steps=300)
await run.train(on_metrics=plot)
print(f"{run.info.parameters:,} parameters, validation loss {run.history[-1].validation_loss:.2f}\n")
run.close()

gpt = await load(run.info.source, arch=GPT)
reply = await gpt.complete("The whale", max_tokens=60)
print("The whale" + reply.text)
