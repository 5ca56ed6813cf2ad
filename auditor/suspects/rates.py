"""How fast launches ran, and how near that is to what their GPU can reach."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.libraries.advising import hides_work
from auditor.model.group import Group
from auditor.model.peaks import data_sheet
from auditor.suspects.experts import experts_read, likely_pairs
from auditor.suspects.reach import Reach, reach

TIGHT = 1.3  # bounds give a reachable time if it varies less than this over them, which is the fit's own scatter
DECODE_ROWS = 32  # up to here, a dense GEMM's time is that of reading its weight
GATED_MLP = 1.5  # a gated MLP's work, over that of its input projection


@dataclass(frozen=True)
class Rate:
    """Of some launches, with their helpers. Each figure is over those of them for which it is known, or None."""

    tflops: float | None = None
    gb_per_s: float | None = None
    share: float | None = None  # of the speed that this GPU reaches on such problems, from 0 to 1
    bound: str | None = None  # compute or memory: what limits most of their time


class Work(NamedTuple):
    """Of one launch whose shape is exact."""

    flops: float
    moved_bytes: float | None


class Reachable(NamedTuple):
    """The time that a good kernel would take over one launch."""

    time_ns: float
    compute_bound: bool
    sized: bool = True  # from its sizes. If not, from its site's decode launches, and so too long where those are slow


class Rates:
    def __init__(self, groups: Sequence[Group]) -> None:
        self.work: dict[Group, Work] = {}
        self.reachable: dict[Group, Reachable] = {}
        unsized = defaultdict(list)
        for group in groups:
            if not group.total_ns or hides_work(group):
                continue
            best = reach(group.rank.gpu, group.gemm, _unit(group))
            if sizes := group.shape.exact:
                self._add_work(group, work_at(group, *sizes))
            if best and (found := _by_sizes(group, best, self.work.get(group))):
                self.reachable[group] = found
            elif best and group.site and not group.gemm.grouped and group.shape.hull.m.value:
                unsized[group.rank, group.site, best].append(group)
        for (_, _, best), members in unsized.items():
            self.reachable |= _by_decode(members, best)

    def _add_work(self, group: Group, work: Work) -> None:
        """An expert launch that would beat its GPU's data sheet had fewer rows or experts than even routing gives."""
        most = data_sheet(group.rank.gpu) if group.gemm.grouped else None
        if most and work.flops / group.mean_ns / 1e3 > most.most_tflops(None):
            return
        if most and work.moved_bytes and work.moved_bytes / group.mean_ns > most.gb_per_s:
            work = Work(work.flops, None)
        self.work[group] = work

    def allow_for(self, recoverable_ns: dict[Group, int]) -> None:
        """Where a finding or suspect could recover more than the fit allows, its time is the reachable one."""
        for group, saved_ns in recoverable_ns.items():
            if found := self.reachable.get(group):
                fixed_ns = max(group.total_ns - saved_ns, 0) / group.launches
                self.reachable[group] = found._replace(time_ns=min(found.time_ns, fixed_ns))

    def share(self, group: Group) -> float | None:
        found = self.reachable.get(group)
        return min(found.time_ns / group.mean_ns, 1) if found else None

    def of(self, groups: Iterable[Group]) -> Rate:
        """The rate of one group, or of any number together."""
        flops, moved_bytes, reachable_ns, compute_bound_ns = 0.0, 0.0, 0.0, 0
        with_flops_ns, with_bytes_ns, with_reach_ns = 0, 0, 0
        for group in groups:
            time_ns = group.total_ns
            if work := self.work.get(group):
                flops += work.flops * group.launches
                with_flops_ns += time_ns
                if work.moved_bytes:
                    moved_bytes += work.moved_bytes * group.launches
                    with_bytes_ns += time_ns
            if found := self.reachable.get(group):
                reachable_ns += min(found.time_ns * group.launches, time_ns)
                with_reach_ns += time_ns
                compute_bound_ns += time_ns if found.compute_bound else 0
        bound = "compute" if 2 * compute_bound_ns > with_reach_ns else "memory"
        return Rate(
            flops / with_flops_ns / 1e3 if with_flops_ns else None,
            moved_bytes / with_bytes_ns if with_bytes_ns else None,
            reachable_ns / with_reach_ns if with_reach_ns else None,
            bound if with_reach_ns else None,
        )


def work_at(group: Group, m: float, n: float, k: float) -> Work:
    """One launch's work at the given sizes."""
    gemm = group.gemm
    weights = GATED_MLP if group.whole_mlp else 1
    flops = gemm.flops(m, n, k) * weights
    if gemm.grouped and not gemm.experts:
        return Work(flops, None)
    read = experts_read(m, gemm.experts, gemm.ep) if gemm.grouped and gemm.experts else 1
    return Work(flops, gemm.moved_bytes(m, n, k, read * weights))


def _unit(group: Group) -> str | None:
    """NVIDIA's matrix units take FP32 operands as TF32."""
    on_tf32 = group.gemm.dtype == "fp32" and group.path.math == "tensor" and group.rank.gpu.arch.startswith("sm")
    return "tf32" if on_tf32 else None


def _reachable(best: Reach, work: Work, sized: bool = True) -> Reachable | None:
    if not work.moved_bytes:
        return None
    compute_bound = best.compute_ns(work.flops) > best.memory_ns(work.moved_bytes)
    return Reachable(best.time_ns(work.flops, work.moved_bytes), compute_bound, sized)


def _by_sizes(group: Group, best: Reach, work: Work | None) -> Reachable | None:
    """At the largest sizes that the shape allows, if the smallest would take about as long."""
    if work and work.moved_bytes:
        return _reachable(best, work)
    m, n, k = group.shape.hull
    if not (n.bounded and k.bounded):
        return None
    if group.gemm.grouped:
        pairs = likely_pairs(group)
        corners = [(pairs, n.low, k.low), (pairs, n.high, k.high)] if pairs else []
    elif m.bounded:
        corners = [(box.m.low, box.n.low, box.k.low) for box in group.shape.boxes]
        corners += [(box.m.high, box.n.high, box.k.high) for box in group.shape.boxes]
    else:
        return None
    times = [found for sizes in corners if (found := _reachable(best, work_at(group, *sizes)))]
    return max(times) if times and max(times).time_ns <= TIGHT * min(times).time_ns else None


def _by_decode(members: list[Group], best: Reach) -> dict[Group, Reachable]:
    """A site's decode launches show how large its weight is at most, and so how long its other launches may take."""
    decodes = [group for group in members if group.shape.hull.m.low <= DECODE_ROWS]
    weight_type = members[0].gemm.w.type
    if not decodes or not weight_type:
        return {}
    decode_ns = sum(group.total_ns for group in decodes) / sum(group.launches for group in decodes)
    if decode_ns < 2 * best.launch_ns:  # mostly fixed cost, which says nothing of the weight
        return {}
    elements = (decode_ns - best.launch_ns) * best.gb_per_s / weight_type.size_bytes
    found = {}
    for group in members:
        m, n, k = group.shape.hull
        depth = k.value or (elements / n.value if n.value else math.sqrt(elements))
        work = work_at(group, m.low, elements / depth / (group.gemm.batch or 1), depth)
        if m.low > DECODE_ROWS and (reachable := _reachable(best, work, sized=False)):
            found[group] = reachable
    return found
