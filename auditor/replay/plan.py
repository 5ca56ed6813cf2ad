"""Decides what to replay: a few shapes that stand for a finding, a grid of shapes, or two sets of tuning tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path as File
from typing import Annotated, Any

import msgspec
import numpy as np

from auditor.errors import InputError, read_text, suggest
from auditor.model.gpu import parse_arch
from auditor.model.path import Path
from auditor.policy.tables import Tables
from auditor.policy.tables.aiter_json import BLOCKSCALE, Key
from auditor.replay.choices import AUTO, TORCH, Choice
from auditor.replay.problem import Problem

MAX_RESULT_BYTES = 1 << 30
MAX_WEIGHTS, POINTS_EACH, ENOUGH_SHARE = 8, 3, 0.97
SWEEP_SIZES = (
    1,
    7,
    15,
    16,
    31,
    32,
    47,
    48,
    63,
    64,
    79,
    80,
    95,
    96,
    127,
    128,
    191,
    255,
    256,
    511,
    1023,
    1024,
    2049,
    4097,
    8193,
)
TABLE_SIZES = (16, 32, 64, 128, 256)
_Size = Annotated[int, msgspec.Meta(ge=1, le=1 << 48)] | None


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


class _Shape(msgspec.Struct, frozen=True):
    path: Path
    launches: Annotated[int, msgspec.Meta(ge=1)]
    time_ns: int
    helper_ns: int = 0
    instead: Path | None = None
    m_min: _Size = None
    m_max: _Size = None
    n_min: _Size = None
    n_max: _Size = None
    k_min: _Size = None
    k_max: _Size = None
    n_likely: _Size = None
    batch: _Size = None
    boxes: int = 1
    gpu: str = ""
    arch: str = ""

    @property
    def total_ns(self) -> int:
        return self.time_ns + self.helper_ns


class _Finding(msgspec.Struct):
    rule: str
    shapes: list[_Shape]
    replay_paths: tuple[str, str] = ("", AUTO)


class _Result(msgspec.Struct):
    schema: int
    findings: list[_Finding]
    suspects: list[_Finding] = []


def read_result(file: File) -> Any:
    try:
        return msgspec.json.decode(read_text(file, MAX_RESULT_BYTES))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: not the output of --format json: {error}") from None


def from_result(result: Any, source: str, only: str | None = None, pair: tuple[Choice, Choice] | None = None) -> Plan:
    """A saved audit's findings, or the one finding or suspect named by `only`; on their own paths, or on `pair`."""
    try:
        saved = msgspec.convert(result, _Result)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: not a saved audit: {error}") from None
    if saved.schema != 1:
        raise InputError(f"{source}: schema {saved.schema} is not one that this release reads")
    everything = saved.findings + saved.suspects
    chosen = [each for each in everything if each.rule == only] if only else saved.findings
    if only and not chosen:
        raise InputError(f"--only: nothing is called {only!r}; {suggest(only, {each.rule for each in everything})}")
    plan = Plan([], ["The audit has no findings to replay."] * (not chosen))
    planned: set[_Shape] = set()
    for finding in chosen:
        finding.shapes = [shape for shape in finding.shapes if shape not in planned]  # two rules may flag one launch
        planned.update(finding.shapes)
        plan.flagged_ns[finding.rule] = plan.flagged_ns.get(finding.rule, 0) + sum(s.total_ns for s in finding.shapes)
        _add_finding(plan, finding)
    if pair:  # the trace's times say nothing about other paths
        return Plan([Job(job.problem, *pair, notes=job.notes) for job in plan.jobs], plan.notes)
    return plan


def _point(shape: _Shape) -> tuple[Problem, list[str]] | None:
    """A problem within the bounds, and a note for each size that had to be picked."""
    n = shape.n_likely or shape.n_max
    # With several boxes, the three upper bounds need not occur together.
    inexact = [axis for axis in "mnk" if getattr(shape, f"{axis}_min") != (getattr(shape, f"{axis}_max") or 0)]
    if not (shape.m_max and n and shape.k_max) or shape.path.grouped or (shape.boxes > 1 and len(inexact) > 1):
        return None
    m = (shape.m_min or 1) if shape.path.swap_ab else shape.m_max
    dtype = (shape.path.dtype or "bf16").replace("tf32", "fp32")
    scaling = ("block" if shape.path.scaling == "block" else "row") if dtype == "fp8" else "none"
    layout = shape.path.layout if shape.path.layout in ("nn", "nt", "tt") else "tn"
    problem = Problem(m, n, shape.k_max, dtype, scaling, layout, shape.batch or 1, shape.path.out_dtype or "")
    notes = [
        "N is the likely value from other launches of the layer; --model makes it exact."
        if axis == "n" and shape.n_likely
        else f"{axis.upper()} is one point within the trace's bounds."
        for axis in inexact
    ]
    return problem, notes


def _choices(shape: _Shape, finding: _Finding) -> tuple[Choice, Choice]:
    """A saved result can name the built-in paths, and never a function."""
    own, other = (Choice(name if name in TORCH else AUTO) for name in finding.replay_paths)
    if own.name in TORCH:
        return own, other
    if not shape.instead:
        unforceable = shape.path.family.startswith("cublas") and shape.path.align is not None
        fix = "torch-tf32" if shape.path.math == "simt" else "torch-padded"
        return (Choice("torch"), Choice(fix)) if unforceable else (Choice(shape.path.label, shape.path), other)
    tile = {key: getattr(shape.instead, key) or getattr(shape.path, key) for key in ("tile_m", "tile_n", "tile_k")}
    return Choice(shape.path.label, shape.path), Choice(shape.instead.label, replace(shape.instead, **tile))


def _add_finding(plan: Plan, finding: _Finding) -> None:
    weights: dict[tuple, list[tuple[Problem, _Shape, list[str]]]] = defaultdict(list)
    unknown = 0
    for shape in finding.shapes:
        if point := _point(shape):
            weights[replace(point[0], m=0), *_choices(shape, finding), shape.gpu or shape.arch].append(
                (point[0], shape, point[1])
            )
        else:
            unknown += shape.launches
    if unknown:
        plan.notes.append(
            f"{finding.rule}: {unknown:,} launches show too little shape to replay; add --model or --weight."
        )
    by_time = sorted(weights.items(), key=lambda weight: -sum(shape.total_ns for _, shape, _ in weight[1]))
    covered_ns = 0
    for (_, a, b, gpu), members in by_time[:MAX_WEIGHTS]:
        if covered_ns >= ENOUGH_SHARE * plan.flagged_ns[finding.rule] > 0:
            break
        members.sort(key=lambda member: member[0].m)
        sizes = np.array([problem.m for problem, _, _ in members])
        times_ns = np.array([shape.total_ns for _, shape, _ in members])
        # Each third of the time is stood for by the shape at its middle, and each launch by the nearest of those.
        middles = (np.arange(POINTS_EACH) + 0.5) / POINTS_EACH * times_ns.sum()
        picked = np.unique(sizes[np.searchsorted(times_ns.cumsum(), middles)])
        nearest = np.abs(np.log(sizes[:, None] / picked)).argmin(axis=1)
        for index, m in enumerate(picked):
            same = [member for member in members if member[0].m == m]
            observed_ns = sum(shape.total_ns for _, shape, _ in same) / sum(shape.launches for _, shape, _ in same)
            stands_for_ns = int(times_ns[nearest == index].sum())
            plan.jobs.append(Job(same[0][0], a, b, finding.rule, observed_ns, gpu, stands_for_ns, list(same[0][2])))
        covered_ns += int(times_ns.sum())


def swept(weights: Iterable[tuple[int, int]], sizes: Sequence[int] = ()) -> list[tuple[int, int, int]]:
    return [(m, n, k) for n, k in weights for m in sizes or SWEEP_SIZES]


def from_tables(places: Sequence[File], arch: str, weights: Iterable[tuple[int, int]], sizes: Sequence[int]) -> Plan:
    """aiter's blockscale choices under an old and a new set of tables."""
    if len(places) != 2:
        raise InputError("--tables: give it twice, for the old tables and then the new")
    old, new = (Tables([place], parse_arch(arch)) for place in places)
    if not (arch := old.aiter.arch):
        raise InputError(
            f"{places[0]}: holds tables for {' and '.join(old.aiter.archs) or 'no GPU'}; choose with --arch"
        )
    default = Key(arch, BLOCKSCALE, False, None)
    named = {key.weight for tables in (old, new) for key in tables.aiter.files if key[:3] == default[:3] and key.weight}
    plan = Plan([], old.problems + new.problems)
    for n, k in list(weights) or sorted(named):
        for m in sizes or TABLE_SIZES:
            choices = []
            for name, tables in (("old", old), ("new", new)):
                entries = [each for each in tables.aiter.for_weight(default, n, k) if each.m.admits(m) and each.choices]
                if not entries:
                    raise InputError(f"--tables: the {name} {arch} tables have no entry for {m}x{n}x{k}")
                choices.append(Choice(name, Path("aiter-triton", name, **entries[0].choices[0])))
            plan.jobs.append(Job(Problem(m, n, k, "fp8", "block"), choices[0], choices[1]))
    if not plan.jobs:
        raise InputError(f"--tables: no {arch} table names an (N, K); give some with --weight")
    return plan
