"""The audit, and its list of launches."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from auditor.api.reading import Files, as_paths, load_policies, read_runs
from auditor.errors import printable
from auditor.policy.facts import TABLE_FACTS, Peers
from auditor.policy.judge import Judgement, judge
from auditor.policy.loading import TABLES_POLICY, Policy, load_policy, shipped
from auditor.results.audit import Audit
from auditor.shapes.reduced import Run
from auditor.suspects import find_suspects


def audit(traces: Files, rules: Files | None = None, *, tables: Files | None = None, **reading: Any) -> Audit:
    """Audit trace files or directories. With `rules=None` the shipped policies that fit apply; with `[]`, none.

    `reading` takes model, tp, weights, arch, log, captures, jobs, cluster and progress. Bad input raises InputError.
    """
    traces, rules = as_paths(traces), None if rules is None else as_paths(rules)
    policies = load_policies(rules)
    runs, failures = read_runs(traces, policies, **reading)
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
    judgement = judge(policies, Peers(groups, {rank.rank: rank.kernel_ns for rank in ranks}), as_paths(tables))
    suspects, small = find_suspects(groups, judgement.explained, sum(rank.kernel_ns for rank in ranks))
    result = Audit(runs, [policy.file.name for policy in policies], judgement, suspects, small, failures, remarks)
    result.has_weights = bool(reading.get("model") or reading.get("weights"))
    result.command = _command(traces, rules, as_paths(tables), reading)
    return result


def _command(traces: list[Path], rules: list[Path] | None, tables: list[Path], reading: dict[str, Any]) -> str:
    """The command line that reads the same traces in the same way."""
    options: dict[str, Sequence] = {
        "rules": rules or (),
        "capture": as_paths(reading.get("captures")),
        "tables": tables,
    }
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
    runs, _ = read_runs(traces, load_policies(rules), "launches", **reading)
    result = Audit(runs, [], Judgement())
    frame = result.launch_frame()
    frame.attrs["notes"] = result.notes
    return frame
