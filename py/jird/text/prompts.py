"""Encodes a chat as a prompt: renders its template as the request asks, and tokenizes the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jird.errors import ContextError, RequestError
from jird.text.prefix import common_prefix_length
from jird.text.reply import ReplyStart, ends_in_thinking, thinking_markers
from jird.text.template.chat import ChatTemplate
from jird.text.template.messages import REASONING_KEYS, plain, read_messages
from jird.text.template.tool_prompt import with_tools_as_text
from jird.text.tokenizer.special import SpecialTokenEscaper
from jird.text.tokenizer.tokenizer import Tokenizer

Messages = Sequence[Mapping[str, Any]]

# Marks the end of the text to continue. Its last space shows whether the template trims.
_END = "CONTINUE_FINAL_MESSAGE_TAG "
_LONG_TEXT = 100_000  # characters: a shorter text is always tokenized whole


@dataclass(frozen=True)
class ChatEncoder:
    tokenizer: Tokenizer
    template: ChatTemplate | None
    thinking: bool | None = None
    force_thinking: bool = False  # open the thinking for a model that would decide that for itself
    tools: Sequence[object] = ()
    tools_as_text: bool = False  # for a template that has no place for them
    continue_final_message: bool = False
    split_tokens: SpecialTokenEscaper | None = None  # the tokens that stay text when a message spells them
    context: int | None = None  # a prompt far longer than this is refused before it is all tokenized
    padding: tuple[str, str] = "", ""  # an image's placeholder, and what goes on either side of it
    variables: Mapping[str, Any] = field(default_factory=dict)  # for the template

    def encode(self, messages: Messages, find_stable: bool = False) -> tuple[list[int], int | None]:
        """The prompt and, with `find_stable`, how many of its tokens the next turn's prompt starts with."""
        text = self.render(messages)
        ids = encode_within(self._tokenize, text, self.context)
        stable = self._stable_tokens(messages, text, len(ids)) if find_stable else None
        if self.force_thinking and self.reply_start(messages) == "message":
            ids += self.tokenizer.encode(self._thinking_opener(ids))
        return ids, stable

    def system_prefix(self, messages: Messages) -> list[int]:
        """The tokens that every chat with this system message and these tools starts with."""
        system = [message for message in messages[:1] if message.get("role") in ("system", "developer")]
        if not (system or self.tools):
            return []
        try:
            a, b = (self._apply_template([*system, {"role": "user", "content": c}], True) for c in "ab")
        except RequestError:
            return []
        # The last token may yet merge with the user's first word.
        return self._tokenize(a[: common_prefix_length(a, b)])[:-1]

    def reply_start(self, messages: Messages) -> ReplyStart:
        """Where the reply begins, for messages that `encode` has accepted."""
        if not self.continue_final_message:
            return "message"
        final = self._final_message(messages)
        if not (text := final["content"]):
            return "thinking" if final.get("reasoning_content") else "message"
        opening, closing = thinking_markers(self.tokenizer)
        return "thinking" if text.lstrip().startswith(opening) and closing not in text else "text"

    def _tokenize(self, text: str) -> list[int]:
        return self.split_tokens.encode_escaped(text) if self.split_tokens else self.tokenizer.encode(text)

    def render(self, messages: Messages, add_generation_prompt: bool = True) -> str:
        if not self.continue_final_message:
            return self._apply_template(messages, add_generation_prompt)
        read_messages(messages)
        final = self._final_message(messages)
        in_thinking = not final["content"] and bool(final.get("reasoning_content"))
        keys = REASONING_KEYS if in_thinking else ("content",)
        partial = final["reasoning_content" if in_thinking else "content"]
        tagged = final | dict.fromkeys(keys, partial + _END)
        text = self._apply_template([*messages[:-1], tagged], add_generation_prompt=False)
        before, found, after = text.rpartition(_END.strip())
        if found and partial.strip() in self._unescape(before):
            return before if after.startswith(" ") else before.rstrip()
        if in_thinking and messages[:-1] and self.template and self.template.has_thinking_switch:
            # Gemma 4's template omits the thinking of a message, so the reply's start is written here.
            text = replace(self, thinking=True)._apply_template(messages[:-1], add_generation_prompt=True)
            return text + self._thinking_opener(self._tokenize(text)) + str(self._escape(partial))
        raise RequestError(
            f"The chat template omits or rewrites the last message's {keys[0]}, so it cannot be continued. "
            "Remove the thinking from that message, or omit continue_final_message."
        )

    def _final_message(self, messages: Messages) -> dict[str, Any]:
        final = messages[-1]
        if final.get("role") == "assistant" and not final.get("tool_calls"):
            (read,) = read_messages([final])
            if isinstance(read["content"], str) and isinstance(read.get("reasoning_content", ""), str):
                return read
        raise RequestError(
            "continue_final_message needs a last message from the assistant, with text and no tool calls."
        )

    def _apply_template(self, messages: Messages, add_generation_prompt: bool) -> str:
        if self.template is None:
            raise RequestError(
                "This model has no chat template. Use `complete`, or choose an instruction-tuned model."
            )
        variables: dict[str, Any] = {} if self.thinking is None else {"enable_thinking": self.thinking}
        tools = plain("tools", self.tools)
        if tools and self.tools_as_text:
            messages, tools = with_tools_as_text(read_messages(messages), tools), None
        text = self.template.render(
            messages,
            add_generation_prompt=add_generation_prompt,
            escape=self._escape,
            tools=self._escape(tools) or None,
            **{**self.variables, **variables},
        )
        placeholder, padding = self.padding
        return text.replace(placeholder, padding + placeholder + padding) if padding else text

    def _escape(self, value: Any) -> Any:
        return self.split_tokens.escape(value) if self.split_tokens else value

    def _unescape(self, text: str) -> str:
        return self.split_tokens.unescape(text) if self.split_tokens else text

    def _stable_tokens(self, messages: Messages, text: str, tokens: int) -> int | None:
        reply = [] if self.continue_final_message else [{"role": "assistant", "content": "a"}]
        try:
            later = self._apply_template([*messages, *reply, {"role": "user", "content": "b"}], True)
        except RequestError:
            return None
        rewritten = text[common_prefix_length(text, later) :]
        # The token before the rewritten text may yet merge with what follows it.
        return max(tokens - len(self._tokenize(rewritten)) - 1, 0)

    def _thinking_opener(self, ids: list[int]) -> str:
        """The text that opens the thinking after this prompt, if the model can think and it is not open."""
        can_think = self.template and self.template.has_thinking_switch
        if not can_think or ends_in_thinking(self.tokenizer, ids):
            return ""
        return thinking_markers(self.tokenizer)[0] + "\n"


def encode_within(encode: Callable[[str], list[int]], text: str, context: int | None) -> list[int]:
    """Encodes a text, but refuses a long one as soon as a prefix of it is far beyond the context."""
    size = _LONG_TEXT
    while context and isinstance(text, str) and size < len(text):
        # Cutting a text changes only its last few tokens, so a margin of a whole context is safe.
        if (count := len(encode(text[:size]))) > 2 * context:
            raise ContextError(
                f"The prompt has about {round(count * len(text) / size, -3):,.0f} tokens, too many for "
                f"a context of {context:,}. Shorten it, or load the model with a longer context."
            )
        size *= 4
    return encode(text)
