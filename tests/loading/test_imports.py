"""A chat pays at start-up only for the code that it uses."""

import subprocess
import sys

CHAT = """
import asyncio, sys, jird

async def main():
    model = await jird.load(sys.argv[1], device="cpu")
    await model.chat([{"role": "user", "content": "Hello"}], max_tokens=2)

asyncio.run(main())
print(*sys.modules)
"""
UNUSED = (
    "speech",
    "vision",
    "embedding",
    "diagnostics",
    "train",
    "documents",
    "audio",
    "inspector",
    "text.grammar",
    "generation.constraint",
)


def test_a_plain_chat_imports_no_other_task_and_no_other_family(tiny):
    modules = subprocess.check_output([sys.executable, "-c", CHAT, tiny[0]], text=True).split()
    assert [name for name in modules if name.startswith(tuple(f"jird.{each}" for each in UNUSED))] == []
    families = {name.removeprefix("jird.models.") for name in modules if name.startswith("jird.models.")}
    assert families - {"base", "heads", "rewritten"} == {"llama"}
