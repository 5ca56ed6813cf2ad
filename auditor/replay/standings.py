"""What a race found. Savings are of the trace's time, so they are estimates made from native ratios."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import pandas as pd

from auditor.libraries.engines import Value
from auditor.notebook import Displayed
from auditor.replay.evidence import SCHEMA, Mismatch


@dataclass
class Entry:
    """One candidate on one problem. Only finalists have a verdict, which is against the kernel that ran."""

    name: str
    engine: str
    build: str = ""
    settings: dict[str, Value] = field(default_factory=dict)
    stock: bool = False
    time_ns: float | None = None  # one launch, with its helper kernels
    main_ns: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    verdict: str | None = None
    saving_ns: int = 0  # over the row's whole range of M; negative for a loss
    main_saving_ns: int = 0
    error: str | None = None
    records: tuple[str, ...] = ()  # for the library's tuning file, where it tunes itself


@dataclass
class RaceRow:
    """One problem, and the range of M that it stands for. For experts, the times are of both GEMMs of the layer."""

    m: int
    n: int
    k: int
    dtype: str
    site: str
    m_min: int
    m_max: int
    launches: int  # this and `time_ns` are of the whole range
    time_ns: int
    family: str
    path: str
    observed_ns: float  # one launch at this M in the trace, with its helpers
    observed_main_ns: float
    engines: list[str]  # that take the problem
    experts: int | None = None
    top_k: int | None = None
    active_experts: int | None = None  # assumed
    ran: str | None = None  # the entry that stands for the kernel in the trace
    ran_ns: float | None = None
    ran_main_ns: float | None = None
    winner: str | None = None  # the kernel that ran, unless another is clearly faster
    winner_engine: str | None = None
    winner_ns: float | None = None
    speedup: float | None = None
    recoverable_ns: int | None = None
    recoverable_main_ns: int | None = None
    winner_error: float | None = None  # relative, against float64
    bit_identical: bool | None = None  # the winner's output and that of the kernel that ran
    mismatch: Mismatch | None = None
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)

    @property
    def weight(self) -> tuple[str, int, int, str]:
        return self.site, self.n, self.k, self.dtype

    @property
    def ran_entry(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.name == self.ran), None)


class Kind(StrEnum):
    SWITCH = "switch"  # a flag or variable
    TABLE = "table"  # for the engine that ran
    SWITCH_AND_TABLE = "switch and table"
    BUILD = "build"


@dataclass(frozen=True)
class Loss:
    site: str
    n: int
    k: int
    m_min: int
    m_max: int
    loss_ns: int


@dataclass
class Remedy:
    """A change that needs no code. It applies at every M, so its saving is net of its losses."""

    kind: Kind
    engine: str
    how: str
    time_ns: int  # of the trace, that it touches
    saving_ns: int
    main_saving_ns: int
    losses: list[Loss] = field(default_factory=list)
    chosen: dict[int, str] = field(default_factory=dict)  # for each row that it touches, by index, the entry's name


@dataclass(repr=False)
class Race(Displayed):
    gemm_ns: int  # all of the trace's, with helpers
    rows: list[RaceRow]
    dry_run: bool = False
    gpu: str = ""
    arch: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    remedies: list[Remedy] = field(default_factory=list)  # by saving
    unavailable: dict[str, str] = field(default_factory=dict)  # by engine: why
    left_out: dict[str, int] = field(default_factory=dict)  # GEMM time, by the reason
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # files that could not be read
    control_differs: bool | None = None  # split-K against none, where some winner's bits were equal
    command: str = ""
    interrupted: bool = False
    fixes: dict[str, str] = field(default_factory=dict)  # the text of each file, by its path

    @property
    def covered_ns(self) -> int:
        return sum(row.time_ns for row in self.rows if self.dry_run or row.recoverable_ns is not None)

    @property
    def covered_share(self) -> float:
        return self.covered_ns / self.gemm_ns if self.gemm_ns else 0.0

    @property
    def recoverable_ns(self) -> int | None:
        """With the winner at every size. None if nothing was timed."""
        return _total([row.recoverable_ns for row in self.rows])

    @property
    def recoverable_main_ns(self) -> int | None:
        return _total([row.recoverable_main_ns for row in self.rows])

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        if self.failures:
            return 2
        return 0 if self.rows and not any(row.error for row in self.rows) else 3

    def to_dict(self) -> dict[str, Any]:
        totals = ("recoverable_ns", "recoverable_main_ns", "covered_ns", "covered_share")
        return (
            {"schema": SCHEMA}
            | {name: getattr(self, name) for name in totals}
            | asdict(self)
            | {"fixes": [*self.fixes]}
        )

    def to_frame(self) -> pd.DataFrame:
        nested = ("entries", "mismatch", "engines", "notes")
        columns = [name for name in RaceRow.__dataclass_fields__ if name not in nested]
        records = [[*(getattr(row, name) for name in columns), " ".join(row.notes)] for row in self.rows]
        return pd.DataFrame(records, columns=[*columns, "notes"]).assign(gpu=self.gpu)


def _total(parts: list[int | None]) -> int | None:
    known = [part for part in parts if part is not None]
    return sum(known) if known else None
