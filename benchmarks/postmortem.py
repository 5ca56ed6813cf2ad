"""The diff's speed on constructed runs: `python benchmarks/postmortem.py FOLDER [CASE...] [--against CHECKOUT]`.

The inputs are written to FOLDER once. Each figure is the median CPU time of whole processes, whose answers are checked.
The case `large` compares FOLDER/large.sqlite, any export that inputs.py has lengthened, with itself.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "traces"))

from construct import Launch, gpu, sized, sm120_gemm, vllm_layer, write  # noqa: E402

ROUNDS = int(os.environ.get("ROUNDS", 3))
THROUGH_PYTHON = "import auditor, sys; print(auditor.render(auditor.diff(*sys.argv[1:])))"


def gemm(m, n, k, fixed):
    return sm120_gemm(m, n, k, m <= 64 or (m % 4 != 0 and not fixed))


def sizes(count, fixed):
    """Each run has its own sample of M, in its own order."""
    return random.Random(fixed).sample(range(1, 4 * count), count)


def distinct_m(count, path, fixed):
    """One layer of four GEMMs for each M, with no marks."""
    write(path, list(serving(sizes(count, fixed), 1, fixed)), gpu("sm120", 188))


def marked(count, path, fixed):
    """One weight, whose launches are marked with their shapes."""
    write(path, [sized(gemm(m, 7168, 5120, fixed), m, 7168, 5120) for m in sizes(count, fixed)], gpu("sm120", 188))


def serving(steps, layers, fixed):
    for m in steps:
        yield Launch("void vllm::embedding_kernel(int)", (m, 1, 1))
        for _ in range(layers):
            yield from (launch for launch, _ in vllm_layer(m, partial(gemm, fixed=fixed)))
            yield Launch("ncclDevKernel_AllReduce_Sum_bf16_RING_LL")
        yield Launch("_gumbel_sample_kernel", (8, 149, 1))


def deep(path, fixed):
    write(path, list(serving(sizes(500, fixed), 61, fixed)), gpu("sm120", 188))


def ranks(path, fixed):
    launches = list(serving(sizes(100, fixed), 4, fixed))
    write(path, [each._replace(process=rank + 1) for rank in range(64) for each in launches], gpu("sm120", 188))


CASES = {
    "m-8000": partial(distinct_m, 8000),
    "m-24000": partial(distinct_m, 24000),
    "marked-8000": partial(marked, 8000),
    "layers-61": deep,
    "ranks-64": ranks,
}


def measure(command, checkout, check):
    """CPU seconds, and peak memory in MB."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(
        [shutil.which("time"), "-qf%U %S %M", *command], cwd=checkout, env=environment, capture_output=True, text=True
    )
    if not check(done.stdout):
        sys.exit(f"wrong answer from {command} in {checkout}")
    user_s, system_s, memory_kb = map(float, done.stderr.splitlines()[-1].split())
    return user_s + system_s, memory_kb / 1000


def inputs(name, folder):
    files = [folder / f"{name}-{side}.sqlite" for side in ("before", "after")]
    for path, fixed in zip(files, (False, True), strict=True):
        if not path.exists():
            CASES[name](path, fixed)
    return files


def run_case(name, folder, against):
    if name == "large":
        files, answer = [folder / "large.sqlite"] * 2, "the same time"
    else:
        files, answer = inputs(name, folder), "mainly through shapes that changed path (-"

    def says_so(out):
        return answer in " ".join(out.split())

    command = [sys.executable, "-m", "auditor", "diff", *files]
    runs = {
        "audit diff": (command, ROOT, says_so),
        "auditor.diff()": ([sys.executable, "-c", THROUGH_PYTHON, *files], ROOT, says_so),
        "--format json": ([*command, "--format", "json"], ROOT, lambda out: json.loads(out)["comparable"]),
        "--format html": ([*command, "--format", "html"], ROOT, lambda out: "Where the gap went" in out),
    }
    if against:
        runs[str(against)] = (command, against, lambda out: "Before" in out)  # an older release may name another cause
    report(name, runs)


def report(name, runs):
    samples = [[measure(*run) for run in runs.values()] for _ in range(ROUNDS)]
    for label, column in zip(runs, zip(*samples, strict=True), strict=True):
        cpu_s, memory_mb = (median(each) for each in zip(*column, strict=True))
        print(f"{name:14} {label:24} {cpu_s:6.2f} s {memory_mb:6.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--against", type=Path, help="another checkout, to time beside this one")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for case in arguments.cases:
        run_case(case, arguments.folder.resolve(), arguments.against)
