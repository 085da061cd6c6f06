"""Kernels and their WGSL. A kernel is a file in wgsl/, its constants, and the layout of what it binds."""

import hashlib
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2

from jird.compiler.layout import Shard
from jird.graph import Tensor


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory that passes values from one dispatch to a later one."""

    nbytes: int


Memory = Tensor | Shard | Scratch


class View(NamedTuple):
    """Columns [offset, offset + width) of the rows in some memory.

    A kernel addresses a row in segments of `span`, such as heads; by default one segment is all of it.
    """

    memory: Memory
    width: int
    stride: int
    offset: int = 0
    encoding: str = "f32"  # or that of a cache
    span: int = 0
    scalar: bool = False  # threads write single values, which is a race within a vector
    run: int = 0  # if set, the columns lie in runs of this many, which start `pitch` apart
    pitch: int = 0
    plus: float = 0.0  # added to each value that is read


class Access(NamedTuple):
    """A view as a kernel sees it: wgsl/common/bindings.wgsl turns it into functions."""

    name: str
    binding: int
    stride: int
    offset: int
    span: int
    width: int
    run: int
    pitch: int
    plus: float


class Binding(NamedTuple):
    name: str  # empty when the kernel reaches it through views
    writable: bool
    encoding: str
    vectorised: bool  # every view of it can load four values at once


@dataclass(frozen=True, eq=False)
class Kernel:
    """Everything that decides a shader's text. Layers of one shape share one Kernel object."""

    name: str
    constants: tuple[tuple[str, Hashable], ...]
    bindings: tuple[Binding, ...]
    accesses: tuple[Access, ...]

    @property
    def label(self) -> str:
        """The name without its folder, for messages and profiles."""
        return self.name.rpartition("/")[2]

    @property
    def key(self) -> str:
        """Equal keys mean equal text, also from one visit to the next."""
        return hashlib.sha256(f"{fingerprint()}{self}".encode()).hexdigest()

    def source(self) -> str:
        template = _templates().get_template(f"{self.name}.wgsl")
        bind = {
            binding.name: f"@group(0) @binding({index}) var<storage, read{'_write' * binding.writable}>"
            for index, binding in enumerate(self.bindings)
        }
        return template.render(
            dict(self.constants), bind=bind, bindings=self.bindings, accesses=self.accesses
        )


_interned = cache(Kernel)


class Work(NamedTuple):
    """What a dispatch has to do at the least: in all, or for each key in the context."""

    nbytes: int = 0
    flops: int = 0
    per_key: bool = False


Context = Literal["any", "short", "long"]


class Dispatch(NamedTuple):
    kernel: Kernel
    memories: tuple[Memory, ...]
    grid: tuple[int, int, int]
    work: Work = Work()
    context: Context = "any"
    """When a decoding step needs it. For a long context, the grid's second axis counts splits of the keys."""


def dispatch(
    name: str,
    grid: tuple[int, int, int],
    operands: Mapping[str, View | Memory | None],
    writes: Collection[str],
    **constants: Hashable,
) -> Dispatch:
    """A kernel reaches a view through generated functions, and declares a bare memory itself."""
    bound: dict[Memory, Binding] = {}
    accesses = []
    for label, operand in operands.items():
        if isinstance(operand, View):
            span = operand.span or operand.width
            steps = operand.stride | operand.offset | operand.run | operand.pitch | span
            vectorised = not operand.scalar and steps % 4 == 0
            if operand.memory in bound:
                vectorised &= bound[operand.memory].vectorised
            bound[operand.memory] = Binding("", label in writes, operand.encoding, vectorised)
            layout = operand.stride, operand.offset, span, operand.width, operand.run, operand.pitch
            accesses.append(Access(label, list(bound).index(operand.memory), *layout, operand.plus))
        elif operand is not None:
            bound[operand] = Binding(label, label in writes, "", False)
    if isinstance(cursor := operands.get("cursors"), Tensor):
        constants["cursor_words"] = cursor.width
    kernel = _interned(name, tuple(constants.items()), tuple(bound.values()), tuple(accesses))
    return Dispatch(kernel, tuple(bound), grid)


def compile_templates() -> None:
    """Does ahead of time what a chat's first load would do: a memory snapshot of Python then has it done."""
    for name in _templates().list_templates(["wgsl"]):
        if not name.startswith(("train/", "audio/", "experts/", "ceilings/")) and "subgroup_" not in name:
            _templates().get_template(name)
    fingerprint()


@cache
def fingerprint() -> str:
    """Changes with any kernel, and with any of the Python that a kernel's template can call."""
    package = Path(__file__).parents[1]
    files = [*_folder().rglob("*.wgsl"), *package.glob("compiler/*.py*"), *package.glob("graph/*.py*")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _folder() -> Path:
    """The wheel carries wgsl/ inside the package. A checkout has it at the top."""
    package = Path(__file__).parents[1]
    return package / "wgsl" if (package / "wgsl").is_dir() else package.parents[1] / "wgsl"


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_folder()),
        line_statement_prefix="#",
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        auto_reload=False,
    )
