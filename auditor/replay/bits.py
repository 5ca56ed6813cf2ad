"""Compares two paths' outputs byte for byte."""

from collections.abc import Callable

import torch

from auditor.kernels import Operands, Unsupported
from auditor.replay.evidence import SEEDS, Mismatch
from auditor.replay.inputs import reference

SAMPLED = 64  # rows and columns checked against float64
WRONG = 0.05  # a relative error that no rounding explains, on Gaussian inputs
_SLICE = 1 << 26
_INTEGERS = {2: torch.int16, 4: torch.int32}

Output = Callable[[int], torch.Tensor]


def _error(out: torch.Tensor, operands: Operands) -> float:
    """The relative error over evenly spread rows and columns, the last included."""
    rows, columns = (torch.arange(SAMPLED, device=out.device) * (size - 1) // (SAMPLED - 1) for size in out.shape[1:])
    exact = reference(operands, rows, columns)
    return float((out[0][rows][:, columns].double() - exact).norm() / exact.norm().clamp_min(1e-300))


def max_ulps(a: torch.Tensor, b: torch.Tensor) -> int:
    def ordered(values: torch.Tensor) -> torch.Tensor:
        raw = values.view(_INTEGERS[values.itemsize]).long()
        return torch.where(raw < 0, -(1 << 8 * values.itemsize - 1) - raw, raw)

    pieces = zip(a.reshape(-1).split(_SLICE), b.reshape(-1).split(_SLICE), strict=True)
    return max(int((ordered(ours) - ordered(theirs)).abs().max()) for ours, theirs in pieces)


def compare_bits(a: Output, b: Output, operands: Callable[[int], Operands]) -> Mismatch | None:
    """The first seed on which they differ. Two outputs that agree but are wrong or unwritten are an error."""
    for seed in SEEDS:
        ours, theirs = a(seed), b(seed)
        for side, out in (("first", ours), ("second", theirs)):
            if out.isnan().any():
                raise Unsupported(f"the {side} path left {int(out.isnan().sum()):,} outputs unwritten or NaN")
            if seed == 0 and (error := _error(out, operands(seed))) > WRONG:
                raise Unsupported(f"the {side} path is wrong: its relative error against float64 is {error:.2g}")
        raw = _INTEGERS[ours.itemsize]
        if differing := int((ours.view(raw) != theirs.view(raw)).count_nonzero()):
            errors = _error(ours, operands(seed)), _error(theirs, operands(seed))
            return Mismatch(seed, differing, ours.numel(), max_ulps(ours, theirs), *errors)
    return None
