"""The Python interface, on which the command line stands."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from auditor import replay
from auditor.capture.scrub import write_trace
from auditor.errors import InputError, printable
from auditor.parallel import Progress, reduce_files
from auditor.policy.facts import TABLE_FACTS, Peers
from auditor.policy.judge import Judgement, judge
from auditor.policy.loading import TABLES_POLICY, Policy, load_policy, shipped
from auditor.postmortem.diff import Diff, compare
from auditor.postmortem.suspects import find_suspects
from auditor.readers import find_traces, read_trace
from auditor.readers.trace import parse_arch
from auditor.report import render as render
from auditor.result import Audit
from auditor.run import Options, Run
from auditor.saving import check_output
from auditor.shapes.logs import read_log
from auditor.shapes.model import Weight, read_model

File = str | os.PathLike[str]
Files = File | Iterable[File]


def _paths(files: Files | None) -> list[Path]:
    return [Path(each) for each in ([files] if isinstance(files, str | os.PathLike) else files or ())]


def _options(
    policies: Sequence[Policy],
    *,
    model: File | None = None,
    tp: int = 1,
    weights: Iterable[tuple[int, int]] = (),
    arch: str | None = None,
    log: File | None = None,
    captures: Files | None = None,
) -> Options:
    if arch and not parse_arch(arch):
        raise InputError(f"--arch: {arch!r} is not an architecture such as sm120 or gfx950")
    if tp < 1:
        raise InputError("--tp must be at least 1")
    return Options(
        parse_arch(arch or ""),
        (*(read_model(Path(model), tp) if model else ()), *(Weight(n, k) for n, k in weights)),
        tuple(kernel for policy in policies for kernel in policy.kernels),
        read_log(Path(log)) if log else None,
        [path.resolve() for path in _paths(captures)],
    )


def check_options(rules: Files | None = None, **reading: Any) -> None:
    """Raise InputError now for a bad policy or model, ahead of a long capture."""
    _options(_policies(rules), **reading)


def _policies(rules: Files | None) -> list[Policy]:
    return list({policy.file.resolve(): policy for policy in map(load_policy, _paths(rules))}.values())


def _read(
    traces: Files,
    policies: Sequence[Policy],
    keep: str = "",
    *,
    jobs: int | None = 1,
    cluster: str | None = None,
    progress: Progress = lambda message: None,
    **reading: Any,
) -> tuple[list[Run], list[str]]:
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be at least 1")
    options = replace(_options(policies, **reading), keep_launches=keep == "launches", keep_timeline=keep == "timeline")
    if not (files := find_traces(_paths(traces))):
        raise InputError("no trace given")
    results = reduce_files(files, options, jobs, cluster, progress)
    runs, failures = (
        [each for each in results if isinstance(each, Run)],
        [each for each in results if isinstance(each, str)],
    )
    if failures and (keep or not runs):
        raise InputError(failures[0] + f" (and {len(failures) - 1} more files)" * (len(failures) > 1))
    return runs, failures


def audit(traces: Files, rules: Files | None = None, *, tables: Files | None = None, **reading: Any) -> Audit:
    """Audit trace files or directories. With `rules=None` the shipped policies that fit apply; with `[]`, none.

    `reading` takes model, tp, weights, arch, log, captures, jobs, cluster and progress. Bad input raises InputError.
    """
    traces, rules = _paths(traces), None if rules is None else _paths(rules)
    policies = _policies(rules)
    runs, failures = _read(traces, policies, **reading)
    ranks = [rank for run in runs for rank in run.ranks]
    groups = [group for rank in ranks for group in rank.groups]

    def fits(policy: Policy) -> bool:
        return any(policy.scope.covers(group.rank.gpu, group.path) for group in groups)

    remarks = [_mismatch(policy, runs) for policy in policies if not fits(policy)]
    if rules is None:
        policies = [policy for policy in shipped() if policy.file.name != TABLES_POLICY and fits(policy)]
        if any(
            group.path.family.startswith(("cutlass", "aiter", "ggml", "tensile")) and not group.rank.gpu.arch
            for group in groups
        ):
            remarks.append("The trace does not name its GPU; pass --arch to apply the policies for one.")
    if tables and not any(TABLE_FACTS & rule.expect.names for policy in policies for rule in policy.rules):
        policies.append(load_policy(TABLES_POLICY))
    judgement = judge(policies, Peers(groups, {rank.rank: rank.kernel_ns for rank in ranks}), _paths(tables))
    suspects, small = find_suspects(groups, judgement.explained, sum(rank.kernel_ns for rank in ranks))
    result = Audit(runs, [policy.file.name for policy in policies], judgement, suspects, small, failures, remarks)
    result.has_weights = bool(reading.get("model") or reading.get("weights"))
    result.command = _command(traces, rules, _paths(tables), reading)
    return result


def _command(traces: list[Path], rules: list[Path] | None, tables: list[Path], reading: dict[str, Any]) -> str:
    """The command line that reads the same traces in the same way."""
    options: dict[str, Sequence] = {"rules": rules or (), "capture": _paths(reading.get("captures")), "tables": tables}
    options |= {name: [reading[name]] for name in ("model", "tp", "arch", "log") if reading.get(name) not in (None, 1)}
    options["weight"] = [f"{n}x{k}" for n, k in reading.get("weights", ())]
    words = [word for name, values in options.items() for value in values for word in (f"--{name}", str(value))]
    words += ["--no-rules"] * (rules == [])
    files = [f"./{each}" if str(each)[0] == "-" else str(each) for each in traces]
    return printable(shlex.join(["audit", *files, *words]))


def _mismatch(policy: Policy, runs: Sequence[Run]) -> str:
    gpus = {rank.rank.gpu for run in runs for rank in run.ranks}
    scope, name = policy.scope, policy.file.name
    if not gpus or any(scope.fits(gpu) for gpu in gpus):
        return f"{name} is for {' or '.join(scope.family + scope.dtype) or 'GEMM'} kernels, and the trace has none."
    ran_on = (
        ", ".join(sorted(map(str, gpus)))
        if all(gpu.arch for gpu in gpus)
        else "a GPU that it does not name; pass --arch"
    )
    return f"{name} is for {' or '.join(scope.arch + scope.gpu)}, but the trace ran on {ran_on}."


def launches(traces: Files, rules: Files | None = None, **reading: Any) -> pd.DataFrame:
    """One row for each GEMM launch. `rules` matter only where they name kernels."""
    runs, _ = _read(traces, _policies(rules), "launches", **reading)
    result = Audit(runs, [], Judgement())
    frame = result.launch_frame()
    frame.attrs["notes"] = result.notes
    return frame


def diff(before: File, after: File, rules: Files | None = None, **reading: Any) -> Diff:
    """Where the gap between two runs went. Each is a trace, or a directory with one for each rank."""
    policies = _policies(rules)
    ours, theirs = (_read(side, policies, "timeline", **reading)[0] for side in (before, after))
    return compare(str(before), ours, str(after), theirs)


def replay_findings(
    result: Audit,
    only: str | None = None,
    device: str = "cuda",
    engine: str = "auto",
    vllm_library: File | None = None,
    progress: Progress = lambda message: None,
) -> replay.Evidence:
    """Time an audit's findings on both paths, or the one finding or suspect named by `only`."""
    plan = replay.from_result(result.to_dict(), "the audit", only)
    return replay.run(plan, device, engine, vllm_library, progress)


def list_rules(rules: Files | None = None) -> pd.DataFrame:
    """One row for each rule of these policies, or of the shipped ones."""
    policies = shipped() if rules is None else _policies(rules)
    rows = [
        (policy.file.name, rule.id, rule.severity, " ".join(policy.scope.arch) or "any")
        for policy in policies
        for rule in policy.rules
    ]
    return pd.DataFrame(rows, columns=["policy", "rule", "severity", "arch"])


def scrub(trace: File, copy: File, captures: Files | None = None) -> None:
    """Write a copy that audits the same and holds nothing else. A name that ends in .xz or .gz is compressed."""
    first, *others = find_traces(_paths(trace))
    if others:
        raise InputError(f"{trace}: holds {len(others) + 1} traces; scrub them one at a time")
    check_output(Path(copy), [first])
    write_trace(read_trace(first, _paths(captures)), Path(copy))
