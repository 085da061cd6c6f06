"""Gives the experts of a layer as three tensors [experts, rows, width], however the files have them."""

import re
from collections import defaultdict
from dataclasses import replace

from jird.errors import CheckpointError, UnsupportedError
from jird.weights.tensors import TensorInfo

ONE_EXPERT = re.compile(r"(.+\.experts)\.(0|[1-9]\d{0,5})\.(\w+)\.weight")
NAMES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
MAX_EXPERTS = 1024


def stack_experts(tensors: dict[str, TensorInfo]) -> None:
    """Published files have a matrix for each expert. transformers can also save gate and up as one tensor."""
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for name in list(tensors):
        if match := ONE_EXPERT.fullmatch(name):
            found[f"{match[1]}.{NAMES.get(match[3], match[3])}.weight"][int(match[2])] = name
        elif name.endswith(".experts.down_proj"):
            tensors[f"{name}.weight"] = tensors.pop(name)
        elif name.endswith(".experts.gate_up_proj"):
            halves = _halves(name, tensors.pop(name))
            for part, matrices in ("gate_proj", halves[::2]), ("up_proj", halves[1::2]):
                tensors[f"{name.removesuffix('gate_up_proj')}{part}.weight"] = _stacked(matrices)
    for whole, names in found.items():
        if missing := [index for index in range(len(names)) if index not in names]:
            raise CheckpointError(
                f"The checkpoint has {names[max(names)]}, but not that tensor of expert {missing[0]}."
            )
        matrices = [tensors.pop(names[index]) for index in range(len(names))]
        for index, matrix in enumerate(matrices):
            if matrix.order:
                raise UnsupportedError(
                    f"{names[index]} is in act-order, which Jird does not implement for experts. "
                    "Use a copy of the model that was quantised with desc_act off."
                )
            if _kind(matrix) != _kind(matrices[0]):
                raise UnsupportedError(
                    f"{names[index]} has another shape or type than {names[0]}. "
                    "Jird needs the experts of a layer to be alike."
                )
        tensors[whole] = _stacked(matrices)


def _kind(matrix: TensorInfo) -> object:
    return matrix.shape, matrix.dtype, matrix.encoding


def _stacked(matrices: list[TensorInfo]) -> TensorInfo:
    return replace(matrices[0], shape=(len(matrices), *matrices[0].shape), parts=tuple(matrices))


def _halves(name: str, tensor: TensorInfo) -> list[TensorInfo]:
    """The first expert's gate, its up, the second expert's gate, and so on."""
    if len(tensor.shape) != 3 or tensor.shape[1] % 2 or not 0 < tensor.shape[0] <= MAX_EXPERTS:
        raise CheckpointError(
            f"{name} has shape {list(tensor.shape)}, which is not the gate and up of at most "
            f"{MAX_EXPERTS:,} experts."
        )
    experts, rows, width = tensor.shape
    size = (tensor.stop - tensor.start) // (2 * experts)
    starts = (tensor.start + index * size for index in range(2 * experts))
    return [replace(tensor, shape=(rows // 2, width), start=start, stop=start + size) for start in starts]
