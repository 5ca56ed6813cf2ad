"""Whether the paths of a post-mortem give the same output, by a replay or race that was saved."""

from collections.abc import Iterable
from dataclasses import dataclass

from auditor.model.path import Path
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


def of_this_change(rows: Iterable[Bits], pairs: Iterable[Pair]) -> list[Bits]:
    """The rows that set the two paths of some GEMM against each other, on its weight."""
    changed = {(pair.routes, pair.sizes.n, pair.sizes.k): pair for pair in pairs if pair.path_changed}
    return [row for row in rows if any(_concerns(row, pair) for pair in changed.values())]


def _concerns(row: Bits, pair: Pair) -> bool:
    if not (pair.sizes.n.admits(row.n) and pair.sizes.k.admits(row.k)):
        return False
    old, new = pair.before.path, pair.after.path
    if row.engine == "twin" and old.family == new.family:  # its second path may be named by its settings alone
        return row.a in (old.label, new.label)
    return (_names(row.a, old) and _names(row.b, new)) or (_names(row.a, new) and _names(row.b, old))


def _names(name: str, path: Path) -> bool:
    """A replay names a path by its label, and a race names a winner by its library."""
    return name == path.label or name.startswith(path.family.split("-")[0])
