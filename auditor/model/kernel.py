"""What a decoder says about a launch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto

from auditor.model.bounds import Bounds, Elementwise, Groups, Shape
from auditor.model.gemm import Gemm
from auditor.model.numbers import NumberType
from auditor.model.path import Path


class Role(IntEnum):
    OTHER = 0  # known to be no GEMM
    UNKNOWN = auto()  # nothing is known of it, so it may be a GEMM
    GEMM = auto()
    FINISH = auto()  # completes the GEMM before it: a split-K reduction or a fix-up
    PREPARE = auto()  # starts the GEMM after it: dequantises its weights or clears its output
    CONVERT = auto()  # changes a type for a BLAS call
    FILL = auto()  # fills and copies, which may be padding
    CONCAT = auto()
    QUANTISE = auto()
    NORM = auto()  # over the hidden state
    PLAIN_NORM = auto()  # over the hidden state, a latent or each head
    ACTIVATION = auto()  # between the two halves of an MLP
    ATTENTION = auto()
    RECURRENT = auto()  # linear attention
    ROUTER = auto()
    COMMUNICATION = auto()
    ROTARY = auto()  # position embedding, which may come between the projections of one attention
    GATHER = auto()  # picks rows of a matrix, as of the hidden state for the output head
    SAMPLE = auto()  # runs only between two forward passes: samples tokens, or prepares and embeds the next ones


NORMS = (Role.NORM, Role.PLAIN_NORM)


@dataclass(frozen=True)
class Kernel:
    role: Role = Role.OTHER
    path: Path | None = None  # of a GEMM
    gemm: Gemm | None = None  # what a GEMM's name and grid show of its problem
    shape: Shape = field(default_factory=Shape)  # what a helper or quantiser shows of the GEMM that it serves
    likely_shape: Shape = field(default_factory=Shape)  # the same, by its block size; firmer evidence overrules it
    arch: str = ""  # when the kernel can only run on one architecture
    pads_m: int = 0  # a GEMM that may have up to this many more rows than its quantiser saw
    splits_call: bool = False  # a GEMM whose library may cut one call into several launches in a row
    whole_mlp: bool = False  # one launch that multiplies by an expert's input and output weights
    # For experts: whether this grid goes with so many (token, expert) pairs and experts, whatever N and K are.
    fits_pairs: Callable[[int, int], bool] | None = None
    moves_rows: bool = False  # a collective that changes which tokens a rank holds
    rows: int = 0  # tokens that it processes
    rows_certain: bool = True
    feeds: str = ""  # the scaling of the GEMMs that read its quantised output
    quantises: bool = False  # alone, or fused with a norm or an activation
    quantised_type: NumberType | None = None
    is_glue: bool = False  # a framework's general elementwise, copy or index kernel
    groups: Groups | None = None
    elementwise: Elementwise | None = None  # over an activation's output, or over the logits
    gated: bool = False  # an activation whose input is certainly twice as wide as its output
    vocabulary: Bounds | None = None  # the width of the logits that a sampler reads
    row_bytes: Bounds | None = None  # of each row that a gather copies
    elements: range = range(0)  # of a conversion's operand
