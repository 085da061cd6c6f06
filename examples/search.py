"""Find the paragraphs of your files that best answer a question: python search.py QUESTION FILE..."""

import asyncio
import re
import sys
from pathlib import Path

import jird


async def main(question: str, *files: str) -> None:
    paragraphs = [
        (file, " ".join(paragraph.split()))
        for file in files
        for paragraph in re.split(r"\n\s*\n", Path(file).read_text(encoding="utf-8-sig"))
        if paragraph.strip()
    ]
    model = await jird.load("sentence-transformers/all-MiniLM-L6-v2")
    vectors = await model.embed([question, *(text for _, text in paragraphs)])
    scores = vectors[1:] @ vectors[0]  # cosines, since this model's vectors have a length of 1
    for index in scores.argsort()[::-1][:3]:
        file, text = paragraphs[index]
        print(f"{scores[index]:.2f}  {file}: {text[:200]}")


asyncio.run(main(*sys.argv[1:]))
