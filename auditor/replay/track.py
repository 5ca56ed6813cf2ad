"""The one mechanism behind a replay and a race: candidates, each in the worker for its setup, timed in turns."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from importlib.util import find_spec
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self

from auditor import version
from auditor.errors import InputError
from auditor.kernels.problem import Problem
from auditor.libraries.engines import Candidate, Setup, with_setup
from auditor.model.bounds import cdiv
from auditor.replay import worker
from auditor.replay.evidence import SEEDS, Mismatch
from auditor.replay.readings import Checked, Machine, Timing
from auditor.replay.roster import ENGINES
from auditor.replay.worker import Failed, Lost

if TYPE_CHECKING:
    from auditor.replay.stand import Stand

Progress = Callable[[str], object]
Entrant = tuple[Problem, Candidate]
MAX_COMPILERS = 16
CONTEXT_BYTES = 1 << 30  # of GPU memory that a process takes before it has any operands


class Track:
    def __init__(self, device: str, timeout_s: float = worker.HANG_S) -> None:
        if not (find_spec("torch") and find_spec("triton")):
            raise InputError("this needs torch and triton: install gemm-dispatch-auditor with its `replay` extra")
        self.device, self._timeout_s = device, timeout_s
        self._workers: dict[Setup, worker.Worker] = {}
        self._compilers: list[worker.Worker] = []
        self._idle: SimpleQueue[worker.Worker] = SimpleQueue()
        self._threads = ThreadPoolExecutor(MAX_COMPILERS)
        self._loaded: dict[tuple[str, Setup], str] = {}
        self.missing: dict[tuple[str, Setup], str] = {}  # engines that would not load, and why

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in (*self._workers.values(), *self._compilers):
            each.close()

    def _stand(self, setup: Setup) -> Stand:
        if setup not in self._workers:
            self._workers[setup] = worker.Worker(self.device, setup, self._timeout_s)
        return self._workers[setup].stand

    @cached_property
    def machine(self) -> Machine:
        try:
            return self._stand(Setup()).machine()
        except Failed as error:
            raise InputError(f"the process that runs the kernels could not start: {error}") from None

    @property
    def versions(self) -> dict[str, str]:
        kernels = ", ".join(dict.fromkeys(filter(None, self._loaded.values())))
        return {"auditor": version(), **self.machine.versions} | ({"kernels": kernels} if kernels else {})

    def has(self, engine: str, setup: Setup) -> bool:
        key = (engine, setup)
        if key not in self._loaded and key not in self.missing:
            try:
                self._loaded[key] = self._stand(setup).load(engine)
            except Failed as error:
                self.missing[key] = str(error)
        return key in self._loaded

    def candidates(self, engine: str, setup: Setup, problem: Problem) -> list[Candidate]:
        return with_setup(self._stand(setup).candidates(engine, problem), setup)

    def check(self, problem: Problem, candidate: Candidate) -> Checked:
        return self._stand(candidate.setup).check(problem, candidate)

    def times(self, problem: Problem, candidates: Sequence[Candidate], rounds: int) -> list[Timing]:
        """Candidates in one worker alternate launch by launch. Workers alternate as ABBA, by halves."""
        by_setup = defaultdict(list)
        for index, candidate in enumerate(candidates):
            by_setup[candidate.setup].append(index)
        setups, timings = list(by_setup), [Timing() for _ in candidates]
        turns, rounds_each = (setups, rounds) if len(setups) == 1 else (setups + setups[::-1], cdiv(rounds, 2))
        for setup in turns:
            indices = by_setup[setup]
            parts = self._stand(setup).times(problem, [candidates[index] for index in indices], rounds_each)
            for index, part in zip(indices, parts, strict=True):
                so_far = timings[index]
                timings[index] = Timing(so_far.total_ns + part.total_ns, so_far.main_ns + part.main_ns, part.gemms)
        return timings

    def mismatch(self, problem: Problem, a: Candidate, b: Candidate) -> Mismatch | None:
        """On the first seed on which their bits differ."""
        for seed in SEEDS:
            other = b if a.setup == b.setup else self._stand(b.setup).output(problem, b, seed)
            if found := self._stand(a.setup).compare(problem, a, other, seed):
                return found
        return None

    def start_compilers(self, engines: Iterable[str], problem_bytes: int) -> None:
        """As many as the cores and the GPU's memory allow. They load their libraries while other work goes on."""
        fit = self.machine.free_bytes // (CONTEXT_BYTES + problem_bytes) - 1
        count = min(len(os.sched_getaffinity(0)), MAX_COMPILERS, fit)
        if count > 1 and (names := [name for name in engines if ENGINES[name].compiles]):
            self._compilers = [worker.Worker(self.device, Setup(), self._timeout_s) for _ in range(count)]
            for each in self._compilers:
                self._threads.submit(self._load_compiler, each, names)

    def _load_compiler(self, compiler: worker.Worker, engines: Sequence[str]) -> None:
        for name in engines:
            try:
                compiler.stand.load(name)
            except Failed:
                continue  # `has` reports it
        self._idle.put(compiler)

    def compile(self, entrants: Iterable[Entrant], progress: Progress) -> dict[Entrant, str]:
        """Fill the libraries' caches in parallel. Returns the entrants that crashed or hung, with the cause."""
        batches = defaultdict(list)
        for problem, candidate in entrants if self._compilers else ():
            if ENGINES[candidate.engine].compiles:
                # Given settings are one kernel at most M, so one process takes them all and compiles it once.
                batches[problem.weights if candidate.pairs else problem, candidate].append((problem, candidate))
        futures = [self._threads.submit(self._compile, batch) for batch in batches.values()]
        lost: dict[Entrant, str] = {}
        for done, future in enumerate(as_completed(futures), 1):
            progress(f"Compiling kernels ({done} of {len(futures)})")
            lost |= future.result()
        return lost

    def _compile(self, batch: Sequence[Entrant]) -> dict[Entrant, str]:
        compiler = self._idle.get()
        try:
            for entrant in batch:
                compiler.stand.compile(*entrant)
        except Lost as error:
            return dict.fromkeys(batch[batch.index(entrant) :], str(error))
        except Failed:
            pass  # it may be a lack of memory that only the crowd causes; the check will tell
        finally:
            self._idle.put(compiler)
        return {}
