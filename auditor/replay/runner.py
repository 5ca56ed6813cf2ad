"""Runs a replay's plan. A row that fails costs only itself, and an interrupt keeps the rows that are done."""

from dataclasses import replace
from pathlib import Path as File

import numpy as np

from auditor.errors import InputError
from auditor.kernels.problem import Problem
from auditor.libraries.engines import Candidate, Setup
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.model.path import Path
from auditor.policy.patterns import is_path
from auditor.replay import twins
from auditor.replay.choices import Choice
from auditor.replay.evidence import Evidence, Row
from auditor.replay.plan import Job, Plan
from auditor.replay.readings import Timing
from auditor.replay.roster import ENGINES, REAL, TWINS
from auditor.replay.statistics import MIN_PAIRS, measure
from auditor.replay.track import Progress, Track
from auditor.replay.worker import Failed

FAR_OFF = 1.3  # a replay of the kernel that ran is within 10% at the median
MAX_INTERPRETED_STEPS = 1000  # each takes milliseconds
WORTH_A_POOL = 16  # kernels; fewer compile in the time that a pool takes to start
_UNSPLIT = Path(twins.OWN_FAMILY, "unsplit", tile_m=32, tile_n=64, tile_k=128)
_CONTROL = (Problem(32, 64, 1024, "fp8", "block"), TWINS.of(_UNSPLIT), TWINS.of(replace(_UNSPLIT, split_k=4)))


class OutOfReach(Failed):
    """No real kernel here takes a path."""


class Runner:
    def __init__(self, track: Track, engine: str, library: File | None) -> None:
        self._track, self._engine, self._library = track, engine, library
        self._gpu = track.machine.gpu

    def row(self, job: Job) -> Row:
        job = _interpretable(job, self._gpu) if self._track.device == "cpu" else job
        problem = job.problem
        row = Row(problem.m, problem.n, problem.k, problem.operands, str(job.a), str(job.b), "twin", problem.batch)
        row.rule, row.observed_ns, row.flagged_ns, row.notes = job.rule, job.observed_ns, job.flagged_ns, [*job.notes]
        try:
            self._fill(row, job)
        except Failed as error:
            row.error = str(error)
        row.notes = list(dict.fromkeys(row.notes))
        return row

    def _fill(self, row: Row, job: Job) -> None:
        a, b = self._sides(row, job)
        stand_ins = [choice for choice, side in ((job.a, a), (job.b, b)) if side.engine == TWINS.name]
        if self._engine == "native" and stand_ins:
            raise Failed(f"no native kernel is within reach for {stand_ins[0].name}")
        row.engine = "twin" if stand_ins else "native"
        row.a_padded = "added_rows" in a.settings
        for side in (a, b):
            row.notes += self._track.check(job.problem, side).notes
        if len(stand_ins) == 1:
            row.notes.append("One side is a real kernel and the other a twin.")
        row.mismatch = self._track.mismatch(job.problem, a, b)
        row.bit_identical = row.mismatch is None
        if self._track.device == "cpu":
            return
        if unchecked := [each.path for each in stand_ins if each.path and not twins.is_checked(each.path, self._gpu)]:
            row.notes.append(
                f"Not timed: the twin was never checked against {unchecked[0].family} kernels on {self._gpu.arch}, "
                "and could name the wrong winner."
            )
        else:
            self._time(row, job, a, b)

    def _sides(self, row: Row, job: Job) -> tuple[Candidate, Candidate]:
        """Two paths are both real kernels or both twins, since a twin is only fair beside another."""
        by_hand = any(choice.path and choice.path.family == twins.OWN_FAMILY for choice in (job.a, job.b))
        if self._engine != "twin" and self._track.device == "cuda" and not by_hand:
            try:
                return self._real(job.a, job.problem), self._real(job.b, job.problem)
            except OutOfReach as error:
                if self._engine == "native":
                    raise
                row.notes.append(f"Twins stand in, because {error}.")
        return self._twin(job.a, job.problem), self._twin(job.b, job.problem)

    def _twin(self, choice: Choice, problem: Problem) -> Candidate:
        return replace(TWINS.of(choice.path), setup=choice.setup) if choice.path else self._real(choice, problem)

    def _real(self, choice: Choice, problem: Problem) -> Candidate:
        if choice.candidate:
            engine = ENGINES[choice.candidate.engine]
            candidate = replace(choice.candidate, setup=self._loaded(engine.name, choice))
            if choice.name != engine.name:
                return candidate
            if not engine.takes(problem, Gpu()):
                raise Failed(f"{engine.name} does not take {problem.operands} operands of this shape and layout")
            return self._track.candidates(engine.name, candidate.setup, problem)[0]
        assert choice.path
        for engine in REAL:
            if choice.path.family in engine.families and engine.takes(problem, Gpu()):
                setup = self._loaded(engine.name, choice)
                for forced in engine.forcing(choice.path, problem):
                    if self._takes_path(problem, candidate := replace(forced, setup=setup), choice.path):
                        return candidate
                raise OutOfReach(f"{engine.name} does not reach {choice.path.label} on this GPU at this M")
        raise OutOfReach(f"no engine runs {choice.path.family} kernels on {problem.operands} operands")

    def _loaded(self, engine: str, choice: Choice) -> Setup:
        setup = choice.setup
        if self._library and not setup.build and ENGINES[engine].owns(self._library):
            setup = replace(setup, build=self._library)
        if self._track.has(engine, setup):
            return setup
        cause = self._track.missing[engine, setup]
        if setup.build:
            raise InputError(f"{setup.build}: cannot load {engine} from it: {cause}")
        raise (OutOfReach if choice.path else Failed)(f"{engine} is out of reach ({cause})")

    def _takes_path(self, problem: Problem, candidate: Candidate, path: Path) -> bool:
        self._track.check(problem, candidate)
        (timing,) = self._track.times(problem, [candidate], 1)
        return any(is_path(ran, path) for _, ran in timing.gemms)

    def _time(self, row: Row, job: Job, a: Candidate, b: Candidate) -> None:
        latest: list[Timing] = []

        def sample() -> np.ndarray:
            latest[:] = self._track.times(job.problem, [a, b], 2 * MIN_PAIRS)
            return np.array([timing.total_ns for timing in latest]).T

        result = measure(sample)
        row.a_ns, row.b_ns, row.pairs, row.verdict = result.a_ns, result.b_ns, result.pairs, result.verdict
        row.speedup, row.speedup_low, row.speedup_high = result.speedup, result.low, result.high
        for choice, side, timing in zip((job.a, job.b), (a, b), latest, strict=True):
            if not choice.path and side.engine != TWINS.name:
                ran = ", ".join(dict.fromkeys(f"{path.family} {path.label}" for _, path in timing.gemms))
                row.notes.append(f"The profiler shows that {choice} ran {ran or 'no GEMM kernel that is recognised'}.")
        if job.observed_on and job.observed_on not in (self._gpu.name, self._gpu.arch):
            row.notes.append(f"The trace ran on {job.observed_on}, and ratios may not carry between GPUs.")
        elif job.observed_ns and not 1 / FAR_OFF < result.a_ns / job.observed_ns < FAR_OFF:
            row.notes.append(f"The {row.engine} time is far off the observed one, by more than {FAR_OFF - 1:.0%}.")


def _interpretable(job: Job, gpu: Gpu) -> Job:
    """The interpreter is slow, so a large shape is cut down to one with the same ragged edges."""
    problem = job.problem
    configs = [twins.configure(choice.path, problem, gpu) for choice in (job.a, job.b)]
    tiles = sum(cdiv(problem.m, config.tile_m) * cdiv(problem.n, config.tile_n) for config in configs)
    if tiles * cdiv(problem.k, 128) * problem.batch <= MAX_INTERPRETED_STEPS:
        return job

    def cut(size: int, unit: int, units: int) -> int:
        return min(size, unit * units + size % unit)

    m, n, k = cut(problem.m, 32, 2), cut(problem.n, 128, 1), cut(problem.k, 256, 2)
    small = replace(problem, m=m, n=n, k=k, batch=min(problem.batch, 2))
    note = f"Cut down from {problem} for the interpreter."
    return replace(job, problem=small, observed_ns=None, notes=[*job.notes, note])


def control_differs(track: Track) -> bool | None:
    try:
        return track.mismatch(*_CONTROL) is not None
    except Failed:
        return None


def _compile_ahead(plan: Plan, track: Track, progress: Progress) -> None:
    """For the kernels that the plan names outright. Those for a path are only found row by row."""
    named = [(job.problem, side.candidate) for job in plan.jobs for side in (job.a, job.b) if side.candidate]
    entrants = [(problem, each) for problem, each in named if ENGINES[each.engine].compiles]
    if len(entrants) >= WORTH_A_POOL:
        track.start_compilers({each.engine for _, each in entrants}, max(each.most_bytes for each, _ in entrants))
        track.compile(entrants, progress)


def run(plan: Plan, track: Track, engine: str, library: File | None, progress: Progress) -> Evidence:
    runner, gpu = Runner(track, engine, library), track.machine.gpu
    evidence = Evidence(gpu.name, gpu.arch, {}, flagged_ns=plan.flagged_ns, notes=list(plan.notes))
    try:
        _compile_ahead(plan, track, progress)
        for index, job in enumerate(plan.jobs):
            progress(f"Replaying {job.problem} ({index + 1} of {len(plan.jobs)})")
            evidence.rows.append(runner.row(job))
        if any(row.bit_identical for row in evidence.rows):
            evidence.control_differs = control_differs(track)
    except KeyboardInterrupt:
        evidence.interrupted = True
        evidence.notes.append(f"Interrupted after {len(evidence.rows)} of {len(plan.jobs)} rows.")
    evidence.versions = track.versions
    commands = (
        twins.traits(job.a.path.family).own_benchmark(job.problem)
        for job, row in zip(plan.jobs, evidence.rows, strict=False)
        if job.a.path and row.engine == "twin"
    )
    evidence.library_commands = [command for command in dict.fromkeys(commands) if command]
    return evidence
