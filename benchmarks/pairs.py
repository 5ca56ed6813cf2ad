"""Whether a replay on real kernels names the winner that a pair of captures shows, and by how much.

python benchmarks/pairs.py aiter OLD_TABLES NEW_TABLES
python benchmarks/pairs.py llamacpp RELEASED_BUILD Y64_BUILD
"""

import sys
from pathlib import Path

import pandas as pd

import auditor
from auditor.libraries.engines import Setup
from auditor.replay import plan, replaying
from auditor.replay.track import Track

TRACES = Path(__file__).parent.parent / "traces"
CLEAR_GAP = 1.1
MAX_MMVQ_ROWS = 8  # up to here llama.cpp takes a kernel that the two builds share
KEYS = ["m", "n", "k", "dtype"]


def observed_ns(name):
    """Each shape's median time in a capture, with its helpers."""
    truth = pd.read_csv(TRACES / f"truth/{name}.csv.xz")[["start_ns", *KEYS]]
    launches = auditor.launches(TRACES / f"{name}.sqlite.xz")[["start_ns", "duration_ns", "helper_ns", "m_min"]]
    both = truth.merge(launches, on="start_ns").replace({"dtype": {"fp8": "fp8-block"}})
    return both.assign(total_ns=both["duration_ns"] + both["helper_ns"]).groupby(KEYS)["total_ns"].median()


def aiter(old, new):
    ratios = observed_ns("aiter-before") / observed_ns("aiter-after")
    weights, sizes = sorted({key[1:3] for key in ratios.index}), sorted({key[0] for key in ratios.index})
    return ratios, plan.from_tables([old, new], "gfx950", weights, sizes)


def llamacpp(old, new):
    ratios = observed_ns("llamacpp-y128") / observed_ns("llamacpp-y64")
    ratios = ratios[ratios.index.get_level_values("m") > MAX_MMVQ_ROWS]
    a, b = replaying.choose_paths(["ggml", "ggml"], setups=(Setup(old), Setup(new)))
    return ratios, plan.Plan(
        [job for *shape, dtype in ratios.index for job in plan.from_shapes([shape], a, b, dtype).jobs]
    )


if __name__ == "__main__":
    ratios, planned = {"aiter": aiter, "llamacpp": llamacpp}[sys.argv[1]](*map(Path, sys.argv[2:]))
    with Track("cuda") as track:
        evidence = replaying.run(planned, track, "native")
    both = evidence.to_frame().join(ratios.rename("observed"), on=KEYS)
    print(both[[*KEYS, "a_ns", "b_ns", "observed", "speedup", "bit_identical", "error"]].to_string(), file=sys.stderr)
    clear = both[(both["observed"] > CLEAR_GAP) | (both["observed"] < 1 / CLEAR_GAP)]
    agreed = ((clear["observed"] - 1) * (clear["speedup"] - 1) > 0).sum()
    errors = (both["speedup"] / both["observed"] - 1).abs()
    print(f"{evidence.gpu}: the same winner on {agreed} of the {len(clear)} shapes where the captures differ by 10%")
    print(
        f"ratio error on {errors.count()} of {len(both)} shapes: median {errors.median():.1%}, worst {errors.max():.1%}"
    )
