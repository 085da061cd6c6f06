"""A Vite project on another origin, which talks to jird.js through OpenAI's client and Vercel's AI SDK."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from npm_project import PROJECT, build
from openai.types.audio import TranscriptionSegment
from reference import Reference

import grammar_cases
from chat_models import save_chat_model, save_endless
from jird.speech.results import wav
from sentence_files import save_embedder
from servers import Server
from speech_files import CLIPS, read, save_small_whisper, tiny_kani, whisper_tiny

ASK = [{"role": "user", "content": "Hi"}]
SET_UP = """([site, ask]) => {
    const names = ["talker", "scripted", "endless", "embedder", "whisper", "absent"];
    const create = (body, options) => client.chat.completions.create(body, options);
    const models = Object.fromEntries(names.map((name) => [name, `${site}models/${name}/`]));
    const collect = async (iterable) => {
        const items = [];
        for await (const item of await iterable) items.push(item);
        return items;
    };
    const failure = (promise) => promise.then(() => null, (error) => error);
    const sing = [{ role: "user", content: "Sing!" }];
    Object.assign(window, connect({ ...models, "*": models.talker }));
    Object.assign(window, { models, ask, sing, create, collect, failure });
}"""


@pytest.fixture(scope="module")
def models(web_root, address):
    return web_root / "apps/jird/models"


@pytest.fixture(scope="module")
def talker(models):
    return Reference(save_chat_model(models / "talker"), models / "talker")


@pytest.fixture(scope="module")
def run(plain_chromium, address, talker, tmp_path_factory):
    """Runs the body of an async function in the project's page. It may reach only itself and the site."""
    folder, strays, errors = tmp_path_factory.mktemp("project"), [], []
    build(address, folder)
    with Server(folder) as server:
        server.fault = lambda request: with_type(server.answer(request), request.path)
        page = plain_chromium.new_page()
        own = (server.url, address, "blob:", "data:")
        page.context.route(
            lambda url: not url.startswith(own), lambda route: strays.append(route) or route.abort()
        )
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: print(message.text))
        page.goto(f"{server.url}index.html")
        page.evaluate(SET_UP, [address, ASK])
        yield lambda body, given=None: page.evaluate(f"async (given) => {{ {body} }}", given)
        page.close()
    assert (strays, errors) == ([], [])


def with_type(answer, path):
    answer.headers["Content-Type"] = "text/html" if path.endswith(".html") else "text/javascript"
    return answer


def test_the_declarations_suit_the_project_and_what_python_returns(run, site_files, tmp_path):
    results = run("""
        const model = await jird.load(models.talker, { device: "cpu" }), thinker = models.scripted;
        const tools = [{ type: "function", function: { name: "f" } }], { create } = jird.chat.completions;
        const body = { model: thinker, messages: ask, logprobs: true, top_logprobs: 1 };
        body.stream_options = { include_usage: true };
        const results = {
            ModelInfo: model.info,
            Estimate: await jird.estimate(thinker),
            "CachedModel[]": await jird.cachedModels(),
            Reply: await model.complete("Hi", { schema: { const: [1] }, n: 2 }),
            "AnyEvent[]": await collect(model.events(ask, { tools, toolChoice: "f", logprobs: 1 })),
            Inspection: await model.inspect("Hi", { top: 1 }),
            ChatCompletion: await create({ ...body, model, tools, tool_choice: "required" }),
            "ChatChunk[]": await collect(create({ ...body, stream: true })),
        };
        model.close();
        const array = (_, value) => (ArrayBuffer.isView(value) ? `NEW ${value.constructor.name}` : value);
        return Object.entries(results).map(([type, value]) => [type, JSON.stringify(value, array)]);
    """)
    claims = "".join(f"({value}) satisfies jird.{name};\n" for name, value in results)
    claims = re.sub(r'"NEW (\w+)"', r"new \1()", claims)
    (tmp_path / "jird.d.ts").write_bytes(site_files["jird.d.ts"])
    (tmp_path / "alone.ts").write_text(f'import type * as jird from "./jird.js";\n{claims}', "utf-8")
    options = {
        "strict": True,
        "noEmit": True,
        "module": "preserve",
        "types": [],
        "paths": {"jird": ["./jird.d.ts"]},
    }
    for file, lenient in (PROJECT / "main.ts", True), (tmp_path / "alone.ts", False):
        settings = {"compilerOptions": options | {"skipLibCheck": lenient}, "files": [str(file)]}
        (tmp_path / "tsconfig.json").write_text(json.dumps(settings))
        subprocess.run(
            [shutil.which("npx"), "tsc", "-p", tmp_path], cwd=Path(__file__).parents[2], check=True
        )


def test_a_completion_and_its_stream_match_transformers(run, talker):
    prompt = talker.prompt(ASK)
    expected = talker.greedy(prompt, 8)
    whole, streamed = run("""
        const body = { model: "gpt-4o-mini", messages: ask, max_completion_tokens: 8, temperature: 0 };
        Object.assign(body, { user: "me", n: 2, logprobs: true, top_logprobs: 2 });
        const stream = client.chat.completions.stream({ ...body, stream_options: { include_usage: true } });
        return [await create(body), await stream.finalChatCompletion()];
    """)
    rows = torch.tensor(talker.logits(prompt + expected[:-1]))[-8:].log_softmax(-1)
    for completion in whole, streamed:
        assert (completion["object"], completion["model"]) == ("chat.completion", "gpt-4o-mini")
        assert [choice["index"] for choice in completion["choices"]] == [0, 1]
        usage, choice = completion["usage"], completion["choices"][1]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(prompt), 16)
        assert (choice["message"]["content"], choice["finish_reason"]) == (talker.text(expected), "length")
        entries = choice["logprobs"]["content"]
        best = [[each["logprob"] for each in entry["top_logprobs"]] for entry in entries]
        assert np.allclose(best, rows.topk(2).values, atol=1e-3)


def test_structured_output_and_tools_with_openais_client(run):
    parsed, streamed, answer = run("""
        const shape = z.object({ name: z.string().max(5), age: z.number().int().min(0).max(9) })
            .extend({ born: z.iso.date(), at: z.iso.datetime(), id: z.uuid() });
        const body = { model: "talker", messages: [{ role: "developer", content: "Be brief." }, ...ask] };
        const response_format = zodResponseFormat(shape, "person");
        const parsed = await client.chat.completions.parse({ ...body, response_format });
        const tools = [zodFunction({ name: "enrol", parameters: shape })];
        const stream = client.chat.completions.stream({ ...body, tools, tool_choice: "required" });
        const [streamed] = (await stream.finalChatCompletion()).choices;
        const [call] = streamed.message.tool_calls;
        const result = { role: "tool", tool_call_id: call.id, content: "Done." };
        const messages = [...ask, streamed.message, result];
        const answer = await create({ ...body, messages, tools, max_tokens: 2 });
        return [parsed.choices[0].message.parsed, streamed, answer];
    """)
    (call,) = streamed["message"]["tool_calls"]
    assert (streamed["finish_reason"], call["function"]["name"]) == ("tool_calls", "enrol")
    assert (
        parsed.keys() == call["function"]["parsed_arguments"].keys() == {"name", "age", "born", "at", "id"}
    )  # zod has checked them
    assert answer["usage"]["prompt_tokens"] > len(call["function"]["arguments"]) + 60


def test_vercels_sdk_runs_a_tool_and_gives_an_object(run):
    steps, made, value = run("""
        const model = provider("talker"), made = [];
        const at = z.tuple([z.null(), z.boolean()]);
        const inputSchema = z.object({ city: z.enum(["Oslo", "Lima"]), at });
        const tools = { weather: ai.tool({ inputSchema, execute: (input) => made.push(input) }) };
        const prepareStep = ({ stepNumber }) => ({ toolChoice: stepNumber ? "none" : "required" });
        const settings = { model, prompt: "Hi", maxOutputTokens: 200 };
        const result = ai.streamText({ ...settings, tools, prepareStep, stopWhen: ai.stepCountIs(2) });
        const steps = (await result.steps).map(({ finishReason }) => finishReason);
        const output = ai.Output.object({ schema: inputSchema });
        return [steps, made, (await ai.generateText({ ...settings, output })).output];
    """)
    assert len(steps) == 2 and steps[0] == "tool-calls"
    assert len(made) == 1 and {made[0]["city"], value["city"]} <= {"Oslo", "Lima"}


def test_vercels_sdk_streams_thinking_text_and_usage(run):
    assert run("""
        const result = ai.streamText({ model: provider("scripted"), prompt: "Hi" });
        const pieces = await collect(result.textStream), { inputTokens, outputTokens } = await result.usage;
        return [pieces, await result.reasoningText, await result.finishReason, inputTokens, outputTokens];
    """) == [["<img src=x>", "Hello"], "<i>hm</i>", "stop", 2, 6]


@pytest.mark.parametrize(
    ("body", "status", "code", "named"),
    [
        ({"temperature": -1}, 400, None, "temperature"),
        ({"model": 5}, 400, None, "Give a model"),
        ({"top_logprobs": 2}, 400, None, "top_logprobs"),
        ({"messages": []}, 400, None, "messages"),
        ({"audio": {"voice": "ash"}}, 400, "unsupported_parameter", "audio"),
        ({"messages": [{"role": "user", "content": "a" * 5000}]}, 400, "context_length_exceeded", "context"),
        ({"model": "absent"}, 404, "model_not_found", "models/absent"),
    ],
)
def test_errors_have_openais_shape(run, body, status, code, named):
    failures = run(
        """
        const body = { model: "scripted", messages: ask, ...given };
        const errors = [await failure(create(body)), await failure(create({ ...body, stream: true }))];
        return errors.map((e) => [e instanceof OpenAI.APIError, e.status, e.code, e.message]);
        """,
        body,
    )
    for *kind, message in failures:
        assert kind == [True, status, code] and named in message


def test_vercels_sdk_reports_an_error_and_other_routes_are_unknown(run):
    vercel, route = run("""
        const vercel = await failure(ai.generateText({ model: provider("scripted"), prompt: "Hi", topP: 7 }));
        const route = await failure(client.images.generate({ model: "scripted", prompt: "Hi" }));
        return [[vercel.statusCode, vercel.message], [route.status, route.message]];
    """)
    assert vercel[0] == 400 and "top_p" in vercel[1]
    assert route[0] == 404 and "chat/completions" in route[1]
    assert "scripted" in run("return (await client.models.list()).data.map(({ id }) => id)")


def test_responses_and_text_completions_are_answered(run):
    whole, streamed, text, card, stored = run("""
        const body = { model: "scripted", input: "Hi" };
        const song = { model: "scripted", prompt: "!", max_tokens: 2 };
        return [
            (await client.responses.create(body)).output_text,
            (await client.responses.stream(body).finalResponse()).output.map(({ type }) => type),
            (await client.completions.create(song)).choices[0].text,
            (await client.models.retrieve("scripted")).id,
            (await failure(client.responses.create({ ...body, previous_response_id: "a" }))).code,
        ];
    """)
    assert (whole, streamed) == ("<img src=x>Hello", ["reasoning", "message"])
    assert (text, card, stored) == ("la la ", "scripted", "unsupported_parameter")


def test_speech_comes_as_wav_and_a_transcription_has_its_scores(run, models):
    shutil.copytree(tiny_kani() / "kani", models / "kani")
    shutil.copytree(tiny_kani() / "short", models / "codec")
    save_small_whisper(models / "small-whisper")
    request = json.loads((tiny_kani() / "request.json").read_text())
    kind, sound, segment = run(
        """
        const [{ text, language: voice, ...request }, clip] = given;
        const near = (name) => new URL(`../${name}/`, models.talker).href;
        const speaker = jird.openai({ device: "cpu", dtype: "f32", codec: near("codec") });
        const body = JSON.stringify({ ...request, model: near("kani"), input: text, voice, temperature: 0 });
        const response = await speaker.fetch("/v1/audio/speech", { method: "POST", body });
        const sound = [...new Uint8Array(await response.arrayBuffer())];
        speaker.close();
        const listener = connect({ "*": near("small-whisper") }).client.audio.transcriptions;
        const file = new File([Uint8Array.from(clip)], "a.wav");
        const heard = await listener.create({ model: "a", file, response_format: "verbose_json" });
        return [response.headers.get("content-type"), sound, heard.segments[0]];
        """,
        [request, list(wav(read(CLIPS[1])[:21001], 16000))],
    )
    expected = np.load(tiny_kani() / "expected.npz")["plain_short"]
    assert kind == "audio/wav"
    np.testing.assert_allclose(soundfile.read(io.BytesIO(bytes(sound)))[0], expected, atol=2e-4)
    assert TranscriptionSegment.model_validate(segment).avg_logprob < 0


@pytest.fixture(scope="module")
def endless(models):
    save_endless(models / "scripted", models / "endless")


@pytest.mark.parametrize(
    "leave",
    [
        "for await (const _ of await create({ ...body, stream: true })) break;",
        """const stream = await create({ ...body, stream: true }, { signal });
        for await (const _ of stream) stopper.abort();""",
        """const error = failure(create(body, { signal }));
        while (await isIdle());
        stopper.abort();
        if (!((await error) instanceof OpenAI.APIUserAbortError)) throw await error;""",
        """const result = ai.streamText({ model: provider("endless"), messages: sing, abortSignal: signal });
        for await (const _ of result.textStream) stopper.abort();""",
    ],
    ids=["break", "abort a stream", "abort", "vercel"],
)
def test_leaving_ends_the_reply(run, endless, leave):
    """Two requests in turn give the song time to go on, if it would."""
    census = """
import gc
from jird.runtime.kv_cache import KvCache
not any(each.running for each in gc.get_objects() if type(each) is KvCache)"""
    script = f"""
        const body = {{ model: "endless", messages: sing }};
        const stopper = new AbortController(), {{ signal }} = stopper;
        const greet = () => create({{ ...body, messages: ask, max_tokens: 1 }});
        const isIdle = () => greet().then(greet).then(async () => (await jird.runPython(given)) === "True");
        {leave}
        return await isIdle();
    """
    assert run(script, census) is True


def test_a_message_gets_through_late_in_a_reply_on_the_cpu(run):
    """The worker writes to itself, and with no stint no clock has a say. 32 tokens may be under way."""
    code = """
        import js, unittest.mock
        from pyodide.ffi import create_once_callable

        channel, arrived = js.MessageChannel.new(), []
        channel.port1.onmessage = create_once_callable(arrived.append)
        with unittest.mock.patch("jird.compiler.numpy_backend.TIME_SLICE", 0):
            async for event in model.events([{"role": "user", "content": "Sing!"}], max_tokens=400):
                if arrived or event.type == "done":
                    break
                if (count := event.token_count) == 200:
                    channel.port2.postMessage(0)
        count
    """
    count = run(
        """
        const model = await jird.load(models.scripted, { device: "cpu" });
        return await jird.runPython(given, { globals: { model } }).finally(model.close);
        """,
        code,
    )
    assert 200 <= int(count) <= 200 + 2 * 32


def test_python_that_awaits_a_cancelled_task_gets_an_answer(run):
    code = "import asyncio\ntask = asyncio.ensure_future(asyncio.sleep(999))\ntask.cancel()\nawait task"
    assert run("return (await failure(jird.runPython(given))).message", code).endswith("CancelledError")


def test_jirds_own_functions_take_an_address_or_a_model(run):
    chunks, whole, error = run("""
        const model = await jird.load(models.scripted, { device: "cpu" });
        const chunks = await collect(jird.chat.completions.create({ model, messages: ask, stream: true }));
        const whole = await jird.chat.completions.create({ model: models.scripted, messages: ask });
        const { name, message } = await failure(jird.embeddings.create({ model, input: "a" }));
        return [chunks, whole, `${name}: ${message}`];
    """)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "<img src=x>Hello"
    assert whole["choices"][0]["message"]["content"] == "<img src=x>Hello"
    assert error.startswith("RequestError") and "cannot embed" in error


def test_embeddings_match_sentence_transformers(run, models):
    texts = ["a gerbil", "two cats"]
    expected = save_embedder(models / "embedder", "bert").encode(texts)
    official, vercel = run(
        """
        const official = await client.embeddings.create({ model: "embedder", input: given });
        const vercel = await ai.embedMany({ model: provider.embeddingModel("embedder"), values: given });
        return [official, vercel.embeddings];
        """,
        texts,
    )
    for rows in [each["embedding"] for each in official["data"]], vercel:
        assert np.allclose(rows, expected, atol=1e-4)
    assert official["usage"]["total_tokens"] > 4


def test_an_upload_reaches_the_model(run):
    assert "cannot transcribe" in run("""
        const body = { model: "scripted", file: new File(["a"], "a.wav"), temperature: 0 };
        return (await failure(client.audio.transcriptions.create(body))).message;
    """)


@pytest.mark.full
def test_whisper_transcribes_an_upload(run, models):
    shutil.copytree(whisper_tiny(), models / "whisper")
    subtitles = run(
        """
        const file = new File([Uint8Array.from(given)], "clip.wav");
        const body = { model: "whisper", file, language: "en", temperature: 0, response_format: "srt" };
        return await client.audio.transcriptions.create(body);
        """,
        list(CLIPS[1].read_bytes()),
    )
    assert re.fullmatch(r"1\n00:00:00,\d{3} --> 00:00:02,\d{3}\nHe was not .* young man\.\n\n", subtitles)


@pytest.mark.parametrize("seeds", [2, pytest.param(12, marks=pytest.mark.full)])
def test_the_browsers_grammar_library_allows_only_what_is_valid(run, seeds):
    code = (
        f"{Path(grammar_cases.__file__).read_text()}\nimport json\nprint(json.dumps(await walk_all({seeds})))"
    )
    output = run(
        "let all = ''; await jird.runPython(given, { onOutput: (text) => (all += text) }); return all", code
    )
    grammar_cases.check_walks(json.loads(output))
