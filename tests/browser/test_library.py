"""jird.js on WebGPU, in Chromium, Firefox and a Chromium cut down to Safari's features.

The tests of one browser share a page and a model.
"""

import numpy as np
import pytest

QUESTION = [{"role": "user", "content": "Où est la gerbille? 🐭"}]
OTHER = [{"role": "user", "content": "Count to ten."}]
GREEDY = {"temperature": 0, "maxTokens": 8}
ENDLESS = {"slide": True, "maxTokens": 10**9}  # for the scripted model's song

SET_UP = """async ([question, other, greedy, endless]) => {
    const jird = await import(new URL("jird.js", location.href).href);
    const progress = [];
    const options = { dtype: "f32", device: "gpu", onProgress: (step) => progress.push(step) };
    const model = await jird.load("./models/tiny/", options);
    const failure = (promise) => promise.then(
        () => null,
        (error) => ({ name: error.name, message: error.message, ours: error instanceof jird.JirdError }),
    );
    const collect = async (iterable) => {
        const items = [];
        for await (const item of iterable) items.push(item);
        return items;
    };
    Object.assign(window, { jird, model, progress, failure, collect, question, other, greedy, endless });
}"""


@pytest.fixture(
    scope="module", params=["like-safari", "firefox", pytest.param("chromium", marks=pytest.mark.full)]
)
def run(request, visit):
    """Runs the body of an async function in the page, with the names that SET_UP leaves."""
    with visit(request.param, path="blank.html") as page:
        page.evaluate(SET_UP, [QUESTION, OTHER, GREEDY, ENDLESS])
        yield lambda body, given=None: page.evaluate(f"async (given) => {{ {body} }}", given)


@pytest.fixture
def still_right(run, tiny):
    """After the test, the next reply must be transformers'."""
    yield
    assert run("return (await model.chat(question, greedy)).tokenIds") == tiny.greedy(
        tiny.prompt(QUESTION), 8
    )


def test_loading_reports_bytes_and_the_device(run):
    info, progress = run("return [model.info, progress]")
    assert info.keys() >= {"family", "dtype", "context", "device", "deviceName", "memoryBytes", "notices"}
    assert (info["family"], info["dtype"], info["device"]) == ("qwen3", "f32", "gpu")
    weights = [step for step in progress if step["phase"] == "weights"]
    loaded = [step["loaded"] for step in weights]
    assert loaded == sorted(loaded)
    assert loaded[-1] == weights[-1]["total"] > 0


def test_logits_match_transformers(run, tiny):
    ids = tiny.prompt(QUESTION)
    rows = run("return (await model.logits(Uint32Array.from(given))).map((row) => [...row])", ids)
    expected = tiny.logits(ids)
    assert np.shape(rows) == expected.shape
    assert np.abs(rows - expected).max() < 1e-3 * np.abs(expected).max()


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 5e-3), ("q8", 0.03), ("q4", 0.35)])
def test_each_weight_format_runs(run, tiny, dtype, tolerance):
    """Each browser has its own WGSL compiler, and they do not accept quite the same language."""
    ids = tiny.prompt(OTHER)
    rows = run(
        """
        const packed = await jird.load("./models/tiny/", { dtype: given.dtype });
        await packed.chat(other, greedy);
        const rows = await packed.logits(given.ids);
        packed.close();
        return rows.map((row) => [...row]);
        """,
        {"dtype": dtype, "ids": ids},
    )
    expected = tiny.logits(ids)
    assert np.linalg.norm(rows - expected) < tolerance * np.linalg.norm(expected)


def test_a_warm_start_gives_the_same_logits(run):
    left, cold, warm = run("""
        const left = await jird.estimate("./models/tiny/", { dtype: "f32" });
        const again = await jird.load("./models/tiny/", { dtype: "f32" });
        const logits = await Promise.all([model, again].map((each) => each.logits([1, 2, 3])));
        again.close();
        return [left, ...logits.map((rows) => rows.join())];
    """)
    assert (left["downloadBytes"], warm) == (0, cold)


def test_sampling_follows_its_seed(run):
    first, again, other = run("""
        const filters = { temperature: 1, topK: 100, topP: 0.95, minP: 0.01, maxTokens: 8 };
        const penalties = { repetitionPenalty: 1.1, presencePenalty: 0.1, frequencyPenalty: 0.1 };
        const replies = [1, 1, 2].map((seed) => model.chat(question, { ...filters, ...penalties, seed }));
        return (await Promise.all(replies)).map((reply) => reply.tokenIds);
    """)
    assert first == again != other


def test_a_mask_and_a_bias_steer_the_sampler(run, tiny):
    reply = run("""
        const [seven] = await model.tokenizer.encode("7");
        const options = { regex: "[0-9]{2}[x-z]", logitBias: { [seven]: 50 }, logprobs: 1 };
        const { text, logprobs } = await model.chat(question, options);
        return { text, likeliest: logprobs[0].alternatives[0].tokenId };
    """)
    assert reply["text"] in ("77x", "77y", "77z")
    assert reply["likeliest"] == tiny.greedy(tiny.prompt(QUESTION), 1)[0]


def test_a_chat_matches_transformers(run, tiny):
    prompt = tiny.prompt(QUESTION)
    expected = tiny.greedy(prompt, 8)
    reply = run("return await model.chat(question, greedy)")
    usage = reply.pop("usage")
    assert reply == {
        "text": tiny.text(expected),
        "thinking": "",
        "toolCalls": [],
        "tokenIds": expected,
        "finishReason": "length",
        "parsed": None,
        "logprobs": [],
        "others": [],
        "adapter": None,
        "notices": [],
    }
    assert usage.keys() == {
        "promptTokens",
        "completionTokens",
        "cachedTokens",
        "prefillSeconds",
        "decodeSeconds",
    }
    assert (usage["promptTokens"], usage["completionTokens"]) == (len(prompt), 8)


def test_a_completion_matches_transformers(run, tiny):
    expected = tiny.greedy(tiny.tokenizer.encode("Once upon"), 8)
    assert run("return (await model.complete('Once upon', greedy)).tokenIds") == expected


def test_events_and_stream_add_up_to_the_reply(run, tiny):
    expected = tiny.text(tiny.greedy(tiny.prompt(QUESTION), 8))
    *deltas, done = run("return await collect(model.events(question, greedy))")
    assert (done["type"], done["reply"]["text"]) == ("done", expected)
    assert "".join(delta["text"] for delta in deltas) == expected
    assert deltas[-1]["tokenCount"] <= 8
    assert "".join(run("return await collect(model.stream(question, greedy))")) == expected


def test_the_tokenizer_matches_transformers(run, tiny):
    text = QUESTION[0]["content"]
    ids = run("return await model.tokenizer.encode(given, { addSpecialTokens: true })", text)
    assert ids == tiny.tokenizer.encode(text)
    assert run("return await model.tokenizer.decode(given, { skipSpecialTokens: true })", ids) == text
    prompts = run(
        """return Promise.all([{}, { returnDict: false }, { tokenize: false }].map((form) =>
            model.tokenizer.applyChatTemplate(given, { addGenerationPrompt: true, ...form })))""",
        QUESTION,
    )
    prompt = tiny.tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
    ids = tiny.tokenizer.encode(prompt, add_special_tokens=False)
    assert prompts == [{"inputIds": ids, "attentionMask": [1] * len(ids)}, ids, prompt]


def test_an_unknown_option_is_refused_with_the_list_in_camel_case(run):
    message = run("return model.embed('a', { pooling: 'mean' }).catch((error) => error.message)")
    assert (
        message
        == "There is no option pooling. The options are promptName, prompt, dimensions, normalize, onNotice."
    )


def test_overlapping_requests_queue(run, tiny):
    replies = run("return await Promise.all([question, other, question].map((m) => model.chat(m, greedy)))")
    expected = [tiny.greedy(tiny.prompt(messages), 8) for messages in (QUESTION, OTHER, QUESTION)]
    assert [reply["tokenIds"] for reply in replies] == expected


@pytest.mark.usefixtures("still_right")
def test_an_abort_rejects_running_and_queued_requests_with_its_reason(run):
    outcomes = run("""
        const stopper = new AbortController();
        const options = { temperature: 0, maxTokens: 100, signal: stopper.signal };
        const stream = model.stream(other, options)[Symbol.asyncIterator]();
        await stream.next();
        const requests = [model.chat(other, options), model.complete("a", options)];
        stopper.abort("enough");
        requests.push(stream.next(), model.chat(other, options));
        return (await Promise.allSettled(requests)).map((outcome) => outcome.reason);
    """)
    assert outcomes == ["enough"] * 4


@pytest.mark.usefixtures("still_right")
def test_a_stream_that_is_dropped_unfinished_blocks_nothing(run):
    assert run("return (await model.stream(other, greedy)[Symbol.asyncIterator]().next()).done") is False


@pytest.mark.parametrize("device", ["gpu", "cpu"])
def test_leaving_a_stream_ends_its_reply(run, device):
    """The reply has no end of its own, so the next request gets its turn only if leaving has ended it."""
    first, following = run(
        """
        const singer = await jird.load("models/scripted/", { device: given });
        let first;
        for await (first of singer.stream([{ role: "user", content: "la la la " }], endless)) break;
        const signal = AbortSignal.timeout(120_000);
        const following = await singer.complete("la la la ", { maxTokens: 2, signal });
        singer.close();
        return [first, following];
        """,
        device,
    )
    assert (first, following["text"], following["usage"]["cachedTokens"]) == ("la ", "la la ", 2)


@pytest.mark.usefixtures("still_right")
def test_closing_a_model_ends_its_requests_and_spares_the_others(run):
    failures = run("""
        const singer = await jird.load("/apps/jird/models/scripted");
        const sing = [{ role: "user", content: "Sing!" }];
        const stream = singer.stream(sing, endless);
        await stream[Symbol.asyncIterator]().next();
        const requests = [collect(stream), singer.chat(sing)];
        singer.close();
        singer.close();
        return await Promise.all([...requests, singer.chat(sing)].map(failure));
    """)
    assert [(failure["name"], "closed" in failure["message"]) for failure in failures] == [
        ("RequestError", True)
    ] * 3


@pytest.mark.usefixtures("still_right")
def test_a_load_can_be_aborted(run):
    failure = run("""
        const stopper = new AbortController();
        const onProgress = ({ phase }) => phase === "weights" && stopper.abort();
        return await failure(jird.load("./models/tiny/", { onProgress, signal: stopper.signal }));
    """)
    assert failure["name"] == "AbortError"


@pytest.mark.parametrize(
    ("call", "name", "named"),
    [
        ("jird.load('./models/absent/')", "SourceError", "/apps/jird/models/absent"),
        ("jird.load('./models/tiny/', { dtype: 'q3' })", "RequestError", "q3"),
        ("jird.load('./models/tiny/', { dataType: 'q4' })", "RequestError", "dataType"),
        ("jird.bench('./models/tiny/', { rounds: 1 })", "RequestError", "rounds"),
        ("jird.deleteCached('all')", "RequestError", "all"),
        ("jird.load()", "RequestError", "source"),
        ("model.chat(question, { warmth: 1 })", "RequestError", "warmth"),
        ("model.chat(question, { max_tokens: 1 })", "RequestError", "maxTokens"),
        ("model.chat(question, { temperature: NaN })", "RequestError", "temperature"),
        ("model.chat(JSON.parse('['.repeat(999) + ']'.repeat(999)))", "RequestError", "deep"),
        ("model.chat('Hello')", "RequestError", "messages"),
        ("collect(model.stream([{ role: 'user', content: '🐭'.repeat(5000) }]))", "ContextError", "context"),
        ("model.logits([-1])", "RequestError", "-1"),
    ],
)
def test_an_error_has_its_python_class_and_names_its_cause(run, call, name, named):
    failure = run(f"return await failure({call})")
    assert (failure["name"], failure["ours"]) == (name, True)
    assert named in failure["message"]
    assert "Traceback" not in failure["message"]
