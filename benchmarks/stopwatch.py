"""The timer's false alarms, its power, and its cost beside do_bench: `python benchmarks/stopwatch.py VLLM_LIBRARY`."""

import time

import numpy as np
from gpu import TUNED, bench, launches, ratio
from triton.testing import do_bench

TRIALS_EACH, ROUNDS, PLANTED_TRIALS = 4, 3, 20


def by_do_bench(a, b):
    return do_bench(a, return_mode="median") / do_bench(b, return_mode="median")


def sweep():
    methods = {"auditor": lambda a, b: ratio(a, b).speedup, "do_bench": by_do_bench}
    wall_s, spreads, verdicts = dict.fromkeys(methods, 0.0), {name: [] for name in methods}, []
    for index, shape in enumerate(TUNED):
        pair, found = launches(shape, True), {name: [] for name in methods}
        for _ in range(ROUNDS):
            for name, method in methods.items():
                began = time.perf_counter()
                found[name].append(method(*pair))
                wall_s[name] += (time.perf_counter() - began) / ROUNDS
        for name, ratios in found.items():
            spreads[name].append(max(ratios) / min(ratios) - 1)
        if index % 2:  # one path against itself, each side with an output of its own
            again = launches(shape, True)
            verdicts += [ratio(pair[trial % 2], again[trial % 2]).verdict for trial in range(TRIALS_EACH)]
    for name in methods:
        middle, high = np.percentile(spreads[name], [50, 90])
        print(f"{name}: {wall_s[name]:.1f} s a sweep; spread of runs: median {middle:.2%}, 90th percentile {high:.2%}")
    print(f"wall time ratio: {wall_s['auditor'] / wall_s['do_bench']:.2f}")
    print(f"a path against itself: {len(verdicts) - verdicts.count('undecided')} verdicts in {len(verdicts)} trials")


def planted():
    """The same kernel on 103 blocks of K and on 100."""
    for m, n in ((16, 34816), (2048, 7168)):
        longer, shorter = (launches((m, n, 128 * blocks), True)[1] for blocks in (103, 100))
        results = [ratio(longer, shorter) for _ in range(PLANTED_TRIALS)]
        found = sum(each.verdict == "faster" for each in results)
        speedup = np.median([each.speedup for each in results])
        print(f"3% more K at M = {m}: found in {found} of {len(results)}, as {speedup:.3f}x")


if __name__ == "__main__":
    print(bench().gpu)
    sweep()
    planted()
