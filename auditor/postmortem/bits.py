"""Whether the paths of a post-mortem give the same output, by a replay or race that was saved."""

from collections.abc import Iterable
from dataclasses import dataclass

from auditor.postmortem.pairs import Pair


@dataclass(frozen=True)
class Bits:
    """One shape on two paths."""

    gpu: str
    m: int
    n: int
    k: int
    a: str
    b: str
    engine: str
    speedup: float | None
    identical: bool | None  # None if they were not compared
    max_ulps: int | None


def strangers(rows: Iterable[Bits], pairs: Iterable[Pair]) -> list[Bits]:
    """The rows whose weight and paths are not those of any GEMM that changed path, and so prove nothing of it."""
    changes = {
        (pair.before.path.label, pair.after.path.label, pair.sizes.n, pair.sizes.k)
        for pair in pairs
        if pair.path_changed
    }
    return [
        row
        for row in rows
        if not any({old, new} & {row.a, row.b} and n.admits(row.n) and k.admits(row.k) for old, new, n, k in changes)
    ]
