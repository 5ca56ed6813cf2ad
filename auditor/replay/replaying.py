"""A replay from its plan to its evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path as File

from auditor.errors import InputError
from auditor.libraries.engines import Setup
from auditor.policy.loading import TABLES_POLICY, load_policy, shipped
from auditor.policy.rules import Policy
from auditor.replay import runner
from auditor.replay.choices import Choice, check_build, parse_choice
from auditor.replay.commands import reproducing
from auditor.replay.evidence import Evidence
from auditor.replay.plan import Plan
from auditor.replay.track import Progress, Track

FALLBACK_ARCH = "sm90"  # whose policy gives names their meaning where this GPU has none


def _policies_for(arch: str) -> list[Policy]:
    """The shipped policies, those for this GPU first."""
    policies = (policy for policy in shipped() if policy.file.name != TABLES_POLICY)
    return sorted(policies, key=lambda policy: (arch not in policy.scope.arch, FALLBACK_ARCH not in policy.scope.arch))


def choose_paths(
    names: Sequence[str] = (),
    rules: Iterable[str | File] = (),
    arch: str = "",
    setups: Sequence[Setup] = (Setup(), Setup()),
) -> tuple[Choice, Choice]:
    """Two paths by name. With no names, two from the first policy that names any: its first, and its default."""
    policies = [*map(load_policy, rules), *_policies_for(arch)]
    known = next(list(policy.patterns) for policy in policies if policy.patterns)
    names = names or ([known[0], "default"] if "default" in known else known[:2])
    if len(names) != 2:
        raise InputError("--paths takes two paths, as in swap-ab,default")
    for build in filter(None, (setup.build for setup in setups)):
        check_build(build)
    a, b = (
        replace(parse_choice(name.strip(), policies), setup=setup) for name, setup in zip(names, setups, strict=True)
    )
    return a, b


def run(
    plan: Plan,
    track: Track,
    engine: str = "auto",
    library: File | None = None,
    progress: Progress = lambda message: None,
) -> Evidence:
    """`engine` is auto (native where both paths are within reach), twin or native."""
    options = []
    if track.device == "cpu":
        options += ["--device", "cpu"]
    if engine != "auto":
        options += ["--engine", engine]
    if library:
        check_build(library)
        options += ["--vllm-library", library.name]
    evidence = runner.run(plan, track, engine, library, progress)
    evidence.command = plan.command or reproducing(plan.jobs, _policies_for(evidence.arch), options)
    return evidence
