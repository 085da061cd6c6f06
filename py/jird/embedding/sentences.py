"""From the texts that an embedder is given to its token ids, as sentence-transformers does it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from jird.errors import CheckpointError, RequestError
from jird.text.processor import TextProcessor
from jird.text.texts import Notify, encode_start
from jird.weights import Config


@dataclass(frozen=True)
class SentenceConfig:
    """The settings in sentence_bert_config.json and config_sentence_transformers.json."""

    prompts: Mapping[str, str]
    own_prompts: tuple[str, ...]  # the names that the model's files define
    default_prompt: str
    lower_case: bool
    as_messages: bool  # a text goes through the chat template, with its prompt as the system message
    generation_prompt: bool

    @classmethod
    def from_config(cls, module: Config, model: Config) -> "SentenceConfig":
        named = model.section("prompts")
        prompts = {"query": "", "document": ""} | named.values
        for name, prompt in prompts.items():
            if not isinstance(prompt, str):
                raise named.wrong(name, "a string")
        default = model.get("default_prompt_name")
        if default is not None and default not in list(prompts):
            raise model.wrong("default_prompt_name", "the name of one of the prompts")
        return cls(
            prompts,
            tuple(named.values),
            prompts.get(default, ""),
            module.flag("do_lower_case"),
            "message" in module.section("modality_config").values,
            module.section("processing_kwargs").section("chat_template").flag("add_generation_prompt"),
        )

    def prompt(self, name: object, own: object, notify: Notify) -> str:
        if own is not None:
            if name is not None or not isinstance(own, str):
                raise RequestError("prompt must be a string, and cannot be given along with prompt_name.")
            return own
        if name is None:
            return self.default_prompt
        if not isinstance(name, str) or name not in self.prompts:
            raise RequestError(f"This model's prompts are {', '.join(self.prompts):.500}, not {name!r:.50}.")
        if not any(self.prompts.values()):  # sentence-transformers accepts these two names for any model
            notify(
                f"This model's files define no prompts, so prompt_name={name!r} adds nothing. If its card "
                'asks for a prefix, such as "query: " or "passage: " for E5, give that as prompt.'
            )
        elif name not in self.own_prompts:
            others = ", ".join(self.own_prompts)
            notify(f"This model's prompts are {others:.500}, so prompt_name={name!r} adds nothing.")
        return self.prompts[name]

    def encode(
        self, text_processor: TextProcessor, prompt: str, text: str, longest: int
    ) -> tuple[list[int], bool]:
        """A text's ids, and whether they are all. A truncated text keeps its closing special tokens."""
        ids = encode_start(partial(self._encode, text_processor, prompt), text, longest)
        if len(ids) <= longest:
            return ids, True
        first, second = (self._encode(text_processor, prompt, filler)[::-1] for filler in ("0", "1 2 3 4"))
        closing = [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]
        return (ids[: max(longest - len(closing), 0)] + closing[::-1])[-longest:], False

    def prompt_length(self, text_processor: TextProcessor, prompt: str) -> int:
        """The tokens at the start of each text that are the prompt's."""
        if not prompt or self.as_messages:
            return 0
        ids, tokenizer = self._encode(text_processor, prompt, ""), text_processor.tokenizer
        return len(ids) - (not tokenizer.decode(ids[-1:], skip_special_tokens=True))

    def _encode(self, text_processor: TextProcessor, prompt: str, text: str) -> list[int]:
        if self.lower_case:
            prompt, text = prompt.lower(), text.lower()
        if not self.as_messages:
            return text_processor.tokenizer.encode(prompt + text, add_special_tokens=True)
        if text_processor.template is None:
            raise CheckpointError("sentence_bert_config.json calls for a chat template, but there is none.")
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}][not prompt :]
        rendered = text_processor.template.render(messages, add_generation_prompt=self.generation_prompt)
        return text_processor.tokenizer.encode(rendered)
