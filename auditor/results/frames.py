"""An audit as DataFrames."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import pandas as pd
import pyarrow as pa

from auditor.model.group import Group
from auditor.policy.findings import Finding
from auditor.results import schema
from auditor.results.totals import Totals, phase_of
from auditor.results.writing import limits, rows_per_expert
from auditor.shapes.reduced import RankRun
from auditor.suspects import Survey
from auditor.suspects.rates import Rate, Rates

BOUNDS_COLUMNS = ["m_min", "m_max", "n_min", "n_max", "k_min", "k_max"]
RATE_COLUMNS = ["tflops", "gb_per_s", "share_of_reach"]
GROUP_COLUMNS = [name for name in schema.GroupRecord.__struct_fields__ if name not in ("boxes", "kind")]
SITE_COLUMNS = list(schema.SiteRecord.__struct_fields__)
FINDING_COLUMNS = ["rule", "severity", "launches", "time_ns", "recoverable_ns", "policy", "reason", "advice"]
STEP_COLUMNS = [
    *("file", "process", "device", "step", "phase", "tokens", "draft"),
    *("start_ns", "end_ns", "kernel_ns", "gemm_ns", *RATE_COLUMNS),
]
LAUNCH_COLUMNS = [
    *("start_ns", "duration_ns", "helper_ns", "family", "path", "dtype", *BOUNDS_COLUMNS, "shape_source"),
    *("file", "process", "device", "stream", "kernel", "experts", "tile_m", "tile_n", "step", "site"),
    *("top_k", "rows_per_expert", "phase", *RATE_COLUMNS),
]
_OWN_COLUMNS = ("start_ns", "duration_ns", "helper_ns", "stream", "step")  # a launch's; the rest are its group's
_TEXT_COLUMNS = ("family", "path", "dtype", "shape_source", "file", "kernel", "site", "phase")
_TYPES = {
    **dict.fromkeys((*BOUNDS_COLUMNS, "batch", "tokens", "recoverable_ns", "headroom_ns"), pa.int64()),
    **dict.fromkeys(("experts", "top_k", "tile_m", "tile_n"), pa.int64()),
    **dict.fromkeys((*RATE_COLUMNS, "rows_per_expert"), pa.float64()),
}
_NULLABLE = {pa.int64(): pd.Int64Dtype()}


def from_attributes(records: Sequence[object], columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({name: _column(name, list(map(attrgetter(name), records))) for name in columns})


def _frame(rows: Sequence[Sequence], columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({name: _column(name, [row[index] for row in rows]) for index, name in enumerate(columns)})


def _column(name: str, values: list) -> pd.Series:
    """Arrow reads a list of numbers and None several times as fast as pandas does."""
    if name not in _TYPES:
        return pd.Series(values)
    return pa.chunked_array([values], _TYPES[name]).to_pandas(types_mapper=_NULLABLE.get)


def findings(found: Sequence[Finding], survey: Survey) -> pd.DataFrame:
    rows = []
    for finding in found:
        totals = Totals.of([each.group for each in finding.flagged], survey)
        rows.append((*attrgetter(*FINDING_COLUMNS)(finding), totals.mean_ns, *_rates(totals.rate)))
    return _frame(rows, [*FINDING_COLUMNS, "mean_ns", *RATE_COLUMNS])


def _rates(rate: Rate) -> tuple[float | None, ...]:
    """In the order of RATE_COLUMNS."""
    return rate.tflops, rate.gb_per_s, rate.share


def steps(ranks: Sequence[RankRun], survey: Survey) -> pd.DataFrame:
    """One row a step. Its rates are those of all the steps of its kind on its rank."""
    frames = []
    for run in (run for run in ranks if len(run.steps.kind)):
        members = defaultdict(list)
        for group in run.groups:
            members[group.step].append(group)
        kinds = []
        for kind in run.steps.kinds:
            rate = Totals.of(members[kind], survey).rate
            kinds.append((*run.rank[:3], str(kind.phase) or None, kind.tokens, kind.draft, *_rates(rate)))
        frame = _frame(kinds, ["file", "process", "device", "phase", "tokens", "draft", *RATE_COLUMNS]).take(
            run.steps.kind
        )
        times = {name: getattr(run.steps, name) for name in ("start_ns", "end_ns", "kernel_ns", "gemm_ns")}
        frames.append(frame.assign(step=np.arange(len(frame)), **times))
    return pd.concat(frames, ignore_index=True)[STEP_COLUMNS] if frames else _frame([], STEP_COLUMNS)


def launches(ranks: Sequence[RankRun], rates: Rates) -> pd.DataFrame:
    """One row a launch, with the text columns as categories. The ranks must have kept their launches."""
    frames = []
    groups: list[Group] = []
    for run in ranks:
        assert run.launches is not None
        frames.append(run.launches.assign(group=run.launches["group"] + len(groups)))
        groups += run.groups
    if not groups:
        return _frame([], LAUNCH_COLUMNS)
    rows = pd.concat(frames, ignore_index=True)
    shared = [name for name in LAUNCH_COLUMNS if name not in _OWN_COLUMNS]
    labels = _frame([_labels(group, rates) for group in groups], shared).astype(
        dict.fromkeys(_TEXT_COLUMNS, "category")
    )
    frame = labels.take(rows["group"].to_numpy()).reset_index(drop=True)
    # A group's rates are over its mean time, so each launch scales them by its own.
    total_ns = (rows["duration_ns"] + rows["helper_ns"]).to_numpy()
    mean_ns = np.array([group.mean_ns for group in groups])[rows["group"]]
    speed = np.divide(mean_ns, total_ns, out=np.full(len(rows), np.nan), where=total_ns > 0)
    own = {name: rows[name] for name in _OWN_COLUMNS}
    own["step"] = rows["step"].astype("Int32").mask(rows["step"] < 0)
    own["tflops"], own["gb_per_s"] = (frame["tflops"] * speed).round(3), (frame["gb_per_s"] * speed).round(3)
    own["share_of_reach"] = (frame["share_of_reach"] * speed).clip(upper=1).round(4)
    return frame.assign(**own)[LAUNCH_COLUMNS]


def _labels(group: Group, rates: Rates) -> tuple:
    """In the order of LAUNCH_COLUMNS."""
    path, gemm, rate = group.path, group.gemm, rates.of([group])
    return (
        *(path.family, path.label, gemm.dtype, *limits(gemm.shape), gemm.shape.source, *group.rank[:3]),
        *(group.launch.name, gemm.experts, path.tile_m, path.tile_n, group.site.name if group.site else None),
        *(gemm.top_k, rows_per_expert(group), str(phase_of(group)) or None, *_rates(rate)),
    )
