"""The Responses API, through OpenAI's client."""

import json
from typing import Literal

import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from api_server import ASK
from jird import DeviceError
from jird.runtime.batch import Sampled
from vision_files import asking, part, picture, saved

EVENT = TypeAdapter(ResponseStreamEvent)
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "name": "weather", "parameters": CITY | {"additionalProperties": False}}]


def stream(served, **body):
    """The events, each checked against its type, its name and its number."""
    sent = served.events("responses", **body)
    events = [EVENT.validate_json(data, strict=True) for _, data in sent]
    assert [(each.sequence_number, each.type) for each in events] == list(enumerate(name for name, _ in sent))
    return events


def test_thinking_and_text_are_two_items(served):
    response = served.post(
        "responses", Response, model="scripted", input="Hi", store=False, metadata={"a": "b"}
    )
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert (response.output[0].content[0].text, response.output_text) == ("<i>hm</i>", "<img src=x>Hello")
    assert (response.status, response.metadata) == ("completed", {"a": "b"})
    usage = response.usage
    assert (usage.input_tokens, usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (
        2,
        6,
        2,
    )


def test_a_stream_opens_fills_and_closes_each_item(served):
    events = stream(served, model="scripted", input=ASK, include=["message.output_text.logprobs"])

    def item(kind, deltas):
        filling = [*[f"{kind}.delta"] * deltas, f"{kind}.done"]
        return ["output_item.added", "content_part.added", *filling, "content_part.done", "output_item.done"]

    expected = ["created", "in_progress", *item("reasoning_text", 1), *item("output_text", 2), "completed"]
    assert [each.type.removeprefix("response.") for each in events] == expected
    (text,) = events[-1].response.output[1].content
    assert [entry.token for entry in text.logprobs] == ["</think>", "<img src=x>", "Hello"]

    with served.client.responses.stream(model="scripted", input="Hi") as helper:
        snapshots = [each.snapshot for each in helper if each.type == "response.output_text.delta"]
        assert snapshots == ["<img src=x>", helper.get_final_response().output_text]


@pytest.mark.parametrize(("most", "text"), [(3, "la la la "), (0, "")])
def test_a_reply_that_is_cut_short_is_incomplete(served, most, text):
    last = stream(served, model="scripted", input="Sing!", max_output_tokens=most)[-1]
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    assert (last.response.output[0].status, last.response.output_text) == ("incomplete", text)


def test_structured_output_is_parsed(served):
    class Place(BaseModel):
        city: Literal["Oslo", "Lima"]

    assert served.client.responses.parse(model="talker", input="Hi", text_format=Place).output_parsed.city


def test_a_call_and_its_output_make_the_prompt_of_the_same_chat(served):
    choice = {"type": "function", "name": "weather"}
    events = stream(served, model="talker", input="Hi", tools=TOOLS, tool_choice=choice)
    (call,) = events[-1].response.output
    assert json.loads(call.arguments)["city"] in ("Oslo", "Lima")
    pieces = [each.delta for each in events if each.type.endswith("arguments.delta")]
    assert len(pieces) > 1 and "".join(pieces) == call.arguments

    said = {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]}
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "Cold."}
    items = [{"role": "developer", "content": "Be kind."}, *ASK, said, call.to_dict(), output]
    settings = {"model": "talker", "tools": TOOLS, "temperature": 0}
    response = served.post(
        "responses", Response, **settings, input=items, instructions="Be brief.", max_output_tokens=5
    )

    function = {"name": "weather", "arguments": call.arguments}
    calling = {
        "role": "assistant",
        "content": "Wait.",
        "tool_calls": [{"id": call.call_id, "function": function}],
    }
    messages = [
        {"role": "system", "content": "Be brief.\n\nBe kind."},
        *ASK,
        calling,
        {"role": "tool", "content": "Cold."},
    ]
    chat = served.post("chat/completions", ChatCompletion, **settings, messages=messages, max_tokens=5)
    assert response.output_text == chat.choices[0].message.content
    assert response.usage.input_tokens == chat.usage.prompt_tokens
    assert chat.usage.prompt_tokens_details.cached_tokens == chat.usage.prompt_tokens - 1


def test_an_image_gives_the_reply_of_transformers(served, vision):
    image = part(saved(picture(70, 50)))
    expected = vision.tokenizer.decode(vision.reply([asking(image, "What?")], 6), skip_special_tokens=True)
    parts = [{"type": "input_image", "image_url": image["image_url"]["url"], "detail": "auto"}]
    items = [{"role": "user", "content": [*parts, {"type": "input_text", "text": "What?"}]}]
    assert (
        served.post("responses", Response, model="vision", input=items, max_output_tokens=6).output_text
        == expected
    )


@pytest.mark.parametrize("route", ["responses", "chat"])
def test_a_failure_in_the_middle_of_a_stream_reaches_the_client(served, monkeypatch, route):
    served.client.responses.create(model="talker", input="a", max_output_tokens=1)
    decoder = served.model("talker")._decoder

    async def generate(decoding):
        await decoding.processor.accept(Sampled(70))
        raise DeviceError("The GPU is out of memory.")

    monkeypatch.setattr(decoder, "generate", generate)
    if route == "chat":
        events = served.client.chat.completions.create(model="talker", messages=ASK, stream=True)
    else:
        assert stream(served, model="talker", input="Hi")[-1].type == "error"
        events = served.client.responses.create(model="talker", input="Hi", stream=True)
    with pytest.raises(openai.APIError, match="out of memory"):
        list(events)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"previous_response_id": "resp_1"}, "stores nothing.*previous_response_id"),
        ({"conversation": "conv_1"}, "stores nothing.*conversation"),
        ({"store": True}, "stores nothing.*store"),
        ({"background": True}, "stores nothing.*background"),
        ({"prompt": {"id": "pmpt_1"}}, "stores nothing.*prompt"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "stores nothing.*item_reference"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "file_id"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_data": ""}]}]}, "input_file"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "call_id"),
        ({"input": [5]}, "role and content"),
        ({"input": []}, "one or more"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"truncation": "auto"}, "truncation"),
        ({"include": ["file_search_call.results"]}, "file_search_call"),
        ({"reasoning": {"effort": "some"}}, "effort"),
        ({"text": {"format": {"type": "json_schema"}}}, "with a schema"),
    ],
)
def test_what_is_stored_or_wrong_is_refused_by_name(served, body, named):
    with pytest.raises(openai.BadRequestError, match=named):
        served.client.responses.create(**{"model": "scripted", "input": "Hi"} | body)
