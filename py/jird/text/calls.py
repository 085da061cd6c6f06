"""Each family's syntax for tool calls, with its parser and its grammar."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jird.errors import JirdError
from jird.text.grammar.keywords import member, type_of, types_of
from jird.text.grammar.notation import JSON, Notation
from jird.text.grammar.rules import Grammar, either, literal
from jird.text.grammar.schema import Alternatives, add_schema
from jird.text.reply import CallText, marker_start
from jird.text.template.messages import load_json
from jird.text.template.tools import Tool, parameters

Tools = Mapping[str, Tool]
Call = tuple[str, dict[str, Any]]  # a name and arguments
_CUT = "\x01cut"  # marks where the text of an unfinished call ends


@dataclass(frozen=True)
class CallSyntax:
    signature: str  # text that only the templates with this syntax contain
    markers: tuple[str, str]  # what a call stands between. Without them, it is the whole of a reply.
    layout: str  # within the markers. What leads from one call to the next one's NAME is between two ...
    notation: Notation
    parse: Callable[[str, Tools], Any]  # from the text between the markers to [{"name", "arguments"}]
    ends_turn: str = ""  # a token that follows the last call
    # Completes a call that ends within a string. Where it ends elsewhere, the result is no call.
    complete: Callable[[str, Tools], str] = lambda text, _: _complete_json(text)

    @property
    def tokens(self) -> frozenset[str]:
        """The tokens that are part of a call's text, even if they are special."""
        return frozenset([*self.markers, self.notation.delimiter])

    def call_text(self, tools: Tools, stream_arguments: bool = False) -> CallText:
        peek = partial(self.peek, tools=tools) if stream_arguments else None
        return CallText(self.markers, partial(self.read, tools=tools), peek)

    def peek(self, text: str, tools: Tools) -> tuple[str, str] | None:
        """The name of an unfinished call, and the start of its arguments as JSON.

        Only strings are long, so there is an answer only while one is being written.
        """
        name, arguments = (self.read(self.complete(text, tools), tools) or [("", {})])[0]
        start, found, _ = json.dumps(arguments, ensure_ascii=False).rpartition(json.dumps(_CUT)[1:-1])
        is_half_a_pair = "\ud800" <= start[-1:] <= "\udfff"
        return (name, start) if found and not is_half_a_pair else None

    def read(self, text: str, tools: Tools) -> list[Call] | None:
        """The calls in a text, or None unless it is complete calls to these tools."""
        try:
            found = self.parse(text.strip(), tools)
            calls = [(call["name"], _arguments(call)) for call in found]
            return calls if calls and all(name in tools for name, _ in calls) else None
        except (ValueError, SyntaxError, KeyError, TypeError, AttributeError):
            return None

    def add_calls(self, grammar: Grammar, tools: Tools, several: bool) -> str:
        start, middle, tail, between, end = re.split(r"NAME|ARGUMENTS|\.\.\.", self.layout)
        options = []
        for name, tool in tools.items():
            arguments = add_schema(grammar, parameters(tool), self.notation, f"the parameters of {name}")
            options.append(f"{literal(name + middle)} {arguments} {literal(tail)}")
        call = grammar.rule(either(options))
        more = f"({literal(between)} {call})*" * (several and bool(self.markers[0]))
        return f"{literal(self.markers[0] + start)} {call} {more} {literal(end + self.markers[1])}"


def _arguments(call: dict[str, Any]) -> dict[str, Any]:
    given = call.get("arguments", call.get("parameters")) or {}
    return {**(load_json(given) if isinstance(given, str) else given)}


_PARTS = re.compile(
    r"""<\|"\|>(?P<raw>.*?)<\|"\|>
    | (?P<double>"(?:[^"\\]|\\.)*+") | (?P<single>'(?:[^'\\]|\\.)*+')
    | (?P<function>[\w.-]++)\( | (?P<key>[^\s{}\[\](),:="'<][^{}\[\](),:="'<]*+)[:=]
    | [\w.+-]+ | \)""",
    re.DOTALL | re.VERBOSE,
)
_WORDS = {"True": "true", "False": "false", "None": "null", ")": "}}"}


def _loose_json(text: str) -> Any:
    """Reads JSON, Python's literals and calls, and Gemma's values, by making each of their parts JSON."""

    def as_json(part: re.Match[str]) -> str:
        match part.lastgroup:
            case "raw":
                return json.dumps(part["raw"])
            case "key":
                return json.dumps(part["key"].strip()) + ":"
            case "function":
                return f'{{"name": "{part["function"]}", "arguments": {{'
            case "single":
                with warnings.catch_warnings(action="ignore"):  # of escapes that mean nothing
                    return json.dumps(ast.literal_eval(part[0].replace("\n", r"\n")))
        return _WORDS.get(part[0], part[0])

    return load_json(_PARTS.sub(as_json, text))


_QUOTES = '<|"|>', '"', "'"
_BRACKETS = {"{": "}", "[": "]", "(": ")"}
_STRUCTURE = re.compile(
    r"""<\|"\|>(?:.*?<\|"\|>)? | "(?:(?:[^"\\]|\\.)*+")? | '(?:(?:[^'\\]|\\.)*+')? | [][{}()]""",
    re.DOTALL | re.VERBOSE,
)


def _complete_json(text: str) -> str:
    closers = ""
    for part in _STRUCTURE.findall(text):
        if part in _QUOTES:
            # The end may be the start of the delimiter, or of an escape.
            whole = text[: marker_start(text, part)] if part[1:] else text.rstrip("\\")
            return f"{whole}{_CUT}{part}{closers}"
        if part in _BRACKETS:
            closers = _BRACKETS[part] + closers
        elif part in _BRACKETS.values():
            closers = closers[1:]
    return ""


def _parse_objects(text: str, tools: Tools) -> Any:
    """Parses JSON calls. Llama separates several with semicolons."""
    return _loose_json("[" + re.sub(r'("(?:[^"\\]|\\.)*+")|;', lambda part: part[1] or ",", text) + "]")


def _parse_gemma(text: str, tools: Tools) -> Any:
    name, brace, rest = text.removeprefix("call:").partition("{")
    return [{"name": name.strip(), "arguments": _loose_json(brace + rest)}]


_NESTED = r'[\[{](?:"(?:[^"\\\n]|\\.)*+"|[^"<\n]|\n(?!<))*+'  # JSON, whose strings may hold the closing tag
_PARAMETER = rf"<parameter=([^>]*)>\n?({_NESTED}|.*?)\n?</parameter>\s*"


def _parse_xml(text: str, tools: Tools) -> Any:
    if not (call := re.fullmatch(rf"<function=([^>]*)>\s*((?>{_PARAMETER})*)</function>", text, re.DOTALL)):
        return []
    schema, given = parameters(tools[call[1]]), re.findall(_PARAMETER, call[2], re.DOTALL)
    return [{"name": call[1], "arguments": {name: _typed(value, schema, name) for name, value in given}}]


def _complete_xml(text: str, tools: Tools) -> str:
    """Until a value has ended, only the schema can say that it is a string."""
    function, names = re.match(r"\s*<function=([^>]*)>", text), re.findall(r"<parameter=([^>]*)>", text)
    if not (function and names and function[1] in tools):
        return ""
    if any(types_of(each) != {"string"} for each in _allowed(parameters(tools[function[1]]), names[-1])):
        return ""
    end = min(marker_start(text, marker) for marker in ("\n</parameter>", "</parameter>"))
    return f"{text[:end]}{_CUT}</parameter></function>"


def _allowed(schema: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """The plain schemas that a parameter may match."""
    try:
        options = Alternatives(schema, name, lenient=True)
        return [each for whole in options.of(schema, name) for each in options.of(member(whole, name), name)]
    except JirdError:
        return [{}]


def _typed(text: str, schema: dict[str, Any], name: str) -> Any:
    """Nothing marks a string here, so the schema must say whether 12 is one."""
    try:
        value = _loose_json(text)
    except (ValueError, SyntaxError):
        return text
    allowed = _allowed(schema, name)
    fits = any(type_of(value) in types_of(each) and value in each.get("enum", [value]) for each in allowed)
    return value if fits and not isinstance(value, str) else text


_PYTHON = Notation(constants=("None", "False", "True"), key=('"', '": '), comma=", ")
_XML_VALUE = Notation(quotes=("", "\n</parameter>\n"), delimiter="</parameter>", inside=JSON)
_TOOL_CALL = "<tool_call>", "</tool_call>"

GEMMA = CallSyntax(
    "<|tool_call>",
    ("<|tool_call>", "<tool_call|>"),
    "call:NAMEARGUMENTS...<tool_call|><|tool_call>call:...",
    Notation(quotes=('<|"|>', '<|"|>'), delimiter='<|"|>', key=("", ":"), sort=True),
    _parse_gemma,
    ends_turn="<|tool_response>",
)
LFM2 = CallSyntax(
    "<|tool_list_start|>",
    ("<|tool_call_start|>", "<|tool_call_end|>"),
    "[NAMEARGUMENTS..., ...]",
    replace(_PYTHON, key=("", "="), braces=("(", ")"), members=_PYTHON),
    lambda text, _: _loose_json(text if text.startswith("[") else f"[{text}]"),
)
QWEN_XML = CallSyntax(
    "<function=",
    _TOOL_CALL,
    "\n<function=NAME>\nARGUMENTS</function>...\n</tool_call>\n<tool_call>\n<function=...\n",
    Notation(key=("<parameter=", ">\n"), braces=("", ""), comma="", members=_XML_VALUE),
    _parse_xml,
    complete=_complete_xml,
)
QWEN_JSON = CallSyntax(
    "<tool_call>",
    _TOOL_CALL,
    '\n{"name": "NAME", "arguments": ARGUMENTS}...\n</tool_call>\n<tool_call>\n{"name": "...\n',
    JSON,
    _parse_objects,
)
LLAMA = CallSyntax(
    '"parameters": dictionary',
    ("", ""),
    '{"name": "NAME", "parameters": ARGUMENTS}......',
    JSON,
    _parse_objects,
)
SYNTAXES = GEMMA, LFM2, replace(LFM2, signature="<|tool_call_start|>"), QWEN_XML, QWEN_JSON, LLAMA


def call_syntax(template: str) -> CallSyntax | None:
    return next((syntax for syntax in SYNTAXES if syntax.signature in template), None)
