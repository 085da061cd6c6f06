"""The kernels that carry a state."""

from collections.abc import Hashable

from jird.compiler.kernel import Scratch, Work, dispatch
from jird.compiler.lowering.builder import THREADS, Builder, Operands, ceil, lowers
from jird.graph import CopyState, DeltaRule, ShortConvolution

CHUNK = 8  # tokens that a thread of convolve.wgsl takes, and that delta.wgsl stages together
COLUMNS = 32  # of a head's matrix, in a workgroup of delta.wgsl
DELTA_CHUNK = 16  # tokens that the chunked delta rule takes at once
SCAN_COLUMNS = 16
COPIERS = 16384  # threads


@lowers(ShortConvolution)
def convolve(builder: Builder, node: ShortConvolution) -> None:
    tensors = {"x": node.x, "taps": node.taps, "state": node.state}
    operands: Operands = {name: builder.view(tensor) for name, tensor in tensors.items()}
    operands["cursors"] = node.cursor
    chunk = max(CHUNK, node.size)
    constants: dict[str, Hashable] = {"width": node.width, "size": node.size, "chunk": chunk}
    constants["formula"] = builder.epilogue(node, operands)
    grid = (ceil(node.width, 4 * THREADS), ceil(node.shape[1], chunk))
    builder.emit("recurrence/convolve", node, grid, operands, constants, ("out", "state"))


@lowers(DeltaRule)
def delta(builder: Builder, node: DeltaRule) -> None:
    qkv, a, b, log_rate, bias, state, cursor = node.inputs
    whole = builder.view(qkv)
    keys_width = node.key_heads * node.key_size
    q = whole._replace(span=node.key_size)
    k = q._replace(offset=whole.offset + keys_width)
    v = whole._replace(width=node.width, offset=whole.offset + 2 * keys_width)
    gates = {
        name: builder.view(x) for name, x in {"a": a, "b": b, "log_rate": log_rate, "bias": bias}.items()
    }
    inputs: Operands = {"q": q, "k": k, **gates, "cursors": cursor}
    constants: dict[str, Hashable] = {
        "heads": node.heads,
        "group": node.heads // node.key_heads,
        "key_size": node.key_size,
        "value_size": node.value_size,
        "eps": node.EPS,
    }
    batch, tokens = node.shape[:2]
    work, barriers = Work(2 * state.nbytes, 7 * tokens * state.nbytes // 4), builder.tuning.lanes_per_row > 1
    if tokens <= DELTA_CHUNK or not barriers:
        inputs |= {"v": v, "state": state, "out": builder.view(node)._replace(scalar=True)}
        constants |= {
            "chunk": min(CHUNK if node.key_size <= 128 else CHUNK // 2, tokens),
            "unrolled": barriers,
        }
        grid = (ceil(node.value_size, COLUMNS), node.heads)
        builder.emit("recurrence/delta", node, grid, inputs, constants, ("out", "state"), work)
        return

    constants["chunk"] = DELTA_CHUNK
    grid = (ceil(tokens, DELTA_CHUNK), node.heads)
    floats = 2 * DELTA_CHUNK * (DELTA_CHUNK + 1) + 1  # in the struct of chunk.wgsl
    chunks = Scratch(4 * floats * batch * grid[0] * grid[1])
    builder.emit("recurrence/delta_chunks", node, grid, inputs | {"chunks": chunks}, constants, ("chunks",))
    operands: Operands = {"qk": q, "v": v._replace(span=node.value_size), "chunks": chunks, "state": state}
    operands |= {"cursors": cursor, "out": builder.view(node, node.value_size)}
    columns = SCAN_COLUMNS if node.key_size <= 128 else 8  # so that they fit in workgroup memory
    grid = (ceil(node.value_size, columns), node.heads)
    constants["columns"] = columns
    builder.emit("recurrence/delta_scan", node, grid, operands, constants, ("out", "state"), work)


@lowers(CopyState)
def copy_state(builder: Builder, node: CopyState) -> None:
    words = node.nbytes // node.shape[0] // 4
    operands, grid = {"slots": node.slots, "pool": node.pool}, (ceil(min(words, COPIERS), THREADS), 1, 1)
    builder.dispatches.append(dispatch("recurrence/copy_state", grid, operands, ["pool"], words=words))
