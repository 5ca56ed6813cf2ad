"""What is kept of a trace once its shapes are inferred."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.model.group import Group, Rank
from auditor.model.kernel import Role
from auditor.model.step import Step
from auditor.shapes.timeline import Timeline


def _empty() -> Column:
    return np.empty(0, np.int64)


@dataclass
class Steps:
    """One row a step, in time order."""

    kinds: list[Step] = field(default_factory=list)
    kind: Column = field(default_factory=_empty)  # indexes `kinds`
    start_ns: Column = field(default_factory=_empty)  # of its first kernel
    end_ns: Column = field(default_factory=_empty)
    kernel_ns: Column = field(default_factory=_empty)
    gemm_ns: Column = field(default_factory=_empty)  # with helper kernels


class OtherKernel(NamedTuple):
    """The launches of one name that are neither a GEMM nor a GEMM's helper."""

    name: str
    role: Role
    launches: int
    time_ns: int


@dataclass
class RankRun:
    rank: Rank
    kernel_launches: int
    kernel_ns: int
    hidden_replays: int
    hidden_ns: int
    groups: list[Group] = field(default_factory=list)
    others: list[OtherKernel] = field(default_factory=list)
    steps: Steps = field(default_factory=Steps)
    framework: str = ""  # vllm, sglang, llama.cpp or pytorch, where the kernels or marks show it
    # In time order: start_ns, duration_ns, helper_ns, stream, group, and step (a row of `steps`, or -1).
    launches: pd.DataFrame | None = None
    timeline: Timeline | None = None


@dataclass
class Run:
    file: str
    format: str
    ranks: list[RankRun]
    notes: list[str]
    gaps: list[str]  # what the capture lacks, and how to get it; any of these keeps an audit from passing
