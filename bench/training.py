"""Compares Jird's training with that of @genai-fi/nanogpt on this machine's GPU. It needs PyTorch.

Both run on Chrome's Dawn, and Jird in Pyodide. Its losses are checked before anything is timed.
Each result is a line of JSON.
"""

import argparse
import json
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import files
import kit
from compare import HERE, report

NANOGPT = "@genai-fi/nanogpt@1.3.0", "bf789fc364d58e93b10233487ba1f17b944cb62128c1190a1b1ba6ee774830ae"
ARCHIVE = kit.KIT / "nanogpt.tgz"
SECONDS, PATIENCE = "5", "60"
BOOK, GOAL = "web/page/static/extras/samples/moby-dick.txt", "1.8"  # a loss for each character


def compare(work: Path, shape: str) -> None:
    kit.unpack(work)
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(work / "nanogpt", filter="data")
    jird = [work / "node", HERE / "pyodide.mjs", work, HERE / "training_in_pyodide.py"]
    report("loss error", *jird, "check")
    for precision in "f32", "mixed":
        sizes = json.dumps(report(f"Jird {precision}", *jird, "time", precision)["sizes"])
        report(f"nanogpt {precision}", work / "node", HERE / "nanogpt.mjs", work, precision, SECONDS, sizes)
    report("Jird to a loss", *jird, "reach", f"/checkout/{BOOK}", GOAL)
    nanogpt: list[str | Path] = [
        work / "node",
        HERE / "nanogpt.mjs",
        work,
        "mixed",
        PATIENCE,
        sizes,
        kit.ROOT / BOOK,
        GOAL,
    ]
    report("nanogpt to a loss", *nanogpt)
    report("Jird f32 portable", *jird, "time", "f32", "portable")
    save_base(work / "base", shape, work / "tokenizer")
    report(f"{shape} LoRA", *jird, "fine-tune", f"{files.serve(work)}/base")


def save_base(folder: Path, shape: str, tokenizer: Path) -> None:
    """A checkpoint, with the loss of a batch and the norm of its first layer's gradient in PyTorch."""
    import checkpoint
    import torch
    import transformers

    checkpoint.make(shape, folder, tokenizer)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.randint(0, model.config.vocab_size, (4, 257))
    loss = model(tokens, labels=tokens).loss
    gradients = torch.autograd.grad(loss, list(model.model.layers[0].parameters()))
    norm = torch.cat([each.flatten() for each in gradients]).double().norm()
    wanted = {"tokens": tokens.tolist(), "loss": loss.item(), "gradient_norm": norm.item()}
    (folder / "gradient.json").write_text(json.dumps(wanted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="qwen3-0.6b", help="of the model to fine-tune")
    offline = parser.add_mutually_exclusive_group()
    offline.add_argument("--pack", action="store_true", help="only fill .build/")
    offline.add_argument("--packed", action="store_true", help="use .build/ as it is, with no network")
    arguments = parser.parse_args()
    if not arguments.packed:
        kit.pack()
        kit.fetch(*NANOGPT, kit.KIT).rename(ARCHIVE)
    if not arguments.pack:
        with TemporaryDirectory() as work:
            compare(Path(work), arguments.shape)


if __name__ == "__main__":
    main()
