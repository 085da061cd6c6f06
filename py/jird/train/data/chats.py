"""Messages in OpenAI's form or ShareGPT's, as a chat that a template can render."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from jird.documents.files import DataError
from jird.documents.tables import fold
from jird.text.template.messages import load_json, read_messages

ROLES = ("system", "user", "assistant", "tool", "developer")
OTHER_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool"}


class Chat(list[dict[str, Any]]):
    tools: Sequence[object] = ()  # those that the assistant may call

    @property
    def answered(self) -> bool:
        return any(m["role"] == "assistant" and (m["content"] or m.get("tool_calls")) for m in self)


def is_chat(value: Any) -> TypeGuard[list[Any]]:
    """Whether a value starts with a message. A table's "role" column alone does not make one."""
    if not (isinstance(value, list | tuple) and value and isinstance(value[0], Mapping)):
        return False
    keys = value[0].keys()
    return keys >= {"role", "content"} or keys >= {"from", "value"}


def read_chat(messages: Sequence[Any], system: str = "", tools: Any = None) -> Chat:
    chat = Chat(read_messages([_message(message) for message in messages]))
    if system and chat[0]["role"] not in ("system", "developer"):
        chat.insert(0, {"role": "system", "content": system})
    if tools := from_json(tools, "the list of tools"):
        if not (isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools)):
            raise DataError(f'the tools are {tools!r:.60}. Give a list such as [{{"name": "add"}}].')
        chat.tools = [
            tool if "function" in tool else {"type": "function", "function": tool} for tool in tools
        ]
    return chat


def from_json(value: Any, what: str) -> Any:
    """A table's cells, and ShareGPT's calls, hold JSON as text."""
    try:
        return load_json(value) if isinstance(value, str) and value.strip() else value
    except ValueError as error:
        raise DataError(f"{what} is not valid JSON ({error}). Correct it there.") from None


def _message(given: Any) -> Any:
    if isinstance(given, Mapping) and "role" not in given:
        given = {"role": given.get("from"), "content": given.get("value")}
    if not (isinstance(given, Mapping) and isinstance(role := given.get("role"), str)):
        return given
    if fold(role) == "function_call":
        calls = from_json(given.get("content"), "a function_call")
        calls = calls if isinstance(calls, list) else [calls]
        return {"role": "assistant", "tool_calls": [{"type": "function", "function": call} for call in calls]}
    if (known := OTHER_ROLES.get(fold(role), fold(role))) not in ROLES:
        raise DataError(f"a message has the role {role!r:.40}. Use one of {', '.join(ROLES)}.")
    return {**given, "role": known}
