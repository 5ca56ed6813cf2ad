"""What a replay found."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from auditor.notebook import Displayed

SCHEMA = 1
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Mismatch:
    seed: int
    differing: int
    elements: int
    max_ulps: int
    a_error: float  # relative, against float64
    b_error: float


@dataclass
class Row:
    """`speedup` is path a's time over path b's, and `verdict` is about b."""

    m: int
    n: int
    k: int
    dtype: str
    a: str
    b: str
    engine: str  # twin or native
    batch: int = 1
    a_ns: float | None = None
    b_ns: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    pairs: int = 0
    verdict: str | None = None
    bit_identical: bool | None = None
    mismatch: Mismatch | None = None
    a_padded: bool = False
    rule: str = ""
    observed_ns: float | None = None  # path a in the trace
    flagged_ns: int = 0
    error: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Evidence(Displayed):
    gpu: str
    arch: str
    versions: dict[str, str]
    rows: list[Row] = field(default_factory=list)
    control_differs: bool | None = None  # split-K against none, on the same kind of inputs
    flagged_ns: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    library_commands: list[str] = field(default_factory=list)
    command: str = ""
    interrupted: bool = False

    @property
    def projections(self) -> list[dict[str, Any]]:
        """For each rule, the time that its launches would have saved at the replayed ratios."""
        projections = []
        for rule, flagged_ns in self.flagged_ns.items():
            if timed := [(row, row.speedup) for row in self.rows if row.rule == rule and row.speedup]:
                totals = {
                    "flagged_ns": flagged_ns,
                    "covered_ns": sum(row.flagged_ns for row, _ in timed),
                    "saving_ns": round(sum(row.flagged_ns * (1 - 1 / speedup) for row, speedup in timed)),
                }
                engine = "native" if all(row.engine == "native" for row, _ in timed) else "twin"
                projections.append({"rule": rule, "engine": engine} | totals)
        return projections

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else 0 if self.rows and not any(row.error for row in self.rows) else 3

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self), "projections": self.projections}

    def to_frame(self) -> pd.DataFrame:
        records: list[dict[str, Any]] = [asdict(row) | {"notes": " ".join(row.notes)} for row in self.rows]
        frame = pd.DataFrame([record | (record.pop("mismatch") or {}) for record in records])
        return frame.drop(columns="mismatch", errors="ignore").assign(gpu=self.gpu)
