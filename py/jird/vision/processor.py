"""Turns the images in a chat into rows of its prompt. The first image loads the vision encoder."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from jird import host
from jird.errors import CheckpointError, ContextError, RequestError
from jird.graph import Array
from jird.layers.patches import Tiles
from jird.loading.component import Component
from jird.loading.plan import LoadOptions, LoadPlan
from jird.models import ModelSpec
from jird.results import Report
from jird.runtime.decoder import Decoder
from jird.runtime.prompt import Insert, Prompt
from jird.text import Tokenizer
from jird.together import together
from jird.vision.encoder import Preprocessor, VisionEncoder
from jird.vision.images import ImagePart, take_images
from jird.weights import Config, read_json

Loader = Callable[[LoadPlan[VisionEncoder], str, Report], Awaitable[VisionEncoder]]  # onto a device
Key = tuple[bytes, bool]  # the digest of an image's file, and whether its detail is low


class EncodedImage(NamedTuple):
    grid: tuple[int, int]  # a tile's tokens, down and across
    tiles: list[Array]  # the rows of each
    markers: list[list[int]]


def _length(grid: tuple[int, int], markers: list[list[int]]) -> int:
    """The tokens that an image becomes."""
    return grid[0] * grid[1] * (len(markers) - 1) + sum(map(len, markers))


@dataclass(eq=False)
class ImageProcessor:
    spec: ModelSpec
    model: LoadPlan[Any]  # of the language model, whose checkpoint has the vision encoder too
    options: LoadOptions
    on_gpu: bool
    load: Loader
    settings: Config
    encoder: VisionEncoder | None = None
    held_bytes: int = 0  # by the encoder
    cache: dict[Key, EncodedImage] = field(default_factory=dict)  # the latest last

    @classmethod
    async def read(
        cls, spec: ModelSpec, model: LoadPlan[Any], options: LoadOptions, on_gpu: bool, load: Loader
    ) -> Self:
        whole, own = await together(
            *(read_json(model.folder, f"{name}_config.json") for name in ("processor", "preprocessor"))
        )
        settings = Config(whole or {}, file="processor_config.json").section("image_processor")
        if not settings.values:
            settings = Config(own or {}, file="preprocessor_config.json")
        return cls(spec, model, options, on_gpu, load, settings)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        config = Config(self.model.component.config.values)
        processor: Preprocessor = self.spec.vision_module().Preprocessor(config, self.settings)
        return processor

    def plan_encoder(self) -> LoadPlan[VisionEncoder]:
        model = self.model
        component = Component(
            Config(model.component.config.values),
            model.component.tensors,
            build=lambda config, weights: self.spec.vision_module().VisionModel(
                config, weights, self.preprocessor
            ),
            trace=lambda network, step: [network.output],
            runner=lambda network, step, tables: VisionEncoder(network),
            dtypes=("q8",),
            name="vision",
        )
        # An encoder is small beside its model, and has more to lose by four bits than to save.
        options = self.options.for_component(self.options.dtype.replace("q4", "q8"))
        return LoadPlan.of(model.folder.for_component(), component, options, self.on_gpu, model.sizing.nbytes)

    async def prompt(
        self,
        messages: object,
        encode: Callable[..., Prompt],
        tokenizer: Tokenizer,
        decoder: Decoder,
        report: Report,
    ) -> Prompt:
        """The prompt of a chat with its images. `encode` gives that of its text, with their placeholders."""
        messages, parts = take_images(messages)
        if not parts:
            return encode(messages)
        placeholder = self.preprocessor.placeholder
        spelled = tokenizer.decode([placeholder])
        text = encode(_escape_placeholder(messages, spelled), (spelled, self.preprocessor.padding))
        if (count := list(text.ids).count(placeholder)) != len(parts):
            raise RequestError(
                f"The chat template makes room for {count} of the images, and there are {len(parts)}. "
                "Put images in the user's messages."
            )

        # All that can be wrong with the request is found before the encoder is fetched.
        keys, known, fresh = [], dict(self.cache), dict[Key, Tiles]()
        room, context = len(text.ids), decoder.step.context
        for part in parts:
            keys.append(key := await self._decode(part, known, fresh, tokenizer))
            grid = known[key].grid if key in known else self._grid(fresh[key])
            room += _length(grid, (known.get(key) or fresh[key]).markers) - 1
            if room >= context:
                raise ContextError(
                    f"With its images the prompt has {room:,} tokens or more, which leaves no room "
                    f'in a context of {context:,}. Remove images, give them "detail": "low", or load the '
                    "model with a longer context."
                )
        for key, tiles in fresh.items():
            known[key] = await decoder.execute(partial(self._encode, key, tiles, decoder, report))
        self._update_cache({key: known[key] for key in keys}, 2 * context)
        return self._splice(text, [(key, known[key]) for key in keys])

    def close(self) -> None:
        self.cache.clear()
        if self.encoder:
            self.encoder.close()

    async def _decode(
        self,
        part: ImagePart,
        known: Mapping[Key, EncodedImage],
        fresh: dict[Key, Tiles],
        tokenizer: Tokenizer,
    ) -> Key:
        from jird.host.images import decode

        with _naming(part):
            key = hashlib.sha256(data := await part.read()).digest(), part.low_detail
            if key not in known and key not in fresh:
                processor, low = self.preprocessor, part.low_detail
                pixels = await decode(data, partial(processor.fit, low_detail=low), processor.filter)
                fresh[key] = processor.split(pixels, low, tokenizer.encode)
        return key

    def _grid(self, tiles: Tiles) -> tuple[int, int]:
        height, width, _ = tiles.pixels[0].shape
        return height // self.preprocessor.side, width // self.preprocessor.side

    async def _encode(self, key: Key, tiles: Tiles, decoder: Decoder, report: Report) -> EncodedImage:
        """Encodes an image. It runs under the decoder's lock, so two requests never load two encoders."""
        if self.encoder is None:
            plan = self.plan_encoder()
            await decoder.cache.limit(self._room_beside(plan.sizing.nbytes))
            self.encoder = await self.load(plan, "gpu" if self.on_gpu else "cpu", report)
            self.held_bytes = plan.sizing.nbytes
            if decoder.closed:
                self.close()
        if key not in self.cache:
            rows = [await self.encoder.encode(self.preprocessor.colours(tile)) for tile in tiles.pixels]
            if rows[0].shape[1] != decoder.network.width:
                raise CheckpointError(
                    "In config.json, the vision encoder's output is not as wide as the text model."
                )
            self.cache[key] = EncodedImage(self._grid(tiles), rows, tiles.markers)
        return self.cache[key]

    def _room_beside(self, encoder_bytes: int) -> int:
        """What the KV cache may take from now on. It keeps what the encoder's plan has left for it."""
        sizing = self.model.sizing
        limit = host.memory_limit(self.on_gpu)
        left = sizing.step.room if limit is None else limit - sizing.fixed - encoder_bytes
        return min(left, sizing.step.room)

    def _update_cache(self, latest: dict[Key, EncodedImage], max_tokens: int) -> None:
        self.cache = {key: image for key, image in self.cache.items() if key not in latest} | latest
        while sum(_length(image.grid, image.markers) for image in self.cache.values()) > max_tokens:
            del self.cache[next(iter(self.cache))]

    def _splice(self, text: Prompt, images: list[tuple[Key, EncodedImage]]) -> Prompt:
        """Each placeholder becomes its image's tokens, whose positions are (time, row, column)."""
        processor, waiting = self.preprocessor, iter(images)
        ids: list[int] = []
        inserts, grids, ends = [], [], [0]  # for each count of the text's tokens, how many they have become
        for token in text.ids:
            if token == processor.placeholder:
                key, image = next(waiting)
                for index, (marker, rows) in enumerate(zip(image.markers, image.tiles, strict=False)):
                    inserts.append(Insert(len(ids) + len(marker), rows, (key, index)))
                    grids.append(image.grid)
                    ids += [*marker, *[processor.filler] * len(rows)]
                ids += image.markers[-1]
            else:
                ids.append(token)
            ends.append(len(ids))
        positions = np.arange(len(ids))[:, None].repeat(3, axis=1)
        for (start, rows, _), grid in zip(inserts, grids, strict=True):
            stop = start + len(rows)
            positions[start:stop] = positions[start] + np.indices((1, *grid)).reshape(3, -1).T
            positions[stop:] -= len(rows) - max(grid)
        stable_prefix = None if text.stable_prefix is None else ends[text.stable_prefix]
        placed = positions if processor.spatial else None
        return Prompt(ids, inserts, placed, stable_prefix, bidirectional=processor.bidirectional)


@contextmanager
def _naming(part: ImagePart) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(f"The image in {part.name} cannot be used. {error}") from error


def _escape_placeholder(messages: list[Any], placeholder: str) -> list[Any]:
    """Text that spells the placeholder gets a zero-width space, and so stays text."""

    def escape(holder: Any, key: str) -> Any:
        value = holder.get(key) if isinstance(holder, Mapping) else None
        if isinstance(value, list):
            return {**holder, key: [escape(part, "text") for part in value] if key == "content" else value}
        if isinstance(value, str) and placeholder:
            return {**holder, key: value.replace(placeholder, f"{placeholder[0]}\u200b{placeholder[1:]}")}
        return holder

    return [escape(message, "content") for message in messages]
