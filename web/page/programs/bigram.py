# Step 1 of 3. A bigram model guesses the next token from the last one alone.
from jird import load, nn, train


class Bigram(nn.Module):
    def __init__(self, vocab):
        # A row for each token, with a score for each token that might follow it.
        self.scores = nn.Embedding(vocab, vocab)

    def forward(self, ids):  # [batch, tokens] to [batch, tokens, vocab]
        return self.scores(ids)


await train.remove("my-bigram")  # or else the last run of that name would go on
run = await train.start(moby_dick, out="my-bigram", arch=Bigram, size="tiny", steps=300, lr=0.1)
await run.train(on_metrics=plot)
print(f"{run.info.parameters:,} parameters, validation loss {run.history[-1].validation_loss:.2f}\n")
run.close()

bigram = await load(run.info.source, arch=Bigram)
reply = await bigram.complete("The whale", max_tokens=60)
print("The whale" + reply.text)
