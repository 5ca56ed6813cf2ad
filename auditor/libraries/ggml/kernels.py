"""llama.cpp's kernels, on NVIDIA and AMD."""

import re

from auditor.libraries.names import dtype_in, identifier, integers, template_args
from auditor.model.bounds import Bounds, Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role, gemm
from auditor.model.numbers import NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("ggml-mmq", "ggml-mmvq", "ggml-mmf", "ggml-mmvf")
TYPES = {
    0: "fp32",
    1: "fp16",
    2: "q4_0",
    3: "q4_1",
    6: "q5_0",
    7: "q5_1",
    8: "q8_0",
    9: "q8_1",
    10: "q2_K",
    11: "q3_K",
    12: "q4_K",
    13: "q5_K",
    14: "q6_K",
    16: "iq2_xxs",
    17: "iq2_xs",
    18: "iq3_xxs",
    19: "iq1_s",
    20: "iq4_nl",
    21: "iq3_s",
    22: "iq2_s",
    23: "iq4_xs",
    29: "iq1_m",
    30: "bf16",
    39: "mxfp4",
    40: "nvfp4",
    41: "q1_0",
    42: "q2_0",
}
NUMBER_TYPES = [NumberType(name, 4.5, "int8") for name in TYPES.values()]  # LEGACY: each has its own size
ROW_PADDING = 512  # the quantisers round K up to this
SUPER_BLOCK = 256
ROWS_PER_WARP = 16
_RDNA_MATRIX = ("gfx11", "gfx12")
# Where the matrix instructions tie mmq_y to the warp count, which no name shows.
_TIED = re.compile(r"gfx1[12]\w+|gfx9(08|0a|0x|4\w|5\w)|sm(7[5-9]|[89]\d|1\d\d)")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    kind = identifier(name)
    args = template_args(name, kind)
    match kind:
        case "mul_mat_q":
            return _mmq(args, launch, gpu)
        case "mul_mat_vec_q" | "mul_mat_vec_q_moe":
            return _mmvq(kind, args, launch, gpu)
        case "mul_mat_f" | "mul_mat_f_ids" | "mul_mat_vec_f":
            return _float(kind, args, launch)
        case "mul_mat_q_stream_k_fixup":
            return Kernel(Role.FINISH)
        case "quantize_mmq_q8_1" if launch.has_axes and args[1:] != ["true"]:
            return _quantiser(launch.grid[0], launch.grid[1])
        case "quantize_q8_1" if launch.has_axes:
            return _quantiser(launch.grid[1], (launch.grid[0] + 1) // 2)
        case "quantize_mmq_q8_1" | "quantize_q8_1":
            return Kernel(Role.QUANTISE)
        case "mm_ids_helper" | "mmq_ids_helper":
            return Kernel(Role.ROUTER)
        case "convert_unary":
            total = launch.workgroups * launch.threads
            return Kernel(Role.CONVERT, elements=range(total - launch.threads + 1, total + 1))
    if kind.startswith("dequantize_block"):
        total = launch.workgroups * SUPER_BLOCK * bool(re.fullmatch(r"dequantize_block_q\d_K", kind))
        return Kernel(Role.PREPARE, elements=range(total, total + bool(total)))
    return None


def _quantiser(m: int, padded_rows: int) -> Kernel:
    return Kernel(
        Role.QUANTISE, shape=Shape.of("quantiser", m=m, k=Bounds.tiles(padded_rows, ROW_PADDING)), feeds="ggml"
    )


def _weights(args: list[str]) -> tuple[str | None, Shape]:
    """The quantisation type, whose blocks must divide K."""
    found = re.fullmatch(r"\(ggml_type\)(\d{1,3})", args[0]) if args else None
    dtype = TYPES.get(int(found[1])) if found else None
    return dtype, Shape.of("name", k=Bounds.multiples(SUPER_BLOCK)) if dtype and dtype.endswith("_K") else Shape()


def _warps(launch: Signature, gpu: Gpu) -> int | None:
    return launch.block[1] or (launch.threads // gpu.warp_size if gpu.warp_size else 0) or None


def _mmq(args: list[str], launch: Signature, gpu: Gpu) -> Kernel:
    dtype, shape = _weights(args)
    numbers, tied = integers(args), bool(_TIED.fullmatch(gpu.arch))
    tile_m = numbers[0] if numbers and numbers[0] > 0 else None
    warps = numbers[1] if len(numbers) > 1 else _warps(launch, gpu)  # builds before mid-2025 name their warps
    tile_n = ROWS_PER_WARP * warps if warps and warps > 0 and tied else None
    tiled = gpu.arch.startswith(_RDNA_MATRIX)
    label = f"x{tile_m or '?'}-y{tile_n or '?'}-w{warps or '?'}"
    path = Path(
        "ggml-mmq",
        label,
        dtype,
        "fp32",
        "ggml",
        tile_m=tile_m,
        tile_n=tile_n,
        warps=warps,
        stream_k=not tiled if tied else None,
    )
    if tiled and tile_m and tile_n and launch.has_axes:
        n = Bounds.tiles(launch.grid[0], tile_n)
        whole_tiles = args[-1] == "false"
        shape = shape.narrowed(Shape.of("grid", m=Bounds.tiles(launch.grid[1], tile_m), n=n.high if whole_tiles else n))
    return gemm(path, shape)


def _mmvq(kind: str, args: list[str], launch: Signature, gpu: Gpu) -> Kernel:
    dtype, shape = _weights(args)
    numbers, warps, experts = integers(args), _warps(launch, gpu), kind.endswith("moe")
    path = Path(
        "ggml-mmvq", "mmvq-moe" if experts else "mmvq", dtype, "fp32", "ggml", warps=warps, grouped=experts or None
    )
    if experts or not numbers:
        return gemm(path)
    m = numbers[0]
    shape = shape.narrowed(Shape.of("name", m=m))
    small_k, halved = (args[index : index + 1] == ["true"] for index in (3, 4))
    if launch.has_axes and warps and not halved:
        if small_k:
            fewest, most = 1, max(warps, 2)
        elif m == 1 or gpu.arch.startswith(_RDNA_MATRIX):
            fewest, most = 1, 1
        else:
            fewest, most = 2 if gpu.arch.startswith(("sm", "gfx9")) else 1, 2
        rows = Bounds(Bounds.tiles(launch.grid[0], fewest).low, launch.grid[0] * most)  # rows to a workgroup
        shape = shape.narrowed(Shape.of("grid", n=rows))
    return gemm(path, shape)


def _float(kind: str, args: list[str], launch: Signature) -> Kernel:
    vector, numbers = kind == "mul_mat_vec_f", integers(args)
    experts = kind.endswith("ids") or args[5 if vector else 4 :][:1] == ["true"]
    label = "mmvf" if vector else "mmf"
    path = Path(f"ggml-{label}", label, dtype_in(args[0]) if args else None, "fp32", grouped=experts or None)
    if experts or len(numbers) < 2:
        return gemm(path)
    rows, m = (1, numbers[0]) if vector else numbers[:2]
    return gemm(path, Shape.of("name", m=m).narrowed(Shape.of("grid", n=launch.grid[0] * rows * launch.has_axes)))
