"""Timing a trace's shapes on a GPU."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

from auditor.api.auditing import audit
from auditor.api.collecting import collector_paused
from auditor.api.parallel import Progress
from auditor.api.reading import File, Files, Reading, as_paths
from auditor.errors import InputError, printable, suggest
from auditor.model.group import Group
from auditor.replay import plan, racing, replaying
from auditor.replay.choices import FUNCTION_NAME, check_build, parse_operands
from auditor.replay.derive import derive_policy
from auditor.replay.evidence import Evidence
from auditor.replay.fixes import REPORT_FILE
from auditor.replay.legs import MAX_PROBLEMS, plan_course
from auditor.replay.roster import FUNCTION
from auditor.replay.standings import Race
from auditor.replay.track import Track
from auditor.replay.worker import HANG_S
from auditor.report import render
from auditor.results.audit import Audit
from auditor.results.saved import SavedAudit, is_saved_audit, read_audit
from auditor.saving import check_output, replacing


def _quiet(message: str) -> None:
    pass


def plan_findings(saved: SavedAudit, only: str | None = None, dtype: str | None = None) -> plan.Plan:
    """An audit's findings, or the one finding or suspect named by `only`."""
    everything = [*saved.findings, *saved.suspects]
    chosen = [each for each in everything if each.rule == only] if only else saved.findings
    if only and not chosen:
        raise InputError(f"--only: nothing is called {only!r}; {suggest(only, {each.rule for each in everything})}")
    return plan.from_findings(chosen, saved.likely_n, saved.unions, parse_operands(dtype) if dtype else None)


def replay_findings(
    result: Audit,
    only: str | None = None,
    device: str = "cuda",
    engine: str = "auto",
    vllm_library: File | None = None,
    progress: Progress = _quiet,
) -> Evidence:
    """Time an audit's findings on both paths, or the one finding or suspect named by `only`."""
    planned = plan_findings(result.as_saved(), only)
    with Track(str(device)) as track:
        return replaying.run(planned, track, str(engine), Path(vllm_library) if vllm_library else None, progress)


class Derived(NamedTuple):
    policy: str | None  # None if interrupted
    left_out: list[str]


def derive_rules(
    weights: Iterable[tuple[int, int]],
    sizes: Sequence[int] = (),
    paths: Sequence[str] = (),
    rules: Files | None = None,
    dtype: str | None = None,
    engine: str = "auto",
    vllm_library: File | None = None,
    command: str = "",
    progress: Progress = _quiet,
) -> Derived:
    """Sweep M on this GPU, find where the second path overtakes the first, and write that as a policy."""
    with Track("cuda") as track:
        a, b = replaying.choose_paths(paths, as_paths(rules), track.machine.gpu.arch)
        planned = plan.from_shapes(plan.swept(weights, sizes), a, b, dtype)
        planned.command = command
        evidence = replaying.run(planned, track, str(engine), Path(vllm_library) if vllm_library else None, progress)
    left_out = [f"{row.m}x{row.n}x{row.k} is left out: {row.error}" for row in evidence.rows if row.error]
    return Derived(None if evidence.interrupted else derive_policy(evidence, a, b), left_out)


def race(
    source: Files | Audit,
    rules: Files | None = None,
    *,
    dry_run: bool = False,
    engines: Sequence[str] = (),
    builds: Files | None = None,
    functions: Sequence[str] = (),
    dtype: str | None = None,
    active_experts: int | None = None,
    problems: int = MAX_PROBLEMS,
    timeout_s: float = HANG_S,
    write_fixes: File | None = None,
    **reading: Unpack[Reading],
) -> Race:
    """Race every real kernel within reach on the shapes of traces, a saved audit or an Audit. See docs/race.md."""
    entrants = racing.Entrants(racing.choose_engines(engines), as_paths(builds), functions, active_experts)
    _check(entrants, problems, Path(write_fixes) if write_fixes else None, dry_run)
    assumed = parse_operands(dtype) if dtype else None
    read = _read(source, rules, reading)
    takers = [*entrants.engines, FUNCTION] if functions else entrants.engines
    course = plan_course(read.groups, takers, problems, assumed)
    if dry_run or not course.legs:
        result = replace(racing.planned(course, entrants), dry_run=dry_run)
    else:
        with Track("cuda", timeout_s) as track:
            result = racing.Marshal(course, entrants, track, reading.get("progress", _quiet)).run()
    options = {
        "--engines": [",".join(engines)] if engines else [],
        "--build": entrants.builds,
        "--function": functions,
        "--dtype": [dtype] if dtype else [],
        "--active-experts": [active_experts] if active_experts else [],
        "--problems": [problems] if problems != MAX_PROBLEMS else [],
    }
    words = [str(word) for option, values in options.items() for value in values for word in (option, value)]
    result.command = f"{read.command} {printable(shlex.join(words))}".strip()
    result.failures = list(read.failures)
    result.notes += read.gaps
    if (ranks := len({group.rank for group in read.groups})) > 1:
        result.notes.append(f"Times are summed over {ranks} ranks.")
    if write_fixes and not result.interrupted:
        result.fixes[REPORT_FILE] = render(result, "md")
        _write(result.fixes, Path(write_fixes), read.files)
    return result


def _check(entrants: racing.Entrants, problems: int, folder: Path | None, dry_run: bool) -> None:
    """Refuse bad options before the work, not after it."""
    for build in entrants.builds:
        check_build(build)
    for name in entrants.functions:
        if not FUNCTION_NAME.fullmatch(name):
            raise InputError(f"--function: {name!r} is not module:function")
    if problems < 1 or (entrants.active_experts is not None and entrants.active_experts < 1):
        raise InputError("--problems and --active-experts must be at least 1")
    if folder and dry_run:
        raise InputError("--write-fixes needs times, which --dry-run does not take")
    if folder:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"--write-fixes: {nearest} is not a directory that can be written")


class _Source(NamedTuple):
    groups: list[Group]
    command: str
    files: list[Path]
    failures: Sequence[str] = ()
    gaps: Sequence[str] = ()  # what the traces lack


@collector_paused()
def _read(source: Files | Audit, rules: Files | None, reading: Reading) -> _Source:
    if not isinstance(source, Audit):
        files = as_paths(source)
        if saved := next(filter(is_saved_audit, files), None):
            if len(files) > 1:
                raise InputError(f"{saved}: a saved audit is raced alone, with no other input")
            if any(reading.get(name) for name in ("model", "weights", "tp", "ep", "arch", "log", "captures")):
                raise InputError(f"{saved}: a saved audit has its shapes already; give those options with the trace")
            return _Source(read_audit(saved).groups, printable(shlex.join(["audit", "race", saved.name])), files)
        source = audit(files, rules or [], **reading)
    request = source.request.shared()
    request = replace(request, options=tuple(each for each in request.options if each[0] != "no-rules"))
    gaps = [gap for run in source.runs for gap in run.gaps]
    if hidden := source.coverage.hidden_graph_replays:
        gaps.append(f"{hidden:,} graph replays hide their kernels, whose time is not counted.")
    return _Source(source.all_groups, request.race_command(), as_paths(source.request.traces), source.failures, gaps)


def _write(files: dict[str, str], folder: Path, inputs: Sequence[Path]) -> None:
    for name, text in files.items():
        file = folder / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{file.parent}: cannot write: {error.strerror}") from None
        check_output(file, inputs)
        with replacing(file) as draft:
            draft.write_text(text, encoding="utf-8")
