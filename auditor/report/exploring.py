"""The data behind the audit page's charts and table. It stays small for any trace, and its totals stay whole."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from auditor.errors import printable
from auditor.model.path import Path
from auditor.model.peaks import data_sheet
from auditor.report.blocks import Explorer
from auditor.report.words import path_name
from auditor.results.audit import Audit
from auditor.shapes.reduced import RankRun

# About 3 MB of JSON in all, beside Plotly's 5 MB. A browser filters and redraws that in a second or two.
MAX_SHAPES, MAX_POOLS, MAX_STEP_POINTS = 12_000, 8_000, 3_000
SHAPES_OF_EVERY_ROW = 3  # its costliest, which are kept before any other
MANY = "(several)"  # in a pool whose shapes differ in that label

_LABELS = ["rank", "phase", "site", "path", "dtype", "flag"]
_ROW = ["phase", "site", "path", "dtype", "flag", "n", "k", "batch", "experts"]  # a row of the page's table
_LOWS, _HIGHS = ["m_min", "n_min", "k_min"], ["m_max", "n_max", "k_max"]
# Each rate is kept as its product with time, beside the time for which it is known, so that any rows can be summed.
_RATES = {"tflops": "tflops", "gb_per_s": "gb_per_s", "share_of_reach": "reach"}
_SUMS = ["launches", "ns", "spare", "spare_ns", *(name + end for name in _RATES.values() for end in ("", "_ns"))]


def explorer(audit: Audit, subject: str) -> Explorer:
    rows = _pooled(_shapes(audit))
    sites = {group.site.name: group.site.order for each in audit.by_site for group in each.groups[:1] if group.site}
    columns: dict[str, Any] = {}
    for name in _LABELS:
        codes, texts = pd.factorize(rows[name])
        columns[name] = {"texts": [printable(text) for text in texts], "codes": codes.tolist()}
    for name in ("shapes", "n", "k", "batch", "experts", *_LOWS, *_HIGHS, *_SUMS):
        columns[name] = rows[name].replace(np.inf, 0).round().tolist()
    return Explorer(
        {
            "subject": printable(subject),
            "ranks": [{"name": printable(str(run.rank)), "gpu": printable(str(run.rank.gpu))} for run in audit.ranks],
            "sites": [printable(name) for name in sorted(sites, key=sites.__getitem__)],
            "errors": [printable(each.rule) for each in audit.judgement.findings if each.severity == "error"],
            "roofs": _roofs(audit.ranks),
            "steps": _steps(audit.ranks),
            "columns": columns,
        }
    )


def _shapes(audit: Audit) -> pd.DataFrame:
    """One row for each rank and shape. An absent upper bound is infinite, and any other unknown size is 0."""
    groups = audit.groups
    names = {(run.rank.file, run.rank.process, run.rank.device): str(run.rank) for run in audit.ranks}
    rows = groups[["phase", "site", "dtype"]].astype("string").fillna("")
    rows["rank"] = _mapped(groups, ["file", "process", "device"], names.__getitem__)
    rows["path"] = _mapped(groups, ["family", "path"], lambda key: path_name(Path(*key)))
    rows["flag"] = groups["violates"].where(groups["violates"] != "", groups["suspect"].astype("string").fillna(""))
    rows[_LOWS] = groups[_LOWS].astype(float).fillna(1)
    rows[_HIGHS] = groups[_HIGHS].astype(float).fillna(np.inf)
    for axis in "nk":
        rows[axis] = rows[f"{axis}_min"].where(rows[f"{axis}_min"] == rows[f"{axis}_max"], 0)
    rows[["batch", "experts"]] = groups[["batch", "experts"]].astype(float).fillna(0)
    rows["launches"], rows["ns"] = groups["launches"], groups["time_ns"] + groups["helper_ns"]
    rows["spare"] = groups["headroom_ns"].astype(float).fillna(0)
    rows["spare_ns"] = rows["ns"].where(groups["headroom_ns"].notna(), 0)
    for column, name in _RATES.items():
        rows[name] = (groups[column] * rows["ns"]).fillna(0)
        rows[f"{name}_ns"] = rows["ns"].where(groups[column].notna(), 0)
    rows = rows.astype(dict.fromkeys(_LABELS, "category"))
    keys = ["rank", *_ROW, *_LOWS, *_HIGHS]
    return rows.groupby(keys, observed=True, sort=False)[_SUMS].sum().reset_index().assign(shapes=1)


def _mapped(frame: pd.DataFrame, columns: list[str], text_of: Callable[[tuple], str]) -> np.ndarray:
    """A text for each row, made once for each distinct key."""
    codes = frame.groupby(columns, sort=False).ngroup()
    keys = frame[columns][~codes.duplicated()].itertuples(index=False, name=None)
    return np.array([text_of(key) for key in keys], object)[codes]


def _pooled(rows: pd.DataFrame) -> pd.DataFrame:
    """The costliest shapes one by one, each on all of its ranks, and the rest in pools as fine as will fit."""
    if len(rows) <= MAX_SHAPES:
        return rows
    shape = rows.groupby([*_ROW, *_LOWS, *_HIGHS], observed=True, sort=False).ngroup()
    row = rows.groupby(_ROW, observed=True, sort=False).ngroup()
    shapes = rows.assign(row=row).groupby(shape).agg(ns=("ns", "sum"), ranks=("ns", "size"), row=("row", "first"))
    shapes["lesser"] = shapes.groupby("row")["ns"].rank("first", ascending=False) > SHAPES_OF_EVERY_ROW
    shapes = shapes.sort_values(["lesser", "ns"], ascending=[True, False])
    kept = shape.isin(shapes.index[shapes["ranks"].cumsum() <= MAX_SHAPES])

    rest = rows[~kept].assign(octave=np.log2(rows["m_max"]).round())
    totals = dict.fromkeys(["shapes", *_SUMS], "sum") | dict.fromkeys(_LOWS, "min") | dict.fromkeys(_HIGHS, "max")
    coarser: list[dict[str, object]] = [
        {},
        {"octave": 0},
        {"n": 0, "k": 0, "batch": 0, "experts": 0},
        {"path": MANY, "dtype": MANY},
        {"site": MANY},
    ]
    for blanked in coarser:
        by_key = rest.assign(**blanked).groupby(["rank", *_ROW, "octave"], observed=True, sort=False)
        rest = by_key.agg(totals).reset_index()
        if len(rest) <= MAX_POOLS:
            break
    return pd.concat([rows[kept], rest], ignore_index=True)


def _roofs(ranks: Sequence[RankRun]) -> list[dict[str, Any]]:
    """Each GPU's data sheet, for each kind of arithmetic that its GEMMs used."""
    roofs = {}
    for run in ranks:
        if not (sheet := data_sheet(run.rank.gpu)):
            continue
        gpu = printable(str(run.rank.gpu))
        units = {group.gemm.x.type.unit for group in run.groups if group.gemm.x.type}
        for unit in {unit if unit in sheet.tflops else "fp16" for unit in units or ["fp16"]} & set(sheet.tflops):
            name = f"{sheet.model or run.rank.gpu.arch} {unit}"
            roofs[gpu, unit] = {"gpu": gpu, "name": name, "tflops": sheet.tflops[unit], "gb_per_s": sheet.gb_per_s}
    return [roofs[key] for key in sorted(roofs)]


def _steps(ranks: Sequence[RankRun]) -> list[dict[str, Any]]:
    """A point for each step, or where there are too many, for each run of steps and phase."""
    stepped = [run for run in ranks if len(run.steps.kind)]
    points = []
    for run in stepped:
        steps = run.steps
        frame = pd.DataFrame([(str(kind.phase), kind.tokens or 0) for kind in steps.kinds], columns=["phase", "tokens"])
        frame = frame.take(steps.kind).assign(
            start=steps.start_ns - steps.start_ns[0], gemm=steps.gemm_ns, kernel=steps.kernel_ns
        )
        bins = max(MAX_STEP_POINTS // len(stepped), 1)
        frame["bin"] = np.arange(len(frame)) * bins // len(frame)
        binned = frame.groupby(["bin", "phase"], as_index=False).agg(
            steps=("gemm", "size"),
            start_ns=("start", "min"),
            tokens_min=("tokens", "min"),
            tokens_max=("tokens", "max"),
            ns=("gemm", "sum"),
            longest_ns=("gemm", "max"),
            kernel_ns=("kernel", "sum"),
        )
        points += binned.drop(columns="bin").assign(rank=printable(str(run.rank))).to_dict("records")
    return points
