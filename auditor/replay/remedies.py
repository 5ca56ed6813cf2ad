"""What one switch, table or build would give. Each applies to whole weights, so it loses where its kernel is slower."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from auditor.replay.legs import Leg
from auditor.replay.roster import SWITCHES, TABLES
from auditor.replay.standings import Entry, Kind, Loss, RaceRow, Remedy
from auditor.replay.statistics import WORTHWHILE


def find_remedies(rows: Sequence[RaceRow], legs: Sequence[Leg]) -> list[Remedy]:
    chosen: dict[tuple[Kind, str, str], dict[int, Entry]] = defaultdict(dict)
    for index, (row, leg) in enumerate(zip(rows, legs, strict=True)):
        if row.recoverable_ns is not None:
            for kind, entry in _reachable(row, leg):
                chosen[kind, entry.engine, entry.build if kind is Kind.BUILD else ""][index] = entry
    remedies = {key: _remedy(*key, entries, rows) for key, entries in chosen.items()}

    def is_worth_showing(remedy: Remedy) -> bool:
        """A switch or build that loses is worth knowing of. A table is not, unless it adds something."""
        if remedy.kind in (Kind.SWITCH, Kind.BUILD):
            return True
        switch = remedies.get((Kind.SWITCH, remedy.engine, "")) if remedy.kind is Kind.SWITCH_AND_TABLE else None
        if switch:
            return remedy.saving_ns > max(switch.saving_ns, 0) + WORTHWHILE * remedy.time_ns
        return remedy.saving_ns > 0

    return sorted(filter(is_worth_showing, remedies.values()), key=lambda remedy: -remedy.saving_ns)


def _reachable(row: RaceRow, leg: Leg) -> Iterator[tuple[Kind, Entry]]:
    """The finalist that each remedy would run on this row."""
    ran, finalists = row.ran_entry, [entry for entry in row.entries if entry.verdict]
    for engine in dict.fromkeys(entry.engine for entry in finalists):
        own = [entry for entry in finalists if entry.engine == engine]  # fastest first
        stock = [entry for entry in own if entry.stock]
        has_tables = engine in TABLES and leg.has_exact_weight
        if ran and ran.engine == engine:
            yield from ((Kind.BUILD, entry) for entry in stock if entry.build != ran.build)
            if has_tables:
                yield Kind.TABLE, next((entry for entry in own if entry.verdict == "faster"), ran)
        elif engine in SWITCHES:
            yield from ((Kind.SWITCH, entry) for entry in stock[:1])
            if has_tables:
                yield Kind.SWITCH_AND_TABLE, own[0]
        elif has_tables and own[0].verdict == "faster":
            share = leg.at_m.main_ns / leg.main_ns if TABLES[engine].exact else 1
            best = own[0]
            saving_ns, main_saving_ns = round(best.saving_ns * share), round(best.main_saving_ns * share)
            yield Kind.TABLE, replace(best, saving_ns=saving_ns, main_saving_ns=main_saving_ns)


def _remedy(kind: Kind, engine: str, build: str, entries: dict[int, Entry], rows: Sequence[RaceRow]) -> Remedy:
    steps = [f"Use {build}"] if kind is Kind.BUILD else []
    if kind in (Kind.SWITCH, Kind.SWITCH_AND_TABLE):
        steps.append(SWITCHES[engine])
    if kind in (Kind.TABLE, Kind.SWITCH_AND_TABLE):
        steps += ["--write-fixes DIR writes the tables", TABLES[engine].how]
    losses = [
        Loss(run[0][0].site, run[0][0].n, run[0][0].k, *m_range(run), -sum(entry.saving_ns for _, entry in run))
        for run in runs_of("slower", [(rows[index], entry) for index, entry in entries.items()])
    ]
    return Remedy(
        kind=kind,
        engine=engine,
        how=". ".join(steps),
        time_ns=sum(rows[index].time_ns for index in entries),
        saving_ns=sum(entry.saving_ns for entry in entries.values()),
        main_saving_ns=sum(entry.main_saving_ns for entry in entries.values()),
        losses=losses,
        chosen={index: entry.name for index, entry in entries.items()},
    )


Result = tuple[RaceRow, Entry]


def runs_of(verdict: str, results: Sequence[Result]) -> list[list[Result]]:
    """The stretches of M, each within one weight, over which the entries have this verdict."""
    stretches = groupby(results, key=lambda result: (result[0].weight, result[1].verdict))
    return [list(run) for (_, found), run in stretches if found == verdict]


def m_range(run: Sequence[Result]) -> tuple[int, int]:
    return min(row.m_min for row, _ in run), max(row.m_max for row, _ in run)
