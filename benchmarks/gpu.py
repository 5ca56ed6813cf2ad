"""What the timer's and the twins' benchmarks share: shapes, and vLLM's two SM90 paths as real kernels or as twins."""

import random
import sys
from pathlib import Path

from auditor.replay import plan, replaying

WEIGHTS = [(7168, 5120), (5120, 5120), (34816, 5120), (5120, 17408)]
SIZES = [1, 7, 15, 31, 47, 63, 79, 95, 127, 191, 255, 511, 1023, 2049, 4097, 8193]
TUNED = [(m, n, k) for n, k in WEIGHTS for m in SIZES]
LIBRARY = Path(sys.argv[1]) if sys.argv[1:] else None  # by default, the installed vLLM's


def unseen(count, seed):
    """Shapes from other models, with M spread evenly over its logarithm."""
    weights = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (10240, 8192), (8192, 28672), (7168, 2048)]
    weights += [(24576, 1536), (4608, 3584), (3584, 18944), (12288, 2048), (2048, 6144)]
    rng = random.Random(seed)
    return [(int(8192 ** rng.uniform(0.1, 1)) | 1, *rng.choice(weights)) for _ in range(count)]


def replayed(track, shapes, paths=("swap-ab", "default"), engine="native"):
    planned = plan.from_shapes(shapes, *replaying.choose_paths(paths))
    return replaying.run(planned, track, engine, LIBRARY).rows
