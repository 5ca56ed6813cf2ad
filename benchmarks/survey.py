"""Times the rates, headroom and suspects of constructed runs of many groups: `python benchmarks/survey.py`."""

import time

from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.numbers import BF16
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Place, Site, Step
from auditor.policy.judgement import Judgement
from auditor.shapes.reduced import RankRun
from auditor.suspects import survey
from auditor.suspects.contrasts import disagreements

H100 = Gpu.of("NVIDIA H100 80GB HBM3", "sm90", 132)
PATHS = [Path("cublas-nvjet", f"{rows}x128", math="tensor", tile_m=rows, tile_n=128) for rows in (16, 64, 128, 256)]
LAUNCH, OPERAND = Signature("nvjet", (132, 1, 1)), Operand(BF16)


def rank_run(process, weights, sizes):
    """Every weight at every M, on paths that vary with M and rank. The first path is slow."""
    run = RankRun(Rank("constructed", process, 0, H100), 0, 0, 0, 0)
    for index in range(weights):
        n, k, site = 1024 + 128 * index, 4096, Site(f"site-{index}", Place.OTHER, index)
        for m in range(1, sizes + 1):
            choice = (m // 50 + process) % len(PATHS)
            time_ns = round((4000 + n * k * max(m, 270) / 4e5) * (1 if choice else 2))
            gemm = Gemm(Shape.of("constructed", m=m, n=n, k=k), OPERAND, OPERAND, batch=1)
            run.groups.append(Group(run.rank, LAUNCH, PATHS[choice], gemm, site, Step(m), launches=1, time_ns=time_ns))
    return run


if __name__ == "__main__":
    for ranks, weights, sizes in ((1, 5, 200), (1, 20, 1000), (1, 20, 8000), (64, 5, 500)):
        runs = [rank_run(process, weights, sizes) for process in range(ranks)]
        groups = [group for run in runs for group in run.groups]
        assert all(group.shape.exact for group in groups)  # as shape inference leaves them, with their hulls cached
        start_s = time.process_time()
        survey(runs, Judgement())
        disagreements(groups)
        spent_s = time.process_time() - start_s
        each_us = spent_s / len(groups) * 1e6
        print(f"{ranks} ranks, {weights} weights, {sizes} M: {spent_s:.2f} s, {each_us:.0f} us a group")
