"""MLX's affine quantisation. A module has codes in `weight`, lowest bits first, and `scales` and `biases`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jird.graph import Array, Format
from jird.graph.formats import Scales
from jird.io.files import Folder
from jird.weights.config import Config
from jird.weights.modules import Module, modules
from jird.weights.tensors import FLOATS, Encoding, TensorInfo, fields


@dataclass(frozen=True)
class MlxEncoding(Encoding):
    kernel = "mlx"

    def codes(self, parts: Sequence[Array], rows: int) -> Array:
        return fields(parts[0].reshape(rows, -1), self.bits)

    def scales(self, parts: Sequence[Array], rows: int) -> Scales:
        return Scales.of(
            *(part.view(f"<u{self.format.entry_bytes // 2}").reshape(rows, -1) for part in parts[1:])
        )


class Mlx:
    def __init__(self, settings: Config) -> None:
        self.settings = settings
        settings.choice("mode", "affine")

    async def join(self, tensors: dict[str, TensorInfo], folder: Folder) -> None:
        for module in modules(tensors, "scales"):
            tensors[f"{module.name}.weight"] = self._matrix(module)

    def _matrix(self, module: Module) -> TensorInfo:
        settings = self.settings
        if isinstance(settings.get(module.name), dict):
            settings = settings.section(module.name)  # which stands alone: MLX's defaults fill its gaps
        settings.choice("mode", "affine")
        bits, group = int(settings.choice("bits", 4, 8)), int(settings.choice("group_size", 64, 32, 128))

        scales = module.take("scales", FLOATS, axes=3 if ".switch_mlp." in module.name else 2)  # of experts
        *rows, groups = scales.shape
        biases = module.take("biases", [scales.dtype], scales.shape)
        codes = module.take("weight", ["U32"], (*rows, groups * group * bits // 32))
        encoding = MlxEncoding(bits, Format("codes", bits, group, affine=FLOATS[scales.dtype].name))
        return replace(codes, shape=(*rows, groups * group), encoding=encoding, scales=(scales, biases))
