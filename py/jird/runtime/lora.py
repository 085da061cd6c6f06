"""A network with an adapter. The factors stay apart from its matrices, which may then be in any format."""

from dataclasses import replace

from jird.errors import CheckpointError
from jird.graph import F32, Linear, Permute, Tensor, Weight, in_order
from jird.layers import Step
from jird.models import LanguageModel
from jird.models.base import ROOTS, trace_step
from jird.models.rewritten import Rewritten
from jird.weights.adapter import LoraAdapter, factor_names


class Lora:
    """An adapter that is matched to a network, with the weights that stand for its factors."""

    def __init__(self, base: LanguageModel, adapter: LoraAdapter) -> None:
        self.adapter = match_modules(adapter, matrices(base))
        self.named = {name: Weight(name, array.shape, F32) for name, array in self.adapter.arrays.items()}
        self.weights = {self.named[name]: array for name, array in self.adapter.arrays.items()}
        self.nbytes = sum(weight.nbytes for weight in self.weights)


class Adapted(Rewritten):
    """A `gate` [batch, 1, 1] is 1 for the sequences that have the adapter, and 0 for the others."""

    def __init__(self, base: LanguageModel, lora: Lora, gate: Tensor | None = None) -> None:
        super().__init__(base)
        self.lora, self.gate = lora, gate

    def change(self, node: Tensor) -> Tensor:
        adapter = self.lora.adapter
        if not isinstance(node, Linear) or (module := _module(node.weight)) not in adapter.factors:
            return node
        a, b = (self.lora.named[name] for name in factor_names(module))
        low = Linear(node.x.x if isinstance(node.x, Permute) else node.x, a)
        return node + Linear(low * self.gate if self.gate else low, b) * adapter.scale


def adapt(network: LanguageModel, lora: Lora | None, gate: Tensor | None = None) -> LanguageModel:
    return Adapted(network, lora, gate) if lora else network


def matrices(network: LanguageModel) -> dict[str, Weight]:
    """The weights of a network's linear layers, by module."""
    nodes = in_order(trace_step(network, Step(1, None)))
    return {_module(node.weight): node.weight for node in nodes if isinstance(node, Linear)}


def match_modules(adapter: LoraAdapter, matrices: dict[str, Weight]) -> LoraAdapter:
    """The adapter with its modules named as in a checkpoint, where they may lie under another root."""
    roots, factors = [root and f"{root}." for root in (*ROOTS, "transformer")], {}
    for module, (a, b) in adapter.factors.items():
        names = [module, *(new + module.removeprefix(old) for old in roots for new in roots)]
        name = next((name for name in names if name in matrices), None)
        if name is None or matrices[name].shape != (len(b), a.shape[1]):
            raise CheckpointError(
                f"The adapter is for a {len(b)} by {a.shape[1]} matrix {module:.200}, which is not here. "
                f"Use the model that it was trained on ({adapter.base or 'unnamed':.200})."
            )
        factors[name] = a, b
    return replace(adapter, factors=factors)


def _module(weight: Weight) -> str:
    return weight.name.removesuffix(".weight")
