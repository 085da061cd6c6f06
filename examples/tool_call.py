"""Let a model call a function, and answer from its result: python tool_call.py [MODEL]"""

import asyncio
import sys
from typing import Any, Literal

import jird


def temperature(city: Literal["Lagos", "Lima", "Oslo"]) -> dict[str, int]:
    """Tells how warm it is in a city now.

    Args:
        city: Where to measure.
    """
    return {"celsius": {"Lagos": 31, "Lima": 19, "Oslo": -4}[city]}


async def main(source: str = "Qwen/Qwen2.5-0.5B-Instruct") -> None:
    model = await jird.load(source)
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Do I need a coat in Oslo today?"}]
    reply = await model.chat(messages, tools=[temperature], tool_choice="required")
    messages.append({"role": "assistant", "content": reply.text, "tool_calls": reply.tool_calls})
    for call in reply.tool_calls:
        result = temperature(**call["function"]["arguments"])
        print(call["function"], "->", result)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print((await model.chat(messages, tools=[temperature], max_tokens=80)).text)


asyncio.run(main(*sys.argv[1:]))
