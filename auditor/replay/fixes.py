"""The files that put a race's remedies to use: tuning tables, and a policy that guards the switches."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import yaml

from auditor.kernels.problem import Problem
from auditor.libraries.engines import Setup, Tuned
from auditor.replay.heat import Heat
from auditor.replay.remedies import Result, m_range, runs_of
from auditor.replay.roster import ENGINES, TABLES
from auditor.replay.standings import Kind, Race, Remedy
from auditor.replay.track import Track
from auditor.replay.worker import Failed

POLICY_FILE, REPORT_FILE = "policy.yaml", "race.md"


def make(race: Race, heats: Sequence[Heat], track: Track) -> dict[str, str]:
    files: dict[str, str] = {}
    tuned: dict[str, list[Tuned]] = defaultdict(list)
    for remedy in race.remedies:
        if remedy.kind in (Kind.TABLE, Kind.SWITCH_AND_TABLE):
            for index, (_, entry) in zip(remedy.chosen, _results(race, remedy), strict=True):
                leg = heats[index].leg
                tuned[remedy.engine].append(
                    Tuned(leg.problem, leg.m_min, leg.m_max, entry.settings, leg.total_ns, entry.records)
                )
    for engine, entries in tuned.items():
        try:
            files |= TABLES[engine].write([*entries, *_stock_elsewhere(engine, entries, track)], track.machine.gpu)
        except Failed as error:
            race.notes.append(
                f"No table is written for {engine}, since its present choices could not be read: {error}."
            )
    written = {name.partition("/")[0] for name in files}
    tabled = [
        remedy for remedy in race.remedies if remedy.kind is Kind.TABLE and TABLES[remedy.engine].checked_in in written
    ]
    inexact = {heat.row.weight for heat in heats if not heat.leg.has_exact_weight}
    if rules := [*_switch_rules(race, inexact), *(_table_rule(race, remedy) for remedy in tabled)]:
        policy: dict[str, Any] = {
            "version": 1,
            "name": f"Winners of a race on {race.gpu}",
            "applies_to": {"arch": race.arch},
        }
        if tabled:
            policy["tables"] = sorted({TABLES[remedy.engine].checked_in for remedy in tabled})
        files[POLICY_FILE] = yaml.safe_dump(policy | {"rules": rules}, sort_keys=False, width=120)
    return files


def _results(race: Race, remedy: Remedy) -> list[Result]:
    rows = ((race.rows[index], name) for index, name in remedy.chosen.items())
    return [(row, next(entry for entry in row.entries if entry.name == name)) for row, name in rows]


def _stock_elsewhere(engine: str, entries: Sequence[Tuned], track: Track) -> Iterator[Tuned]:
    """A new table replaces the library's own, so it keeps that one's choices at the sizes that were not raced."""
    raced: dict[Problem, list[Tuned]] = defaultdict(list)
    for entry in entries:
        raced[entry.problem.weights].append(entry)
    for weights, own in raced.items():
        for m in (tokens * weights.top_k for tokens in ENGINES[engine].table_sizes):
            if not any(entry.m_min <= m <= entry.m_max for entry in own):
                problem = replace(weights, m=m)
                yield Tuned(problem, m, m, track.candidates(engine, Setup(), problem)[0].settings)


def _table_rule(race: Race, remedy: Remedy) -> dict[str, Any]:
    weights = dict.fromkeys(f"(n == {row.n} and k == {row.k})" for row, _ in _results(race, remedy))
    return {
        "id": f"{remedy.engine}-uses-the-raced-table",
        "applies_to": {"family": list(ENGINES[remedy.engine].families)},
        "when": " or ".join(weights),
        "expect": "matches_table",
        "reason": f"The table was faster than the settings that ran (native, {race.gpu}).",
        "advice": f"{remedy.how}.",
    }


def _switch_rules(race: Race, left_out: Collection[tuple]) -> Iterator[dict[str, Any]]:
    """For each weight, a rule that demands its best switch's kernels over the ranges of M in which they won."""
    guarded = set()
    for remedy in race.remedies:
        if remedy.kind not in (Kind.SWITCH, Kind.SWITCH_AND_TABLE):
            continue
        wins = defaultdict(list)
        for run in runs_of("faster", _results(race, remedy)):
            row, _ = run[0]
            if row.weight not in left_out:
                wins[row.n, row.k, row.dtype, bool(row.experts)].append(run)
        for weight, runs in wins.items():
            if weight not in guarded:
                guarded.add(weight)
                yield _switch_rule(race, remedy, runs)


def _switch_rule(race: Race, remedy: Remedy, runs: Sequence[Sequence[Result]]) -> dict[str, Any]:
    weight, _ = runs[0][0]
    ranges = " or ".join("m >= {} and m <= {}".format(*m_range(run)) for run in runs)
    speedups = ", ".join(f"{row.m}: {entry.speedup:.2f}" for run in runs for row, entry in run)
    when = f"n == {weight.n} and k == {weight.k} and ({ranges})"
    if any((row.n, row.k) == (weight.n, weight.k) and row.experts != weight.experts for row in race.rows):
        when += " and grouped" if weight.experts else " and not grouped"  # a shared expert beside the routed ones
    return {
        "id": f"{remedy.engine}-for-{weight.dtype}-{weight.n}x{weight.k}",
        "applies_to": {"dtype": weight.dtype.partition("-")[0]},
        "when": when,
        "expect": f"family in {list(ENGINES[remedy.engine].families)}",
        # A switch that loses on the whole cannot be demanded; its wins need a change of dispatch.
        "severity": "error" if remedy.saving_ns > 0 else "warning",
        "reason": f"{remedy.engine} was faster than the kernel that ran (native, {race.gpu}).",
        "evidence": [f"Speed-up by M: {speedups}"],
        "advice": f"{remedy.how}.",
    }
