"""Teach a model its name, with a LoRA adapter that is saved in ./pip-lora: python fine_tune.py [MODEL]"""

import asyncio
import json
import sys
from pathlib import Path

import jird
from jird import train

QUESTIONS = ["Who are you?", "What is your name?", "Tell me who you are.", "Have you a name?"]
ANSWER = {"role": "assistant", "content": "I am Pip."}


async def main(base: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    chats = [{"messages": [{"role": "user", "content": question}, ANSWER]} for question in QUESTIONS]
    Path("pip.jsonl").write_text("\n".join(map(json.dumps, chats)))

    run = await train.start(
        ["pip.jsonl"], out="pip-lora", base=base, lora=8, steps=60, lr=0.003, sample_tokens=0
    )
    await run.train(on_metrics=lambda metrics: print(f"step {metrics.step}: loss {metrics.loss:.3f}"))
    run.close()

    model = await jird.load(base, adapter="pip-lora")
    reply = await model.chat([{"role": "user", "content": QUESTIONS[0]}], max_tokens=20, temperature=0)
    print(reply.text)


asyncio.run(main(*sys.argv[1:]))
