"""CPU time and size of each output format on constructed audits: `python benchmarks/reports.py [CASE...]`."""

import gc
import sys
import time

import numpy as np

import auditor
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.numbers import BF16
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Phase, Place, Site, Step
from auditor.policy.judgement import Judgement
from auditor.results.audit import Audit
from auditor.results.request import Request
from auditor.shapes.reduced import RankRun, Run, Steps
from auditor.suspects import survey

GPU = Gpu.of("NVIDIA H100 80GB HBM3", "sm90", 132)
PATHS = [Path("custom", f"tile-{2**power}") for power in range(14)]
CASES = {  # ranks, weights, sizes of M, steps
    "small": (1, 5, 100, 100),
    "groups": (1, 200, 8000, 70_000),
    "ranks": (64, 5, 500, 70_000),
}


def constructed_rank(number, weights, sizes, steps):
    """Every weight at every M, at 600 TFLOP/s and 2,500 GB/s."""
    rank = Rank(f"rank{number}.sqlite", 0, 0, GPU)
    kinds = [Step(m, Phase.DECODE if m <= 64 else Phase.PREFILL) for m in range(1, sizes + 1)]
    groups, step_ns = [], np.zeros(sizes, np.int64)
    for weight in range(weights):
        site, n, k = Site(f"other-{weight}", Place.OTHER, weight), 1024 + 128 * weight, 4096
        for m, kind in enumerate(kinds, 1):
            gemm = Gemm(Shape.of("operator", m=m, n=n, k=k), Operand(BF16), Operand(BF16), BF16, batch=1)
            time_ns = round(4000 + max(2 * m * n * k / 600e3, 2 * n * k / 2500))
            groups.append(Group(rank, Signature("gemm"), PATHS[m.bit_length()], gemm, site, kind))
            groups[-1].launches, groups[-1].time_ns = 1, time_ns
            step_ns[m - 1] += time_ns
    kind = np.random.default_rng(number).integers(sizes, size=steps)
    gemm_ns = step_ns[kind] * sizes // steps // 2
    end_ns = np.cumsum(2 * gemm_ns)
    timeline = Steps(kinds, kind, end_ns - 2 * gemm_ns, end_ns, 2 * gemm_ns, gemm_ns)
    return RankRun(rank, len(groups), int(step_ns.sum()), 0, 0, groups, steps=timeline)


def constructed_audit(ranks, weights, sizes, steps):
    each = [constructed_rank(number, weights, sizes, steps) for number in range(ranks)]
    runs = [Run(rank.rank.file, "constructed", [rank], [], []) for rank in each]
    return Audit(Request(), runs, [], Judgement(), survey(each, Judgement()))


if __name__ == "__main__":
    gc.set_threshold(500_000)  # as the command line does
    for case in sys.argv[1:] or CASES:
        audit = constructed_audit(*CASES[case])
        for format in ("table", "md", "csv", "json", "html"):
            fresh = Audit(audit.request, audit.runs, [], audit.judgement, audit.survey)
            began = time.process_time()
            size = len(auditor.render(fresh, format))
            spent_s = time.process_time() - began
            print(
                f"{case:7} {len(audit.all_groups):9,} groups {format:6} {spent_s:6.2f} s {size:13,} bytes", flush=True
            )
