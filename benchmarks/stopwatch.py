"""The timer's false alarms, its power, and its cost beside do_bench: `python benchmarks/stopwatch.py VLLM_LIBRARY`."""

import time
from functools import partial
from itertools import repeat

import numpy as np
import torch
from gpu import TUNED, bench, ratio, sides
from triton.testing import do_bench

from auditor.replay import timer

TRIALS_EACH, ROUNDS, PLANTED_TRIALS = 4, 3, 20


def by_do_bench(a, b):
    return do_bench(a.bound.launch, return_mode="median") / do_bench(b.bound.launch, return_mode="median")


def sweep():
    methods = {"auditor": lambda a, b: ratio(a, b).speedup, "do_bench": by_do_bench}
    wall_s, spreads, verdicts = dict.fromkeys(methods, 0.0), {name: [] for name in methods}, []
    for index, shape in enumerate(TUNED):
        pair, found = sides(shape, True), {name: [] for name in methods}
        for _ in range(ROUNDS):
            for name, method in methods.items():
                began = time.perf_counter()
                found[name].append(method(*pair))
                wall_s[name] += (time.perf_counter() - began) / ROUNDS
        for name, ratios in found.items():
            spreads[name].append(max(ratios) / min(ratios) - 1)
        if index % 2:  # one path against itself, as two sides
            again = sides(shape, True)
            verdicts += [ratio(pair[trial % 2], again[trial % 2]).verdict for trial in range(TRIALS_EACH)]
    for name in methods:
        middle, high = np.percentile(spreads[name], [50, 90])
        print(f"{name}: {wall_s[name]:.1f} s a sweep; spread of runs: median {middle:.2%}, 90th percentile {high:.2%}")
    print(f"wall time ratio: {wall_s['auditor'] / wall_s['do_bench']:.2f}")
    print(f"a path against itself: {len(verdicts) - verdicts.count('undecided')} verdicts in {len(verdicts)} trials")


def planted():
    """A GEMM on 103 blocks of K and on 100, and a kernel that spins for 3% more cycles."""
    plants = {
        "3% more K": [sides((2048, 7168, 128 * blocks), True)[1].bound.launch for blocks in (103, 100)],
        "3% more cycles": [partial(torch.cuda._sleep, 2000 * share) for share in (103, 100)],
    }
    for name, pair in plants.items():
        results = [timer.measure(timer.interleaved(repeat(pair))) for _ in range(PLANTED_TRIALS)]
        found, speedup = sum(r.verdict == "faster" for r in results), np.median([r.speedup for r in results])
        print(f"{name}: found in {found} of {len(results)} trials, as {speedup:.3f}x")


if __name__ == "__main__":
    print(bench().gpu)
    sweep()
    planted()
