"""The special tokens of a speech recognition model, and the prompts that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jird.weights import Config


@dataclass(frozen=True)
class TranscriptionTokens:
    """Moonshine has only `start` and `end`."""

    start: int
    end: int
    languages: dict[str, int] = field(default_factory=dict)
    transcribe: int | None = None
    translate: int | None = None
    previous: int | None = None  # opens the text that came before the clip
    no_speech: int | None = None
    no_timestamps: int | None = None
    timestamps: range = range(0)  # one for each of the encoder's frames, and one for their end
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()

    @classmethod
    def read(cls, config: Config, generation: Config) -> "TranscriptionTokens":
        vocabulary = config.count("vocab_size")

        def token(settings: Config, key: str) -> int:
            return settings.count(key, least=0, most=vocabulary - 1)

        def tokens(key: str) -> list[int]:
            ids = generation.get(key, [])
            if not (
                isinstance(ids, list) and all(type(each) is int and 0 <= each < vocabulary for each in ids)
            ):
                raise generation.wrong(key, "a list of token ids")
            return ids

        start, end = token(config, "decoder_start_token_id"), token(config, "eos_token_id")
        if config.get("model_type") != "whisper":
            return cls(start, end)
        named, tasks = generation.section("lang_to_id"), generation.section("task_to_id")
        no_timestamps = token(generation, "no_timestamps_token_id")
        timestamps = range(no_timestamps + 1, vocabulary)
        return cls(
            start,
            end,
            languages={name.strip("<|>"): token(named, name) for name in named.values},
            transcribe=token(tasks, "transcribe") if named.values else None,
            translate=token(tasks, "translate") if named.values and "translate" in tasks.values else None,
            # Every Whisper has these three in a row, and older files name only the last.
            previous=no_timestamps - 2,
            no_speech=no_timestamps - 1,
            no_timestamps=no_timestamps,
            timestamps=timestamps
            if len(timestamps) > config.count("max_source_positions", 1500)
            else range(0),
            suppressed=[*tokens("suppress_tokens"), *range(end + 1, vocabulary)],  # markers and timestamps
            suppressed_first=tokens("begin_suppress_tokens"),
        )

    def prompt(
        self,
        previous: Sequence[int] = (),
        language: str | None = None,
        translate: bool = False,
        timestamps: bool = False,
    ) -> list[int]:
        tokens = [
            *([self.previous, *previous] if previous else []),
            self.start,
            self.languages[language] if language else None,
            self.translate if translate else self.transcribe,
            None if timestamps else self.no_timestamps,
        ]
        return [token for token in tokens if token is not None]
