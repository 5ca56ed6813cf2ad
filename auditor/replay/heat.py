"""The race on one problem: screen every candidate briefly, then time the finalists afresh."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from auditor.kernels.problem import Problem
from auditor.libraries.engines import Candidate, Setup
from auditor.model.gpu import Gpu
from auditor.replay.legs import Leg
from auditor.replay.readings import Checked, Timing
from auditor.replay.roster import ENGINES, SWITCHES
from auditor.replay.standings import Entry, RaceRow
from auditor.replay.statistics import MIN_PAIRS, compare
from auditor.replay.track import Track
from auditor.replay.worker import Failed

SCREENING_ROUNDS, FINAL_ROUNDS = 5, 2 * MIN_PAIRS
LONG_NS = 300_000  # from here a launch costs more than starting the profiler, so one launch each comes first
HOPELESS = 1.25  # one launch this far behind its engine's leader is not noise
WORTH_TUNING = 1.3  # a search gains about this much on its best seed, so an engine further behind cannot win
TUNED_FINALISTS = 3


@dataclass(eq=False)
class Heat:
    leg: Leg
    row: RaceRow
    track: Track
    problem: Problem  # the leg's, with the routing that is assumed
    ran: Candidate | None = None
    timings: dict[Candidate, Timing] = field(default_factory=dict)
    checks: dict[Candidate, Checked] = field(default_factory=dict)
    errors: dict[Candidate, str] = field(default_factory=dict)

    def untried(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return [each for each in dict.fromkeys(candidates) if each not in self.timings and each not in self.errors]

    def ranked(self, engine: str | None = None) -> list[Candidate]:
        members = [each for each in self.timings if engine in (None, each.engine)]
        return sorted(members, key=lambda each: self.timings[each].median_ns)

    def screen(self, candidates: Iterable[Candidate]) -> None:
        """The leader so far runs again beside the newcomers, to take out the clock's drift since it was timed."""
        fresh = [each for each in self.untried(candidates) if self._passes(each)]
        anchors = self.ranked()[:1]
        if fresh and self.leg.at_m.total_ns / self.leg.at_m.launches > LONG_NS:
            self._record(fresh, anchors, 1)
            fresh = [each for each in fresh if each in self.timings and not self._is_hopeless(each)]
        if fresh:
            self._record(fresh, anchors, SCREENING_ROUNDS)

    def _passes(self, candidate: Candidate) -> bool:
        try:
            self.checks[candidate] = self.track.check(self.problem, candidate)
        except Failed as error:
            self.errors[candidate] = str(error)
        return candidate not in self.errors

    def _is_hopeless(self, candidate: Candidate) -> bool:
        leader = self.ranked(candidate.engine)[0]
        return self.timings[candidate].median_ns > HOPELESS * self.timings[leader].median_ns

    def _record(self, fresh: list[Candidate], anchors: list[Candidate], rounds: int) -> None:
        found = self._timed([*anchors, *fresh], rounds)
        drifts = [self.timings[each].median_ns / found.pop(each).median_ns for each in anchors if each in found]
        for candidate, timing in found.items():
            self.timings[candidate] = timing.scaled(drifts[0]) if drifts else timing

    def _timed(self, candidates: list[Candidate], rounds: int) -> dict[Candidate, Timing]:
        """If they fail together, each runs alone to find the one at fault."""
        try:
            return dict(zip(candidates, self.track.times(self.problem, candidates, rounds), strict=True))
        except Failed as error:
            if len(candidates) == 1:
                self.errors[candidates[0]] = str(error)
                self.timings.pop(candidates[0], None)
                return {}
            return {each: timing for one in candidates for each, timing in self._timed([one], rounds).items()}

    def identify(self, preferred: Sequence[Setup]) -> None:
        """Find the candidate that launches the trace's kernel, or failing that its library's stock choice."""
        family = self.leg.path.family
        own = [each for each in self.timings if family in ENGINES[each.engine].families]
        setup = min((each.setup for each in own), key=preferred.index, default=None)
        own = sorted((each for each in own if each.setup == setup), key=lambda each: not each.stock)
        self.ran = next(filter(self._launches_observed_kernel, own), None)
        if self.ran is None and own and own[0].stock:
            self.ran = own[0]
            self.row.notes.append(f"{self.ran} chooses another kernel here than in the trace, and stands in for it.")

    def _launches_observed_kernel(self, candidate: Candidate) -> bool:
        observed = self.leg.path
        for name, shown in self.timings[candidate].gemms:
            path = ENGINES[candidate.engine].settled(shown, candidate)
            if observed.same_code(replace(path, label=observed.label) if name == self.leg.kernel else path):
                return True
        return False

    def leaders_to_tune(self, width: int) -> list[Candidate]:
        """The best few of the engine that ran, and of each other that could still win."""
        leaders = []
        for engine in dict.fromkeys(each.engine for each in self.timings):
            best = self.ranked(engine)[:width]
            could_win = self.timings[best[0]].median_ns < WORTH_TUNING * self.timings[self.ranked()[0]].median_ns
            if could_win or (self.ran and engine == self.ran.engine):
                leaders += best
        return leaders

    def finish(self) -> None:
        """The screening's times flatter whichever won it by luck, so savings come from new ones."""
        row, gpu = self.row, self.track.machine.gpu
        finals = self._timed(self._finalists(), FINAL_ROUNDS) if self.timings else {}
        entries = {
            each: self._entry(each, finals.get(each) or self.timings.get(each))
            for each in (*self.timings, *self.errors)
        }
        _tell_apart(entries.values())
        row.entries = sorted(entries.values(), key=lambda entry: entry.time_ns or np.inf)
        if not (baseline := self._baseline(finals, gpu)):
            return
        row.ran = entries[self.ran].name if self.ran else None
        # Ratios carry over to the trace better than differences do, since clocks and data differ between the two.
        scale = self.leg.main_ns / baseline.median_main_ns
        for candidate, timing in finals.items():
            entry, result = entries[candidate], compare(np.array([baseline.total_ns, timing.total_ns]).T)
            entry.speedup, entry.speedup_low, entry.speedup_high = result.speedup, result.low, result.high
            entry.verdict = result.verdict
            entry.saving_ns = round(scale * (baseline.median_ns - timing.median_ns))
            entry.main_saving_ns = round(scale * (baseline.median_main_ns - timing.median_main_ns))
        faster = [each for each in finals if entries[each].verdict == "faster"]
        if winner := self._clear_best(faster, finals):
            self._crown(winner, entries[winner])
        else:
            row.winner, row.winner_engine = row.ran or row.family, self.ran.engine if self.ran else row.family
            row.winner_ns, row.speedup = baseline.median_ns, 1.0
            row.recoverable_ns = row.recoverable_main_ns = 0

    def _finalists(self) -> list[Candidate]:
        """The kernel that ran, each that a switch or another build gives, and each engine's best."""
        by_engine = defaultdict(list)
        for each in self.ranked():
            by_engine[each.engine].append(each)
        reachable = [each for each in self.timings if each.stock and (each.engine in SWITCHES or each.setup.build)]
        best = [
            each
            for engine, members in by_engine.items()
            for each in members[: TUNED_FINALISTS if ENGINES[engine].table_sizes else 1]
        ]
        ran = [each for each in self.timings if each == self.ran]
        return list(dict.fromkeys([*ran, *reachable, *best]))

    def _baseline(self, finals: dict[Candidate, Timing], gpu: Gpu) -> Timing | None:
        row = self.row
        if not finals:
            row.error = next(iter(self.errors.values()), "no engine that takes this problem is installed")
            return None
        if self.ran and self.ran in finals:
            timing = finals[self.ran]
            row.ran_ns, row.ran_main_ns = timing.median_ns, timing.median_main_ns
            return timing
        self.ran = None
        if self.leg.gpu.name != gpu.name:
            row.error = f"{row.family} does not run here, and the trace's times are from another GPU"
            return None
        row.notes.append(f"No engine here runs {row.family}, so the candidates are set against its time in the trace.")
        return Timing([row.observed_ns] * FINAL_ROUNDS, [row.observed_main_ns] * FINAL_ROUNDS)

    def _clear_best(self, faster: list[Candidate], finals: dict[Candidate, Timing]) -> Candidate | None:
        """The fastest; but a stock choice, which needs no tuning, unless the fastest clearly beats it."""
        faster = sorted(faster, key=lambda each: finals[each].median_ns)
        for each in (each for each in faster if each.stock):
            if compare(np.array([finals[each].total_ns, finals[faster[0]].total_ns]).T).verdict != "faster":
                return each
        return faster[0] if faster else None

    def _crown(self, winner: Candidate, entry: Entry) -> None:
        row = self.row
        try:
            if self.ran:
                row.mismatch = self.track.mismatch(self.problem, self.ran, winner)
                row.bit_identical = row.mismatch is None
        except Failed as error:
            row.error = f"comparing bits: {error}"
            return
        row.winner, row.winner_engine, row.winner_ns, row.speedup = (
            entry.name,
            entry.engine,
            entry.time_ns,
            entry.speedup,
        )
        row.recoverable_ns, row.recoverable_main_ns = entry.saving_ns, entry.main_saving_ns
        row.winner_error = self.checks[winner].error
        row.notes += self.checks[winner].notes

    def _entry(self, candidate: Candidate, timing: Timing | None) -> Entry:
        entry = Entry(
            str(candidate), candidate.engine, str(candidate.setup.build or ""), candidate.settings, candidate.stock
        )
        if timing and candidate not in self.errors:
            entry.time_ns, entry.main_ns = timing.median_ns, timing.median_main_ns
            entry.records = self.checks[candidate].records
        entry.error = self.errors.get(candidate)
        return entry


def _tell_apart(entries: Iterable[Entry]) -> None:
    """Remedies refer to entries by name, and a label need not show every setting."""
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[entry.name] += 1
        if seen[entry.name] > 1:
            entry.name += f" #{seen[entry.name]}"
