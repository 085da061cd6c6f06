"""Zero-shot classification: a language model scores each whole label as its answer."""

import numpy as np

from jird.errors import ContextError, RequestError
from jird.generation.scoring import Scorer
from jird.graph import Array
from jird.results import likeliest_first
from jird.runtime.decoder import Decoder
from jird.runtime.lora import Lora
from jird.runtime.prompt import Prompt, Tokens
from jird.text.prefix import common_prefix_length
from jird.text.processor import TextProcessor
from jird.text.prompts import ChatEncoder, encode_within
from jird.text.texts import read_texts

MAX_LABELS = 256
QUESTION = "Labels: {labels}\n\nText: {text}\n\nWhich label fits the text best?"
ANSWER = 'The best label for this text is "'


async def classify(
    decoder: Decoder, text_processor: TextProcessor, lora: Lora | None, texts: object, labels: object
) -> list[dict[str, float]]:
    decoder.require_open()
    names, strings, rows = _read_labels(labels), read_texts(texts), []
    question = _Question(text_processor, names, decoder.step.context)
    for index, text in enumerate(strings):
        try:
            ids, answers = question.encode(text)
        except ContextError as error:
            raise ContextError(f"texts[{index}] is too long to classify. {error}") from error
        if max(*ids, *map(max, answers)) >= decoder.network.vocabulary:
            raise RequestError(f"texts[{index}] or a label has a token that the model lacks. Remove it.")
        # Only the first text stays in the cache, to give the others their start. More would push chats out.
        prompt = Prompt(ids, stable_prefix=common_prefix_length(ids, question.opening))
        logprobs = await Scorer(decoder, prompt, lora, keeps_prompt=not index).logprobs(answers)
        rows.append(likeliest_first(names, _probabilities(logprobs, answers).tolist()))
    return rows


class _Question:
    """Encodes the question about a text. A special token that a text or a label spells stays text."""

    def __init__(self, text_processor: TextProcessor, labels: list[str], context: int) -> None:
        self.text_processor, self.labels, self.context = text_processor, labels, context
        self.opening = self._ids("", "")  # which starts as every text's does

    def encode(self, text: str) -> tuple[list[int], list[Tokens]]:
        """The tokens that all the answers start with, and the rest of each."""
        whole = [self._ids(text, label) for label in self.labels]
        if (longest := max(map(len, whole))) > self.context:
            raise ContextError(
                f"With the labels it has {longest:,} tokens, and the context is {self.context:,}. "
                "Shorten it, or load the model with a longer context."
            )
        shared = min(common_prefix_length(whole[0], ids[:-1]) for ids in whole)
        answers = [tuple(ids[shared:]) for ids in whole]
        for label, answer in zip(self.labels, answers, strict=True):
            if (first := self.labels[answers.index(answer)]) != label:
                raise RequestError(f"The model reads {first!r:.100} and {label!r:.100} alike. Reword one.")
        return whole[0][:shared], answers

    def _ids(self, text: str, label: str) -> list[int]:
        processor, escaper = self.text_processor, self.text_processor.special_tokens
        question, answer = QUESTION.format(labels=", ".join(self.labels), text=text), ANSWER + label
        if not processor.template:
            return encode_within(escaper.encode_as_text, f"{question}\n{answer}", self.context)
        encoder = ChatEncoder(
            processor.tokenizer,
            processor.template,
            thinking=False,
            continue_final_message=True,
            split_tokens=escaper,
            context=self.context,
        )
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        return encoder.encode(messages)[0]


def _read_labels(labels: object) -> list[str]:
    if labels is None or isinstance(labels, str):
        raise RequestError(
            'A language model has no labels of its own. Give a list, as labels=["spam", "ham"].'
        )
    names = read_texts(labels, "labels")
    if not 2 <= len(names) <= MAX_LABELS:
        raise RequestError(f"Give from 2 to {MAX_LABELS} labels, not {len(names):,}.")
    for index, name in enumerate(names):
        if not name.strip() or name in names[:index]:
            raise RequestError(f"labels[{index}] is {'a repeat' if name.strip() else 'empty'}. Remove it.")
    return names


def _probabilities(logprobs: Array, answers: list[Tokens]) -> Array:
    """A label that begins another, as "sport" does "sport news", does not get that one's probability too."""
    own, done = np.exp(logprobs - logprobs.max()), list[int]()
    for index in sorted(range(len(answers)), key=lambda index: -len(answers[index])):
        answer = answers[index]
        longer = [other for other in done if answers[other][: len(answer)] == answer]
        own[index] = max(own[index] - own[longer].sum(), 0)
        done.append(index)
    return np.asarray(own / own.sum())
