"""From messages to token ids, and from generated ids back to text."""

from jird.text.chat import ChatTemplate, special_token
from jird.text.reply import ReplyText
from jird.text.tokenizer import Tokenizer

__all__ = ["ChatTemplate", "ReplyText", "Tokenizer", "special_token"]
