"""Binds candidates to operands, checks them and times them. It lives in a worker, and is all that touches the GPU."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path as File

import torch
import triton

from auditor import frameworks
from auditor.errors import InputError
from auditor.kernels.inputs import make_operands, new_output
from auditor.kernels.operands import Operands
from auditor.kernels.problem import Problem, Unsupported
from auditor.kernels.reference import Reference
from auditor.libraries.engines import Bound, Candidate, Engine
from auditor.model.gpu import Gpu
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.replay import bits, timer, twins
from auditor.replay.evidence import Mismatch
from auditor.replay.readings import Checked, Machine, Timing
from auditor.replay.roster import ENGINES, TWINS

# Relative errors that no rounding explains, on Gaussian inputs. An FP8 expert layer rounds its activations to three
# bits twice, which alone gives about 0.05.
WRONG, WRONG_FOR_FP8_EXPERTS = 0.05, 0.15
MAX_PLACEMENTS, PLACEMENT_BYTES = 256, 1 << 30


@cache
def gpu_of(device: str) -> Gpu:
    if device == "cpu":
        return Gpu("CPU, under Triton's interpreter", sms=8)
    found = torch.cuda.get_device_properties(torch.cuda.current_device())
    arch = found.gcnArchName if torch.version.hip else f"sm{found.major}{found.minor}"
    return Gpu.of(found.name, arch, found.multi_processor_count)


class _Inputs:
    """One problem's operands on seed 0, kept while its candidates take turns."""

    def __init__(self, problem: Problem, device: str) -> None:
        self.problem, self._device = problem, device
        self.operands = make_operands(problem, 0, device, gpu_of(device).arch)
        self.placements = itertools.cycle(_placed(problem, self.operands, device))

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.operands, new_output(self.problem, self._device))


def _placed(problem: Problem, operands: Operands, device: str) -> Iterator[tuple[Operands, torch.Tensor]]:
    """The activations and an output at new addresses.

    Where a small buffer lies in memory can move a kernel's time by a tenth. On one placement, that would pass for a
    difference between two candidates; over many, it only widens the interval.
    """
    taken_bytes = 0
    for _ in range(MAX_PLACEMENTS):
        x, out = operands.x.clone(), new_output(problem, device)
        yield replace(operands, x=x), out
        if (taken_bytes := taken_bytes + x.nbytes + out.nbytes) > PLACEMENT_BYTES:
            return


class Stand:
    def __init__(self, device: str, build: File | None) -> None:
        self._device, self._build = device, build
        self._versions: dict[str, str] = {}
        self._current: _Inputs | None = None

    def machine(self) -> Machine:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise InputError("found no GPU; without one, `race --dry-run` plans and `replay --device cpu` checks bits")
        if self._device == "cuda" and triton.knobs.runtime.interpret:
            raise InputError("--device cuda cannot time anything while TRITON_INTERPRET is set")
        free_bytes = torch.cuda.mem_get_info()[0] if self._device == "cuda" else 0
        return Machine(
            gpu_of(self._device), {"torch": str(torch.__version__), "triton": triton.__version__}, free_bytes
        )

    def load(self, engine: str) -> str:
        if engine not in self._versions:
            is_its_build = self._build is not None and ENGINES[engine].owns(self._build)
            self._versions[engine] = ENGINES[engine].load(self._build if is_its_build else None)
        return self._versions[engine]

    def candidates(self, engine: str, problem: Problem) -> list[Candidate]:
        return self._engine(engine).candidates(problem, gpu_of(self._device))

    def compile(self, problem: Problem, candidate: Candidate) -> None:
        self._launched(problem, candidate, self._inputs(problem).operands)

    def check(self, problem: Problem, candidate: Candidate) -> Checked:
        inputs = self._inputs(problem)
        bound = self._launched(problem, candidate, inputs.operands)
        error = inputs.reference.error(_whole(bound.output(), candidate))
        if error > (WRONG_FOR_FP8_EXPERTS if problem.experts and problem.dtype == "fp8" else WRONG):
            raise Unsupported(f"{candidate} is wrong: its relative error against float64 is {error:.2g}")
        is_compiled_twin = candidate.engine == TWINS.name and self._device == "cuda"
        if is_compiled_twin and getattr(bound.launch(), "n_spills", 0) > twins.MAX_SPILLS:
            bound.notes.append(f"The twin of {candidate.label} spills registers here, so its time may be far too high.")
        return Checked(error, tuple(bound.notes), bound.records)

    def times(self, problem: Problem, candidates: Sequence[Candidate], rounds: int) -> list[Timing]:
        """Each round is at a new placement, in the opposite order to the last, so that drift favours none."""
        inputs, order, shots = self._inputs(problem), [], []
        for turn in range(rounds):
            operands, out = next(inputs.placements)
            indices = range(len(candidates))
            for index in reversed(indices) if turn % 2 else indices:
                bound = self._engine(candidates[index].engine).bind(candidates[index], problem, operands, out)
                order.append(index)
                shots.append(timer.Shot(partial(operands.x.copy_, inputs.operands.x), bound.launch))
        timings = [Timing() for _ in candidates]
        for index, spans in zip(order, timer.stopwatch().spans(shots), strict=True):
            if not spans:
                raise Unsupported(f"{candidates[index]} launched nothing on the GPU's current stream")
            gemms = [(span, path) for span in spans if (path := _path_of(span.launch, gpu_of(self._device)))]
            timings[index].total_ns.append(timer.busy_ns(spans))
            timings[index].main_ns.append(timer.busy_ns([span for span, _ in gemms] or spans))
            timings[index].gemms = [(span.launch.name, path) for span, path in gemms]
        return timings

    def output(self, problem: Problem, candidate: Candidate, seed: int) -> bytes:
        out = self._output(problem, candidate, self._seeded(problem, seed))
        return out.contiguous().view(torch.uint8).cpu().numpy().tobytes()

    def compare(self, problem: Problem, a: Candidate, b: Candidate | bytes, seed: int) -> Mismatch | None:
        """`b` is bytes where it ran in another worker."""
        operands = self._seeded(problem, seed)
        ours = self._output(problem, a, operands)
        if isinstance(b, bytes):
            theirs = torch.frombuffer(bytearray(b), dtype=ours.dtype).reshape(ours.shape).to(ours.device)
        else:
            theirs = self._output(problem, b, operands)
        if not (count := bits.differing(ours, theirs)):
            return None
        exact = Reference(operands, ours)
        return Mismatch(seed, count, ours.numel(), bits.max_ulps(ours, theirs), exact.error(ours), exact.error(theirs))

    def is_sound(self) -> bool:
        """After an illegal access, every later call in the process fails."""
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True

    def _engine(self, name: str) -> Engine:
        self.load(name)
        return ENGINES[name]

    def _inputs(self, problem: Problem) -> _Inputs:
        if self._current is None or self._current.problem != problem:
            self._current = None  # frees the last problem's memory first
            self._current = _Inputs(problem, self._device)
        return self._current

    def _seeded(self, problem: Problem, seed: int) -> Operands:
        if seed == 0:
            return self._inputs(problem).operands
        return make_operands(problem, seed, self._device, gpu_of(self._device).arch)

    def _launched(self, problem: Problem, candidate: Candidate, operands: Operands) -> Bound:
        bound = self._engine(candidate.engine).bind(candidate, problem, operands, new_output(problem, self._device))
        bound.launch()
        if self._device == "cuda":
            torch.cuda.synchronize()
        return bound

    def _output(self, problem: Problem, candidate: Candidate, operands: Operands) -> torch.Tensor:
        return _whole(self._launched(problem, candidate, operands).output(), candidate)


def _whole(out: torch.Tensor, candidate: Candidate) -> torch.Tensor:
    if unwritten := int(out.isnan().count_nonzero()):
        raise Unsupported(f"{candidate} left {unwritten:,} outputs unwritten or NaN")
    return out


@cache
def _path_of(launch: Signature, gpu: Gpu) -> Path | None:
    return frameworks.decode(launch, gpu).path
