"""Whole processes side by side: `python benchmarks/speed.py FOLDER [SECTION...]`. docs/figures.md names the inputs.

Each figure is the median of interleaved runs, and each run's answer is checked against a count made here.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

AUDIT = Path(sys.executable).with_name("audit")
CAPTURES = Path(__file__).parent.parent / "traces/vllm"
SAMPLE, MODEL = CAPTURES / "dense-fp8-cutlass.sqlite.xz", CAPTURES / "moe-tuned.config.json"


def once(command, check):
    """Wall time in seconds, and peak memory in MB."""
    with tempfile.TemporaryFile() as out, tempfile.NamedTemporaryFile("r") as usage:
        began = time.perf_counter()
        subprocess.run(
            [shutil.which("time"), "-qf%M", "-o", usage.name, *command], stdout=out, stderr=subprocess.DEVNULL
        )
        wall_s = time.perf_counter() - began
        out.seek(0)
        if not check(out.read()):
            sys.exit(f"wrong answer from {command}")
        return wall_s, int(usage.read()) / 1000


def compare(runs, rounds=3):
    """Print each against the first."""
    samples = [[once(*run) for run in runs.values()] for _ in range(rounds)]
    figures = [[median(each) for each in zip(*column, strict=True)] for column in zip(*samples, strict=True)]
    for name, (wall_s, memory_mb) in zip(runs, figures, strict=True):
        ratios = f"{wall_s / figures[0][0]:5.2f}x time {memory_mb / figures[0][1]:5.2f}x memory"
        print(f"{name:32} {wall_s:6.2f} s {memory_mb:6.0f} MB   {ratios}", flush=True)
    print()


def kernels_in(trace):
    if trace.suffix == ".json":
        return sum(event.get("cat") == "kernel" for event in json.loads(trace.read_bytes())["traceEvents"])
    if trace.suffix == ".csv":
        with trace.open("rb") as lines:
            return sum(1 for _ in lines) - 1
    table = "rocpd_kernel_dispatch" if trace.suffix == ".db" else "CUPTI_ACTIVITY_KIND_KERNEL"
    with closing(sqlite3.connect(trace)) as db:
        return db.execute(f"select count(*) from {table}").fetchone()[0]


def holding(text):
    return lambda out: text.encode() in out


def audit(trace, *options):
    return [AUDIT, trace, *options], holding(f"{kernels_in(trace):,} kernels ran")


def python(program, trace):
    return [sys.executable, "-c", program, trace], holding(str(kernels_in(trace)))


def through_python(trace, model=None):
    model = str(model) if model else None
    return python(f"import auditor, sys; print(auditor.audit(sys.argv[1], model={model!r}).coverage)", trace)


def with_shapes(trace):
    command, counts_kernels = audit(trace, "--model", MODEL)
    return command, lambda out: counts_kernels(out) and b"whole shape for 100%" in b" ".join(out.split())


def nsys(folder):
    trace = folder / "moe-700.sqlite"
    stats = ["nsys", "stats", "-r", "cuda_gpu_kern_gb_sum", trace], holding("fused_moe_kernel")
    compare({"audit": with_shapes(trace), "auditor.audit()": through_python(trace, MODEL), "nsys stats": stats})


def torch(folder):
    trace = folder / "torch-60.json"
    load = (
        [sys.executable, "-c", "import json, sys; print(*json.load(open(sys.argv[1])))", trace],
        holding("traceEvents"),
    )
    compare({"audit": audit(trace), "auditor.audit()": through_python(trace), "json.load": load})


def formats(folder):
    compare({name: audit(folder / name) for name in ("moe-700.sqlite", "rocpd.db", "rocprof.csv", "nvtx.sqlite")})


def commands(folder):
    trace = folder / "moe-700.sqlite"
    saved = json.loads(subprocess.run([AUDIT, trace, "-f", "json"], capture_output=True).stdout)
    gemms = saved["coverage"]["gemm_launches"]
    runs = {"audit": with_shapes(trace)}
    runs["race --dry-run"] = [AUDIT, "race", trace, "--model", MODEL, "--dry-run"], holding("stand for 100%")
    runs["launches --format csv"] = [AUDIT, "launches", trace, "-f", "csv"], lambda out: out.count(b"\n") == gemms + 1
    runs["diff"] = [AUDIT, "diff", trace, trace], holding("the same time")
    runs["--format html"] = [AUDIT, trace, "-f", "html"], lambda out: b"experts-in" in out and len(out) < 1e7
    compare(runs)


def scaling(folder):
    compare({f"{copies} copies": with_shapes(folder / f"moe-{copies}.sqlite") for copies in (700, 70, 2800)}, rounds=1)


def start(folder):
    runs = {"import pandas": ([sys.executable, "-c", "import pandas"], holding(""))}
    runs["audit SAMPLE"] = [AUDIT, SAMPLE], holding("256 of 384")
    compare(runs | {"audit --help": ([AUDIT, "--help"], holding("Usage"))}, rounds=15)


if __name__ == "__main__":
    for section in (nsys, torch, formats, commands, scaling, start):
        if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
            section(Path(sys.argv[1]))
