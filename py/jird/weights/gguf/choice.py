"""Chooses a file of a repository by its quantisation, as `repository:Q4_K_M` does in Ollama and llama.cpp."""

import re
from collections.abc import Collection

from jird.errors import SourceError
from jird.weights.gguf.parts import PART, first_part

DEFAULT = "Q4_K_M"
QUANTISATION = re.compile(r"(?<![A-Z0-9])(UD-)?([IT]?Q\d\w*|BF16|FP?16|FP?32)$")
MAX_LISTED = 12


def model_files(files: Collection[str]) -> list[str]:
    """The GGUF files that are models, or their first parts."""
    found = {first_part(file) for file in files if re.search(r"(?i)\.gguf$", file) and _is_inside(file)}
    return sorted(file for file in found if not re.search(r"(?i)mmproj|imatrix\.gguf$", file))


def choose(label: str, models: list[str], wanted: str | None) -> str:
    """`wanted` is a quantisation or a file's name, in either case."""
    if wanted is None and len(models) == 1:
        return models[0]
    name = (wanted or DEFAULT).upper()
    matching = [file for file in models if name in (_quantisation(file), _name(file).upper())]
    if len(matching) == 1:
        return matching[0]
    if matching:
        problem, choices = f"has several {name} files", list(map(_name, matching))
    else:
        problem, choices = f"has no {name} file", [_quantisation(file) or _name(file) for file in models]
    if not (choices := list(dict.fromkeys(choices))):
        raise SourceError(f"{label} has no GGUF file. Omit :{wanted}, or name a repository that has.")
    listed = ", ".join(choice[:100] for choice in choices[:MAX_LISTED])
    raise SourceError(f"{label} {problem}. Choose one of {listed}, as in {label}:{choices[0]:.100}")


def _is_inside(file: str) -> bool:
    """A listing is not trusted to stay within its repository."""
    return not {"", ".", ".."} & set(re.split(r"[/\\:]", file))


def _name(file: str) -> str:
    return file.rpartition("/")[2]


def _quantisation(file: str) -> str | None:
    stem = part["stem"] if (part := PART.fullmatch(file)) else file[: -len(".gguf")]
    found = QUANTISATION.search(_name(stem).upper())
    return found[0] if found else None
