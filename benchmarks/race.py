"""Races the captures of the real vLLM engine on an H100: `python benchmarks/race.py FOLDER [CAPTURE...]`.

Each race runs as a whole process. One that compiles runs twice: with the caches as they are, and again.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

CAPTURES = Path(__file__).parent.parent / "traces/vllm"
COMPILES = {"w4-marlin": False, "dense-bf16": False, "dense-fp8-cutlass": True, "moe-fp8-grouped": True}
# The engine of each capture's partner, and the time by which that capture's main kernels were faster.
REAL_SAVINGS_NS = {
    "w4-marlin": ("machete", 221_413_695 - 126_742_167),
    "dense-fp8-cutlass": ("deepgemm", 138_818_745 - 64_168_997),
    "moe-fp8-grouped": ("triton-moe", 27_114_369 - 20_036_147),
}
LENGTHS_NS = {"under 10 us": (0, 1e4), "10 to 50 us": (1e4, 5e4), "over 50 us": (5e4, 1e12)}


def race(name, output):
    trace, model = CAPTURES / f"{name}.sqlite.xz", CAPTURES / f"{name}.config.json"
    options = ["--model", model, "--output", output, "--write-fixes", output.with_suffix("")]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "auditor", "race", trace, *options], check=False)
    print(f"{name}: {time.perf_counter() - began:.0f} s", flush=True)
    return json.loads(output.read_text())


def describe(name, result):
    total_ns, main_ns = result["recoverable_ns"], result["recoverable_main_ns"]
    print(f"  {len(result['rows'])} problems for {result['covered_share']:.1%} of GEMM time")
    print(f"  recoverable {total_ns / 1e6:.1f} ms ({total_ns / result['gemm_ns']:.1%}), main {main_ns / 1e6:.1f} ms")
    engine, real_ns = REAL_SAVINGS_NS.get(name, (None, 0))
    for remedy in result["remedies"]:
        line = f"  {remedy['kind']} {remedy['engine']}: {remedy['saving_ns'] / 1e6:.1f} ms"
        line += f", main {remedy['main_saving_ns'] / 1e6:.1f} ms"
        if (remedy["kind"], remedy["engine"]) == ("switch", engine):
            line += f", against a real {real_ns / 1e6:.1f} ms ({remedy['main_saving_ns'] / real_ns - 1:+.1%})"
        print(line)
    if experts := [f"{row['m']}: {row['winner_engine']}" for row in result["rows"] if row["experts"]]:
        print("  winners by pairs:", ", ".join(experts))
    for label, (low, high) in LENGTHS_NS.items():
        rows = [row for row in result["rows"] if row["ran_main_ns"] and low <= row["observed_main_ns"] < high]
        if errors := [abs(row["ran_main_ns"] / row["observed_main_ns"] - 1) for row in rows if not row["experts"]]:
            print(
                f"  {label}: off the trace by {median(errors):.1%} (median of {len(errors)}), worst {max(errors):.1%}"
            )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in sys.argv[2:] or COMPILES:
        for run in ("first", "second") if COMPILES[name] else ("first",):
            describe(name, race(name, folder / f"{name}-{run}.json"))
