"""Sample text, from the weights that are being trained."""

from contextlib import aclosing
from itertools import takewhile

from jird.compiler import Backend
from jird.graph import Sampling
from jird.layers import Step
from jird.models import LanguageModel
from jird.runtime.decoder import Decoder
from jird.text.processor import TextProcessor
from jird.train.scratch import TEMPERATURE
from jird.train.settings import Settings
from jird.weights.tables import Tables


class Previewer:
    """Generates each sample from the same prompt and seed, so that only the weights differ."""

    def __init__(self, text_processor: TextProcessor, settings: Settings, chats: bool) -> None:
        self.text_processor, self.count, self.chats = text_processor, settings.sample_tokens, chats
        self.sampling = Sampling(temperature=0.0 if chats else TEMPERATURE, seed=settings.seed)
        text = settings.prompt or "\n"
        if chats:
            self.prompt = text_processor.chat_prompt([{"role": "user", "content": text}], thinking=False)
        else:
            self.prompt = text_processor.tokenizer.encode(text, add_special_tokens=True)

    def allocate(self, network: LanguageModel, backend: Backend, tables: Tables) -> None:
        context = min(len(self.prompt) + self.count, network.max_context)
        self.prompt = self.prompt[-max(context - self.count, context // 2, 1) :]
        self.decoder = Decoder(network, Step(context, "f32"), tables) if self.count else None
        if self.decoder:
            self.decoder.allocate(backend)

    async def generate(self) -> str | None:
        """A reply, or the prompt and what follows it."""
        if (decoder := self.decoder) is None:
            return None
        decoder.forget()  # its cache is of older weights
        tokens = [] if self.chats else list(self.prompt)
        room = min(self.count, decoder.step.context - len(self.prompt))
        async with aclosing(decoder.decode(self.prompt, [], room, self.sampling)) as batches:
            async for batch in batches:
                tokens += takewhile(lambda token: token not in self.text_processor.stop_ids, batch)
                if self.text_processor.stop_ids.intersection(batch):
                    break
        return self.text_processor.tokenizer.decode(tokens, skip_special_tokens=True)
