"""Fits the table of reachable speeds in auditor/suspects/reach.py to published measurements.

    python benchmarks/fit_reach.py AICONFIGURATOR_DATA AITER_CONFIGS

The first is aic-core/src/aiconfigurator_core/systems/data of ai-dynamo/aiconfigurator (Apache-2.0), read at 095f58a51.
The second is aiter/configs of ROCm/aiter (MIT), read at e4048607a5.
"""

import re
import sys
from pathlib import Path

import pandas as pd

from auditor.suspects.reach import BLOCK_FP8, Reach

NVIDIA = {
    "A100": "a100_sxm",
    "L40S": "l40s",
    "H100": "h100_sxm",
    "H200": "h200_sxm",
    "B200": "b200_sxm",
    "B300": "b300_sxm",
    "GB200": "gb200",
    "GB300": "gb300",
    "RTX PRO 6000 Server": "rtx_pro_6000_server",
}
# aiter's tables give an architecture and its compute units. These are the usual models of each.
AMD = {"MI300X": ("gfx942", 304), "MI355X": ("gfx950", 256)}
UNITS = {"bfloat16": "fp16", "fp8": "fp8", "fp8_block": BLOCK_FP8, "sq": "int8", "nvfp4": "fp4"}
AITER_UNITS = {"a8w8_blockscale": BLOCK_FP8, "a8w8": "fp8", "a4w4": "fp4", "bf16": "fp16"}
SHAPE = ["unit", "m", "n", "k"]


def read_aiconfigurator(folder):
    rows = pd.concat(pd.read_parquet(file) for file in folder.glob("gemm/*/*/gemm_perf.parquet"))
    return rows.assign(unit=rows["gemm_dtype"].map(UNITS), ns=rows["latency"] * 1e6)


def read_aiter(folder, arch, compute_units):
    tables = []
    for file in folder.rglob("*tuned_gemm*.csv"):
        kind = re.search("|".join(AITER_UNITS), file.name)
        if kind and "untuned" not in file.name:
            tables.append(pd.read_csv(file).assign(unit=AITER_UNITS[kind[0]]))
    rows = pd.concat(tables).rename(columns=str.lower)
    rows = rows[(rows["gfx"] == arch) & (rows["cu_num"] == compute_units)]
    return rows.assign(ns=pd.to_numeric(rows["us"], errors="coerce") * 1e3)


def fit(model, rows, unit):
    """Each figure is a median over the shapes that it alone decides, of the best time of any engine and version.

    The times on `unit` give the fixed cost and the bandwidth.
    """
    rows = rows[(rows["ns"] > 0) & rows["n"].between(512, 16384) & rows["k"].between(512, 16384)]
    best = rows.groupby(SHAPE)["ns"].min().reset_index()
    best["flops"] = 2.0 * best["m"] * best["n"] * best["k"]
    large = best[best["m"].between(2048, 8192) & (best["n"] * best["k"] >= 32 << 20)]
    tflops = (large["flops"] / large["ns"] / 1e3).groupby(large["unit"]).median().round().astype(int).to_dict()

    size = 2 if unit == "fp16" else 1
    plain = best[best["unit"] == unit]
    moved = size * (plain["m"] + plain["n"]) * plain["k"] + 2 * plain["m"] * plain["n"]
    decode = plain["m"] <= 32
    launch_ns = plain["ns"][decode & (moved < 4e6)].median()
    gb_per_s = (moved / (plain["ns"] - launch_ns))[decode & (moved > 50e6 * size)].median()

    ratio = plain["ns"] / Reach(launch_ns, gb_per_s, tflops[unit]).time_ns(plain["flops"], moved)
    scatter = ", ".join(f"{each:.2f}" for each in ratio.quantile([0.25, 0.5, 0.75, 0.95]))
    print(f'    "{model}": Speeds({round(launch_ns, -2):.0f}, {gb_per_s:.0f}, {tflops}),')
    print(f"{model}: {len(plain):,} shapes; measured/fitted at 25, 50, 75 and 95%: {scatter}", file=sys.stderr)


if __name__ == "__main__":
    aiconfigurator, aiter = map(Path, sys.argv[1:])
    for model, system in NVIDIA.items():  # only the 16-bit times have no quantiser in them
        fit(model, read_aiconfigurator(aiconfigurator / system), "fp16")
    for model, (arch, compute_units) in AMD.items():  # only block FP8 is tuned over a whole grid of shapes
        fit(model, read_aiter(aiter, arch, compute_units), BLOCK_FP8)
