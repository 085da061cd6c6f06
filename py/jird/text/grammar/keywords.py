"""The keywords of JSON Schema: which are enforced, what they must hold, and how two schemas join."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from jird.errors import RequestError, UnsupportedError
from jird.text.grammar.regex import MAX_REPEATS

Schema = Mapping[str, Any]

TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP_YEAR = r"[1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00"
_DATE = rf"([1-9]\d{{3}}-({_DAY})|({_LEAP_YEAR})-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,6}})?(Z|[+-]{_CLOCK})"
_AMOUNT = r"\d{1,4}"
_MINUTES = f"{_AMOUNT}M({_AMOUNT}S)?"
_UUID = r"[\da-f]{8}-[\da-f]{4}-V[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}"
_HOST = r"([a-zA-Z\d]+(-[a-zA-Z\d]+)*\.)+[a-zA-Z]{2,}"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_URI_PART = r"([\w.~!$&'()*+,;=:@/?-]|%[\da-fA-F]{2})*"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P({_AMOUNT}[YMWD]|({_AMOUNT}D)?T({_AMOUNT}H({_MINUTES})?|{_MINUTES}|{_AMOUNT}S))",
    "uuid": _UUID.replace("V", "[1-8]"),
    "uuid4": _UUID.replace("V", "4"),
    "email": rf"[\w+-]+(\.[\w+-]+)*@{_HOST}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "uri": rf"https?://{_HOST}(:[1-9]\d{{1,3}})?([/?]{_URI_PART})?(#{_URI_PART})?",
}
# For a string with a maxLength, such as Pydantic's HttpUrl.
_SHORT_HOST = r"([a-zA-Z\d]{1,20}[.-]){0,2}[a-zA-Z\d]{1,20}\.[a-zA-Z]{2,12}"
SHORT_FORMATS = FORMATS | {
    "email": rf"[\w+-]{{1,24}}(\.[\w+-]{{1,24}})?@{_SHORT_HOST}",
    "uri": rf"https?://{_SHORT_HOST}(/[\w.~&+=/?-]{{0,80}})?",
}
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
_ANNOTATIONS |= {"$schema", "$id", "$comment", "$defs", "definitions", "discriminator"}
# Keywords that constrain nothing when they have these values.
_IDLE = {"uniqueItems": False, "minProperties": 0, "propertyNames": {"type": "string"}, "nullable": False}

Check = tuple[str, Callable[[Any], bool]]
_SCHEMA: Check = "a schema", lambda value: isinstance(value, bool | Mapping)
_LIST: Check = "a list that is not empty", lambda value: isinstance(value, list | tuple) and bool(value)
_TEXT: Check = "a string", lambda value: isinstance(value, str)
_NUMBER: Check = "a number", lambda value: type(value) in (int, float) and abs(value) < math.inf
_POSITIVE: Check = "a number above 0", lambda value: _NUMBER[1](value) and value > 0
_TRUE: Check = "true or false", lambda value: value is True  # false is idle
_COUNT: Check = (
    f"a count up to {MAX_REPEATS:,}",
    lambda value: type(value) is int and 0 <= value <= MAX_REPEATS,
)
BY_TYPE: dict[str, dict[str, Check]] = {
    "string": {"minLength": _COUNT, "maxLength": _COUNT, "pattern": _TEXT, "format": _TEXT},
    "number": {
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], _NUMBER),
        "multipleOf": _POSITIVE,
    },
    "array": {
        "items": _SCHEMA,
        "prefixItems": _LIST,
        "minItems": _COUNT,
        "maxItems": _COUNT,
        "uniqueItems": _TRUE,
    },
    "object": {
        "properties": (
            "an object whose keys are strings",
            lambda value: isinstance(value, Mapping) and set(map(type, value)) <= {str},
        ),
        "required": (
            "a list of names",
            lambda value: isinstance(value, list) and set(map(type, value)) <= {str},
        ),
        "additionalProperties": _SCHEMA,
        "propertyNames": _SCHEMA,
        "minProperties": _COUNT,
        "maxProperties": _COUNT,
    },
}
_KEYWORDS: dict[str, Check] = {
    "type": (
        f"one or more of {', '.join(TYPES)}",
        lambda value: all(each in TYPES for each in listed(value)),
    ),
    "const": ("a value", lambda _: True),
    "nullable": _TRUE,
    "$ref": _TEXT,
    **dict.fromkeys(["enum", "anyOf", "oneOf", "allOf"], _LIST),
    **{keyword: check for checks in BY_TYPE.values() for keyword, check in checks.items()},
}


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def checked(schema: object, where: str) -> dict[str, Any]:
    """The keywords that constrain a value. Nested schemas are checked when they are visited."""
    if isinstance(schema, bool):
        return {} if schema else {"type": []}
    if not isinstance(schema, Mapping):
        raise RequestError(f"{where} must be a JSON Schema, which is an object, not {schema!r:.100}.")
    if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020 have it
        schema = {**schema, "prefixItems": schema["items"]}
        schema["items"] = schema.pop("additionalItems", True)
    kept = {}
    for keyword, value in schema.items():
        if keyword in _ANNOTATIONS or str(keyword).startswith("x-") or _IDLE.get(keyword, ...) == value:
            continue
        if keyword not in _KEYWORDS:
            is_bare = schema.keys().isdisjoint(_KEYWORDS)  # as an example of the reply would be
            raise unenforceable(keyword, where, ' The fields of an object go under "properties".' * is_bare)
        expected, holds = _KEYWORDS[keyword]
        if not holds(value):
            raise RequestError(f"{keyword} at {where} must be {expected}, not {value!r:.100}.")
        if keyword == "format" and value not in FORMATS:
            raise unenforceable(f"format {value!r}", where, f" It enforces {', '.join(FORMATS)}.")
        kept[keyword] = value
    return kept


def unenforceable(keyword: str, where: str, more: str = "") -> UnsupportedError:
    return UnsupportedError(f"Jird cannot enforce {keyword} at {where}.{more} Remove it from the schema.")


def types_of(schema: Schema) -> set[str]:
    """The types that a schema allows. Every integer is a number too."""
    types = set(listed(schema.get("type", TYPES)))
    return types | {"integer"} if "number" in types else types


def type_of(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return "integer"
    names = {str: "string", float: "number", int: "integer", bool: "boolean", dict: "object"}
    return "null" if value is None else names.get(type(value), "array")


def intersect(first: Schema, second: Schema, where: str) -> dict[str, Any]:
    """The schema of the values that satisfy both."""
    joined = {**first, **second}
    for keyword in first.keys() & second.keys():
        if keyword == "type":
            joined[keyword] = sorted(types_of(first) & types_of(second))
        elif keyword == "required":
            joined[keyword] = [*first[keyword], *second[keyword]]
        elif keyword.startswith(("min", "exclusiveMin", "max", "exclusiveMax")):
            joined[keyword] = (max if "min" in keyword.lower() else min)(first[keyword], second[keyword])
        elif keyword != "properties" and first[keyword] != second[keyword]:
            raise unenforceable(f"{keyword} twice over", where)
    if "properties" in joined:
        joined["properties"] = {
            name: {"allOf": [member(first, name), member(second, name)]}
            for name in {**first.get("properties", {}), **second.get("properties", {})}
        }
    if any("items" in one and "prefixItems" in other for one, other in ((first, second), (second, first))):
        raise unenforceable("items and prefixItems from two schemas", where)
    return joined


def member(schema: Schema, name: str) -> object:
    """The schema of a property."""
    return schema.get("properties", {}).get(name, schema.get("additionalProperties", True))
