"""The timer's false alarms and its power, on vLLM's kernels: `python benchmarks/stopwatch.py [LIBRARY]`."""

import time

import numpy as np
from gpu import LIBRARY, TUNED, replayed

from auditor.kernels.problem import Problem
from auditor.libraries.engines import Candidate, Setup
from auditor.replay.statistics import MIN_PAIRS, measure
from auditor.replay.track import Track

PLANTED_TRIALS = 20


def against_itself(track):
    began = time.perf_counter()
    rows = replayed(track, TUNED, ("default", "default"))
    verdicts = sum(row.verdict != "undecided" for row in rows)
    print(f"a path against itself: {verdicts} verdicts on {len(rows)} shapes, in {time.perf_counter() - began:.0f} s")


def planted(track):
    """One path on 103 blocks of K and on 100."""
    kernel = [Candidate("cutlass", stock=True, setup=Setup(LIBRARY))]
    problems = [Problem(2048, 7168, 128 * blocks, "fp8", "block") for blocks in (103, 100)]

    def sample():
        return np.array([track.times(problem, kernel, 2 * MIN_PAIRS)[0].total_ns for problem in problems]).T

    results = [measure(sample) for _ in range(PLANTED_TRIALS)]
    found, speedup = sum(each.verdict == "faster" for each in results), np.median([each.speedup for each in results])
    print(f"3% more K: found in {found} of {len(results)} trials, as {speedup:.3f}x")


if __name__ == "__main__":
    with Track("cuda") as track:
        print(track.machine.gpu)
        against_itself(track)
        planted(track)
