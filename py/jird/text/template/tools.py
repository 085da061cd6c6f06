"""Tools, from OpenAI-style dicts or from typed functions, in the form that chat templates read."""

import dataclasses
import datetime
import enum
import inspect
import re
import types
import typing
import uuid
from collections import abc
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Annotated, Any, Literal

from jird.errors import RequestError
from jird.text.template.messages import plain

Tool = dict[str, Any]  # {"type": "function", "function": {"name", "description", "parameters"}}

_EXAMPLE = '{"type": "function", "function": {"name": ..., "description": ..., "parameters": {...}}}'
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}
_FORMATS = {datetime.date: "date", datetime.datetime: "date-time", uuid.UUID: "uuid"}


def read_tools(tools: object) -> dict[str, Tool]:
    """The validated tools, by name."""
    if not isinstance(tools, list | tuple):
        raise RequestError(f"tools must be a list of functions, or of dicts such as {_EXAMPLE}.")
    found: dict[str, Tool] = {}
    for index, given in enumerate(tools):
        tool = plain(f"tools[{index}]", describe(given) if callable(given) else given)
        match tool:
            case {"function": {"name": str(name)}} if tool.get("type", "function") == "function":
                pass
            case {"name": str(name)}:
                tool = {"type": "function", "function": {key: tool[key] for key in tool if key != "type"}}
            case _:
                raise RequestError(f"tools[{index}] must be a function, or a dict such as {_EXAMPLE}.")
        if name in found or not re.fullmatch(r"[\w.-]+", name):
            raise RequestError(
                f"{name!r} cannot name a tool. Give each its own name, of letters, digits, _ and -."
            )
        if not isinstance(parameters(tool), dict) or parameters(tool).get("type") != "object":
            raise RequestError(f'The parameters of {name} must be a JSON Schema of the type "object".')
        found[name] = tool
    return found


def parameters(tool: Tool) -> Any:
    given = tool["function"].get("parameters") or {"properties": {}}
    return {"type": "object"} | given if isinstance(given, dict) else given


def describe(function: Callable[..., object]) -> Tool:
    """The description is the docstring, and that of each argument is its entry under `Args:`."""
    name = getattr(function, "__name__", "")
    is_model = hasattr(function, "model_json_schema")  # which would inherit BaseModel's docstring
    text = inspect.cleandoc(function.__doc__ or "") if is_model else inspect.getdoc(function) or ""
    summary, *sections = re.split(r"^(Args|Returns|Raises):\s*$", text, flags=re.M)
    arguments = dict(zip(sections[::2], sections[1::2], strict=True)).get("Args", "")
    arguments = inspect.cleandoc("\n" + re.split(r"\n\n(?=\S)|\n(?=[A-Z][\w ]*:\n)", arguments)[0])
    notes = dict(re.findall(r"^(\w+)(?: \(.*?\))?:(.*(?:\n\s+.*)*)", arguments, re.M))
    definitions: dict[str, Any] = {}
    try:
        schema = _schema(function, definitions) if is_model else _fields(function, definitions)
    except (ImportError, NameError, TypeError, ValueError, RecursionError) as error:
        raise RequestError(
            f"{name or function} cannot be a tool: {error}. Or describe it in a dict."
        ) from error
    for argument in notes.keys() & schema.get("properties", {}).keys():
        schema["properties"][argument]["description"] = " ".join(notes[argument].split())
    schema |= {"$defs": definitions} if definitions else {}
    return {
        "type": "function",
        "function": {"name": name, "description": summary.strip(), "parameters": schema},
    }


def _fields(owner: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The object schema of a function's parameters, or of a dataclass's or a TypedDict's fields."""
    if hasattr(owner, "__required_keys__"):
        hints = typing.get_type_hints(owner, include_extras=True)
        required = [name for name in hints if name in owner.__required_keys__]
    else:
        given = inspect.signature(owner, eval_str=True).parameters.values()
        named = [each for each in given if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        hints = {each.name: each.annotation for each in named}
        required = [each.name for each in named if each.default is each.empty]
    if bare := [name for name, hint in hints.items() if hint is inspect.Parameter.empty]:
        raise TypeError(f"give {bare[0]} a type")
    properties = {name: _schema(hint, definitions) for name, hint in hints.items()}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _schema(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    kind, within = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Annotated:
        notes = [note for note in within[1:] if isinstance(note, str)]
        if any(type(note).__module__.startswith(("pydantic", "annotated_types")) for note in within[1:]):
            schema = _hoist(import_module("pydantic").TypeAdapter(hint).json_schema(), definitions)
        else:
            schema = _schema(within[0], definitions)
        return schema | ({"description": notes[-1]} if notes else {})
    if kind is Literal or isinstance(kind, enum.EnumType):
        values = [each.value if isinstance(each, enum.Enum) else each for each in within or hint]
        kinds = {_SCALARS.get(type(value)) for value in values}
        return ({"type": kinds.pop()} if len(kinds) == 1 else {}) | {"enum": values}
    if kind in _SCALARS or kind is Any:
        return {"type": _SCALARS[kind]} if kind is not Any else {}
    if kind in _FORMATS:
        return {"type": "string", "format": _FORMATS[kind]}
    inner = [_schema(each, definitions) for each in within if each is not ...]
    if kind in (typing.Required, typing.NotRequired):
        return inner[0]
    if kind in (typing.Union, types.UnionType):
        others = [each for each in inner if each != {"type": "null"}]
        return others[0] | {"nullable": True} if len(others) == 1 else {"anyOf": inner}
    if kind is tuple and within and ... not in within:
        return {"type": "array", "prefixItems": inner, "minItems": len(inner), "maxItems": len(inner)}
    if kind in (list, tuple, abc.Sequence):
        return {"type": "array"} | ({"items": inner[0]} if inner else {})
    if kind in (set, frozenset):
        return {"type": "array", "uniqueItems": True} | ({"items": inner[0]} if inner else {})
    if kind in (dict, Mapping):
        return {"type": "object"} | ({"additionalProperties": inner[1]} if inner else {})
    if hasattr(kind, "model_json_schema"):
        return _hoist(kind.model_json_schema(), definitions)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"):
        return _fields(kind, definitions)
    raise TypeError(f"JSON has no type for {hint}")


def _hoist(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Pydantic's references start at the root, so that is where its definitions must go."""
    definitions |= schema.pop("$defs", {})
    return schema
