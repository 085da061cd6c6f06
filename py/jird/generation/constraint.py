"""The constraint on a reply: a schema, a pattern, a choice, or calls to tools."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from jird.errors import RequestError
from jird.generation.matcher import ConstraintMatcher
from jird.generation.options import CONSTRAINTS
from jird.text.calls import QWEN_JSON, call_syntax
from jird.text.grammar.masks import open_vocabulary
from jird.text.grammar.notation import JSON
from jird.text.grammar.regex import translate
from jird.text.grammar.rules import Grammar, either, literal
from jird.text.grammar.schema import add_schema
from jird.text.processor import TextProcessor
from jird.text.reply import CallText, ReplyText
from jird.text.template.messages import load_json, plain
from jird.text.template.tools import Tool, read_tools
from jird.text.tokenizer.tokenizer import token_bytes

MAX_GRAMMAR_SIZE = 500_000  # characters of a grammar


class Constraint:
    def __init__(self, options: Mapping[str, Any], text_processor: TextProcessor, chat: bool) -> None:
        kinds = [key for key in CONSTRAINTS if options.get(key, False) is not False]
        if kinds[1:]:
            raise RequestError(f"Give one of {' and '.join(kinds)}, not several.")
        self.kind = "".join(kinds)
        self.given: Any = options.get(self.kind)
        self.tools = read_tools(options.get("tools", []))
        self.required = _required(options.get("tool_choice", "auto"), self.tools)
        if options.get("tool_choice") == "none":
            self.tools = {}
        self.parallel = options.get("parallel_tool_calls", not self.required)
        self.text_processor, template = text_processor, text_processor.template
        known = call_syntax(template.source(tools=True)) if template else None
        if self.tools and not (chat and template and template.is_chat):
            raise RequestError("Tools need a chat template. Use `chat`, with an instruction-tuned model.")
        # A model that was not trained on calls is told of the commonest syntax, and is held to it.
        self.tools_as_text = bool(self.tools) and not known
        syntax = known or QWEN_JSON
        self.syntax, self.call_tokens = syntax if self.tools else None, syntax.tokens
        end = text_processor.tokenizer.token_id(self.syntax.ends_turn) if self.syntax else None
        self.stop_ids = set[int]() if end is None else {end}
        self.covers_reply = bool(self.kind or self.required)  # if not, it covers only strict calls
        self.is_strict = any(map(self._is_strict, self.tools.values()))
        self._counts_names = False

    def grammar(self, after_thinking: bool) -> Grammar | None:
        """The grammar of the answer or, if the answer is free, of the strict calls that it may make."""
        if not (self.covers_reply or self.is_strict):
            return None
        grammar = Grammar()
        try:
            options = [self._add_answer(grammar)] if self.kind and not self.required else []
            if self.syntax:
                options.append(
                    self.syntax.add_calls(grammar, self.required or self._callable(), self.parallel)
                )
            gap = grammar.terminal(translate(r"\n\n?")) + "?" if after_thinking else ""
            grammar.rules["root"] = f"{gap} {either(options)}"
            size = len("".join([*grammar.rules.values(), *grammar.unrolled.values()]).encode())
        except (RecursionError, UnicodeEncodeError) as error:
            raise RequestError(f"The constraint is nested too deep, or is not text: {error}.") from None
        if size > MAX_GRAMMAR_SIZE:
            raise RequestError(
                f"The constraint makes a grammar of over {MAX_GRAMMAR_SIZE:,} characters. Simplify it."
            )
        self._counts_names = grammar.counts_names
        return grammar

    async def matcher(
        self, grammar: Grammar, text: ReplyText, stop_ids: Collection[int], size: int
    ) -> ConstraintMatcher:
        """`size` is the model's vocabulary size, which may exceed the tokenizer's."""
        tokenizer, vocabularies = self.text_processor.tokenizer, self.text_processor.vocabularies
        if size not in vocabularies:
            tokens = token_bytes(tokenizer, range(size), only_special=self.call_tokens)
            model_stops = self.text_processor.stop_ids
            opened = await open_vocabulary(
                [b"" if i in model_stops else each for i, each in enumerate(tokens)]
            )
            if vocabularies.setdefault(size, opened) is not opened:  # another request was quicker
                opened.close()
        return ConstraintMatcher(
            await vocabularies[size].matcher(grammar),
            vocabularies[size],
            self.covers_reply,
            text,
            tokenizer,
            stop_ids,
        )

    def call_text(self, stream_arguments: bool) -> CallText | None:
        return self.syntax.call_text(self.tools, stream_arguments) if self.syntax else None

    def parse(self, text: str) -> Any:
        try:
            if self._counts_names and self.kind == "schema":
                json.loads(text, strict=False, object_pairs_hook=_require_distinct)
            if hasattr(self.given, "model_validate_json"):
                return self.given.model_validate_json(text)
            return load_json(text) if self.kind in ("schema", "json") else None
        except ValueError as error:  # of a validator, which no grammar can know
            raise RequestError(
                f"The reply {text} matches the schema, but is not accepted. Say what is wanted in the prompt "
                f"or in the schema.\n{error}"
            ) from error

    def _callable(self) -> dict[str, Tool]:
        """A tool that is neither required nor strict may have any arguments."""
        free = {"function": {"parameters": {"type": "object"}}}
        return {name: tool if self._is_strict(tool) else free for name, tool in self.tools.items()}

    def _is_strict(self, tool: Tool) -> bool:
        return bool(tool["function"].get("strict", self.tools_as_text))

    def _add_answer(self, grammar: Grammar) -> str:
        match self.kind, self.given:
            case "json", _:
                return add_schema(grammar, {"type": "object"}, JSON, "json")
            case "schema", schema:
                schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema
                if not isinstance(schema, Mapping | bool):
                    raise RequestError(
                        f"schema must be a JSON Schema, as a dict, or a Pydantic model, not {schema!r:.100}."
                    )
                return add_schema(grammar, plain("schema", schema), JSON, "schema")
            case "regex", str(pattern):
                return grammar.terminal(translate(pattern))
            case "choices", [*choices] if choices and all(isinstance(each, str) for each in choices):
                return grammar.terminal(either(map(literal, choices)))
        wanted = "a string" if self.kind == "regex" else "a list of one or more strings"
        raise RequestError(f"{self.kind} must be {wanted}, not {self.given!r:.100}.")


def _required(choice: object, tools: dict[str, Tool]) -> dict[str, Tool]:
    """The tools of which the reply must call one."""
    match choice:
        case "auto" | "none":
            return {}
        case "required" if tools:
            return tools
        case str(name) | {"function": {"name": str(name)}} if name in tools:
            return {name: tools[name]}
    raise RequestError(
        f'tool_choice must be "auto", "none" or, with tools, "required" or one of them, not {choice!r:.100}.'
    )


def _require_distinct(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("An object repeats a name, so it may have fewer than its minProperties.")
