"""Grammars allow only what jsonschema and `re` call valid, and all that people would usually write."""

import asyncio
import json
import re
from datetime import date, timedelta
from decimal import Decimal
from itertools import product
from typing import Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grammar_cases import (
    SCHEMAS,
    TEXT,
    TOKENS,
    WHOLE,
    accepts,
    check_walks,
    of_pattern,
    of_schema,
    record,
    walk,
    walk_all,
)
from jird.errors import RequestError, UnsupportedError
from jird.text.grammar.intersection import intersection
from jird.text.grammar.masks import open_vocabulary
from jird.text.grammar.regex import UNLIMITED
from jird.text.grammar.rules import ANY, _as_bytes, union, without

VOCABULARY = asyncio.run(open_vocabulary(TOKENS))
quickly = settings(deadline=None, derandomize=True, max_examples=30)


def allows(grammar, text):
    return asyncio.run(accepts(VOCABULARY, grammar, text))


@pytest.mark.parametrize("seeds", [8, pytest.param(150, marks=pytest.mark.full)])
def test_random_walks_are_valid(seeds):
    check_walks(asyncio.run(walk_all(seeds)))


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(-1e30, 1e30).map(lambda x: round(x, 6))
    | st.text()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@quickly
@given(values, st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}]))
def test_any_value_is_allowed_as_it_is_usually_written(value, style):
    text = json.dumps(value, ensure_ascii=False, **style)
    assert allows(of_schema({}), text)
    assert allows(of_schema({"const": value}), text) or any(0 < ord(each) < 32 for each in str(value))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("optional", {"b": -3}),
        ("optional", {"a": "x\ny", "b": 0, "d": -0.5}),
        ("lengths", {"a": 'é"', "b": "", "c": "seven or more"}),
        ("arrays", {"a": [1, 2, 3], "b": [1], "c": []}),
        ("map", {"x": 12, "y": 1}),
        ("tree", {"v": 1, "kids": [{"v": 2, "kids": []}, {"v": 3}]}),
        ("unions", {"a": {"kind": "dog"}, "b": "ab"}),
        ("overlaps", {"a": "x@y.org", "b": "2024-02-29", "c": 'é" ab c'}),
        ("listed names", {"x": 1, "y": 2}),
        ("all of", {"a": 4, "b": None}),
    ],
)
def test_valid_values_are_allowed(name, value):
    assert allows(of_schema(SCHEMAS[name]), json.dumps(value, ensure_ascii=False))


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Owner(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    site: pydantic.HttpUrl
    mail: str = pydantic.Field(max_length=254, json_schema_extra={"format": "email"})
    phone: str = pydantic.Field(pattern=r"^\+?[\d ]+$", min_length=7, max_length=9)
    walks: dict[Literal["am", "pm"], timedelta]
    tricks: set[Literal["sit", "roll", "beg"]] = set()
    price: float = pydantic.Field(0, multiple_of=0.01, ge=0, lt=1000)
    toys: dict[str, int] = pydantic.Field({"ball": 1}, min_length=1, max_length=3)
    chip: pydantic.UUID4 | None = None


def test_an_everyday_pydantic_model_is_followed():
    grammar = of_schema(Owner.model_json_schema())
    usual = {"site": "https://www.example.org/a?b=1", "mail": "a.b@example.org", "phone": "+12 3456"}
    usual |= {"walks": {"pm": "PT1H30M"}, "tricks": ["beg", "sit"], "price": 19.9, "toys": {"rope": 2}}
    assert allows(grammar, json.dumps({"pet": {"kind": "dog"}, **usual}))
    assert not allows(grammar, json.dumps({"pet": {}, **usual}))
    for seed in range(4):
        Owner.model_validate_json(asyncio.run(walk(VOCABULARY, grammar, seed)))


@pytest.mark.parametrize("pattern", ["^no$|^none$", "(^|-)no(ne|$)", "n(o|e$)", "(x|^n)o"])
def test_a_group_at_an_end_may_hold_its_anchor(pattern):
    grammar = of_schema({"pattern": pattern})
    for text in "no", "none", "non", "-no", "xno", "xo-", "nonex", "ne", "nex", "":
        assert allows(grammar, f'"{text}"') == bool(re.search(pattern, text)), text


def test_white_space_is_bounded():
    grammar = of_schema(record(a=WHOLE))
    assert allows(grammar, "{\n" + " " * 20 + '"a": 1}')
    for text in "{\n" + " " * 21 + '"a": 1}', '{\n\n"a": 1}', '{"a":  1}', ' {"a": 1}', '{"a": 1} ':
        assert not allows(grammar, text)


@quickly
@given(
    st.lists(st.integers(-1200, 1200), min_size=2, max_size=2).map(sorted),
    st.sampled_from([1, 100]),
    st.booleans(),
)
def test_a_range_allows_just_its_numbers(ends, scale, exclusive):
    def number(units):
        return units if scale == 1 else units / scale

    low, high = ends[0], ends[1] + 2
    keywords = ["exclusiveMinimum", "exclusiveMaximum"] if exclusive else ["minimum", "maximum"]
    schema = {
        "type": "integer" if scale == 1 else "number",
        keywords[0]: number(low),
        keywords[1]: number(high),
    }
    grammar = of_schema(schema)
    for units in {
        edge + step for edge in (low, high, 0, 100, -1000, (low + high) // 2) for step in (-1, 0, 1)
    }:
        assert allows(grammar, str(number(units))) == (low + exclusive <= units <= high - exclusive), units


@quickly
@given(
    st.sampled_from([1, 3, 7, 15, 100, 1024, 0.5, 0.01, 2.5, 1e-3]),
    st.sampled_from(["integer", "number"]),
    st.integers(-2000, 0),
    st.none() | st.integers(0, 3000),
    st.randoms(use_true_random=False),
)
def test_a_step_allows_just_its_multiples(step, kind, low, high, random):
    schema = {"type": kind, "multipleOf": step, "minimum": low} | ({} if high is None else {"maximum": high})
    grammar, step = of_schema(schema), Decimal(str(step))
    for near in 0, low, high or 10**9, random.randint(low, high or 10**6):
        for value in (near // step * step + offset for offset in (-step, 0, 1, step / 2, step)):
            valid = value % step == 0 and low <= value <= (value if high is None else high)
            valid &= kind == "number" or value % 1 == 0
            assert allows(grammar, f"{value.normalize() + 0:f}") == valid, value


@quickly
@given(st.integers(0, 3), st.none() | st.integers(3, 5), st.lists(st.sampled_from("abcde"), max_size=6))
def test_a_set_allows_just_what_has_no_repeats(least, most, items):
    schema = {"uniqueItems": True, "items": {"enum": list("abcd")}, "minItems": least}
    schema |= {"maxItems": most} if most else {}
    assert allows(of_schema(schema), json.dumps(items)) == jsonschema.Draft202012Validator(schema).is_valid(
        items
    )


@quickly
@given(st.integers(0, 3), st.integers(3, 5), st.sets(st.sampled_from("abcde"), max_size=2), st.booleans())
def test_properties_are_counted(least, most, required, named):
    schema = record(required, **dict.fromkeys("abcde", WHOLE)) if named else {"additionalProperties": WHOLE}
    schema |= {"minProperties": least, "maxProperties": most}
    grammar, validator = of_schema(schema), jsonschema.Draft202012Validator(schema)
    for chosen in product([False, True], repeat=5):
        value = {name: 1 for name, wanted in zip("abcde", chosen, strict=True) if wanted}
        assert allows(grammar, json.dumps(value)) == validator.is_valid(value), value


def test_a_date_is_allowed_if_it_exists():
    grammar = of_schema({"format": "date"})
    for text in [
        f"{year}-{month:02}-{day}"
        for year in (1900, 2000, 2023, 2024)
        for month in (2, 4, 12)
        for day in (28, 29, 30, 31)
    ]:
        try:
            exists = bool(date.fromisoformat(text))
        except ValueError:
            exists = False
        assert allows(grammar, f'"{text}"') == exists


atoms = st.sampled_from(["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"[^\d]", r"\."])
patterns = st.recursive(
    atoms,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,2}", "*?", "{0}"]))
    ),
    max_leaves=5,
)


@quickly
@given(patterns, st.lists(st.text("abé1.", max_size=4), max_size=12))
def test_a_pattern_allows_just_what_it_matches(pattern, texts):
    grammar = of_pattern(pattern)
    for text in texts:
        assert allows(grammar, text) == bool(re.fullmatch(pattern, text)), text


@quickly
@given(patterns, patterns)
def test_an_intersection_has_just_what_both_patterns_match(whole, part):
    states = intersection([(whole, False, UNLIMITED), (part, True, UNLIMITED)])
    for text in ("".join(each) for length in range(4) for each in product("abé1.", repeat=length)):
        here = states.keys() & {0}
        for code in map(ord, text):
            moves = [move for number in here for move in states[number].moves.items()]
            here = {to for to, ranges in moves if any(low <= code <= high for low, high in ranges)}
        expected = re.fullmatch(whole, text) and re.search(part, text)
        assert any(states[number].may_end for number in here) == bool(expected), text


@quickly
@given(st.lists(st.integers(0, 0x2000) | st.integers(0, 0x10FFFF), min_size=2, max_size=2).map(sorted))
def test_a_class_in_bytes_has_the_same_characters(ends):
    ranges = without(ANY, without(ANY, union([tuple(ends), (0x41, 0x41)])))
    pattern = re.compile(_as_bytes(ranges).replace(" ", ""))
    for code in {
        end + step for end in (*ends, 0x80, 0x800, 0x10000, sum(ends) // 2) for step in (-64, -1, 0, 1, 64)
    }:
        if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            inside = any(low <= code <= high for low, high in ranges)
            assert bool(pattern.fullmatch(chr(code).encode().decode("latin-1"))) == inside


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (record(a={"type": "array", "uniqueItems": True}), "uniqueItems at schema/properties/a"),
        ({"multipleOf": 999_983}, "multipleOf 999983"),
        ({"not": TEXT}, "not at schema"),
        ({"if": TEXT, "then": TEXT}, "if at schema"),
        ({"items": {"patternProperties": {}}}, "patternProperties at schema/items"),
        (record(a=TEXT) | {"minProperties": 2}, "minProperties"),
        ({"maxLenght": 3}, "maxLenght"),
        ({"name": "string"}, 'name at schema. The fields of an object go under "properties"'),
        ({"format": "iri"}, "format 'iri'"),
        ({"oneOf": [WHOLE, {"type": "number"}]}, "oneOf"),
        ({"oneOf": [record(a=TEXT), record(b=TEXT)]}, "oneOf"),
        ({"$ref": "other.json"}, r"\$ref"),
        ({"enum": ["a", "bc"], "minLength": 2}, "minLength"),
        ({"pattern": "^(?=a)a$"}, "look-around"),
        ({"pattern": r"(a)\1"}, "back-reference"),
        ({"pattern": "^a+b+$", "maxLength": 3000}, "maxLength with pattern"),
        ({"format": "date", "pattern": "x"}, "pattern with format"),
        ({"propertyNames": {"pattern": "a"}}, "propertyNames"),
        ({"allOf": [{"pattern": "a"}, {"pattern": "b"}]}, "pattern"),
    ],
)
def test_what_is_not_enforced_is_refused_by_name(schema, named):
    with pytest.raises(UnsupportedError, match=named):
        of_schema(schema)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ("object", "must be a JSON Schema"),
        ({"type": "text"}, "type at schema"),
        ({"required": "a"}, "required"),
        ({"properties": {1: TEXT}}, "keys are strings"),
        ({"enum": []}, "enum"),
        ({"multipleOf": 0}, "above 0"),
        ({"multipleOf": 10, "minimum": 1, "maximum": 9}, "No value"),
        ({"uniqueItems": True, "items": {"enum": [1, 2]}, "minItems": 3}, "No value"),
        (record(a=TEXT, b=TEXT) | {"maxProperties": 1}, "No value"),
        ({"maxItems": 10**9}, "10,000"),
        ({"pattern": "("}, "not a regular expression"),
        ({"$ref": "#/$defs/absent"}, "leads to nothing"),
        ({"$ref": "#"}, "without end"),
        (record(a={"minimum": 0.2, "maximum": 0.8, **WHOLE}), "No value"),
        ({"minLength": 3, "maxLength": 2, **TEXT}, "No value"),
        (nested(70), "64 deep"),
        ({"allOf": [{"anyOf": [{"minimum": i} for i in range(10)]}] * 9}, "parts"),
    ],
)
def test_a_schema_that_is_wrong_is_refused(schema, named):
    with pytest.raises(RequestError, match=named):
        of_schema(schema)
