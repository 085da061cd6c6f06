# Step 2 of 3. With attention, each token looks back at the tokens before it.
from jird import load, nn, train

WIDTH, CONTEXT = 64, 64


class Attentive(nn.Module):
    def __init__(self, vocab):
        self.embed = nn.Embedding(vocab, WIDTH)  # what a token is
        self.position = nn.PositionEmbedding(CONTEXT, WIDTH)  # and where it is
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.Attention(WIDTH, heads=2, rope=False)
        self.head = nn.Linear(WIDTH, vocab)

    def forward(self, ids):
        x = self.embed(ids) + self.position(ids)  # [batch, tokens, WIDTH]
        x = x + self.attention(self.norm(x))
        return self.head(x)


await train.remove("my-attention")
run = await train.start(
    moby_dick, out="my-attention", arch=Attentive, size="tiny", context=CONTEXT, steps=300
)
await run.train(on_metrics=plot)
print(f"{run.info.parameters:,} parameters, validation loss {run.history[-1].validation_loss:.2f}\n")
run.close()

attentive = await load(run.info.source, arch=Attentive)
reply = await attentive.complete("The whale", max_tokens=60)
print("The whale" + reply.text)

seen = await attentive.inspect("Call me Ishmael")
print("\nWhere the first head looks from the last token:")
for token, weight in zip(seen.tokens, seen.attention[0][0, -1], strict=True):
    print(f"{weight:5.0%} {token!r}")
