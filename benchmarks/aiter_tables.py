"""Whether replaying two sets of aiter's tables names the winner that captures of aiter's own kernel show.

python benchmarks/aiter_tables.py OLD_TABLES NEW_TABLES BEFORE_TRACE AFTER_TRACE TRUTH_CSV
"""

import sys
from pathlib import Path

import pandas as pd

import auditor
from auditor import replay

CLEAR_GAP = 1.2

if __name__ == "__main__":
    old, new, before, after, truth = map(Path, sys.argv[1:])
    shapes = pd.read_csv(truth).sort_values("start_ns", ignore_index=True)[["m", "n", "k"]]
    for name, trace in (("before_ns", before), ("after_ns", after)):
        shapes[name] = auditor.launches(trace).eval("duration_ns + helper_ns")
    observed = shapes.groupby(["m", "n", "k"]).median().eval("before_ns / after_ns").rename("observed")
    weights = sorted({shape[1:] for shape in observed.index})
    evidence = replay.run(replay.from_tables([old, new], "gfx950", weights, sorted(set(shapes["m"]))))
    both = evidence.to_frame().join(observed, on=["m", "n", "k"])
    print(both[["m", "n", "k", "observed", "speedup", "error"]].to_string(), file=sys.stderr)
    clear = both[(both["observed"] > CLEAR_GAP) | (both["observed"] < 1 / CLEAR_GAP)]
    agreed = ((clear["observed"] - 1) * (clear["speedup"] - 1) > 0).sum()
    print(
        f"{evidence.gpu}: the same winner on {agreed} of the {len(clear)} shapes where the captures differ by over 20%"
    )
