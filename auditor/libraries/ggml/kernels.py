"""ggml's matrix kernels and the quantisers and conversions around them.

No name says whether a kernel serves experts, save those ending in `_moe` and `_ids`. `mm_ids_helper` runs before the
others when they do.
"""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import warps_of, with_shape, within_decoded_shape
from auditor.libraries.ggml.formats import FORMATS, Q8_1, SUPER_BLOCK
from auditor.libraries.names import CACHED_NAMES, identifier, integers, template_args, type_in
from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import COMMON, FP32
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("ggml-mmq", "ggml-mmq-few", "ggml-mmvq", "ggml-mmf", "ggml-mmvf")
TEMPLATES = ("mul_mat_q", "mul_mat_vec_q")
NUMBER_TYPES = tuple(each.type for each in FORMATS.values() if each.type.name not in COMMON)
SCALING = "ggml"
ROW_PADDING = 512  # the quantisers round K up to this
ROWS_PER_WARP = 16
FEW_COLUMNS = 8  # mul_mat_q_few's quantiser rounds M up to this
_PREFIXES = ("mul_mat_", "quantize_", "dequantize_block", "convert_unary", "mm_ids_helper", "mmq_ids_helper")
_RDNA_MATRIX = ("gfx11", "gfx12")  # MMQ has a workgroup for each tile here, and uses Stream-K on the others below
# Where the matrix instructions tie a tile's rows to the warp count, which no name shows.
_ROWS_FOLLOW_WARPS = re.compile(r"gfx1[12]\w+|gfx9(08|0a|0x|4\w|5\w)|sm(7[5-9]|[89]\d|1\d\d)")
# For one token, newer builds give a workgroup two rows of these types. The last two only on a GB10.
_TWO_ROW_TYPES = ("q1_0", "q2_K", "q3_K", "iq1_s", "iq1_m", "iq2_s", "iq3_s")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    function = identifier(name)
    if not function.startswith(_PREFIXES):
        return None
    args = template_args(name, function)
    match function:
        case "mul_mat_q":
            return _mmq(args, launch, gpu)
        case "mul_mat_q_few":
            experts = args[3] == "true" if len(args) == 4 else None
            return Kernel(Role.GEMM, Path("ggml-mmq-few", "mmq-few"), replace(_problem(*args[:1]), grouped=experts))
        case "mul_mat_vec_q":
            return _mmvq(args, launch, gpu)
        case "mul_mat_vec_q_moe":
            return _mmvq_experts(args, launch)
        case "mul_mat_f" | "mul_mat_f_ids" | "mul_mat_vec_f":
            return _float(function, args, launch)
        case "mul_mat_q_stream_k_fixup":
            return Kernel(Role.FINISH)
        case "mm_ids_helper" | "mmq_ids_helper":
            top_k = next(iter(integers(args)), 0)  # 0 is the build for any
            return Kernel(Role.ROUTER, gemm=Gemm(grouped=True, experts=launch.workgroups or None, top_k=top_k or None))
        case "convert_unary" | "convert_unary_cont_vec4":
            return _conversion(4 if function.endswith("vec4") else 1, launch)
    if function.startswith("dequantize_block"):
        if not re.fullmatch(r"dequantize_block_q\d_K", function) or not launch.workgroups:
            return Kernel(Role.PREPARE)
        total = launch.workgroups * SUPER_BLOCK
        return Kernel(Role.PREPARE, elements=range(total, total + 1))
    if function == "quantize_q8_1" or function.startswith("quantize_mmq_"):
        return _quantiser(function, args, launch)
    return None


fits = within_decoded_shape(decode)


def _conversion(values_per_thread: int, launch: Signature) -> Kernel:
    """Each row of the grid may end in a partly empty workgroup."""
    each = launch.threads * values_per_thread
    rows = launch.workgroups // max(launch.grid[0], 1)
    return Kernel(Role.CONVERT, elements=range((launch.workgroups - rows) * each + 1, launch.workgroups * each + 1))


def _quantiser(function: str, args: list[str], launch: Signature) -> Kernel:
    x, y, z = launch.grid
    if not launch.has_axes:
        return Kernel(Role.QUANTISE)
    if function == "quantize_q8_1":
        # For experts, y and z are the slots and the tokens, and the GEMM may multiply each row by several experts.
        m, k = Bounds.exactly(y) if z == 1 else Bounds(), Bounds.tiles((x + 1) // 2, ROW_PADDING)
    elif function == "quantize_mmq_q8_1":
        scatters = args[1:] == ["true"]  # each token goes to all its experts
        m, k = Bounds(x) if scatters else Bounds.exactly(x), Bounds.tiles(y, ROW_PADDING)
    elif function == "quantize_mmq_few_q8_1":
        m, k = Bounds.tiles(x // FEW_COLUMNS, FEW_COLUMNS), Bounds()
    else:
        return Kernel(Role.QUANTISE)
    return Kernel(Role.QUANTISE, shape=Shape.of("quantiser", m=m, k=k) or Shape(), feeds=SCALING)


@lru_cache(CACHED_NAMES)
def _problem(type_argument: str = "") -> Gemm:
    """What follows from the weights' type."""
    found = re.fullmatch(r"\(ggml_type\)(\d{1,3})", type_argument)
    stored = FORMATS.get(int(found[1])) if found else None
    if stored is None:
        return Gemm(w=Operand(scaling=SCALING), x=Operand(scaling=SCALING), out=FP32, layout="tn")
    # FP4 and FP8 weights meet activations of their own kind on a GPU that can multiply those.
    x = Operand(Q8_1 if stored.type.unit == "int8" else None, SCALING)
    shape = Shape.of("name", k=Bounds.multiples(stored.block)) if stored.block > 1 else Shape()
    return Gemm(shape, Operand(stored.type, SCALING), x, FP32, "tn")


def _warps(launch: Signature, gpu: Gpu) -> int | None:
    return launch.block[1] or warps_of(launch, gpu)


def _mmq(args: list[str], launch: Signature, gpu: Gpu) -> Kernel:
    numbers = [number for number in integers(args) if number > 0]
    tile_m = numbers[0] if numbers else None
    warps = numbers[1] if len(numbers) > 1 else _warps(launch, gpu)  # builds before mid-2025 name their warps
    follows_warps = bool(_ROWS_FOLLOW_WARPS.fullmatch(gpu.arch))
    tile_n = ROWS_PER_WARP * warps if warps and follows_warps else None
    # With six arguments, the last two are a fused gate and forced tiling. Either rules out Stream-K.
    has_grid_of_tiles = gpu.arch.startswith(_RDNA_MATRIX) or "true" in args[4:6]
    label = f"x{tile_m or '?'}-y{tile_n or '?'}-w{warps or '?'}"
    stream_k = not has_grid_of_tiles if follows_warps else None
    path = Path("ggml-mmq", label, tile_m=tile_m, tile_n=tile_n, warps=warps, stream_k=stream_k)
    gemm = _problem(*args[:1])
    if len(numbers) > 1:  # the quantiser of such a build has M along x or along y, under one name
        gemm = replace(gemm, x=Operand(gemm.x.type))
    if not (has_grid_of_tiles and tile_m and tile_n and launch.has_axes):
        return Kernel(Role.GEMM, path, gemm)
    if len(args) == 6 and "ggml_prec" in args[3]:
        evidence = _tokens_first(args, tile_m, tile_n, launch, gpu)
    elif len(args) == len(numbers) + 2:
        evidence = _weights_first(args, tile_m, tile_n, launch)
        gemm = replace(gemm, grouped=False if launch.grid[2] == 1 else None)
    else:
        evidence = Shape()
    return with_shape(Kernel(Role.GEMM, path, gemm), evidence)


def _weight_rows(count: int, tile_n: int, has_partial_tiles: str) -> Bounds:
    return Bounds.exactly(count * tile_n) if has_partial_tiles == "false" else Bounds.tiles(count, tile_n)


def _weights_first(args: list[str], tile_m: int, tile_n: int, launch: Signature) -> Shape:
    """(N tiles, M tiles, problems). Several problems may be experts, whose pairs the grid does not count."""
    x, y, problems = launch.grid
    m = Bounds.tiles(y, tile_m) if problems == 1 else Bounds()
    return Shape.of("grid", m=m, n=_weight_rows(x, tile_n, args[-1]))


def _tokens_first(args: list[str], tile_m: int, tile_n: int, launch: Signature, gpu: Gpu) -> Shape:
    """(M tiles, N tiles, problems), where the name has six arguments.

    Each expert adds an M tile for its padding, and HIP swaps the two axes for experts.
    """
    x, y, problems = launch.grid

    rows = tile_n // 2 if args[4] == "true" else tile_n  # a fused gate takes half of the tile
    boxes = [Box(Bounds.tiles(x, tile_m), _weight_rows(y, rows, args[2]))]
    is_hip = gpu.arch.startswith("gfx")
    if problems == 1 and x > 1 and not is_hip:
        boxes.append(Box(Bounds(1, (x - 1) * tile_m), _weight_rows(y, rows, args[2])))
    if problems == 1 and y > 1 and is_hip:
        # A tile above 16 is chosen only if the mean expert half fills it, so pairs fill a third of all the tiles.
        fewest_pairs = (y - 1) * tile_m // 3 if tile_m > 16 else 1
        boxes.append(Box(Bounds(fewest_pairs, (y - 1) * tile_m), _weight_rows(x, rows, args[2])))
    return Shape.any_of("grid", boxes)


def _mmvq(args: list[str], launch: Signature, gpu: Gpu) -> Kernel:
    """Its arguments: type, M, then in newer builds fusion, a short K, and twice the warps."""
    gemm, numbers, warps = _problem(*args[:1]), integers(args), _warps(launch, gpu)
    path = Path("ggml-mmvq", "mmvq", warps=warps)
    if not numbers or numbers[0] < 1 or len(args) > 5:
        return Kernel(Role.GEMM, path, gemm)
    tokens, channels = numbers[0], launch.grid[1]
    if tokens == 1 and channels > 1:
        # One token's experts (one more if a shared expert is fused in), or a batch of products with one row each.
        pairs = Shape.any_of("grid", (Box(Bounds.exactly(m)) for m in (1, channels - 1, channels)))
        kernel = with_shape(Kernel(Role.GEMM, path, replace(gemm, x=Operand(gemm.x.type))), pairs)
    else:
        gemm = replace(gemm, grouped=False if tokens > 1 or channels == 1 else None)
        kernel = with_shape(Kernel(Role.GEMM, path, gemm), Shape.of("name", m=tokens))
    if not (launch.has_axes and warps):
        return kernel
    choices = _rows_per_workgroup(tokens, gemm.dtype, args[3:4] == ["true"], warps, gpu.arch)
    return with_shape(kernel, Shape.any_of("grid", (Box(n=Bounds.tiles(launch.grid[0], rows)) for rows in choices)))


def _rows_per_workgroup(tokens: int, dtype: str | None, short_k: bool, warps: int, arch: str) -> set[int]:
    """What any supported build may choose for MMVQ."""
    if short_k:
        return {warps}
    if arch.startswith(("gfx103", *_RDNA_MATRIX)):
        return {1}
    if tokens > 1:
        return {2} if arch.startswith(("sm", "gfx9")) else {1, 2}
    choices = {1}
    if dtype is None or dtype in _TWO_ROW_TYPES:
        choices.add(2)
    if arch in ("sm87", ""):  # Orin gives each warp a row
        choices.add(warps)
    return choices


def _mmvq_experts(args: list[str], launch: Signature) -> Kernel:
    """The grid is (N tiles, experts of a token), with one more if a shared expert is fused in. A token has a warp."""
    kernel = Kernel(Role.GEMM, Path("ggml-mmvq", "mmvq-moe"), replace(_problem(*args[:1]), grouped=True))
    rows, slots, tokens = next(iter(integers(args)), 0), launch.grid[1], launch.block[1]
    if rows < 1 or not launch.has_axes or not tokens:
        return kernel
    n = Bounds.tiles(launch.grid[0], rows)
    choices = [slots, slots - 1] if args[2:] == ["true"] and slots > 1 else [slots]
    return with_shape(kernel, Shape.any_of("grid", (Box(Bounds.exactly(tokens * each), n) for each in choices)))


def _float(function: str, args: list[str], launch: Signature) -> Kernel:
    numbers = integers(args)
    if function == "mul_mat_vec_f":  # weights, accumulator, M, threads, fusion, experts
        label, experts, sizes = "mmvf", args[5:6] == ["true"], [1, *numbers[:1]]
    else:  # weights, rows a workgroup, M, warps, experts
        label, experts, sizes = "mmf", function.endswith("ids") or args[4:5] == ["true"], numbers[:2]
    w = Operand(type_in(args[0]) if args else None)
    grouped = True if experts else False if launch.grid[1] == 1 else None
    kernel = Kernel(Role.GEMM, Path(f"ggml-{label}", label), Gemm(w=w, out=FP32, layout="tn", grouped=grouped))
    if experts or len(numbers) < 2:
        return kernel
    rows, tokens = sizes
    kernel = with_shape(kernel, Shape.of("name", m=tokens))
    return with_shape(kernel, Shape.of("grid", n=launch.grid[0] * rows)) if launch.has_axes else kernel
