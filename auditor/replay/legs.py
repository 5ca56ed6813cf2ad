"""Chooses the few problems that stand for a trace's GEMM time. Each is one leg of a race."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from auditor.kernels.problem import Problem, Unsupported
from auditor.libraries.engines import Engine
from auditor.model.bounds import Bounds
from auditor.model.gpu import Gpu
from auditor.model.group import Group
from auditor.model.path import Path
from auditor.model.step import Site
from auditor.replay.problems import Assumed, typed_problem

MAX_PROBLEMS = 64  # each takes about a second
CLOSE_BOUNDS = 1.1  # a size known to within this factor is raced at its upper bound
# A range is not split once its share of GEMM time, times the octaves of M that it spans, is under this. Ratios between
# kernels move by tens of percent in an octave, so such a range misplaces under 0.2% of GEMM time.
FINE_ENOUGH = 0.005


@dataclass
class Sum:
    """The launches of one weight and M."""

    example: Group  # the costliest
    launches: int = 0
    main_ns: int = 0
    total_ns: int = 0


@dataclass(frozen=True)
class Leg:
    problem: Problem
    gpu: Gpu
    sites: tuple[Site, ...]  # that multiply by weights of this shape, in a step's order
    path: Path  # that ran at this M
    kernel: str
    at_m: Sum
    m_min: int
    m_max: int
    launches: int  # this and the times are of the whole range of M
    main_ns: int
    total_ns: int

    @property
    def has_exact_weight(self) -> bool:
        """Tables and rules go by N and K, so none can be made without this."""
        _, n, k = self.at_m.example.shape.hull
        return bool(n.value and k.value)


@dataclass
class Course:
    legs: list[Leg] = field(default_factory=list)
    gemm_ns: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # time, by the end of a sentence about those launches


class _Weight(NamedTuple):
    problem: Problem  # with no M
    gpu: Gpu
    family: str
    swap_ab: bool  # libraries alternate this path with the other as M grows, so one cannot stand for both


_Sizes = dict[int, Sum]


def plan_course(
    groups: Sequence[Group],
    engines: Sequence[Engine],
    max_problems: int = MAX_PROBLEMS,
    assumed: Assumed = None,
) -> Course:
    course = Course(gemm_ns=sum(group.total_ns for group in groups))
    weights: dict[_Weight, _Sizes] = defaultdict(dict)
    sites: dict[Problem, set[Site]] = defaultdict(set)
    for group, output_group in _with_expert_outputs(groups, course):
        parts = (group, output_group) if output_group else (group,)
        try:
            problem = _problem(group, assumed)
        except Unsupported as error:
            course.left_out[str(error)] += sum(part.total_ns for part in parts)
            continue
        weight_alone = problem.weights
        if group.site:
            sites[weight_alone].add(group.site)
        sizes = weights[_Weight(weight_alone, group.rank.gpu, group.path.family, bool(group.path.swap_ab))]
        total = sizes.setdefault(problem.m, Sum(group))
        total.example = max(total.example, group, key=lambda each: each.time_ns)
        total.launches += group.launches
        total.main_ns += sum(part.time_ns for part in parts)
        total.total_ns += sum(part.total_ns for part in parts)
    ranges: list[_Range] = []
    for weight, sizes in sorted(weights.items(), key=lambda item: -_time_ns(item[1].values())):
        takers = [engine for engine in engines if engine.takes(replace(weight.problem, m=max(sizes)), weight.gpu)]
        if not takers:
            kind = "experts" if weight.problem.experts else "weights"
            why = f"have {weight.problem.operands} {kind} that no engine in this race takes"
            course.left_out[why] += _time_ns(sizes.values())
        elif len(ranges) >= max(max_problems // 2, 1):
            course.left_out["belong to minor weights; --problems raises the limit"] += _time_ns(sizes.values())
        else:
            by_octave = any(engine.table_by_octave and weight.family in engine.families for engine in takers)
            ranges.append(_Range(weight, sorted(sizes.items()), by_octave))
    legs = (each.leg(sites[each.weight.problem]) for each in _split(ranges, max_problems, course.gemm_ns))
    course.legs = sorted(legs, key=_order)
    return course


def _order(leg: Leg) -> tuple:
    """As a step runs them, with each weight's legs together, so that its operands are made once."""
    problem = leg.problem
    return leg.sites[0].order if leg.sites else 0, problem.n, problem.k, problem.operands, problem.m


def _time_ns(sums: Iterable[Sum]) -> int:
    return sum(each.total_ns for each in sums)


def _problem(group: Group, assumed: Assumed) -> Problem:
    m, n, k = group.shape.hull
    if not _is_close(n) or not _is_close(k):
        raise Unsupported("do not show N and K; add --model")
    if not _is_close(m):
        raise Unsupported("do not show M")
    gemm = group.gemm
    problem = typed_problem(group, m.low if group.path.swap_ab else m.high, n.high, k.high, assumed)
    if not gemm.grouped:
        return problem
    if not (gemm.experts and gemm.top_k) or gemm.top_k > gemm.experts * (gemm.ep or 1):
        raise Unsupported("do not show their experts and top-k; add --model")
    return replace(problem, layout="tn", batch=1, experts=gemm.experts, top_k=gemm.top_k, ep=gemm.ep or 1)


def _is_close(bounds: Bounds) -> bool:
    return bounds.high <= bounds.low * CLOSE_BOUNDS


def _with_expert_outputs(groups: Iterable[Group], course: Course) -> Iterator[tuple[Group, Group | None]]:
    """Each group, and beside an expert layer's first GEMM its second. A gated layer's are N by K and K by N/2."""
    experts: dict[tuple, Group] = {}
    for group in groups:
        if group.gemm.grouped and not group.whole_mlp and (shape := group.shape.exact):
            key = (group.rank.gpu, group.path.family, *shape)
            if same := experts.get(key):
                same.launches += group.launches
                same.time_ns += group.time_ns
                same.helper_ns += group.helper_ns
            else:
                experts[key] = replace(group)
        elif group.gemm.grouped and not group.whole_mlp:
            course.left_out["serve experts whose shape is not exact; add --model"] += group.total_ns
        else:
            yield group, None
    for gpu, family, m, n, k in sorted(experts, key=lambda key: -key[3] * key[4]):
        if first := experts.pop((gpu, family, m, n, k), None):
            if n % 2 == 0 and (second := experts.pop((gpu, family, m, k, n // 2), None)):
                yield first, second
            else:
                course.left_out["serve experts that are not a gated pair of GEMMs"] += first.total_ns


@dataclass
class _Range:
    weight: _Weight
    sizes: list[tuple[int, Sum]]  # by M
    by_octave: bool  # it is not split between two powers of two

    @property
    def coarseness_ns(self) -> float:
        """Its time, times the octaves that it spans. It is 0 if it cannot be split."""
        low, high = self.sizes[0][0], self.sizes[-1][0]
        if self.by_octave and (low - 1).bit_length() == (high - 1).bit_length():
            return 0
        return _time_ns(total for _, total in self.sizes) * math.log2(high / low)

    def halves(self) -> tuple["_Range", "_Range"]:
        """Cut at the power of two nearest its middle, where libraries change tiles, or failing that at the middle."""
        low, high = self.sizes[0][0], self.sizes[-1][0]
        middle = math.sqrt(low * high)
        powers = [2**power for power in range(high.bit_length()) if low <= 2**power < high]
        limit = min(powers, key=lambda power: abs(math.log(power / middle)), default=middle)
        cut = bisect_right(self.sizes, limit, key=lambda item: item[0])
        return replace(self, sizes=self.sizes[:cut]), replace(self, sizes=self.sizes[cut:])

    def leg(self, sites: Iterable[Site]) -> Leg:
        """Raced at the M that lies at the middle of its time."""
        running_ns = list(accumulate(total.total_ns for _, total in self.sizes))
        m, at_m = self.sizes[bisect_left(running_ns, running_ns[-1] / 2)]
        example = at_m.example
        return Leg(
            problem=replace(self.weight.problem, m=m),
            gpu=self.weight.gpu,
            sites=tuple(sorted(sites, key=lambda site: (site.order, site.name))),
            path=example.path,
            kernel=example.launch.name,
            at_m=at_m,
            m_min=self.sizes[0][0],
            m_max=self.sizes[-1][0],
            launches=sum(total.launches for _, total in self.sizes),
            main_ns=sum(total.main_ns for _, total in self.sizes),
            total_ns=running_ns[-1],
        )


def _split(ranges: list[_Range], limit: int, gemm_ns: int) -> list[_Range]:
    """Halve the coarsest range until there are enough."""
    heap = [(-each.coarseness_ns, serial, each) for serial, each in enumerate(ranges)]
    heapq.heapify(heap)
    serial = len(heap)
    while heap and len(heap) < limit and -heap[0][0] > FINE_ENOUGH * gemm_ns:
        for half in heapq.heappop(heap)[2].halves():
            heapq.heappush(heap, (-half.coarseness_ns, serial, half))
            serial += 1
    return [each for _, _, each in heap]
