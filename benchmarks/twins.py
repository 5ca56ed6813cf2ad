"""How well the twins stand in for real kernels on an H100: `python benchmarks/twins.py VLLM_LIBRARY [SEED]`."""

import sys
from statistics import median

from gpu import TUNED, bench, ratio, sides, unseen

from auditor.replay.choices import AUTO, Choice
from auditor.replay.problem import Problem
from auditor.replay.sides import Side

CLEAR_GAP = 1.15
LARGE_M = 1023  # which vLLM's default path runs as 1024


def spread(name, values):
    over = sum(value > 1.1 for value in values)
    print(f"{name}: median {median(values):.3f}, worst {max(values):.3f}, {over} of {len(values)} over 1.1")


def measure(name, shapes):
    errors, wrong, clear, fp8, bf16 = [], 0, 0, [], []
    for shape in shapes:
        native, twin = sides(shape, True), sides(shape, False)
        real, modelled = ratio(*native).speedup, ratio(*twin).speedup
        errors.append(abs(modelled / real - 1))
        if max(real, 1 / real) > CLEAR_GAP:
            clear, wrong = clear + 1, wrong + ((real > 1) != (modelled > 1))
        line = f"  {shape}: native ratio {real:.2f}, twin ratio {modelled:.2f}"
        if shape[0] >= LARGE_M:
            plain = [Side(Choice(path), bench(), Problem(*shape), False) for path in (AUTO, "torch")]
            fp8.append(ratio(twin[1], native[1]).speedup)
            bf16.append(ratio(*plain).speedup)
            line += f"; twin over CUTLASS {fp8[-1]:.2f}, over cuBLAS {bf16[-1]:.2f}"
        print(line, file=sys.stderr)
    print(f"{name}: ratio error median {median(errors):.1%}, worst {max(errors):.1%}; {wrong} of {clear} winners wrong")
    spread(f"{name}: FP8 twin over CUTLASS", fp8)
    spread(f"{name}: BF16 twin over cuBLAS", bf16)


if __name__ == "__main__":
    print(bench().gpu)
    measure("64 tuned shapes", TUNED)
    measure("30 unseen shapes", unseen(30, int(sys.argv[2]) if sys.argv[2:] else 2028))
