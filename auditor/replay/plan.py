"""Decides what to replay: a few shapes that stand for a finding, a grid of shapes, or two sets of tuning tables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path as File
from typing import NamedTuple

import numpy as np

from auditor import libraries
from auditor.errors import InputError
from auditor.kernels.problem import Problem, Unsupported
from auditor.model.group import Group
from auditor.policy.findings import Finding, Flagged
from auditor.replay.choices import AUTO, TORCH, Choice, built_in, parse_operands, usual_operands
from auditor.replay.problems import Assumed, typed_problem
from auditor.replay.roster import PYTORCH
from auditor.suspects import Suspect

MAX_WEIGHTS, POINTS_EACH, ENOUGH_SHARE = 8, 3, 0.97  # for each finding; these keep its table to one screen
# Both sides of the usual tile edges, and both aligned and ragged M.
SWEEP_SIZES = (
    *(1, 7, 15, 16, 31, 32, 47, 48, 63, 64, 79, 80, 95, 96, 127, 128),
    *(191, 255, 256, 511, 1023, 1024, 2049, 4097, 8193),
)
TABLE_SIZES = (16, 32, 64, 128, 256)


@dataclass
class Job:
    problem: Problem
    a: Choice
    b: Choice
    rule: str = ""
    observed_ns: float | None = None
    observed_on: str = ""
    flagged_ns: int = 0  # the time in the trace that this row stands for
    notes: list[str] = field(default_factory=list)


@dataclass
class Plan:
    jobs: list[Job]
    notes: list[str] = field(default_factory=list)
    flagged_ns: dict[str, int] = field(default_factory=dict)  # by rule
    command: str = ""  # that makes this plan; by default, one that lists its shapes

    def on(self, a: Choice, b: Choice) -> "Plan":
        """The same shapes on other paths, about which the trace's times say nothing."""
        return Plan([Job(job.problem, a, b, notes=job.notes) for job in self.jobs], self.notes)


class _Point(NamedTuple):
    problem: Problem
    group: Group
    notes: list[str]  # for each size that had to be picked


def from_findings(
    findings: Sequence[Finding], likely_n: Mapping[Group, int], unions: Collection[Group], assumed: Assumed = None
) -> Plan:
    """The upper bounds on M, N and K of a group in `unions` need not occur together."""
    plan = Plan([], [] if findings else ["The audit has no findings to replay."])
    planned: set[tuple] = set()  # two rules may flag one launch
    for finding in findings:
        flagged = [each for each in finding.flagged if _identity(each) not in planned]
        planned.update(map(_identity, flagged))
        flagged_ns = sum(each.group.total_ns for each in flagged)
        plan.flagged_ns[finding.rule] = plan.flagged_ns.get(finding.rule, 0) + flagged_ns
        weights: dict[tuple[Problem, Choice, Choice, str], list[_Point]] = defaultdict(list)
        left_out: Counter[str] = Counter()
        for each in flagged:
            group, gpu = each.group, each.group.rank.gpu
            try:
                point = _point(group, likely_n.get(group), group in unions, assumed)
            except Unsupported as error:
                left_out[str(error)] += group.launches
            else:
                weights[point.problem.weights, *_choices(each, finding), gpu.name or gpu.arch].append(point)
        plan.notes += [f"{finding.rule}: {launches:,} launches {why}." for why, launches in left_out.items()]
        covered_ns = 0
        for (_, a, b, on), points in sorted(weights.items(), key=lambda item: -_time_ns(item[1]))[:MAX_WEIGHTS]:
            if covered_ns >= ENOUGH_SHARE * flagged_ns > 0:
                break
            for point, observed_ns, stands_for_ns in _representatives(points):
                plan.jobs.append(Job(point.problem, a, b, finding.rule, observed_ns, on, stands_for_ns, point.notes))
            covered_ns += _time_ns(points)
    return plan


def _identity(flagged: Flagged) -> tuple:
    """Findings read from a file do not share their groups."""
    group = flagged.group
    return group.rank, group.path, group.shape.hull, group.site, group.step, group.launches, group.time_ns


def _time_ns(points: Iterable[_Point]) -> int:
    return sum(point.group.total_ns for point in points)


def _point(group: Group, likely_n: int | None, is_union: bool, assumed: Assumed) -> _Point:
    if group.gemm.grouped:
        raise Unsupported("serve experts, which `audit race` times")
    m, n, k = box = group.shape.hull
    inexact = [axis for axis, bounds in zip("MNK", box, strict=True) if not bounds.value]
    likely_n = None if n.value else likely_n
    if not (m.bounded and (likely_n or n.bounded) and k.bounded) or (is_union and len(inexact) > 1):
        raise Unsupported("show too little shape to replay; add --model or --weight")
    problem = typed_problem(group, m.low if group.path.swap_ab else m.high, likely_n or n.high, k.high, assumed)
    notes = [
        "N is the likely value from other launches of the layer; --model makes it exact."
        if axis == "N" and likely_n
        else f"{axis} is one point within the trace's bounds."
        for axis in inexact
    ]
    return _Point(problem, group, notes)


def _choices(flagged: Flagged, finding: Finding) -> tuple[Choice, Choice]:
    own, other = finding.replay if isinstance(finding, Suspect) else ("", AUTO)
    path, instead = flagged.group.path, flagged.instead
    if own in TORCH:
        return built_in(own), built_in(other)
    if instead:
        tile = {key: getattr(instead, key) or getattr(path, key) for key in ("tile_m", "tile_n", "tile_k")}
        return Choice(path.label, path), Choice(instead.label, replace(instead, **tile))
    if path.family in PYTORCH.families and path.align is not None:  # a BLAS library's fallback cannot be forced
        return built_in("torch"), built_in("torch-tf32" if path.math == "simt" else "torch-padded")
    return Choice(path.label, path), built_in(other)


def _representatives(points: list[_Point]) -> Iterable[tuple[_Point, float, int]]:
    """Each with its observed time a launch, and the time that it stands for.

    Each third of the time is stood for by the shape at its middle, and each launch by the nearest of those.
    """
    points = sorted(points, key=lambda point: point.problem.m)
    sizes = np.array([point.problem.m for point in points])
    times_ns = np.array([point.group.total_ns for point in points])
    middles = (np.arange(POINTS_EACH) + 0.5) / POINTS_EACH * times_ns.sum()
    picked = np.unique(sizes[np.searchsorted(times_ns.cumsum(), middles)])
    nearest = np.abs(np.log(sizes[:, None] / picked)).argmin(axis=1)
    for index, m in enumerate(picked):
        same = [point for point in points if point.problem.m == m]
        observed_ns = _time_ns(same) / sum(point.group.launches for point in same)
        yield same[0], observed_ns, int(times_ns[nearest == index].sum())


def from_shapes(
    shapes: Iterable[tuple[int, int, int]],
    a: Choice,
    b: Choice,
    dtype: str | None = None,
    layout: str | None = None,
    batch: int = 1,
) -> Plan:
    element, scaling = parse_operands(dtype or usual_operands(a, b))
    layout = (layout or a.layout or "tn").lower()
    if layout not in ("tn", "nn", "nt", "tt"):
        raise InputError(f"--layout: {layout!r} is not one of tn, nn, nt and tt")
    return Plan([Job(Problem(m, n, k, element, scaling, layout, batch), a, b) for m, n, k in shapes])


def swept(weights: Iterable[tuple[int, int]], sizes: Sequence[int] = ()) -> list[tuple[int, int, int]]:
    return [(m, n, k) for n, k in weights for m in sizes or SWEEP_SIZES]


def from_tables(places: Sequence[File], arch: str, weights: Iterable[tuple[int, int]], sizes: Sequence[int]) -> Plan:
    """A library's choices under an old and a new set of its tables."""
    if len(places) != 2:
        raise InputError("--tables: give it twice, for the old tables and then the new")
    (compare,) = (module.compare_tables for module in libraries.parts("engine") if hasattr(module, "compare_tables"))
    contrasts, faults = compare(*places, arch, list(weights), sizes or TABLE_SIZES)
    jobs = [Job(problem, Choice("old", *old), Choice("new", *new)) for problem, old, new in contrasts]
    return Plan(jobs, faults)
