"""Tensile, inside hipBLASLt and rocBLAS. It is column-major: in `MT{a}x{b}x{c}`, a covers N and b covers M."""

import re

from auditor.libraries.names import NUMBER
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("tensile",)
_TYPES = {"F8": "fp8", "B8": "fp8", "F4": "fp4", "I8": "int8", "B": "bf16", "H": "fp16", "S": "fp32", "D": "fp64"}


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if not re.match("(Custom_)?Cijk_", name):
        return None
    found = re.search(rf"Cijk_A(ilk|lik)C?_B(ljk|jlk)C?_(\w+?)_MT{NUMBER}x{NUMBER}x{NUMBER}", name)
    if not found:
        if re.search("PostGSU|Reduction", name):
            return Kernel(Role.FINISH)
        # Without operands in its name, it only scales the output ahead of a split-K kernel.
        return gemm(Path("tensile", "unknown-tile")) if "Cijk_A" in name else Kernel(Role.PREPARE)

    def token(letters: str) -> int | None:
        value = re.search(rf"_{letters}{NUMBER}(?:_|$)", name)
        return int(value[1]) if value else None

    tile_n, tile_m, tile_k = map(int, found.groups()[3:])
    letters = re.match(r"((?:[FB]8N?){1,2}|F4|I8|[BHSD])_?([FB]8|[BHSD](?=[SD]))?", found[3])
    dtype = _TYPES.get(letters[1][:2]) if letters else None
    cms, isa, stream_k = "_CMS_" in name, re.search(r"_ISA(\d+a?)_", name), token("SK")
    path = Path(
        "tensile",
        f"MT{tile_n}x{tile_m}x{tile_k}" + "-cms" * cms + f"-sk{stream_k}" * bool(stream_k),
        "tf32" if found[3].startswith("S_MX") else dtype,
        _TYPES.get(letters[2], dtype) if letters else None,
        scaling="tensor" if dtype == "fp8" else None,
        layout="nt"[found[1] == "lik"] + "nt"[found[2] == "jlk"],
        math="tensor" if re.search(r"_MI\d", name) else "simt",
        tile_m=tile_m,
        tile_n=tile_n,
        tile_k=tile_k,
        split_k=token("GSU") or None,  # hipBLASLt passes its factor at run time
        stream_k=bool(stream_k),
        warps=launch.threads // (token("WS") or gpu.warp_size or 64) or None,
        cms=cms,
    )
    return gemm(path, arch=f"gfx{isa[1]}" if isa else "")
