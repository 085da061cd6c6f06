"""Tiny random models that have the markers of a real family, and a template that shows its calls."""

import asyncio
import json
import shutil

from transformers import AutoTokenizer

from checkpoints import save_tiny
from jird.runtime.batch import Sampled

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|tool_call_start|>", "<|tool_call_end|>"]
GEMMA = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"]
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }}\n{% endfor %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)


def save_chat_model(folder, family="llama", template=TEMPLATE, **settings):
    """Returns the transformers model. Its vocabulary has ids that its tokenizer lacks."""
    model = save_tiny(folder, family, vocab_size=275, **settings)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(GEMMA if "<|channel>" in template else MARKERS, special_tokens=True)
    tokenizer.chat_template, tokenizer.bos_token = template, "<|im_start|>"
    tokenizer.save_pretrained(folder)
    return model


def save_endless(scripted, folder):
    """The scripted model, with a reply that never ends."""
    shutil.copytree(scripted, folder)
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 32}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"slide": True, "max_new_tokens": 10**12}))
    return folder


def script_replies(model, *texts):
    """Makes the model's next replies these texts, until a grammar takes over."""
    waiting, generate, script = list(texts), model._decoder.generate, []

    async def follow_script(decoding):
        processor, start = decoding.processor, len(decoding.generated)
        if not start and waiting:
            script[:] = model.tokenizer.encode(waiting.pop(0))
        if processor.matcher and processor.matcher.applies:
            await generate(decoding)
            return
        for position in range(start, start + decoding.count):
            await processor.accept(Sampled(script[position] if position < len(script) else 257))
            await asyncio.sleep(0)
            if processor.stopped or (processor.matcher and processor.matcher.applies):
                break

    model._decoder.generate = follow_script


def as_openai(calls):
    """With the arguments as JSON, which is how OpenAI's clients send them back."""
    return [
        call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
        for call in calls
    ]
