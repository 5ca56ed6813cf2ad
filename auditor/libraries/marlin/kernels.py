"""Marlin, vLLM's kernel for quantised weights."""

import re

from auditor.libraries.names import integers, template_args
from auditor.model.bounds import Bounds, Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("marlin",)
BLOCK = 16
_TYPE_ID = 1 << 20  # packed scalar types are far larger than any size


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if not re.search(r"marlin\w*::Marlin\b", name):
        return None
    args = template_args(name, "Marlin")
    numbers, grouped = integers(args), "moe" in name
    types, sizes = [each for each in numbers if each > _TYPE_ID], [each for each in numbers if each <= _TYPE_ID]
    if len(sizes) < 5 or not types or min(sizes[:4]) < 1:
        return gemm(Path("marlin", "unknown-tile", grouped=grouped))
    threads, m_blocks, n_blocks, k_blocks, stages = sizes[:5]
    weights = types[1] if len(types) > 2 else types[0]
    exponent_bits, mantissa_bits, signed = weights & 0xFF, weights >> 8 & 0xFF, weights >> 16 & 1
    m_is_8 = next((arg for arg in args if arg in ("true", "false")), "") == "true"
    m, n, k = 8 if m_is_8 else m_blocks * BLOCK, n_blocks * BLOCK, k_blocks * BLOCK
    path = Path(
        "marlin",
        f"{m}x{n}x{k}",
        f"{'fp' if exponent_bits else 'int'}{exponent_bits + mantissa_bits + signed}",
        math="tensor",
        tile_m=m,
        tile_n=n,
        tile_k=k,
        warps=threads // 32,
        stages=stages,
        grouped=grouped,
    )
    # A large M is cut into several launches, so a small tile may be the remainder of one: no upper bound follows.
    return gemm(path, None if grouped else Shape.of("name", m=Bounds((m_blocks - 1) * BLOCK + 1)))
