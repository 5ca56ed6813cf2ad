"""A GEMM as its caller described it, in an operator's sizes, a library's marker or a log."""

from dataclasses import dataclass

from auditor.model.bounds import Shape
from auditor.model.numbers import NumberType


@dataclass(frozen=True)
class Call:
    shape: Shape
    batch: int | None = None
    type: NumberType | None = None  # of the activations
    layout: str | None = None
    bias: bool | None = None
    k_is_packed: bool = False  # K counts a tensor's elements, each of which may hold several values
