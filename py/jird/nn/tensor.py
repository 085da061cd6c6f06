"""The values that `forward` works on. Each stands for a node of the graph, and checks how it is used."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from jird import graph
from jird.graph import Array
from jird.graph.backward import InputGradient
from jird.graph.rows import RowSum
from jird.nn.trace import current, missing, mistake, whole

LARGEST = float(np.finfo(np.float32).max)
MAX_POWER = 16
VERBS = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
UFUNCS = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "div"}


class Tensor:
    """Token ids [batch, tokens], activations [batch, tokens, width], or a vector that all tokens share.

    A tensor has no values: `forward` runs once, to record what the device is to compute.
    """

    def __init__(self, node: graph.Tensor, *recipe: object) -> None:
        """`recipe` is the operation and its arguments, as the user wrote them."""
        self._own_node = node
        parts = [each._digest if isinstance(each, Tensor) else each for each in recipe]
        self._own_digest = hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def _node(self) -> graph.Tensor:
        return self._own_node

    @property
    def _digest(self) -> str:
        """Of how the tensor was computed. Runs store it, so it must not follow changes in Jird's graphs."""
        return self._own_digest

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @property
    def T(self) -> Tensor:
        raise mistake(f"Only a matrix that is a Parameter can be transposed, and this is {self}.")

    def sum(self, dim: int | None = None, keepdim: bool = True) -> Tensor:
        """[batch, tokens, 1]."""
        node = over_width("sum", self, dim)
        if not keepdim:
            raise mistake(f"A sum or a mean of {self} keeps its last axis. Give keepdim=True.")
        return Tensor(RowSum(node), "sum", self)

    def mean(self, dim: int | None = None, keepdim: bool = True) -> Tensor:
        return self.sum(dim, keepdim) / over_width("mean", self, dim).width

    def split(self, sizes: int | Sequence[int], dim: int = -1) -> tuple[Tensor, ...]:
        """Parts of the width, all of one size or of the sizes that are listed."""
        width = over_width("split", self, dim).width
        if not isinstance(sizes, Sequence):
            return tuple(self[..., at : at + sizes] for at in range(0, width, whole("The size", sizes)))
        if sum(whole("A size", size) for size in sizes) != width:
            raise mistake(f"The sizes {list(sizes)} do not add up to the width of {self}.")
        return tuple(self[..., start:stop] for start, stop in pairwise([0, *accumulate(sizes)]))

    def chunk(self, chunks: int, dim: int = -1) -> tuple[Tensor, ...]:
        return self.split(-(-over_width("chunk", self, dim).width // whole("chunks", chunks)))

    def __getitem__(self, index: Any) -> Tensor:
        match index:
            case [before, slice() as part] if before is ...:
                pass
            case [slice() as batch, slice() as tokens, slice() as part] if batch == tokens == slice(None):
                pass
            case _:
                raise mistake(f"Only the width of {self} can be sliced, as in x[..., :8].")
        node = activations("A slice", self)
        if not all(each is None or isinstance(each, Integral) for each in (part.start, part.stop, part.step)):
            raise mistake(f"A slice of {self} takes whole numbers. Divide with //.")
        if part.step == 0 or not (columns := range(node.width)[part]):
            raise mistake(f"This slice of {self} is empty.")
        recipe = "slice", self, columns.start, len(columns), columns.step
        if columns.step == 1:
            return Tensor(graph.Columns(node, columns.start, len(columns)), *recipe)
        return Tensor(graph.Permute(node, graph.Constant(np.array(columns))), *recipe)

    def __add__(self, other: Operand) -> Tensor:
        return elementwise("add", self, other)

    def __radd__(self, other: float) -> Tensor:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise("sub", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise("mul", self, other)

    def __rmul__(self, other: float) -> Tensor:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise("div", self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return elementwise("div", other, self)

    def __neg__(self) -> Tensor:
        return self * -1

    def __pow__(self, power: float) -> Tensor:
        if not isinstance(power, Real) or not abs(power) <= MAX_POWER:
            raise mistake(f"A power must be a number from -{MAX_POWER} to {MAX_POWER}, not {power!r:.60}.")
        if power == 0:
            return self * 0 + 1
        if 2 * power % 1:
            return elementwise("exp", elementwise("log", self) * power)
        # As a product, since a negative number has no logarithm.
        factors = [self] * int(abs(power)) + ([elementwise("sqrt", self)] if power % 1 else [])
        product = reduce(Tensor.__mul__, factors)
        return 1 / product if power < 0 else product

    def __rpow__(self, base: float) -> Tensor:
        if not isinstance(base, Real) or base <= 0:
            raise mistake(f"To the power of a tensor, the base must be a positive number, not {base!r:.60}.")
        return elementwise("exp", self * np.log(base))

    def __matmul__(self, other: Tensor) -> Tensor:
        matrix = other.T if isinstance(other, _Transposed) else other
        if not isinstance(matrix, Parameter) or len(matrix.shape) != 2:
            raise mistake(
                f"Cannot compute {self} @ {other!r:.60}: the right side must be a Parameter that is a "
                "matrix, or its transpose. Use nn.Attention to compare tokens."
            )
        if (node := activations("@", self)).width != other.shape[0]:
            raise mistake(f"Cannot compute {self} @ {other}: {node.width} is not {other.shape[0]}.")
        product = InputGradient if matrix is other else graph.Linear  # x · W, or x · Wᵀ
        return Tensor(product(node, matrix._node), "matmul", self, matrix, matrix is other)

    def __repr__(self) -> str:
        if not isinstance(self, Parameter | _Transposed) and self._node.cursor:
            return f"[{', '.join(['batch', 'tokens', *map(str, self.shape[2:])])}]"
        return str(list(self.shape))

    def _no_value(self, *other: object, **options: object) -> NoReturn:
        raise mistake(
            f"This needs the values of a tensor {self}, and `forward` sees only shapes: it runs once, to "
            "record what the device is to compute. In place of a branch, multiply by a gate such as "
            "nn.sigmoid(x). In place of NumPy or math, use the functions of jird.nn."
        )

    __bool__ = __float__ = __int__ = __index__ = __iter__ = __array__ = _no_value
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _no_value
    __hash__ = object.__hash__

    def _no_operator(self, *other: object) -> NoReturn:
        raise mistake(f"A tensor {self} has only these operators: + - * / ** @ and reading a slice.")

    __abs__ = __mod__ = __floordiv__ = __rmatmul__ = __setitem__ = _no_operator

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: object) -> Tensor:
        """NumPy comes here for `np.float32(2) * x`."""
        if ufunc not in UFUNCS or method != "__call__" or options:
            raise mistake(f"np.{ufunc.__name__} cannot take a tensor {self}. Use the functions of jird.nn.")
        return elementwise(UFUNCS[ufunc], *operands)

    @classmethod
    def __torch_function__(cls, function: Callable[..., object], *arguments: object) -> NoReturn:
        raise mistake(f"PyTorch's {function.__name__} cannot take this tensor. Use the functions of jird.nn.")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            known = "shape", "sum", "mean", "split", "chunk", "and the functions of jird.nn"
            raise missing("" if name.startswith("_") else f"A tensor {self}", name, known)


Operand = Tensor | float | Array


class Parameter(Tensor):
    """Weights to train, from their first values: a number, a vector or a matrix."""

    def __init__(self, values: ArrayLike) -> None:
        array = _floats(values)
        if array is None or not array.size or (array.ndim > 2 and array.size != array.shape[-1]):
            found = f"{values!r:.60}" if array is None else f"an array {list(array.shape)}"
            raise mistake(f"A Parameter takes a number, a vector or a matrix of finite numbers, not {found}.")
        self._shape = array.shape or (1,)
        self._initial: Callable[[np.random.RandomState], Array] = lambda random: array

    @classmethod
    def _sampled(cls, shape: tuple[int, ...], initial: Callable[[np.random.RandomState], Array]) -> Self:
        """A layer's own, whose first values follow the run's seed."""
        parameter = cls.__new__(cls)
        parameter._shape, parameter._initial = shape, initial
        return parameter

    @property
    def _node(self) -> graph.Weight:
        return current().weight(self)

    @property
    def _digest(self) -> str:
        return f"{self._node.name} {self}"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def T(self) -> Tensor:
        return _Transposed(self) if len(self.shape) == 2 else super().T

    def __getitem__(self, ids: Any) -> Tensor:
        if len(self.shape) != 2 or not isinstance(ids, Tensor) or ids._node.dtype != np.int32:
            raise mistake(f"Cannot look up {ids!r:.60} in {self}: that takes token ids and a matrix.")
        return Tensor(graph.Gather(self._node, ids._node), "lookup", self, ids)


class _Transposed(Tensor):
    def __init__(self, matrix: Parameter) -> None:
        self._matrix = matrix

    @property
    def _node(self) -> NoReturn:
        raise mistake(f"A transposed matrix {self} can only be the right side of @.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._matrix.shape[::-1]

    @property
    def T(self) -> Parameter:
        return self._matrix


def activations(user: str, x: object, width: int | None = None) -> graph.Tensor:
    """The node of x, which must be [batch, tokens, width]."""
    current()
    if not isinstance(x, Tensor) or len(x._node.shape) != 3 or width not in (None, x._node.width):
        raise mistake(f"{user} takes [batch, tokens, {width or 'width'}], and was given {_described(x)}.")
    return x._node


def over_width(name: str, x: object, dim: object) -> graph.Tensor:
    node = activations(name, x)
    if dim not in (-1, 2):
        raise mistake(
            f"{name} works on the width of {x}: give dim=-1, not {dim!r:.60}. "
            "Only nn.Attention and nn.CausalConv1d mix tokens."
        )
    return node


def elementwise(function: str, *given: Operand) -> Tensor:
    operands = [_operand(each) for each in given]
    if len({each._node.width for each in operands} - {1}) > 1:
        a, b = operands
        raise mistake(f"Cannot {VERBS[function]} {a} and {b}: the widths must be equal, or one must be 1.")
    return Tensor(graph.Elementwise(function, *(each._node for each in operands)), function, *operands)


def _operand(x: object) -> Tensor:
    if isinstance(x, Tensor) and len(x._node.shape) != 2:
        return x
    array = None if isinstance(x, Tensor) else _floats(x)
    if array is None or array.ndim > 1 or not array.size:
        raise mistake(
            f"Arithmetic takes activations, vectors and finite numbers, and was given {_described(x)}."
        )
    if not array.ndim:
        return Tensor(graph.Scalar(float(array)), float(array))
    # Rounded, since another release of NumPy may compute a table's last bit otherwise.
    return Tensor(graph.Constant(array), [f"{value:.3g}" for value in array.tolist()])


def _floats(values: Any) -> Array | None:
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    return array.astype(np.float32) if array.dtype.kind in "biuf" and np.all(abs(array) <= LARGEST) else None


def _described(x: object) -> str:
    if isinstance(x, Tensor) and x._node.dtype == np.int32:
        return f"the token ids {x}. Put them through nn.Embedding first"
    return f"an array {list(x.shape)}" if isinstance(x, np.ndarray) else f"{x!r:.60}"
