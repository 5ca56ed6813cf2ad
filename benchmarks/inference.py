"""Reading constructed traces with very many shapes or names: `python benchmarks/inference.py FOLDER [CHECKOUT]`.

Each figure is the median CPU time of whole processes, whose answers are checked. CHECKOUT is timed beside this one.
"""

import sys
from pathlib import Path

from policies import problems
from postmortem import ROOT, gemm, report

sys.path.insert(0, str(ROOT / "traces"))

from construct import Launch, gpu, quantiser, sized, write

WEIGHTS, SIZES, NAMES = 200, 8000, 100_000
SHAPES = list(problems(WEIGHTS, SIZES))


def bare():
    """Only the grids of each GEMM and its quantiser show the shape."""
    return [launch for m, n, k in SHAPES for launch in (quantiser(m, k), gemm(m, n, k, False))]


def marked():
    return [sized(gemm(*shape, False), *shape) for shape in SHAPES]


def names():
    stems = ("triton_poi_fused_add", "generated_copy_kernel")
    return [gemm(64, 4096, 4096, False), *(Launch(f"{stems[number % 2]}_{number}") for number in range(NAMES))]


def run_case(folder, make, options, checkouts):
    trace = folder / f"{make.__name__}.sqlite"
    launches = make()
    if not trace.exists():
        write(trace, launches, gpu("sm120", 188))
    command = [sys.executable, "-m", "auditor", trace, *options]
    runs = {str(each): (command, each, lambda out: f"{len(launches):,} kernels ran" in out) for each in checkouts}
    report(make.__name__ + (" --weight" if options else ""), runs)


if __name__ == "__main__":
    folder, *others = (Path(each).resolve() for each in sys.argv[1:])
    listed = [f"--weight={n}x{k}" for n, k in sorted({shape[1:] for shape in SHAPES})]
    for make, options in ((bare, []), (bare, listed), (marked, []), (names, [])):
        run_case(folder, make, options, [ROOT, *others])
