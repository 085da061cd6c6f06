"""Turn a sentence into JSON that is sure to suit a schema: python extract.py [MODEL]"""

import asyncio
import json
import sys

import jird

TEXT = "Ada Lovelace was born in London in 1815."
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "city": {"type": "string", "maxLength": 40},
        "born": {"type": "integer", "minimum": 1000, "maximum": 2100},
    },
    "required": ["name", "city", "born"],
}


async def main(source: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    model = await jird.load(source)
    # The model does not see the schema, so the prompt says what is wanted.
    question = f"{TEXT}\nGive the person's name, city and year of birth as JSON."
    reply = await model.chat([{"role": "user", "content": question}], schema=PERSON, temperature=0)
    print(json.dumps(reply.parsed))


asyncio.run(main(*sys.argv[1:]))
