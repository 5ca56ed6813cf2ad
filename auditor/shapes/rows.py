"""Every kernel of one rank, with what was inferred of it."""

from dataclasses import dataclass

import pandas as pd

from auditor.columns import Column
from auditor.model.signature import Signature
from auditor.model.step import Step


@dataclass
class KernelRows:
    """The columns have one row a kernel, sorted by stream and then by time."""

    signatures: list[Signature]
    signature: Column  # indexes `signatures`
    start_ns: Column
    duration_ns: Column
    role: Column
    step: Column  # a row of the rank's Steps, or -1
    gemms: Column  # the row at which each GEMM starts
    group: Column  # for each of `gemms`, an index into the rank's groups
    helpers: Column  # the rows of helper kernels, and of the later launches of a split call
    owners: Column  # for each of `helpers`, a position in `gemms`
    kinds: list[Step]  # as in Steps.kinds
    step_kind: Column  # one row a step, as in Steps.kind
    quantises: Column  # one row a signature: whether it quantises, alone or fused with a norm or activation
    hidden: pd.DataFrame  # graphs that were traced as a whole: start_ns and duration_ns
