"""Runs two paths on the same inputs, times them and compares their bits. Only running a plan imports torch."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path as File

from auditor.errors import InputError
from auditor.policy.loading import TABLES_POLICY, Policy, load_policy, shipped
from auditor.replay.choices import Choice, operands_for, parse_choice, with_operands
from auditor.replay.commands import reproducing
from auditor.replay.derive import derive_policy
from auditor.replay.evidence import Evidence
from auditor.replay.plan import Job, Plan, from_result, from_tables, read_result, swept
from auditor.replay.problem import Problem

__all__ = [
    "Evidence",
    "Plan",
    "choose_paths",
    "derive_policy",
    "from_result",
    "from_shapes",
    "from_tables",
    "read_result",
    "run",
    "swept",
]


def _require_extra(device: str) -> None:
    if not (find_spec("torch") and find_spec("triton")):
        raise InputError("replay needs torch and triton: install gemm-dispatch-auditor with its `replay` extra")
    if device == "cpu":
        if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
            raise InputError("--device cpu needs TRITON_INTERPRET=1 to be set before triton is imported")
        os.environ["TRITON_INTERPRET"] = "1"


def _policies_here(device: str) -> list[Policy]:
    """The shipped policies, those for this GPU first. Without a GPU, names mean what they do on SM90."""
    _require_extra(device)
    import torch

    from auditor.replay.sides import Bench

    arch = Bench.here(device).gpu.arch if device == "cuda" and torch.cuda.is_available() else "sm90"
    policies = (policy for policy in shipped() if policy.file.name != TABLES_POLICY)
    return sorted(policies, key=lambda policy: (arch not in policy.scope.arch, "sm90" not in policy.scope.arch))


def choose_paths(
    names: Sequence[str] = (),
    rules: Iterable[str | File] = (),
    environments: Sequence[Mapping[str, str]] = ({}, {}),
    device: str = "cuda",
) -> tuple[Choice, Choice]:
    """Two paths by name. With no names, the first and last of the first policy that names any."""
    policies = [*map(load_policy, rules), *_policies_here(device)]
    known = next(list(policy.paths) for policy in policies if policy.paths)
    names = names or ([known[0], "default"] if "default" in known else known[:2])
    if len(names) != 2:
        raise InputError("--paths takes two paths, as in swap-ab,default")
    a, b = (
        replace(parse_choice(name.strip(), policies), environment=tuple(environment.items()))
        for name, environment in zip(names, environments, strict=True)
    )
    return a, b


def from_shapes(
    shapes: Iterable[tuple[int, int, int]],
    a: Choice,
    b: Choice,
    dtype: str | None = None,
    layout: str | None = None,
    batch: int = 1,
) -> Plan:
    dtype = dtype or operands_for(a if a.path else b)
    layout = (layout or (a.path and a.path.layout) or "tn").lower()
    if layout not in ("tn", "nn", "nt", "tt"):
        raise InputError(f"--layout: {layout!r} is not one of tn, nn, nt and tt")
    return Plan([Job(with_operands(Problem(*shape, layout=layout, batch=batch), dtype), a, b) for shape in shapes])


def run(
    plan: Plan,
    device: str = "cuda",
    engine: str = "auto",
    vllm_library: str | os.PathLike[str] | None = None,
    progress: Callable[[str], object] = lambda message: None,
) -> Evidence:
    """`engine` is auto (native where both paths are within reach), twin or native."""
    _require_extra(device)
    from auditor.replay import runner

    library = File(vllm_library) if vllm_library else None
    evidence = runner.run(plan, str(device), str(engine), library, progress)
    options = ["--device", "cpu"] * (device == "cpu") + ["--engine", str(engine)] * (engine != "auto")
    options += ["--vllm-library", library.name] if library else []
    evidence.command = plan.command or reproducing(plan.jobs, _policies_here(device), options)
    return evidence
