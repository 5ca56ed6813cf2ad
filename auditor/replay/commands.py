"""Commands that repeat a replay on any machine, with neither the trace nor the saved audit."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from auditor.policy.names import PATH_FIELDS
from auditor.policy.rules import Policy
from auditor.replay.choices import Choice
from auditor.replay.plan import Job

SHAPES_A_LINE = 3


def _spelled(choice: Choice, policies: Sequence[Policy]) -> str:
    """As `--paths` takes it: by name where that means the same path here, and else by its settings."""
    if not choice.path:
        return choice.name
    fields = {key: value for key, value in choice.path.known().items() if key in PATH_FIELDS}
    policy = next((policy for policy in policies if choice.name in policy.patterns), None)
    if policy and choice.path.family in policy.scope.family:
        named = policy.patterns[choice.name].path.known()
        if all(fields.get(key) == value for key, value in named.items() if key in PATH_FIELDS and value != ""):
            return choice.name
    return "+".join(f"{key}={str(value).lower()}" for key, value in fields.items())


def _options(job: Job, policies: Sequence[Policy]) -> list[str]:
    problem = job.problem
    words = ["--paths", f"{_spelled(job.a, policies)},{_spelled(job.b, policies)}", "--dtype", problem.operands]
    if problem.layout != "tn":
        words += ["--layout", problem.layout]
    if problem.batch > 1:
        words += ["--batch", str(problem.batch)]
    for side, choice in (("a", job.a), ("b", job.b)):
        for name, value in choice.setup.environment:
            words += [f"--env-{side}", f"{name}={value}"]
        if choice.setup.build:
            words += [f"--build-{side}", str(choice.setup.build)]
    return words


def reproducing(jobs: Sequence[Job], policies: Sequence[Policy], options: Sequence[str]) -> str:
    shapes = defaultdict(list)
    for job in jobs:
        shapes[shlex.join(["audit", "replay", *_options(job, policies), *options])].append(f"--shape {job.problem}")
    commands = []
    for command, each in shapes.items():
        lines = (" ".join(each[first : first + SHAPES_A_LINE]) for first in range(0, len(each), SHAPES_A_LINE))
        commands.append(" \\\n  ".join([command, *lines]))
    return "\n".join(commands)
