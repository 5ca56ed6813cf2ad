"""What the GPU benchmarks share: their shapes, and both of vLLM's SM90 paths as real kernels or as twins."""

import random
import sys
from pathlib import Path

from auditor import replay
from auditor.replay import timer
from auditor.replay.problem import Problem
from auditor.replay.sides import Bench, Side

WEIGHTS = [(7168, 5120), (5120, 5120), (34816, 5120), (5120, 17408)]
SIZES = [1, 7, 15, 31, 47, 63, 79, 95, 127, 191, 255, 511, 1023, 2049, 4097, 8193]
TUNED = [(m, n, k) for n, k in WEIGHTS for m in SIZES]


def unseen(count, seed):
    """Shapes from other models, with M spread evenly over its logarithm."""
    weights = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (10240, 8192), (8192, 28672), (7168, 2048)]
    weights += [(24576, 1536), (4608, 3584), (3584, 18944), (12288, 2048), (2048, 6144)]
    rng = random.Random(seed)
    return [(int(8192 ** rng.uniform(0.1, 1)) | 1, *rng.choice(weights)) for _ in range(count)]


def bench():
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} _C_stable_libtorch.abi3.so")
    return Bench.here("cuda", Path(sys.argv[1]))


def sides(shape, is_native):
    """swap-ab and default, on the same operands."""
    problem = Problem(*shape, "fp8", "block")
    return [Side(each, bench(), problem, is_native) for each in replay.choose_paths(["swap-ab", "default"])]


def ratio(a, b):
    return timer.measure(timer.interleaved(a.placements(b)))
