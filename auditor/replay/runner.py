"""Runs a plan. A row that fails costs only itself, and an interrupt keeps the rows that are done."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path as File

import numpy as np
import torch
import triton

from auditor import version
from auditor.errors import InputError
from auditor.kernels import Unsupported
from auditor.model.bounds import cdiv
from auditor.model.path import Path
from auditor.replay import native, timer, twins
from auditor.replay.bits import compare_bits
from auditor.replay.choices import AUTO, Choice
from auditor.replay.commands import library_command
from auditor.replay.evidence import Evidence, Row
from auditor.replay.plan import Job, Plan
from auditor.replay.problem import Problem
from auditor.replay.sides import Bench, Child, Side, shared_operands
from auditor.replay.statistics import MIN_PAIRS

FAR_OFF = 1.3
MAX_INTERPRETED_STEPS = 1000  # each takes milliseconds
_UNSPLIT = Path("control", "unsplit", tile_m=32, tile_n=64, tile_k=128)
_CONTROL = Job(
    Problem(32, 64, 1024, "fp8", "block"), Choice("unsplit", _UNSPLIT), Choice("split", replace(_UNSPLIT, split_k=4))
)


class Runner:
    def __init__(self, device: str, engine: str, library: File | None, stack: ExitStack) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("replay found no GPU; --device cpu checks bits without one")
        if (device == "cpu") != triton.knobs.runtime.interpret:
            raise InputError("--device cuda cannot time anything while TRITON_INTERPRET is set")
        self.bench, self._engine, self._stack = Bench.here(device, library), engine, stack
        self._children: dict[Choice, Child] = {}
        self.vllm = ""

    def _is_native(self, job: Job) -> bool:
        """Whether both sides are real kernels."""
        paths = [choice.path for choice in (job.a, job.b) if choice.path]
        if AUTO in (job.a.name, job.b.name) or not all(path.family in native.VLLM_FAMILIES for path in paths):
            return False
        if paths and self._engine != "twin" and self.bench.device == "cuda" and job.problem.dtype == "fp8":
            self.vllm = native.load_vllm(self.bench.library)
            return bool(self.vllm)
        return not paths

    def _sides(self, job: Job, is_native: bool) -> list[Side | Child]:
        sides: list[Side | Child] = []
        for choice in (job.a, job.b):
            if choice.environment:
                if choice not in self._children:
                    self._children[choice] = Child(choice)
                    self._stack.callback(self._children[choice].pool.shutdown, cancel_futures=True)
                sides.append(self._children[choice].start(self.bench, job.problem, is_native))
            else:
                sides.append(Side(choice, self.bench, job.problem, is_native))
        return sides

    def row(self, job: Job, timed: bool = True) -> Row:
        job = _interpretable(job, self.bench) if self.bench.device == "cpu" else job
        problem = job.problem
        row = Row(
            problem.m,
            problem.n,
            problem.k,
            problem.operands,
            str(job.a),
            str(job.b),
            "twin",
            problem.batch,
            rule=job.rule,
        )
        row.observed_ns, row.flagged_ns, row.notes = job.observed_ns, job.flagged_ns, list(job.notes)
        try:
            self._fill(row, job, timed and self.bench.device == "cuda")
        except InputError:
            raise
        except Exception as error:  # out of memory, a failed compilation, or anything in a user's function
            cause = [line for line in str(error).splitlines() if line.strip()] or [""]
            kind = "" if isinstance(error, Unsupported) else f"{type(error).__name__}: "
            row.error = (kind + cause[-1 if isinstance(error, triton.CompilationError) else 0])[:200]
        shared_operands.cache_clear()
        return row

    def _fill(self, row: Row, job: Job, timed: bool) -> None:
        is_native = self._is_native(job)
        if self._engine == "native" and not is_native:
            raise Unsupported("no native kernel is within reach; install vLLM or pass --vllm-library")
        row.engine = "native" if is_native else "twin"
        try:
            a, b = self._sides(job, is_native)
        except Unsupported as error:
            if not (is_native and job.a.path and job.b.path and self._engine == "auto"):
                raise
            row.engine = "twin"
            row.notes.append(f"Twins stand in, because {error}.")
            a, b = self._sides(job, False)
        row.a_padded = a.padded
        row.notes = list(dict.fromkeys(row.notes + a.notes + b.notes))
        if row.engine == "twin" and any(not choice.path and choice.name != AUTO for choice in (job.a, job.b)):
            row.notes.append("One side is a real kernel and the other a twin.")
        row.mismatch = compare_bits(a.output, b.output, lambda seed: shared_operands(job.problem, seed, self.bench))
        row.bit_identical = row.mismatch is None
        if timed:
            self._time(row, job, a, b)

    def _time(self, row: Row, job: Job, a: Side | Child, b: Side | Child) -> None:
        def alternating() -> np.ndarray:
            first, second, third, fourth = (side.times_ns(MIN_PAIRS // 2) for side in (a, b, b, a))
            return np.array([first + fourth, second + third]).T

        timer.stopwatch().host_was_timed = False
        sample = timer.interleaved(a.placements(b)) if isinstance(a, Side) and isinstance(b, Side) else alternating
        result = timer.measure(sample)
        row.a_ns, row.b_ns, row.pairs, row.verdict = result.a_ns, result.b_ns, result.pairs, result.verdict
        row.speedup, row.speedup_low, row.speedup_high = result.speedup, result.low, result.high
        if timer.stopwatch().host_was_timed:
            row.notes.append("A path waits for the GPU as it launches, so its time includes the host's.")
        if job.observed_on and job.observed_on not in (self.bench.gpu.name, self.bench.gpu.arch):
            row.notes.append(f"The trace ran on {job.observed_on}, and ratios may not carry between GPUs.")
        elif job.observed_ns and not 1 / FAR_OFF < result.a_ns / job.observed_ns < FAR_OFF:
            row.notes.append(f"The {row.engine} time is far off the observed one, by more than {FAR_OFF - 1:.0%}.")


def _interpretable(job: Job, bench: Bench) -> Job:
    """The interpreter is slow, so a large shape is cut down to one with the same ragged edges."""
    problem = job.problem
    configs = [twins.configure(choice.path, problem, bench.gpu) for choice in (job.a, job.b)]
    steps = (
        sum(cdiv(problem.m, c.tile_m) * cdiv(problem.n, c.tile_n) * cdiv(problem.k, 128) for c in configs)
        * problem.batch
    )
    if steps <= MAX_INTERPRETED_STEPS:
        return job

    def cut(size: int, unit: int, units: int) -> int:
        return min(size, unit * units + size % unit)

    small = replace(
        problem,
        m=cut(problem.m, 32, 2),
        n=cut(problem.n, 128, 1),
        k=cut(problem.k, 256, 2),
        batch=min(problem.batch, 2),
    )
    note = f"Cut down from {problem.m}x{problem.n}x{problem.k} for the interpreter."
    return replace(job, problem=small, observed_ns=None, notes=[*job.notes, note])


def run(plan: Plan, device: str, engine: str, library: File | None, progress: Callable[[str], object]) -> Evidence:
    with ExitStack() as stack:
        runner = Runner(device, engine, library, stack)
        for name in {
            choice.name
            for job in plan.jobs
            for choice in (job.a, job.b)
            if choice.is_function and not choice.environment
        }:
            native.load_function(name)
        versions = {"auditor": version(), "torch": str(torch.__version__), "triton": triton.__version__}
        evidence = Evidence(
            runner.bench.gpu.name, runner.bench.gpu.arch, versions, flagged_ns=plan.flagged_ns, notes=list(plan.notes)
        )
        try:
            for index, job in enumerate(plan.jobs):
                progress(f"Replaying {job.problem.m}x{job.problem.n}x{job.problem.k} ({index + 1} of {len(plan.jobs)})")
                evidence.rows.append(runner.row(job))
            if any(row.bit_identical for row in evidence.rows):
                control = Runner(device, "twin", None, stack).row(_CONTROL, timed=False)
                evidence.control_differs = None if control.error else not control.bit_identical
        except KeyboardInterrupt:
            evidence.interrupted = True
            evidence.notes.append(f"Interrupted after {len(evidence.rows)} of {len(plan.jobs)} rows.")
        evidence.versions |= {"kernels": runner.vllm} if runner.vllm else {}
        commands = (library_command(job.problem, job.a.path) for job in plan.jobs)
        evidence.library_commands = [command for command in dict.fromkeys(commands) if command]
        return evidence
