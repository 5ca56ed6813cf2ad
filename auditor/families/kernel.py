"""What a decoder says about a launch."""

from dataclasses import dataclass, field, fields
from enum import IntEnum, auto
from typing import Any

from auditor.bounds import Groups, Shape

ELEMENT_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "bf16": 2, "fp16": 2, "fp8": 1, "int8": 1, "fp4": 0.5, "int4": 0.5}
UNRECOGNISED = "unrecognised"


@dataclass(frozen=True)
class Path:
    """The choice that a library made for one GEMM. None means that the launch does not show it.

    Tiles are in the problem's frame, whatever the library calls them: `tile_m` covers tokens, `tile_n` weight rows.
    """

    family: str
    label: str
    dtype: str | None = None  # of the weights, where the operands differ
    out_dtype: str | None = None
    scaling: str | None = None  # block, or tensor (which includes per-row)
    layout: str | None = None  # BLAS transposes; a linear layer is tn
    math: str | None = None  # tensor or simt
    tile_m: int | None = None
    tile_n: int | None = None
    tile_k: int | None = None
    cluster_m: int | None = None
    cluster_n: int | None = None
    swap_ab: bool | None = None
    split_k: int | None = None
    stream_k: bool | None = None
    warps: int | None = None
    stages: int | None = None
    group_m: int | None = None  # tile order: this many rows of tiles are finished together
    align: int | None = None  # in elements
    cache_modifier: str | None = None
    cms: bool | None = None
    grouped: bool | None = None  # many problems in one launch, as for experts

    def known(self) -> dict[str, Any]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}


class Role(IntEnum):
    OTHER = 0
    GEMM = auto()
    FINISH = auto()  # completes the GEMM before it: a split-K reduction or a fix-up
    PREPARE = auto()  # starts the GEMM after it: dequantises its weights or clears its output
    CONVERT = auto()  # changes a type for a BLAS call
    FILL = auto()  # fills and copies, which may be padding
    CONCAT = auto()
    QUANTISE = auto()
    NORM = auto()  # over the hidden state
    PLAIN_NORM = auto()  # over the hidden state, a latent or each head
    ACTIVATION = auto()  # gated: consumes a fused gate and up projection
    ATTENTION = auto()
    RECURRENT = auto()  # linear attention
    ROUTER = auto()
    COMMUNICATION = auto()


@dataclass(frozen=True)
class Kernel:
    """`shape` is what the launch says about the GEMM that it is, finishes or feeds."""

    role: Role = Role.OTHER
    path: Path | None = None
    shape: Shape = field(default_factory=Shape)
    arch: str = ""  # when the kernel can only run on one architecture
    pads_m: int = 0  # a GEMM that may have up to this many more rows than its quantiser saw
    rows: int = 0  # tokens that it processes
    rows_certain: bool = True
    feeds: str = ""  # the scaling of the GEMMs that read its quantised output: block, tensor or ggml
    groups: Groups | None = None
    elements: range = range(0)  # of a conversion's operand


def gemm(path: Path, shape: Shape | None = None, arch: str = "", pads_m: int = 0) -> Kernel:
    return Kernel(Role.GEMM, path, shape or Shape(), arch, pads_m)
