"""The sizes that shape the kernels on one device. They change speed, never meaning."""

from dataclasses import dataclass

from jird.host import Adapter


@dataclass(frozen=True)
class Tuning:
    binding_bytes: int = 128 << 20
    chunk: int = 512  # the most tokens in one step of a prefill
    matvec_tokens: int = 16  # longer steps use the tiled matmul
    team: int = 64  # the most threads that share a row of a matvec or of a norm
    splits: int = 32  # the workgroups that share the context of one head while decoding

    @classmethod
    def of(cls, adapter: Adapter) -> "Tuning":
        if adapter.software:  # barriers are dear on a CPU, and there are few cores to fill
            return cls(adapter.binding_bytes, chunk=64, matvec_tokens=64, team=1, splits=2)
        return cls(adapter.binding_bytes)
