"""How fast launches ran, and how near that is to what their GPU can reach."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.model.group import Group
from auditor.model.peaks import data_sheet


@dataclass(frozen=True)
class Rate:
    """Of some launches, with their helpers. Each figure is over those of them for which it is known, or None."""

    tflops: float | None = None
    gb_per_s: float | None = None
    share: float | None = None  # of the speed that this GPU reaches on such problems, from 0 to 1
    bound: str | None = None  # compute or memory: what limits most of their time


class Work(NamedTuple):
    """Of one launch."""

    flops: float
    moved_bytes: float | None
    reachable_ns: float | None
    compute_bound: bool


class Rates:
    def __init__(self, groups: Sequence[Group]) -> None:
        self.work = {group: work for group in groups if (work := _work(group))}

    def of(self, groups: Iterable[Group]) -> Rate:
        """The rate of one group, or of any number together."""
        known = [(group, self.work[group]) for group in groups if group in self.work]
        if not known:
            return Rate()
        time_ns = sum(group.total_ns for group, _ in known)
        flops = sum(group.launches * work.flops for group, work in known)
        moved = sum(group.launches * (work.moved_bytes or 0) for group, work in known)
        reach = sum(min(group.launches * (work.reachable_ns or 0), group.total_ns) for group, work in known)
        compute_ns = sum(group.total_ns for group, work in known if work.compute_bound)
        bound = "compute" if 2 * compute_ns > time_ns else "memory"
        return Rate(flops / time_ns / 1e3, moved / time_ns or None, reach / time_ns or None, bound if reach else None)


def _work(group: Group) -> Work | None:
    gemm, sheet = group.gemm, data_sheet(group.rank.gpu)
    if not gemm.shape.exact or not group.total_ns or gemm.grouped:
        return None
    flops, moved = gemm.flops(*gemm.shape.exact), gemm.moved_bytes(*gemm.shape.exact)
    if not sheet or not moved or not gemm.x.type:
        return Work(flops, moved, None, False)
    compute_ns = flops / (700 * sheet.tflops.get(gemm.x.type.unit, sheet.tflops["fp16"]))
    memory_ns = moved / (0.85 * sheet.gb_per_s)
    return Work(flops, moved, 3000 + max(compute_ns, memory_ns), compute_ns > memory_ns)
