"""One side of a comparison, in this process or in a child with an environment of its own."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path as File
from typing import Any
from unittest.mock import patch

import torch

from auditor import kernels
from auditor.model.gpu import Gpu
from auditor.replay import native, timer, twins
from auditor.replay.choices import AUTO, TORCH, Choice
from auditor.replay.inputs import make_operands, new_output
from auditor.replay.problem import Problem

MAX_SPILLS = 32  # registers a thread
MAX_PLACEMENTS, PLACEMENT_BYTES = 256, 1 << 30


@dataclass(frozen=True)
class Bench:
    device: str
    gpu: Gpu
    library: File | None = None

    @classmethod
    def here(cls, device: str, library: File | None = None) -> "Bench":
        if device == "cpu":
            return cls(device, Gpu("CPU, under Triton's interpreter", sms=8))
        found = torch.cuda.get_device_properties(torch.cuda.current_device())
        arch = found.gcnArchName if torch.version.hip else f"sm{found.major}{found.minor}"
        return cls(device, Gpu.of(found.name, arch, found.multi_processor_count), library)


@lru_cache(maxsize=1)
def shared_operands(problem: Problem, seed: int, bench: Bench) -> kernels.Operands:
    return make_operands(problem, seed, bench.device, bench.gpu.arch)


class Side:
    def __init__(self, choice: Choice, bench: Bench, problem: Problem, is_native: bool) -> None:
        self._choice, self._bench, self._problem, self._is_native = choice, bench, problem, is_native
        self._rows = 0
        self.bound = self._bind(0)
        self.notes = self.bound.notes
        is_twin = not is_native and (choice.path or choice.name == AUTO)
        if is_twin and bench.device != "cpu" and getattr(self.bound.launch(), "n_spills", 0) > MAX_SPILLS:
            self.notes.append(
                f"The twin of {choice.name} spills registers on this GPU, so its time may be far too high."
            )
        if is_native and bench.device != "cpu" and not choice.path:
            ran = ", ".join(f"{path.family} {path.label}" for path in native.launched_paths(self.bound.launch))
            self.notes.append(f"The profiler shows that {choice} ran {ran or 'no GEMM kernel that is recognised'}.")

    @property
    def padded(self) -> bool:
        return self._rows > self._problem.m

    def _bind(self, seed: int) -> native.Bound:
        problem, bench = self._problem, self._bench
        return self._bind_to(shared_operands(problem, seed, bench), new_output(problem, bench.device))

    def _bind_to(self, operands: kernels.Operands, out: torch.Tensor) -> native.Bound:
        choice, problem = self._choice, self._problem
        if choice.name in TORCH and not choice.path:
            return native.pytorch(choice.name, operands, out)
        if choice.is_function:
            return native.function(choice.name, operands, out)
        if self._is_native and choice.path:
            native.load_vllm(self._bench.library)
            self._rows = self._rows or native.rows_that_force(operands, out, choice.path)
            notes = [f"vLLM reaches {choice.name} only with up to 3 more rows; their time is included."] * self.padded
            return replace(native.vllm_rows(operands, out, self._rows), notes=notes)
        config = twins.configure(choice.path, problem, self._bench.gpu)
        lacks = twins.unmodelled(choice.path)
        notes = [f"The twin of {choice.name} does not model {'; '.join(lacks)}."] * bool(lacks)
        return native.Bound(kernels.prepare(operands, out, config), out, notes)

    def output(self, seed: int) -> torch.Tensor:
        """Run once, into an output poisoned with NaN."""
        bound = self._bind(seed) if seed else self.bound
        bound.out.fill_(float("nan"))
        bound.launch()
        return bound.out

    def placements(self, *others: "Side") -> Iterator[list[timer.Launch]]:
        """Without end, a launch of this side and of each other, on activations and an output at new addresses.

        Where a small buffer lies in memory can move a kernel's time by a tenth. On one placement, that would pass
        for a difference between the paths; over many, it only widens the interval.
        """
        return itertools.cycle(self._placed([self, *others]))

    def _placed(self, sides: list["Side"]) -> Iterator[list[timer.Launch]]:
        operands = shared_operands(self._problem, 0, self._bench)
        limit_bytes = torch.cuda.memory_allocated() + PLACEMENT_BYTES
        for index in range(MAX_PLACEMENTS):
            moved, out = replace(operands, x=operands.x.clone()), new_output(self._problem, self._bench.device).zero_()
            launches = [side._bind_to(moved, out).launch for side in sides]
            for launch in launches * (index == 0):  # compiles, and warms the clocks
                launch()
            yield launches
            if torch.cuda.memory_allocated() > limit_bytes:
                return

    def times_ns(self, count: int) -> list[float]:
        return timer.stopwatch().times_ns([launch for (launch,) in itertools.islice(self.placements(), count)])


_in_child: list[Side] = []


def _child_start(*arguments: Any) -> tuple[list[str], bool]:
    _in_child[:] = [Side(*arguments)]
    return _in_child[0].notes, _in_child[0].padded


def _child_output(seed: int) -> tuple[Any, torch.dtype]:
    out = _in_child[0].output(seed)
    return out.contiguous().view(torch.uint8).cpu().numpy(), out.dtype


def _child_times(count: int) -> list[float]:
    return _in_child[0].times_ns(count)


class Child:
    """A process for one choice. Libraries read their variables once, as they load."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with patch.dict(os.environ, choice.environment):
            self.pool.submit(int)  # starts the process
        self.notes: list[str] = []
        self.padded = False

    def start(self, bench: Bench, problem: Problem, is_native: bool) -> "Child":
        self._device = bench.device
        self.notes, self.padded = self.pool.submit(_child_start, self._choice, bench, problem, is_native).result()
        return self

    def output(self, seed: int) -> torch.Tensor:
        raw, dtype = self.pool.submit(_child_output, seed).result()
        return torch.from_numpy(raw).view(dtype).to(self._device)

    def times_ns(self, count: int) -> list[float]:
        return self.pool.submit(_child_times, count).result()
