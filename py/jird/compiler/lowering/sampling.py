"""The sampler: one kernel scores the whole vocabulary, and one workgroup samples from the scores."""

from collections.abc import Hashable

from jird.compiler.kernel import Scratch
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.graph import Sample, SelectBeams
from jird.graph.beams import MAX_STOP_IDS
from jird.graph.sampling import MAX_STEPS, SLICE


@lowers(Sample)
def sample(builder: Builder, node: Sample) -> None:
    logits, cursor, next_ids, settings, counts, bias, banned, results = node.inputs
    batch, slices = logits.shape[0], ceil(logits.width, SLICE)
    scored: Operands = {
        "scores": Scratch(batch * slices * SLICE * 4),
        "summaries": Scratch(batch * slices * 12),
    }
    inputs: Operands = {"logits": builder.view(logits), "all_settings": settings, "counts": counts, **scored}

    operands = inputs | {"bias": bias, "banned": banned}
    builder.emit(
        "sampling/score", logits, (ceil(slices, THREADS), 1), operands, {"width": logits.width}, scored
    )
    advanced: Operands = {"counts": counts, "places": cursor, "next_ids": next_ids, "results": results}
    constants: dict[str, Hashable] = {"width": logits.width, "place_words": cursor.width, "steps": MAX_STEPS}
    builder.emit("sampling/sample", logits, (1, 1), inputs | advanced, constants, advanced)


@lowers(SelectBeams)
def select_beams(builder: Builder, node: SelectBeams) -> None:
    _, cursor, next_ids, state = node.inputs
    operands: Operands = {"results": node.home, "places": cursor, "next_ids": next_ids, "state": state}
    sizes = {"batch": cursor.shape[0], "place_words": cursor.width, "steps": MAX_STEPS}
    builder.launch(
        "sampling/select_beams", (1, 1, 1), operands, {**sizes, "stop_ids": MAX_STOP_IDS}, operands
    )
