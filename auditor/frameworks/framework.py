"""What the auditor needs of a framework."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.signature import Signature
from auditor.model.step import Step


class Weights(Enum):
    """How an operator's argument holds the weights."""

    K_BY_N = auto()
    N_BY_K = auto()
    OPAQUE = auto()  # rearranged for its kernel, so that its sizes say nothing


class Operator(NamedTuple):
    x_at: int  # among its arguments
    w_at: int
    weights: Weights
    batched: bool = False
    bias: bool | None = None


@dataclass(frozen=True)
class Framework:
    name: str
    # The kernels around a GEMM. Whether it returns None depends on the normalised name alone.
    decode: Callable[[str, Signature, Gpu], Kernel | None] = lambda name, launch, gpu: None
    telltale: str = ""  # a pattern for the names of kernels and ranges that only this framework has
    operators: Mapping[str, Operator] = field(default_factory=dict)
    mark_prefix: str = ""
    # The step that a range with that prefix marks, with its tokens before any padding.
    step_mark: Callable[[str], Step | None] = lambda text: None
