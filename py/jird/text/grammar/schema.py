"""JSON Schema as grammar.

Both grammar libraries can read a schema themselves. But they enforce different keywords, and know only JSON,
whereas models write the arguments of a call in several notations.
"""

import json
import math
from fractions import Fraction
from itertools import combinations
from typing import Any
from urllib.parse import unquote

from jird.errors import RequestError
from jird.text.grammar import keywords
from jird.text.grammar.keywords import (
    BY_TYPE,
    TYPES,
    Schema,
    checked,
    intersect,
    type_of,
    types_of,
    unenforceable,
)
from jird.text.grammar.notation import Notation
from jird.text.grammar.numbers import multiples, numerals, places_for
from jird.text.grammar.regex import translate
from jird.text.grammar.rules import Grammar, either, literal, optional, repeat
from jird.text.grammar.selections import in_any_order, in_order
from jird.text.grammar.strings import add_string

MAX_STEPS = 20_000  # schemas visited: joining anyOf with allOf multiplies them
DEEPEST = 64
SPACE = r" |\n[ \t]{0,20}"
_TYPING = {"type", "nullable", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", *BY_TYPE["object"]}


class Alternatives:
    """Takes a schema apart into the plain ones that it allows, which have no $ref, allOf, anyOf or oneOf."""

    def __init__(self, root: object, name: str, lenient: bool = False) -> None:
        """`lenient` passes over what cannot be enforced, for a caller that only wants to know the types."""
        self.root, self.name, self.lenient, self.steps = root, name, lenient, 0

    def of(self, given: object, where: str, depth: int = 0) -> list[dict[str, Any]]:
        self._spend(1 if depth <= DEEPEST else MAX_STEPS)
        if self.lenient and isinstance(given, dict):
            given = {keyword: given[keyword] for keyword in given.keys() & _TYPING}
        schema = checked(given, where)
        match given:
            case {"discriminator": {"propertyName": str(tag)}}:  # which must be there, default or not
                schema["required"] = [*schema.get("required", []), tag]
        nullable = [{"type": "null"}] * schema.pop("nullable", False)
        groups = [self.of(part, f"{where}/allOf", depth + 1) for part in schema.pop("allOf", [])]
        if reference := schema.pop("$ref", None):
            groups.append(self.of(self._follow(reference, where), self.name + reference[1:], depth + 1))
        for keyword in "anyOf", "oneOf":
            if parts := [self.of(part, f"{where}/{keyword}", depth + 1) for part in schema.pop(keyword, [])]:
                if keyword == "oneOf" and not self.lenient:
                    self._require_apart(parts, schema, where)
                groups.append([each for part in parts for each in part])
        if "const" in schema:
            groups.append([{"enum": [schema.pop("const")]}])
        plain = [schema]
        for group in groups:
            self._spend(len(plain) * len(group))
            plain = [intersect(a, b, where) if a and b else a or b for a in plain for b in group]
        return plain + nullable

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise RequestError(f"{self.name} refers to itself without end, or has over {MAX_STEPS:,} parts.")

    def _follow(self, reference: str, where: str) -> object:
        if reference != "#" and not reference.startswith("#/"):
            raise unenforceable(
                f"the $ref {reference!r}", where, " It follows only those that start with #/."
            )
        found: Any = self.root
        try:
            for step in unquote(reference).split("/")[1:]:
                found = found[
                    int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")
                ]
        except (LookupError, TypeError, ValueError):
            raise RequestError(f"The $ref {reference!r} at {where} leads to nothing.") from None
        return found

    def _require_apart(self, parts: list[list[dict[str, Any]]], shared: Schema, where: str) -> None:
        for some, others in combinations(parts, 2):
            if not all(self._apart(intersect(shared, a, where), b, where) for a in some for b in others):
                raise unenforceable("oneOf", where, " Its schemas may overlap: anyOf allows that.")

    def _apart(self, a: Schema, b: Schema, where: str, tags: bool = True) -> bool:
        """Whether no value can suit both: they differ in type, in their values or in a required tag."""
        if "enum" in a and "enum" in b:
            return not any(value in b["enum"] for value in a["enum"])
        types = [set(map(type_of, each["enum"])) if "enum" in each else types_of(each) for each in (a, b)]
        if (shared := types[0] & types[1]) != {"object"} or not tags:
            return not shared
        return any(
            all(
                self._apart(one, other, where, tags=False)
                for one in self.of(keywords.member(a, name), where)
                for other in self.of(keywords.member(b, name), where)
            )
            for name in {*a.get("required", []), *b.get("required", [])}
        )


def add_schema(grammar: Grammar, schema: object, notation: Notation, name: str) -> str:
    """The rule for the values of a schema. `name` is what the user knows it by."""
    if (rule := _Writer(grammar, Alternatives(schema, name)).value(schema, notation, name)) is None:
        raise RequestError(f"No value can satisfy {name}. Look for limits that contradict each other.")
    return rule


class _Writer:
    """Writes a schema's rules. Each method returns an expression, or None if no value is allowed."""

    def __init__(self, grammar: Grammar, alternatives: Alternatives) -> None:
        self.grammar, self.alternatives = grammar, alternatives
        self.written: dict[tuple[str, Notation], str | None] = {}
        self.depth = 0

    def value(self, schema: object, notation: Notation, where: str) -> str | None:
        plain = self.alternatives.of(schema, where)
        key = json.dumps(plain), notation
        if key not in self.written:
            self.depth += 1
            if self.depth > DEEPEST:
                raise RequestError(f"{self.alternatives.name} is nested more than {DEEPEST} deep.")
            self.written[key] = name = self.grammar.reserve()
            options = [option for each in plain for option in self.options(each, notation, where) if option]
            if options:
                self.grammar.rules[name] = " | ".join(options)
            else:
                self.grammar.rules[name], self.written[key] = name, None  # what refers to it goes nowhere
            self.depth -= 1
        return self.written[key]

    def options(self, schema: Schema, notation: Notation, where: str) -> list[str | None]:
        types = types_of(schema)
        if "enum" in schema:
            if beside := schema.keys() - {"enum", "type"}:
                raise unenforceable(f"{min(beside)} beside enum or const", where)
            return [self.constant(each, notation, where) for each in schema["enum"] if type_of(each) in types]
        if "type" not in schema:  # whoever gives properties means an object
            types = {kind for kind, known in BY_TYPE.items() if schema.keys() & known} or types
        kinds = [kind for kind in TYPES if kind in types and (kind != "integer" or "number" not in types)]
        return [self.typed(kind, schema, notation, where) for kind in kinds]

    def constant(self, value: Any, notation: Notation, where: str) -> str | None:
        if isinstance(value, dict):
            properties = {name: {"const": item} for name, item in value.items()}
            return self.typed("object", {"properties": properties, "required": list(value)}, notation, where)
        if isinstance(value, list | tuple):
            items = {
                "prefixItems": [{"const": item} for item in value],
                "minItems": len(value),
                "items": False,
            }
            return self.typed("array", items, notation, where)
        bare = notation.inside and not isinstance(value, str)
        return literal(notation.scalar(value).join(notation.quotes) if bare else notation.scalar(value))

    def typed(self, kind: str, schema: Schema, notation: Notation, where: str) -> str | None:
        if kind == "string":
            return add_string(self.grammar, schema, notation, where)
        if notation.inside:
            body = self.typed(kind, schema, notation.inside, where)
            return body and f" {body} ".join(map(literal, notation.quotes))
        match kind:
            case "object":
                return self.object(schema, notation, where)
            case "array":
                return self.array(schema, notation, where)
            case "null" | "boolean":
                return either(
                    map(literal, notation.constants[:1] if kind == "null" else notation.constants[1:])
                )
        whole = kind == "integer"
        if "multipleOf" in schema:
            return multiples(self.grammar, schema["multipleOf"], *_bounds(schema, whole), whole)
        body = numerals(*_bounds(schema, whole), whole)
        return body and self.grammar.terminal(body)

    def array(self, schema: Schema, notation: Notation, where: str) -> str | None:
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        if schema.get("uniqueItems") and most not in (0, 1):
            body = in_any_order(
                self.grammar, self.listed(schema, notation, where), self.comma(notation), least, most
            )
            return self.enclose(body, least == 0, ("[", "]"), notation)
        items = [self.value(item, notation, f"{where}/prefixItems") for item in schema.get("prefixItems", [])]
        rest = self.value(schema.get("items", True), notation, f"{where}/items")
        if None in (every := [*items, rest]):
            most = min(every.index(None), math.inf if most is None else most)
        if most is not None and least > most:
            return None
        comma, items = self.comma(notation), (items or [rest])[:most]
        tail = repeat(
            f"{comma} {rest}", max(least - len(items), 0), None if most is None else most - len(items)
        )
        for index in reversed(range(1, len(items))):
            tail = self.grammar.rule(repeat(f"{comma} {items[index]} {tail}", int(index < least), 1))
        return self.enclose(f"{items[0]} {tail}" if items else None, least == 0, ("[", "]"), notation)

    def listed(self, schema: Schema, notation: Notation, where: str) -> list[str]:
        """A rule for each of the different values that an array's items may have."""
        values: list[tuple[str, Any]] = []  # with their types, since True equals 1
        for each in self.alternatives.of(schema.get("items", True), f"{where}/items"):
            if "prefixItems" in schema or not ("enum" in each or types_of(each) <= {"boolean", "null"}):
                raise unenforceable("uniqueItems", where, " It enforces that only where items is an enum.")
            self.options(each, notation, f"{where}/items")  # which refuses what stands beside an enum
            for value in each.get("enum", [None, False, True]):
                if type_of(value) in types_of(each) and (type_of(value), value) not in values:
                    values.append((type_of(value), value))
        return [self.grammar.rule(str(self.constant(value, notation, where))) for _, value in values]

    def object(self, schema: Schema, notation: Notation, where: str) -> str | None:
        """Properties come in the schema's order. Others may come only if it names none."""
        required, least = schema.get("required", []), schema.get("minProperties", 0)
        names = [*{**schema.get("properties", {}), **dict.fromkeys(required)}]
        if "propertyNames" in schema:
            allowed = self.names(schema["propertyNames"], where)
            if not set(required) <= set(allowed):
                return None
            names = [name for name in names if name in allowed] if "properties" in schema else allowed
        elif not names and "properties" not in schema:
            return self.mapping(schema, notation, where)
        elif least > len(names) and schema.get("additionalProperties") is not False:
            raise unenforceable("minProperties", where, " It writes only the properties that have names.")
        pairs, needed = list[str](), set[int]()
        for name in sorted(names, key=str.lower) if notation.sort else names:
            member = keywords.member(schema, name)
            if value := self.value(member, notation.members or notation, f"{where}/properties/{name}"):
                needed |= {len(pairs)} if name in required else set()
                pairs.append(
                    self.grammar.rule(f"{literal(notation.name(name))} {self.gap(notation)} {value}")
                )
            elif name in required:
                return None
        body = in_order(self.grammar, pairs, needed, self.comma(notation), least, schema.get("maxProperties"))
        return self.enclose(body, not (required or least), notation.braces, notation)

    def mapping(self, schema: Schema, notation: Notation, where: str) -> str | None:
        """An object whose names are the model's to choose."""
        least, most = schema.get("minProperties", 0), schema.get("maxProperties")
        values = schema.get("additionalProperties", True)
        value = self.value(values, notation.members or notation, f"{where}/additionalProperties")
        body = None
        if value and (most is None or most >= max(least, 1)):
            name = notation.text() if notation.key[0] == '"' else translate(r"[A-Za-z_]\w*")
            key = self.grammar.terminal(f" {name} ".join(map(literal, notation.key)))
            pair = f"{key} {self.gap(notation)} {value}"
            more = repeat(f"{self.comma(notation)} {pair}", max(least - 1, 0), most and most - 1)
            body = f"{pair} {more}"
            self.grammar.counts_names |= least > 1
        return self.enclose(body, least == 0, notation.braces, notation)

    def names(self, schema: Any, where: str) -> list[str]:
        """The property names that `propertyNames` lists."""
        plain = self.alternatives.of(schema, f"{where}/propertyNames")
        if any(each.keys() - {"type"} != {"enum"} for each in plain):
            raise unenforceable("propertyNames", where, " It enforces only an enum there.")
        names = (name for each in plain if "string" in types_of(each) for name in each["enum"])
        return [*dict.fromkeys(name for name in names if isinstance(name, str))]

    def space(self, notation: Notation) -> str:
        return optional(self.grammar.terminal(translate(SPACE))) if notation.spaced else ""

    def gap(self, notation: Notation) -> str:
        return '" "?' * notation.spaced

    def comma(self, notation: Notation) -> str:
        return f"{literal(notation.comma)} {self.space(notation)}"

    def enclose(
        self, body: str | None, may_be_empty: bool, ends: tuple[str, str], notation: Notation
    ) -> str | None:
        if not (body or may_be_empty):
            return None
        space = self.space(notation)
        inside = repeat(f"{space} {body} {space}", int(not may_be_empty), 1) if body else ""
        return f" {inside} ".join(map(literal, ends))


def _bounds(schema: Schema, whole: bool) -> tuple[float | None, float | None]:
    """The least and the greatest number that a schema allows."""

    def bound(inclusive: str, exclusive: str, inward: int) -> Any:
        bounds = [schema[inclusive]] if inclusive in schema else []
        if (edge := schema.get(exclusive)) is not None:
            if whole:
                bounds.append(inward * (math.floor(inward * edge) + 1))
            else:  # the next numeral, unless that is the same float
                step = float(Fraction(str(edge)) + Fraction(inward, 10 ** places_for(edge)))
                bounds.append(math.nextafter(edge, inward * math.inf) if step == edge else step)
        return (max if inward > 0 else min)(bounds, default=None)

    return bound("minimum", "exclusiveMinimum", 1), bound("maximum", "exclusiveMaximum", -1)
