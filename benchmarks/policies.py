"""Judging on constructed traces with many rules, weights and sizes: `python benchmarks/policies.py FOLDER [OTHER]`.

FOLDER keeps the inputs. OTHER is a checkout of another release, which is timed beside this one. Each figure is the
CPU time and the peak memory of a whole process, whose count of flagged launches is checked.
"""

import json
import sys
from pathlib import Path

import yaml
from postmortem import ROOT, measure

sys.path.append(str(ROOT / "traces"))

from construct import Launch, gpu, sized, sm120_gemm, write

SMALL_M = 64
WEIGHTS_A_STEP = 4
THROUGH_PYTHON = "import auditor, sys; print(auditor.audit(*sys.argv[1:]).findings['launches'].sum())"


def problems(weights, sizes):
    """Each step has another M, and multiplies some of the weights in turn."""
    for m in range(1, sizes + 1):
        for turn in range(WEIGHTS_A_STEP):
            weight = (m * WEIGHTS_A_STEP + turn) % weights
            yield m, 1024 + 128 * weight, 2048 + 128 * (weight % 7)


def many_rules(folder, rules, sizes):
    """The trace, the policy, and how many launches it flags, summed over its rules."""
    shapes = [(m, n, k, m <= SMALL_M or m % 4 != 0) for m, n, k in problems(4, sizes)]
    trace = folder / f"m-{sizes}.sqlite"
    if not trace.exists():
        write(trace, (sized(sm120_gemm(*shape), *shape[:3]) for shape in shapes), gpu("sm120", 188))
    # The first rule flags most of the trace. Each other one reads M, N and K of every launch, and flags one M.
    listed = [{"id": "large-m", "when": f"m > {SMALL_M}", "expect": "not swap_ab", "instead": "default"}]
    listed += [
        {"id": f"m-{m}", "when": f"m >= {m} and n % 128 == 0", "expect": f"not swap_ab or m * k > {m} * k"}
        for m in range(1, rules)
    ]
    flagged = sum((m > SMALL_M) + (m < rules) for m, _, _, swapped in shapes if swapped)
    return trace, save_policy(folder / f"rules-{rules}.yaml", listed), flagged


def many_weights(folder, weights, sizes):
    """Each weight has a kernel of its own. The rule names no other path, so any that passed may be an example."""
    shapes = list(problems(weights, sizes))
    trace = folder / f"weights-{weights}-m-{sizes}.sqlite"
    if not trace.exists():
        launches = (
            Launch(f"nvjet_tst_128x{n // 16}_64x4_2x1_v_bz_TNT", us=5 + 2 * m * n * k / 5e8) for m, n, k in shapes
        )
        write(trace, (sized(launch, *shape) for launch, shape in zip(launches, shapes, strict=True)), gpu("sm90"))
    listed = [{"id": "aligned-m", "expect": "m % 3 != 0"}]
    return trace, save_policy(folder / "aligned-m.yaml", listed), sum(m % 3 == 0 for m, _, _ in shapes)


def save_policy(path, rules):
    path.write_text(yaml.safe_dump({"version": 1, "rules": rules}))
    return path


def figures(checkout, arguments, count, expected):
    cpu_s, memory_mb = measure([sys.executable, *arguments], checkout, lambda out: count(out) == expected)
    return f"{cpu_s:6.1f} s {memory_mb:6.0f} MB"


def in_json(printed):
    return sum(finding["launches"] for finding in json.loads(printed)["findings"])


CASES = {
    "500 rules at 500 M": (many_rules, 500, 500),
    "500 rules at 2,000 M": (many_rules, 500, 2000),
    "2,000 rules at 2,000 M": (many_rules, 2000, 2000),
    "200 weights at 2,000 M": (many_weights, 200, 2000),
    "200 weights at 8,000 M": (many_weights, 200, 8000),
}
COMPARED = ("500 rules at 500 M", "200 weights at 8,000 M")  # the rest show how this release grows

if __name__ == "__main__":
    folder, *others = (Path(argument).resolve() for argument in sys.argv[1:])
    folder.mkdir(exist_ok=True)
    for name, (make, *sizes) in CASES.items():
        trace, policy, flagged = make(folder, *sizes)
        for checkout in (ROOT, *others) if name in COMPARED else (ROOT,):
            command = ["-m", "auditor", trace, "--rules", policy, "--format", "json"]
            by_command = figures(checkout, command, in_json, flagged)
            by_python = figures(checkout, ["-c", THROUGH_PYTHON, trace, policy], int, flagged)
            print(f"{name:24} {checkout.name:12} command {by_command}   Python {by_python}", flush=True)
