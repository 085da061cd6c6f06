"""Recurrent state and window rings across turns. Whatever came before, a reply is that of transformers."""

import asyncio

import numpy as np
import pytest
import torch

import jird
from checkpoints import save_tiny
from jird.loading.sizing import _amount
from shared_files import real_template

# Like Qwen's, it opens a reply with a thought, and leaves that out once the turn is past.
REWRITING = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n(no thought)\n{% endif %}"
)
FAMILIES = ["qwen3_5_text", "lfm2", "gemma3_text", "gemma4_text"]


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


class ModelPair:
    def __init__(self, model, reference):
        self.model, self.reference = model, reference

    def prompt(self, messages):
        return self.model.tokenizer.encode(self.model._text_processor.template.render(messages))

    def greedy(self, ids, count):
        made = self.reference.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        return made[0, len(ids) :].tolist()

    async def chat(self, messages, count=8, **options):
        reply = await self.model.chat(messages, max_tokens=count, **options)
        assert reply.token_ids == self.greedy(self.prompt(messages), count)[: len(reply.token_ids)]
        return reply


async def open_pair(folder, family, device="cpu", template=REWRITING):
    reference = save_tiny(folder, family)
    (folder / "chat_template.jinja").write_text(template)
    return ModelPair(await jird.load(folder, dtype="f32", device=device), reference)


@pytest.fixture(
    scope="module",
    params=[
        *((family, "cpu") for family in FAMILIES),
        *(pytest.param((family, "gpu"), marks=pytest.mark.full) for family in FAMILIES),
    ],
    ids="-".join,
)
def pair(request, tmp_path_factory):
    return asyncio.run(open_pair(tmp_path_factory.mktemp("states"), *request.param))


LONG = "A first question, which is longer than any window or chunk here. " * 2


async def test_a_follow_up_prefills_only_from_the_last_reply_on(pair):
    first = await pair.chat(turns(LONG), 70)
    second = await pair.chat(turns(LONG, "An answer", "More"))
    assert second.usage.cached_tokens == first.usage.prompt_tokens - len("\n(no thought)\n")
    third = await pair.chat(turns(LONG, "An answer", "More", "Yes", "Again"))
    assert third.usage.cached_tokens == second.usage.prompt_tokens - len("\n(no thought)\n")

    again = await pair.chat(turns(LONG, "An answer", "More", "Yes", "Again"))
    assert again.usage.cached_tokens > third.usage.cached_tokens
    edited = await pair.chat(turns(LONG, "An answer", "More", "Yes", "Something else"))
    assert edited.usage.cached_tokens == third.usage.cached_tokens
    assert (await pair.chat(turns(LONG + "?", "An answer", "More"))).usage.cached_tokens == 0


async def test_beams_leave_the_next_turn_its_snapshot(pair):
    ids = pair.prompt(turns("Which?"))
    reply = await pair.model.chat(turns("Which?"), beams=2, max_tokens=8)
    best = pair.reference.generate(torch.tensor([ids]), max_new_tokens=8, num_beams=2, do_sample=False)
    assert reply.token_ids == best[0, len(ids) :].tolist()
    following = await pair.chat(turns("Which?", "This", "Why?"), 2)
    assert following.usage.cached_tokens == len(ids) - len("\n(no thought)\n")


async def test_steps_past_a_stop_leave_no_trace(pair):
    decoder, ids = pair.model._decoder, pair.model.tokenizer.encode(LONG)
    decoder.pace.rate = 1000  # so that it runs far ahead
    steps = decoder.decode(ids, [], 99, jird.graph.Sampling())
    generated = [*await anext(steps), *await anext(steps)]
    await steps.aclose()
    longer = [*ids, *generated, 7, 8, 9]
    assert [t async for some in decoder.decode(longer, [], 9, jird.graph.Sampling()) for t in some][
        : len(want := pair.greedy(longer, 9))
    ] == want


async def test_a_reply_that_ran_to_its_end_is_not_prefilled_again(pair):
    ids = pair.model.tokenizer.encode(LONG)
    generated = [
        t async for some in pair.model._decoder.decode(ids, [], 20, jird.graph.Sampling()) for t in some
    ]
    assert pair.model._decoder.cache.match([*ids, *generated, 5], None)[1] == len(ids) + 19


async def test_any_order_of_aborts_edits_and_other_requests(pair):
    random, texts = np.random.default_rng(1), [LONG]
    for _ in range(12):
        kept = 2 * int(random.integers(0, len(texts) // 2 + 2))
        texts = [*[*texts, "So"][:kept][-6:], "why" * int(random.integers(1, 25))]
        match random.integers(4):
            case 0:
                await pair.model.logits([1, 2, 3])
            case 1 | 2:
                request = asyncio.ensure_future(pair.model.chat(turns(*texts), max_tokens=200))
                for _ in range(random.integers(1, 30)):
                    await asyncio.sleep(0)
                request.cancel()
                await asyncio.wait([request])
        await pair.chat(turns(*texts), 4)


@pytest.mark.parametrize(
    ("family", "template"),
    [
        ("qwen3_5_text", "qwen3.5"),
        ("qwen3_5_text", "qwen3.5-think"),
        ("lfm2", "lfm2.5"),
        ("gemma4_text", "gemma4"),
    ],
)
async def test_real_templates(tmp_path, family, template):
    pair = await open_pair(tmp_path, family, template=real_template(template))
    await pair.chat(turns(LONG))
    assert (await pair.chat(turns(LONG, "<think>Hm</think>Yes", "More"))).usage.cached_tokens > len(LONG)


async def test_a_window_bounds_the_cache(tmp_path):
    save_tiny(tmp_path, "gemma3_text", layer_types=["sliding_attention"] * 3)
    short, long = [await jird.estimate(tmp_path, context=context, device="cpu") for context in (100, 1000)]
    assert short.memory_bytes == long.memory_bytes


def test_nearly_a_gigabyte_is_written_without_an_exponent():
    assert [_amount(nbytes) for nbytes in (999_400_000, 999_600_000)] == ["999 MB", "1.00 GB"]
