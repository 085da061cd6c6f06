"""Tools for a chat template that has none: they, the calls and the results become ordinary text."""

import json
from collections.abc import Sequence
from typing import Any

from jird.text.template.tools import Tool

Message = dict[str, Any]

_INSTRUCTIONS = """You can call these functions:
{}

To call one, reply with nothing but <tool_call>
{{"name": "its name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>
If none is needed, or once you have its result, answer in words."""


def with_tools_as_text(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """Takes messages as `read_messages` gives them. Results come as the user's turn."""
    instructions = _INSTRUCTIONS.format("\n".join(_json(tool["function"]) for tool in tools))
    if messages[0]["role"] != "system":
        messages = [{"role": "system", "content": ""}, *messages]
    written = [_followed_by(messages[0], instructions, "\n\n")]
    for message in messages[1:]:
        if message["role"] == "tool":
            before = {"role": "user", "content": ""} if written[-1]["role"] != "user" else written.pop()
            for part in "<tool_response>", message["content"], "</tool_response>":
                before = _followed_by(before, part, "\n")
            written.append(before)
        else:
            written.append({key: value for key, value in message.items() if key != "tool_calls"})
            for call in message.get("tool_calls", []):
                text = f"<tool_call>\n{_json(call['function'])}\n</tool_call>"
                written[-1] = _followed_by(written[-1], text, "\n")
    return written


def _followed_by(message: Message, more: str | list[Message], gap: str) -> Message:
    """A content is text or, if it has images, a list of parts."""
    contents: list[Any] = [message["content"], gap * bool(message["content"]), more]
    if all(isinstance(each, str) for each in contents):
        return message | {"content": "".join(contents)}
    parts = [[{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents]
    return message | {"content": [part for each in parts for part in each]}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
