"""Compares two outputs byte for byte."""

import torch

_SLICE = 1 << 26  # elements widened at a time
_INTEGERS = {2: torch.int16, 4: torch.int32}


def differing(a: torch.Tensor, b: torch.Tensor) -> int:
    raw = _INTEGERS[a.itemsize]
    return int((a.view(raw) != b.view(raw)).count_nonzero())


def max_ulps(a: torch.Tensor, b: torch.Tensor) -> int:
    def ordered(values: torch.Tensor) -> torch.Tensor:
        """Integers that count the floats in order, with both zeros as 0."""
        raw = values.view(_INTEGERS[values.itemsize]).long()
        return torch.where(raw < 0, -(1 << 8 * values.itemsize - 1) - raw, raw)

    pieces = zip(a.reshape(-1).split(_SLICE), b.reshape(-1).split(_SLICE), strict=True)
    return max(int((ordered(ours) - ordered(theirs)).abs().max()) for ours, theirs in pieces)
