"""A race over a whole course. The heats advance together, so that each round's kernels compile in parallel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path as File

from auditor.errors import InputError, suggest
from auditor.libraries.engines import Candidate, Engine, Setup, with_setup
from auditor.model.gpu import Gpu
from auditor.replay import fixes, runner
from auditor.replay.heat import Heat
from auditor.replay.legs import Course, Leg
from auditor.replay.remedies import find_remedies
from auditor.replay.roster import ENGINES, FUNCTION, REAL, TWINS
from auditor.replay.routing import assume_routing
from auditor.replay.standings import Race, RaceRow
from auditor.replay.track import Progress, Track
from auditor.replay.worker import Failed

BEAMS = (2, 1, 1, 1, 1)  # how many of an engine's leaders each round of the search climbs from
INEXACT = "The shape is one point within the trace's bounds. Tables and rules need N and K exactly, from --model."
Fresh = dict[Heat, list[Candidate]]


@dataclass(frozen=True)
class Entrants:
    engines: Sequence[Engine] = REAL
    builds: Sequence[File] = ()  # the first stands for the library in the trace
    functions: Sequence[str] = ()
    active_experts: int | None = None


def choose_engines(names: Sequence[str]) -> list[Engine]:
    """By default every real one. The twins are no fix, so they enter only by name."""
    known = [engine.name for engine in (*REAL, TWINS)]
    for name in names:
        if name not in known:
            raise InputError(f"--engines: no engine is called {name!r}; {suggest(name, known)}")
    return [ENGINES[name] for name in dict.fromkeys(names)] or list(REAL)


def planned(course: Course, entrants: Entrants) -> Race:
    race = Race(course.gemm_ns, [_row(leg, entrants.engines) for leg in course.legs], dry_run=True)
    race.left_out = dict(course.left_out.most_common())
    return race


def _row(leg: Leg, engines: Sequence[Engine]) -> RaceRow:
    problem = leg.problem
    return RaceRow(
        m=problem.m,
        n=problem.n,
        k=problem.k,
        dtype=problem.operands,
        site="+".join(dict.fromkeys(site.name for site in leg.sites)),
        m_min=leg.m_min,
        m_max=leg.m_max,
        launches=leg.launches,
        time_ns=leg.total_ns,
        family=leg.path.family,
        path=leg.path.label,
        observed_ns=leg.at_m.total_ns / leg.at_m.launches,
        observed_main_ns=leg.at_m.main_ns / leg.at_m.launches,
        engines=[engine.name for engine in engines if engine.takes(problem, leg.gpu)],
        experts=problem.experts or None,
        top_k=problem.top_k if problem.experts else None,
        notes=[] if leg.at_m.example.shape.exact else [INEXACT],
    )


class Marshal:
    def __init__(self, course: Course, entrants: Entrants, track: Track, progress: Progress) -> None:
        self._entrants, self._track, self._progress = entrants, track, progress
        self._race = planned(course, entrants)
        self._heats = [
            Heat(leg, row, track, leg.problem) for leg, row in zip(course.legs, self._race.rows, strict=True)
        ]
        self._setups = [*(Setup(build) for build in entrants.builds), Setup()]

    def run(self) -> Race:
        race, gpu = self._race, self._track.machine.gpu
        race.dry_run, race.gpu, race.arch = False, gpu.name, gpu.arch
        if others := {heat.leg.gpu.name or "a GPU that it does not name" for heat in self._heats} - {gpu.name}:
            race.notes.append(f"The trace ran on {', '.join(sorted(others))}, and ratios may not carry between GPUs.")
        try:
            self._race_all()
            race.remedies = find_remedies(race.rows, [heat.leg for heat in self._heats])
            race.fixes = fixes.make(race, self._heats, self._track)
        except KeyboardInterrupt:
            race.interrupted = True
            race.notes.append(f"Interrupted with {sum(bool(row.winner) for row in race.rows)} rows finished.")
        race.versions = self._track.versions
        return race

    def _race_all(self) -> None:
        first = self._first_candidates()
        self._compile(first)
        self._route(first)
        self._screen(first, "Timing every candidate")
        for heat in self._heats:
            heat.identify(self._setups)
        for number, width in enumerate(BEAMS, 1):
            fresh = self._next_to_try(width)
            self._compile(fresh)
            self._screen(fresh, f"Tuning, round {number}")
        self._screen(self._next_to_try(0), "Tuning, last round")
        for index, heat in enumerate(self._heats, 1):
            self._progress(f"Timing the finalists ({index} of {len(self._heats)})")
            heat.finish()
        if any(row.bit_identical for row in self._race.rows):
            self._race.control_differs = runner.control_differs(self._track)

    def _first_candidates(self) -> Fresh:
        track, gpu = self._track, self._track.machine.gpu
        takers = {
            heat: [engine for engine in self._entrants.engines if engine.takes(heat.problem, gpu) or _ran(engine, heat)]
            for heat in self._heats
        }
        needed = {engine.name: engine for engines in takers.values() for engine in engines}
        track.start_compilers(needed, max(heat.problem.most_bytes for heat in self._heats))
        self._progress("Loading the libraries")
        setups = {name: self._setups_of(engine) for name, engine in needed.items()}
        fresh: Fresh = {}
        for heat, engines in takers.items():
            heat.row.engines = [engine.name for engine in engines if setups[engine.name]]
            functions = self._entrants.functions if FUNCTION.takes(heat.problem, gpu) else ()
            fresh[heat] = [FUNCTION.named(name) for name in functions]
            for engine in engines:
                for setup in setups[engine.name]:
                    fresh[heat] += self._candidates(engine, setup, heat)
        return fresh

    def _setups_of(self, engine: Engine) -> list[Setup]:
        """Each build of the engine's library that the user named, or else the installed one."""
        built = [setup for setup in self._setups if setup.build and engine.owns(setup.build)]
        for setup in built:
            if not self._track.has(engine.name, setup):
                raise InputError(f"{setup.build}: cannot load {engine.name}: {self._track.missing[engine.name, setup]}")
        if not built and not self._track.has(engine.name, Setup()):
            self._race.unavailable[engine.name] = self._track.missing[engine.name, Setup()]
            return []
        return built or [Setup()]

    def _candidates(self, engine: Engine, setup: Setup, heat: Heat) -> list[Candidate]:
        forced = with_setup(engine.forcing(heat.leg.path, heat.problem), setup) if _ran(engine, heat) else []
        try:
            return self._track.candidates(engine.name, setup, heat.problem) + forced
        except Failed as error:
            heat.errors[with_setup([engine.candidate(stock=True)], setup)[0]] = str(error)
            return forced

    def _route(self, first: Fresh) -> None:
        layers = defaultdict(list)
        for heat in self._heats:
            if heat.problem.experts:
                layers[heat.problem.weights].append(heat)
        for heats in layers.values():
            self._progress("Fitting the routing of experts")
            own = {
                heat: [each for each in heat.untried(first[heat]) if _ran(ENGINES[each.engine], heat)] for heat in heats
            }
            ran = {heat: candidates[0] for heat, candidates in own.items() if candidates}
            self._race.notes.append(assume_routing(heats, ran, self._entrants.active_experts))

    def _next_to_try(self, width: int) -> Fresh:
        """The neighbours of each heat's leaders, and the leaders at the next sizes of the same weight."""
        fresh: Fresh = {}
        for index, heat in enumerate(self._heats):
            found = []
            for leader in heat.leaders_to_tune(width) if width else ():
                found += ENGINES[leader.engine].neighbours(leader, heat.problem)
            engines = {leader.engine for leader in heat.leaders_to_tune(1) if ENGINES[leader.engine].table_sizes}
            for other in self._heats[max(index - 2, 0) : index + 3]:
                if other.problem.weights == heat.problem.weights:
                    found += [each.as_tuned() for engine in engines for each in other.ranked(engine)[:1]]
            fresh[heat] = heat.untried(found)
        return fresh

    def _compile(self, fresh: Fresh) -> None:
        entrants = [(heat.problem, each) for heat, candidates in fresh.items() for each in heat.untried(candidates)]
        lost = self._track.compile(entrants, self._progress)
        for heat, candidates in fresh.items():
            heat.errors |= {each: lost[heat.problem, each] for each in candidates if (heat.problem, each) in lost}

    def _screen(self, fresh: Fresh, stage: str) -> None:
        for index, (heat, candidates) in enumerate(fresh.items(), 1):
            self._progress(f"{stage} ({index} of {len(fresh)})")
            heat.screen(candidates)


def _ran(engine: Engine, heat: Heat) -> bool:
    """Whether the trace's kernel is one of this engine's."""
    return heat.leg.path.family in engine.families and engine.takes(heat.problem, Gpu())
