"""A quantised module of a safetensors checkpoint is several tensors, which make one matrix together."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from jird.errors import CheckpointError, UnsupportedError
from jird.weights.tensors import TensorInfo


@dataclass(frozen=True)
class Module:
    name: str
    tensors: dict[str, TensorInfo]  # the whole checkpoint's

    def __contains__(self, part: str) -> bool:
        return f"{self.name}.{part}" in self.tensors

    def take(
        self, part: str, dtypes: Collection[str], shape: tuple[int, ...] | None = None, axes: int = 2
    ) -> TensorInfo:
        """Removes one of its tensors from the checkpoint. Without a shape, any with so many axes will do."""
        name = f"{self.name}.{part}"
        if (tensor := self.tensors.pop(name, None)) is None:
            raise CheckpointError(f"The checkpoint has no tensor {name}, though that module is quantised.")
        if tensor.dtype not in dtypes:
            raise UnsupportedError(
                f"{name} is stored as {tensor.dtype}. Jird reads {', '.join(dtypes)} there."
            )
        if tensor.shape != shape if shape else len(tensor.shape) != axes or not math.prod(tensor.shape):
            raise CheckpointError(
                f"{name} has shape {list(tensor.shape)}, but the rest of its module and the quantisation "
                f"settings in config.json call for {list(shape) if shape else f'{axes} axes'}."
            )
        return tensor


def modules(tensors: dict[str, TensorInfo], part: str) -> list[Module]:
    """The modules that have a tensor of this name."""
    return [Module(name.rpartition(".")[0], tensors) for name in tensors if name.endswith(f".{part}")]
