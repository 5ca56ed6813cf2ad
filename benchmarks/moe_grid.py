"""The race's search against the grid of vLLM's benchmark_moe.py, for 8 experts of 3584 by 4096 in BF16.

TRITON_CACHE_DIR=$(mktemp -d) python benchmarks/moe_grid.py

That script compiles and times its 1,920 settings one after another, which takes a long time. So this finds the
grid's best in two stages, in parallel: every setting that fits an H100 with GROUP_SIZE_M = 1, and then the other group
sizes of each batch size's best few. The script's time is extrapolated from compiling a sample in one process.
"""

import itertools
import math
import random
import time
from contextlib import suppress

from auditor.libraries.engine_search import GROUP_M, STAGES, TILE_K, TILE_M, TILE_N, WARPS
from auditor.libraries.engines import Setup
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.group import Group, Rank
from auditor.model.numbers import BF16
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.replay import racing
from auditor.replay.legs import plan_course
from auditor.replay.roster import ENGINES
from auditor.replay.track import Track
from auditor.replay.worker import Failed

BATCH_SIZES, EXPERTS, TOP_K = (16, 256, 2048), 8, 2
BEST_FEW, SAMPLED = 12, 8
ENGINE = ENGINES["triton-moe"]
GRID = [dict(zip(ENGINE.axes, values, strict=True)) for values in itertools.product(*ENGINE.axes.values())]


def course_for(gpu):
    """Constructed groups, which only give the race its shapes."""
    groups = []
    for tokens, (n, k) in itertools.product(BATCH_SIZES, ((7168, 4096), (4096, 3584))):
        shape = Shape.of("given", m=tokens * TOP_K, n=n, k=k)
        gemm = Gemm(shape, Operand(BF16), grouped=True, experts=EXPERTS, top_k=TOP_K)
        path, launch = Path(ENGINE.name, "fused_moe_kernel"), Signature("fused_moe_kernel")
        groups.append(Group(Rank("", 0, 0, gpu), launch, path, gemm, launches=1, time_ns=200_000))
    return plan_course(groups, [ENGINE])


def fits(size):
    """In shared memory with one stage to spare, and with no more accumulators than a thread has registers."""
    stage_bytes = 2 * (size[TILE_M] + size[TILE_N]) * size[TILE_K]
    return stage_bytes * (size[STAGES] - 1) <= 227 << 10 and size[TILE_M] * size[TILE_N] < 256 * 32 * size[WARPS]


def screened(track, problems, all_settings):
    """For each problem, the time of each setting that runs."""
    candidates = [ENGINE.tuned(each) for each in all_settings]
    track.compile(itertools.product(problems, candidates), lambda message: None)
    times_ns = {problem: {} for problem in problems}
    for problem, candidate in itertools.product(problems, candidates):
        with suppress(Failed):
            times_ns[problem][candidate] = min(track.times(problem, [candidate], 2)[0].total_ns)
    return times_ns


def best_few(times_ns):
    return sorted(times_ns, key=times_ns.get)[:BEST_FEW]


if __name__ == "__main__":
    began = time.perf_counter()
    with Track("cuda") as track:
        course = course_for(track.machine.gpu)
        race = racing.Marshal(course, racing.Entrants([ENGINE], active_experts=EXPERTS), track, lambda _: None).run()
        search_s = time.perf_counter() - began
        print(f"search: {search_s:.0f} s, {[len(row.entries) for row in race.rows]} settings", flush=True)
        problems = [leg.problem for leg in course.legs]
        began = time.perf_counter()
        for settings in random.Random(0).sample([each for each in GRID if fits(each) and each[GROUP_M] > 1], SAMPLED):
            with suppress(Failed):
                track.check(problems[0], ENGINE.tuned(settings))
        grid_s = (time.perf_counter() - began) / SAMPLED * sum(map(fits, GRID))
        print(
            f"compiling the {sum(map(fits, GRID))} settings that fit in one process: about {grid_s:.0f} s", flush=True
        )
        first = screened(track, problems, [each for each in GRID if fits(each) and each[GROUP_M] == 1])
        for problem, row in zip(problems, race.rows, strict=True):
            regrouped = [
                each.settings | {GROUP_M: size} for each in best_few(first[problem]) for size in ENGINE.axes[GROUP_M]
            ]
            finalists = best_few(screened(track, [problem], regrouped)[problem])
            found = ENGINE.tuned(next(entry.settings for entry in row.entries if entry.name == row.winner))
            shipped = track.candidates(ENGINE.name, Setup(), problem)[0]
            ours, theirs, *rest = (each.median_ns for each in track.times(problem, [found, shipped, *finalists], 24))
            best = finalists[rest.index(min(rest))]
            print(
                f"{problem.tokens} tokens: search {found.label} {ours / 1e3:.1f} us, grid {best.label} "
                f"{min(rest) / 1e3:.1f} us ({ours / min(rest) - 1:+.1%}), shipped {theirs / 1e3:.1f} us",
                flush=True,
            )
        print(f"the search took 1/{math.floor(grid_s / search_s)} of the grid's compile time")
