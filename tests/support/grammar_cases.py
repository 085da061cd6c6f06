"""Constraints, and random walks through them. It runs in a browser too, so it imports nothing but Jird."""

import random

import numpy as np

from jird.text.calls import SYNTAXES
from jird.text.grammar.masks import open_vocabulary
from jird.text.grammar.notation import JSON
from jird.text.grammar.regex import translate
from jird.text.grammar.rules import Grammar
from jird.text.grammar.schema import add_schema

# Tokens that cross the ends of strings, characters and markers, and one that is silent.
WORDS = [
    '{"',
    '":',
    '": "',
    '",',
    '"}',
    '"]',
    "],",
    "true",
    "null",
    "ab",
    "abc",
    "name",
    " the",
    "12",
    "é",
    "中文",
]
WORDS += [
    "😀",
    "\\n",
    "\n\n",
    "  ",
    'x"',
    '"x',
    '<|"|>',
    ">ab",
    "</parameter>",
    "</",
    "<tool_call>",
    "</tool_call>",
    "",
]
TOKENS = [bytes([byte]) for byte in range(256)] + [word.encode() for word in WORDS] + ["中".encode()[:2]]


def record(required=None, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties if required is None else required),
    }


def tagged(kind, **properties):
    return record(kind={"const": kind}, **properties)


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
SCHEMAS = {
    "anything": {},
    "optional": record(["b"], a=TEXT, b=WHOLE, c={"type": "boolean"}, d={"type": ["number", "null"]}),
    "odd names": record(
        **{'say "hi"\n': WHOLE, "é[0]\\": {"enum": ['a"b', "😀", 1.5, None, [1, {"k": True}]]}}
    ),
    "lengths": record(a={"minLength": 2, "maxLength": 5}, b={"maxLength": 0}, c={"minLength": 7}),
    "long": {"type": "string", "minLength": 130, "maxLength": 133},
    "patterns": record(
        a={"pattern": r"^.{2}\S[é-ü中]\"$"},
        b={"pattern": "^x|[a-z]$"},
        c={"pattern": r"^\w+$", "maxLength": 3},
    ),
    "formats": record(
        **{name: {"format": name} for name in ("date", "date-time", "time", "uuid", "email", "ipv4", "uri")}
    ),
    "short formats": record(
        a={"format": "email", "maxLength": 254},
        b={"format": "uri", "minLength": 1, "maxLength": 2083},
        c={"format": "email", "maxLength": 20},
    ),
    "overlaps": record(
        a={"format": "email", "pattern": r"^[a-c.]+@|^x@"},
        b={"format": "date", "pattern": "^20.*-02-"},
        c={"pattern": r'^[é"]+( \w+)*$', "minLength": 4, "maxLength": 7},
    ),
    "listed names": {"propertyNames": {"enum": ["x", "y"]}, "additionalProperties": WHOLE, "required": ["y"]},
    "ranges": record(
        a={"type": "integer", "minimum": -17, "exclusiveMaximum": 1203},
        b={"type": "number", "exclusiveMinimum": 0, "maximum": 0.25},
        c={"type": "number", "maximum": -1.5},
        d={"type": "integer", "minimum": -(2**53), "maximum": 2**53},
    ),
    "arrays": record(
        a={"items": WHOLE, "minItems": 2, "maxItems": 3},
        b={"prefixItems": [WHOLE, {"type": "null"}], "items": False, "minItems": 1},
        c={"type": "array", "maxItems": 0},
    ),
    "map": {"type": "object", "additionalProperties": {"enum": [1, 12]}, "propertyNames": TEXT},
    "tree": {
        "$defs": {"node": record(["v"], v=WHOLE, kids={"items": {"$ref": "#/$defs/node"}})},
        "$ref": "#/$defs/node",
    },
    "unions": record(
        a={"oneOf": [tagged("cat", lives=WHOLE), tagged("dog"), TEXT]},
        b={"anyOf": [WHOLE, {"maxLength": 2, **TEXT}]},
    ),
    "sets": record(
        a={
            "uniqueItems": True,
            "items": {"enum": ["x", "xy", 1, True, 1.0, [1]]},
            "minItems": 2,
            "maxItems": 4,
        },
        b={"uniqueItems": True, "items": {"enum": list(range(15))}, "minItems": 3},
        c={"uniqueItems": True, "items": {"type": ["boolean", "null"]}},
    ),
    "multiples": record(
        a={"type": "integer", "multipleOf": 7},
        b={"type": "number", "multipleOf": 0.25, "exclusiveMinimum": -3, "maximum": 120},
        c={"anyOf": [{"multipleOf": 1000, "minimum": 1}, {"type": "number", "maximum": 0}]},
    ),
    "counted": record(
        a=record(["c"], **dict.fromkeys("abcde", WHOLE)) | {"minProperties": 2, "maxProperties": 3},
        b={"additionalProperties": WHOLE, "minProperties": 1, "maxProperties": 2},
    ),
    "all of": {"allOf": [record(a={"minimum": 3, **WHOLE}), record(a={"maximum": 4}, b={"type": "null"})]},
}
PATTERNS = [
    r"\d{3}-[A-F]+",
    r"(yes|no|)",
    r"[^a-z\s]{2,4}é?",
    r"\W\D.",
    r"^(ab|abc)*c$",
    r"[α-ω😀-😎]{3}",
    r'"\\\[\]/',
]
PARAMETERS = record(
    ["city", "days"],
    city=TEXT,
    days={"type": "integer", "minimum": 1, "maximum": 14},
    unit={"enum": ["°C", "12"]},
    code={"type": "string", "maxLength": 4},
    exact={"type": "boolean"},
    note={"anyOf": [TEXT, {"type": "null"}]},
    where=record(["x"], x={"type": "number"}, tags={"type": "array", "items": TEXT}),
)
TOOLS = {
    "get": {"type": "function", "function": {"name": "get"}},
    "get-weather": {
        "type": "function",
        "function": {"name": "get-weather", "description": "Looks.", "parameters": PARAMETERS},
    },
}


def grammar_of(add):
    grammar = Grammar()
    grammar.rules["root"] = add(grammar)
    return grammar


def of_schema(schema):
    return grammar_of(lambda grammar: add_schema(grammar, schema, JSON, "schema"))


def of_pattern(pattern):
    return grammar_of(lambda grammar: grammar.terminal(translate(pattern)))


def of_calls(syntax, tools=TOOLS):
    return grammar_of(lambda grammar: syntax.add_calls(grammar, tools, several=True))


async def walk(vocabulary, grammar, seed):
    """A text of random allowed tokens. It leans towards punctuation, so as to end."""
    chance, matcher, text = random.Random(seed), await vocabulary.matcher(grammar), b""
    weights = np.array(
        [40 if token[:1] in b'"]},<@\n' else 6 if token[1:] else 1 for token in TOKENS] + [200]
    )
    for _ in range(5000):
        allowed, tokens = await matcher.allowed(), range(len(weights))
        (token,) = chance.choices(tokens, weights * [allowed >> each & 1 for each in tokens])
        if token == len(TOKENS):
            matcher.close()
            return text.decode()
        assert TOKENS[token] and matcher.accept(token), (text, TOKENS[token])
        text += TOKENS[token]
    raise AssertionError(f"no end to {text[:200]}")


async def accepts(vocabulary, grammar, text):
    matcher = await vocabulary.matcher(grammar)
    whole = all(map(matcher.accept, text.encode())) and await matcher.allowed() >> len(vocabulary.tokens)
    matcher.close()
    return bool(whole)


async def walk_all(seeds):
    """The texts of random walks through each kind of constraint, by its name."""
    vocabulary = await open_vocabulary(TOKENS)
    grammars = {
        "schemas": {name: of_schema(schema) for name, schema in SCHEMAS.items()},
        "patterns": {pattern: of_pattern(pattern) for pattern in PATTERNS},
        "calls": {syntax.signature: of_calls(syntax) for syntax in SYNTAXES},
    }
    texts = {
        kind: {
            name: [await walk(vocabulary, grammar, seed) for seed in range(seeds)]
            for name, grammar in named.items()
        }
        for kind, named in grammars.items()
    }
    vocabulary.close()
    return texts


def check_walks(texts):
    """In CPython, where the judges are."""
    import json
    import re

    import jsonschema

    def validate(value, schema):
        jsonschema.validate(value, schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)

    for name, schema in SCHEMAS.items():
        assert len(set(texts["schemas"][name])) > 1
        for text in texts["schemas"][name]:
            validate(json.loads(text), schema)
    for pattern in PATTERNS:
        for text in texts["patterns"][pattern]:
            assert re.fullmatch(pattern, text) and re.fullmatch(pattern, text, re.ASCII), (pattern, text)
    for syntax in SYNTAXES:
        for text in texts["calls"][syntax.signature]:
            pieces = [piece for piece in syntax.call_text(TOOLS).push(text, last=True) if piece[1]]
            assert {kind for kind, _ in pieces} == {"call"}, text
            for _, (name, arguments) in pieces:
                validate(arguments, PARAMETERS if name == "get-weather" else {"maxProperties": 0})
