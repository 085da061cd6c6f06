"""Post-processors put special tokens around the ids of a text, or of a pair of texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jird.text.tokenizer.spec import Spec, build, damaged, flatten, unsupported


class Piece(NamedTuple):
    content: list[int] | int  # special tokens, or the number of a text
    token_type: int = 0


@dataclass(frozen=True)
class Template:
    pieces: Sequence[Piece]

    def fill(self, *texts: list[int]) -> tuple[list[int], list[int]]:
        """The ids of the texts with the special tokens, and the type of each."""
        ids, types = list[int](), list[int]()
        for content, token_type in self.pieces:
            ids += (part := texts[content] if isinstance(content, int) else content)
            types += [token_type] * len(part)
        return ids, types

    @property
    def start(self) -> int:
        """The special tokens before the one text."""
        return self.fill([-1])[0].index(-1)


def read_template(settings: object, texts: int = 1) -> Template:
    builders: dict[str, Callable[[Spec], list[Piece]]] = {
        kind: partial(builder, texts=texts) for kind, builder in _BUILDERS.items()
    }
    found = [build("post-processor", step, builders) for step in flatten(settings, "processors")]
    found = [pieces for pieces in found if len(pieces) > texts]
    if len(found) > 1:
        raise unsupported("several post-processors that add tokens")
    return Template(found[0] if found else [Piece(text, text) for text in range(texts)])


def _byte_level(spec: Spec, texts: int) -> list[Piece]:
    spec.ignore("add_prefix_space", "trim_offsets", "use_regex")  # these move offsets, never ids
    return []


def _cls_and_sep(spec: Spec) -> tuple[list[int], list[int]]:
    match spec.take("cls", list), spec.take("sep", list):
        case [str(), int(opening)], [str(), int(closing)]:
            return [opening], [closing]
    raise damaged(f"the {spec.name} needs a token and an id for both 'cls' and 'sep'")


def _bert(spec: Spec, texts: int) -> list[Piece]:
    cls, sep = _cls_and_sep(spec)
    return [Piece(cls), Piece(0), Piece(sep), *[Piece(1, 1), Piece(sep, 1)] * (texts - 1)]


def _roberta(spec: Spec, texts: int) -> list[Piece]:
    spec.ignore("add_prefix_space", "trim_offsets")
    cls, sep = _cls_and_sep(spec)
    return [Piece(cls), Piece(0), Piece(sep), *[Piece(sep), Piece(1), Piece(sep)] * (texts - 1)]


def _template(spec: Spec, texts: int) -> list[Piece]:
    special_tokens, pieces = spec.take("special_tokens", dict), []
    for item in spec.take("single" if texts == 1 else "pair", list):
        match item:
            case {"Sequence": {"id": "A" | "B" as name} as given} if name in "AB"[:texts]:
                content: list[int] | int = "AB".index(name)
            case {"SpecialToken": {"id": str(name)} as given} if name in special_tokens:
                content = Spec(f"special token {name!r}", special_tokens[name]).take("ids", list)
                if not all(isinstance(token_id, int) for token_id in content):
                    raise damaged(f"the {spec.name} has an id that is not an integer")
            case _:
                raise damaged(f"the {spec.name} has an undefined item, {item!r}")
        pieces.append(Piece(content, Spec(f"item {name!r}", given).take("type_id", int, 0)))
    spec.ignore("single", "pair")
    for text in range(texts):
        if (count := [piece.content for piece in pieces].count(text)) != 1:
            raise unsupported(f"a {spec.name} that holds the text {count} times")
    return pieces


_BUILDERS = {
    "BertProcessing": _bert,
    "ByteLevel": _byte_level,
    "RobertaProcessing": _roberta,
    "TemplateProcessing": _template,
}
