"""The audit, and its list of launches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pandas as pd

from auditor.api.collecting import collector_paused
from auditor.api.reading import Files, Reading, as_paths, as_texts, load_policies, read_runs, short_names
from auditor.policy.judge import choose_policies, judge
from auditor.policy.loading import TABLES_POLICY
from auditor.policy.peers import Peers
from auditor.results import doubts, frames
from auditor.results.audit import Audit
from auditor.results.request import Request
from auditor.suspects import survey
from auditor.suspects.rates import Rates

_FILE_OPTIONS = ("rules", "capture", "tables", "model", "log")


@collector_paused()
def audit(
    traces: Files, rules: Files | None = None, *, tables: Files | None = None, **reading: Unpack[Reading]
) -> Audit:
    """Audit trace files or directories. With `rules=None` the shipped policies that fit apply; with `[]`, none.

    Bad input raises InputError.
    """
    traces, tables, rules = as_paths(traces), as_paths(tables), None if rules is None else as_paths(rules)
    given = load_policies(rules)
    runs, failures = read_runs(traces, given, **reading)
    ranks = [rank for run in runs for rank in run.ranks]
    peers = Peers.of(ranks)
    policies = choose_policies(None if rules is None else given, peers, bool(tables))
    judgement = judge(policies, peers, tables)
    asked_for = {policy.file.name for policy in given} | {TABLES_POLICY}
    return Audit(
        request=_request(traces, rules, tables, reading),
        runs=runs,
        policies=[policy.file.name for policy in policies],
        judgement=judgement,
        survey=survey(ranks, judgement),
        failures=failures,
        has_own_errors=any(rule.severity == "error" for policy in given for rule in policy.rules),
        idle_policies=[why for name, why in judgement.idle.items() if name in asked_for],
    )


@collector_paused()
def launches(traces: Files, rules: Files | None = None, **reading: Unpack[Reading]) -> pd.DataFrame:
    """One row for each GEMM launch. `rules` matter only where they name kernels."""
    runs, _ = read_runs(traces, load_policies(rules), "launches", **reading)
    ranks = [rank for run in runs for rank in run.ranks]
    frame = frames.launches(ranks, Rates([group for rank in ranks for group in rank.groups]))
    frame.attrs["notes"] = [*doubts.details(doubts.about_input(runs)), *doubts.notes_of(runs)]
    return frame


def _request(traces: list[Path], rules: list[Path] | None, tables: list[Path], reading: Reading) -> Request:
    """The command line that reads the same traces in the same way."""
    values: dict[str, Sequence[object]] = {
        "rules": rules or (),
        "no-rules": [""] if rules == [] else (),
        "capture": as_texts(reading.get("captures")),
        "tables": tables,
        "model": as_texts(reading.get("model")),
        "tp": [reading.get("tp")],
        "ep": [reading.get("ep")],
        "arch": [reading.get("arch")],
        "log": as_texts(reading.get("log")),
        "weight": [f"{n}x{k}" for n, k in reading.get("weights", ())],
    }
    options = [(name, str(value)) for name in values for value in values[name] if value is not None]
    given = [*map(str, traces), *(value for name, value in options if name in _FILE_OPTIONS)]
    files = [name for name in given if Path(name).is_absolute() or Path(name).exists()]  # a Hub id stays whole
    short = dict(zip(files, short_names(as_paths(files)), strict=True))
    if len(traces) == 1 and traces[0].is_dir():  # its name is needed only to tell it from another folder
        short[str(traces[0])] = "."
    return Request(tuple(map(str, traces)), tuple(options), short)
