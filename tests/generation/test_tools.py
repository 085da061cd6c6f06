"""Tools: their schemas against transformers', and calls as each family's own template writes them."""

import asyncio
import enum
import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer
from transformers.utils import get_json_schema
from typing_extensions import TypedDict

import jird
from chat_models import as_openai, save_chat_model, script_replies
from grammar_cases import PARAMETERS, TOKENS, TOOLS, accepts, of_calls, record
from jird.text import calls
from jird.text.grammar.masks import open_vocabulary
from jird.text.prompts import ChatEncoder
from jird.text.template.messages import read_messages
from jird.text.template.tools import read_tools
from shared_files import real_template

FAMILIES = {
    "qwen2.5": calls.QWEN_JSON,
    "qwen3": calls.QWEN_JSON,
    "qwen3.5": calls.QWEN_XML,
    "llama3.2": calls.LLAMA,
    "lfm2": calls.LFM2,
    "lfm2.5": calls.LFM2,
    "gemma4": calls.GEMMA,
}
ASK = [{"role": "user", "content": "Weather?"}]
ARGUMENTS = {
    "city": 'São "Paulo",\nSP: <b>',
    "days": 3,
    "unit": "12",
    "code": "007",
    "exact": True,
    "note": None,
}
ARGUMENTS["where"] = {"x": -0.5, "tags": ["a)", ""]}
WEATHER = {"id": "1", "type": "function", "function": {"name": "get-weather", "arguments": ARGUMENTS}}
GET = {"id": "2", "type": "function", "function": {"name": "get", "arguments": {}}}
LISTED = list(TOOLS.values())
ADD = {"name": "add", "parameters": record(a={"enum": [1, 2]}, b={"type": "string", "maxLength": 3})}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    """(a name, a folder with that family's template)."""
    folder = tmp_path_factory.mktemp("family")
    save_chat_model(folder, template=real_template(request.param), max_position_embeddings=4096)
    return request.param, folder


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat_model")
    save_chat_model(folder)
    return folder


def functions(reply):
    return [call["function"] for call in reply.tool_calls]


async def test_calls_are_read_as_the_template_writes_them(family):
    name, folder = family
    made = [WEATHER] if name == "llama3.2" else [WEATHER, GET]
    oracle = AutoTokenizer.from_pretrained(folder)
    if name == "lfm2":  # whose own template cannot write a call
        oracle.chat_template = real_template("lfm2.5")
    turn = {"role": "assistant", "content": "", "tool_calls": made}
    written = oracle.apply_chat_template([*ASK, turn], tokenize=False).partition("Weather?")[2]
    written = written[written.index(FAMILIES[name].markers[0] or "{") :].removesuffix("<|eot_id|>")
    model = await jird.load(folder, device="cpu")
    script_replies(model, written, written)

    *events, done = [event async for event in model.events(ASK, tools=LISTED)]
    assert functions(done.reply) == [call["function"] for call in made]
    assert (done.reply.text, done.reply.finish_reason) == ("", "tool_calls")
    assert [event.call for event in events] == done.reply.tool_calls
    assert len({call["id"] for call in done.reply.tool_calls}) == len(made)

    *events, done = [event async for event in model.events(ASK, tools=LISTED, stream_arguments=True)]
    pieces = {call["id"]: [] for call in done.reply.tool_calls}
    for event in events:
        if event.type == "arguments":
            pieces[event.id].append(event.text)
    assert [json.loads("".join(each)) for each in pieces.values()] == [
        c["function"]["arguments"] for c in made
    ]
    assert len(pieces[done.reply.tool_calls[0]["id"]]) > 10


async def test_a_required_call_satisfies_its_schema_and_its_result_goes_back(family):
    name, folder = family
    model, oracle = await jird.load(folder, device="cpu"), AutoTokenizer.from_pretrained(folder)
    tools = [{"type": "function", "function": ADD}]
    reply = await model.chat(ASK, tools=tools, tool_choice="required", temperature=1.5, seed=len(name))
    (call,) = reply.tool_calls
    assert (reply.text, reply.finish_reason) == ("", "tool_calls")
    jsonschema.validate(call["function"]["arguments"], ADD["parameters"])

    def history(made, result):
        turn = {"role": "assistant", "content": "", "tool_calls": made}
        return [*ASK, turn, {"role": "tool", "tool_call_id": call["id"], "content": result}]

    ids = model._text_processor.chat_prompt(history(as_openai([call]), {"sum": 3}), None, tools)
    if name == "lfm2":
        assert f"<|tool_call_start|>[add(a={call['function']['arguments']['a']}, b=" in oracle.decode(ids)
    else:
        rendered = oracle.apply_chat_template(
            history([call], '{"sum": 3}'), tools=tools, add_generation_prompt=True, tokenize=False
        )
        assert oracle.decode(ids) == rendered


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (
            calls.QWEN_JSON,
            '<tool_call>\n{"name": "get-weather", "arguments": '
            '{"city": "a</tool_call>", "days": 2}}\n</tool_call>',
        ),
        (calls.LLAMA, '{"name": "get-weather", "parameters": {"city": "a</tool_call>", "days": 2}}'),
        (calls.LFM2, '<|tool_call_start|>[get-weather(city="a</tool_call>", days=2)]<|tool_call_end|>'),
        (calls.GEMMA, '<|tool_call>call:get-weather{city:<|"|>a</tool_call><|"|>,days:2}<tool_call|>'),
        (
            calls.QWEN_XML,
            "<tool_call>\n<function=get-weather>\n<parameter=city>\na</tool_call>\n</parameter>\n"
            "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        ),
    ],
)
def test_a_call_in_its_usual_form_is_allowed_and_read_however_it_is_cut(syntax, text):
    assert asyncio.run(accepts(asyncio.run(open_vocabulary(TOKENS)), of_calls(syntax), text))
    before, after = ("Let me <look>.", " Done. ") if syntax.markers[0] else ("", "")

    @settings(deadline=None, derandomize=True, max_examples=30)
    @given(st.integers(1, 40))
    def check(size):
        whole, reader = f"{before}\n\n{text}{after}", syntax.call_text(TOOLS)
        pieces = [
            piece for at in range(0, len(whole), size) for piece in reader.push(whole[at : at + size], False)
        ]
        pieces += reader.push("", True)
        assert [call for kind, call in pieces if kind == "call"] == [
            ("get-weather", {"city": "a</tool_call>", "days": 2})
        ]
        assert "".join(part for kind, part in pieces if kind == "text") == before + after

    check()


@settings(deadline=None, derandomize=True, max_examples=300)
@given(
    st.sampled_from(calls.SYNTAXES),
    st.lists(
        st.sampled_from(
            [
                *"{}[]()\"':,=\\ \n",
                "a",
                "name",
                "<function=",
                "call:",
                *{m for s in calls.SYNTAXES for m in s.tokens},
            ]
        )
    ),
)
def test_what_is_no_call_stays_text(syntax, parts):
    reader = syntax.call_text(TOOLS)
    pieces = [piece for part in parts for piece in reader.push(part, False)] + reader.push("", True)
    assert "".join(part for _, part in pieces) == "".join(parts)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.text("aé😀 \n\\\"'{[(</>|", max_size=12))
def test_an_unfinished_call_gives_only_the_start_of_its_arguments(city):
    whole = json.dumps({"days": 2, "city": city}, ensure_ascii=False)
    for syntax, text in {
        calls.QWEN_JSON: json.dumps({"name": "get-weather", "arguments": {"days": 2, "city": city}}),
        calls.LFM2: f"[get-weather(days=2, city={city!r})]",
        calls.GEMMA: f'call:get-weather{{days:2,city:<|"|>{city}<|"|>}}',
        calls.QWEN_XML: "<function=get-weather>\n<parameter=days>\n2\n</parameter>\n"
        f"<parameter=city>\n{city}\n</parameter>\n</function>",
    }.items():
        starts = [begun[1] for end in range(len(text)) if (begun := syntax.peek(text[:end], TOOLS))]
        assert starts and all(whole.startswith(start) for start in starts), syntax.signature


async def test_tool_choice(chat_model):
    model = await jird.load(chat_model, device="cpu")
    call, unknown = (
        f'<tool_call>\n{{"name": "{name}", "arguments": {{}}}}\n</tool_call>' for name in ("get", "rm")
    )
    script_replies(model, f"<think>{call}</think>Two.\n{call}\n{call}", call * 2, unknown, call, call)
    both = await model.chat(ASK, tools=LISTED)
    assert (both.thinking, both.text, len(both.tool_calls)) == (call, "Two.", 2)
    assert len((await model.chat(ASK, tools=LISTED, parallel_tool_calls=False)).tool_calls) == 1
    assert (await model.chat(ASK, tools=LISTED)).text == unknown
    cut = await model.chat(ASK, tools=LISTED, max_tokens=9)
    assert (cut.tool_calls, cut.finish_reason, call.startswith(cut.text)) == ([], "length", True)
    none = await model.chat(ASK, tools=LISTED, tool_choice="none")
    assert none.tool_calls == [] and none.usage.prompt_tokens < cut.usage.prompt_tokens
    for choice in "get", {"type": "function", "function": {"name": "get"}}:
        assert functions(await model.chat(ASK, tools=LISTED, tool_choice=choice)) == [GET["function"]]


async def test_a_strict_call_is_constrained_once_it_has_begun(chat_model):
    model = await jird.load(chat_model, device="cpu")
    script_replies(
        model, 'So: <tool_call>\n{"name": "add", "arguments": {"wrong": 1}}\n</tool_call>', "No call."
    )
    options = {"tools": [ADD | {"strict": True}], "parallel_tool_calls": False}
    reply = await model.chat(ASK, **options)
    jsonschema.validate(functions(reply)[0]["arguments"], ADD["parameters"])
    assert (reply.text, (await model.chat(ASK, **options)).text) == ("So:", "No call.")


async def test_gemma_thinks_in_a_channel(tmp_path):
    save_chat_model(tmp_path, template="{# <|channel> #}{{ messages[0].content }}")
    model = await jird.load(tmp_path, device="cpu")
    script_replies(model, "<|channel>thought\nHm.\n<channel|>Yes.", "Hm.<channel|>Yes.")
    for prompt in "Well?", "Well?\n<|channel>thought\n":
        reply = await model.chat([{"role": "user", "content": prompt}])
        assert (reply.thinking, reply.text) == ("Hm.", "Yes.")


def test_a_typed_function_has_the_schema_that_transformers_gives_it():
    def forecast(city: str, days: list[int], unit: Literal["C", "F"] = "C", exact: bool | None = None):
        """Looks at the sky.

        Args:
            city: Where to look,
                on two lines.
            days: From today.
            unit: Of temperature.
            exact: Whether to measure.
        """

    assert read_tools([forecast]) == {"forecast": get_json_schema(forecast)}


class Colour(enum.Enum):
    RED = "red"


class Pen(pydantic.BaseModel):
    colour: Colour


class Size(TypedDict, total=False):
    width: float


@dataclass
class Point:
    at: tuple[int, int]
    size: Size
    day: date


def draw(pens: dict[str, Pen], point: Annotated[Point, "Where"], fill: Colour | int = 0):
    """Draws."""


async def test_the_arguments_of_a_function_with_nested_types_satisfy_pydantic(chat_model):
    model = await jird.load(chat_model, device="cpu")
    quote, brace = (model.tokenizer.token_id(each) for each in '"}')
    for seed in range(2):
        options = {"temperature": 1, "seed": seed, "logit_bias": {quote: 4, brace: 1}}
        reply = await model.chat(ASK, tools=[draw], tool_choice="required", **options)
        pydantic.TypeAdapter(draw).validate_json(json.dumps(functions(reply)[0]["arguments"]), strict=True)
    assert (
        read_tools([draw])["draw"]["function"]["parameters"]["properties"]["point"]["description"] == "Where"
    )


def test_pydantic_describes_parameters_and_whole_tools():
    def wait(days: Annotated[int, pydantic.Field(le=3, description="How long")], why: str):
        """Waits.

        Args:
            why: The reason.

        Example:
            wait(1, "rain")
        """

    waiting, pen = (tool["function"] for tool in read_tools([wait, Pen]).values())
    assert waiting["parameters"]["properties"] == {
        "days": {"type": "integer", "maximum": 3, "description": "How long"},
        "why": {"type": "string", "description": "The reason."},
    }
    assert pen == {"name": "Pen", "description": "", "parameters": Pen.model_json_schema()}


def test_a_tool_may_return_nothing():
    assert read_messages([{"role": "tool", "content": None}]) == [{"role": "tool", "content": "null"}]


@pytest.mark.parametrize(
    ("syntax", "name"), [(calls.GEMMA, "size (cm)"), (calls.LFM2, "a:b"), (calls.QWEN_XML, "a>b")]
)
def test_a_name_that_could_not_be_read_back_is_refused(syntax, name):
    with pytest.raises(jird.UnsupportedError, match="Rename"):
        of_calls(syntax, read_tools([{"name": "f", "parameters": record(**{name: {}})}]))


def untyped(city):
    pass


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"tools": LISTED[0]}, "must be a list"),
        ({"tools": ["get"]}, r"tools\[0\]"),
        ({"tools": [untyped]}, "give city a type"),
        ({"tools": [ADD, ADD]}, "its own name"),
        ({"tools": [{"name": "a", "parameters": {"type": "array"}}]}, "parameters of a"),
        ({"tools": LISTED, "tool_choice": "absent"}, "absent"),
        ({"tool_choice": "required"}, "with tools"),
        ({"schema": Point}, "or a Pydantic model"),
        (
            {"tools": [{"name": "a", "parameters": PARAMETERS | {"not": {}}}], "tool_choice": "a"},
            "not at the parameters of a",
        ),
    ],
)
async def test_wrong_tools_are_refused(chat_model, options, named):
    with pytest.raises(jird.JirdError, match=named):
        await (await jird.load(chat_model, device="cpu")).chat(ASK, **options)


async def test_a_template_without_tools_gets_them_as_text(tmp_path):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
    save_chat_model(tmp_path, template=template, max_position_embeddings=4096)
    model = await jird.load(tmp_path, device="cpu")
    script_replies(model, '<tool_call>\n{"name": "add", "arguments": {"wrong": 1}}\n</tool_call>')
    (call,) = (await model.chat(ASK, tools=[ADD], parallel_tool_calls=False)).tool_calls
    jsonschema.validate(call["function"]["arguments"], ADD["parameters"])

    results = [{"role": "tool", "content": result} for result in ("Rain.", {"sum": 3})]
    messages = [*ASK, {"role": "assistant", "tool_calls": as_openai([GET, GET])}, *results]
    encoder = ChatEncoder(model.tokenizer, model._text_processor.template, tools=LISTED, tools_as_text=True)
    system, rest = encoder.render(messages).split("[user]", 1)
    assert system.startswith("[system]") and all(
        json.dumps(t["function"], ensure_ascii=False) in system for t in LISTED
    )
    written = '<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>'
    assert rest == (
        f"Weather?[assistant]{written}\n{written}[user]<tool_response>\nRain.\n</tool_response>\n"
        '<tool_response>\n{"sum": 3}\n</tool_response>[assistant]'
    )


async def test_a_repeated_name_does_not_count_toward_min_properties(chat_model):
    model = await jird.load(chat_model, device="cpu")
    schema = {"additionalProperties": {"const": 1}, "minProperties": 2, "maxProperties": 2}
    quote = model.tokenizer.token_id('"')
    with pytest.raises(jird.RequestError, match="repeats a name"):
        await model.chat(ASK, schema=schema, logit_bias={quote: 100})  # so every name is empty


@pytest.mark.full
async def test_the_real_smollm2_calls_a_tool_and_reads_its_result(smollm2):
    def get_weather(city: str):
        """Get the weather in a city."""

    model, messages = (
        await jird.load(smollm2, device="cpu"),
        [{"role": "user", "content": "Weather in Oslo?"}],
    )
    options = {"tools": [get_weather, ADD], "temperature": 0, "max_tokens": 60, "parallel_tool_calls": False}
    (call,) = (await model.chat(messages, tool_choice="required", **options)).tool_calls
    assert call["function"] == {"name": "get_weather", "arguments": {"city": "Oslo"}}
    messages += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "Sleet, 2 degrees."},
    ]
    assert "leet" in (await model.chat(messages, tool_choice="none", **options)).text
