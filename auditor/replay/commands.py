"""Commands that repeat a replay: with this tool on any machine, and with a library's own benchmark."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from auditor.model.path import Path
from auditor.policy.loading import Policy
from auditor.replay.choices import Choice
from auditor.replay.plan import Job
from auditor.replay.problem import Problem

_OPERANDS = ("label", "dtype", "out_dtype", "scaling", "layout", "math", "grouped")


def _spelled(choice: Choice, policies: Sequence[Policy]) -> str:
    """As `--paths` takes it: by name where that means the same path here, and else by its settings."""
    if not choice.path:
        return choice.name
    fields = {key: value for key, value in choice.path.known().items() if key not in _OPERANDS}
    policy = next((policy for policy in policies if choice.name in policy.paths), None)
    if policy and choice.path.family in policy.scope.family:
        named = policy.paths[choice.name]
        if all(fields.get(key) == value for key, value in named.items()):
            return choice.name
    return "+".join(f"{key}={str(value).lower()}" for key, value in fields.items() if value is not False)


def reproducing(jobs: Sequence[Job], policies: Sequence[Policy], options: Sequence[str]) -> str:
    """Commands that need neither the trace nor the saved audit."""
    shapes = defaultdict(list)
    for job in jobs:
        problem = job.problem
        words = ["--paths", f"{_spelled(job.a, policies)},{_spelled(job.b, policies)}", "--dtype", problem.operands]
        words += ["--layout", problem.layout] * (problem.layout != "tn") + ["--batch", str(problem.batch)] * (
            problem.batch > 1
        )
        for option, choice in (("--env-a", job.a), ("--env-b", job.b)):
            words += [word for name, value in choice.environment for word in (option, f"{name}={value}")]
        shapes[shlex.join(["audit", "replay", *words, *options])].append(f"--shape {problem.m}x{problem.n}x{problem.k}")
    return "\n".join(
        " \\\n  ".join([command, *(" ".join(each[first : first + 3]) for first in range(0, len(each), 3))])
        for command, each in shapes.items()
    )


def library_command(problem: Problem, path: Path | None) -> str:
    """How to time the real kernel, where the library has a benchmark of its own. BLAS calls N `m`, and M `n`."""
    family, (m, n, k) = path.family if path else "", (problem.m, problem.n, problem.k)
    if family == "tensile" and problem.dtype in ("bf16", "fp16", "fp32"):
        kind = f"{problem.dtype.replace('fp', 'f')}_r"
        a, b = problem.layout.upper()[0], problem.layout.upper()[1]
        types = " ".join(f"--{operand}_type {kind}" for operand in "abcd")
        return (
            f"hipblaslt-bench -m {n} -n {m} -k {k} --transA {a} --transB {b} "
            f"--batch_count {problem.batch} {types} --compute_type f32_r --algo_method all --print_kernel_info"
        )
    if family.startswith("ggml"):
        return (
            f"test-backend-ops perf -o MUL_MAT -p {shlex.quote(f'type_a={problem.dtype},type_b=f32,m={n},n={m},k={k}')}"
        )
    return ""
