"""Constructs traces for GPUs that we could not capture on: `python traces/construct.py` rewrites constructed/.

Kernel names are spelt as the libraries spell them, and grids follow their formulas. The times are made up,
after the figures in the reports of each fault. The tests build their traces from the same parts.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.capture.scrub import write_trace
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.readers.ranges import set_ranges
from auditor.readers.trace import BLOCK, CALL_COLUMNS, GRID, RANGE_COLUMNS, TraceBuilder, frame

GAP_NS = 1000


class Launch(NamedTuple):
    name: str
    grid: tuple = (1, 1, 1)
    block: tuple = (256, 1, 1)
    us: float = 10
    text: str = ""  # of a range around its launch call
    process: int = 1
    stream: int = 7


def gpu(arch, sms=132, name=""):
    return Gpu.of(name or f"constructed {arch}", arch, sms)


def build(launches, on):
    """The launches run one after another, each process on a GPU of its own."""
    rows, calls, ranges, names, now_ns = [], [], [], {}, GAP_NS
    for correlation, each in enumerate(launches, 1):
        name, duration_ns = names.setdefault(each.name, len(names)), max(round(each.us * 1000), 1)
        rows.append((name, *each.grid, *each.block, now_ns, duration_ns, each.process, each.stream, correlation))
        calls.append((each.process, correlation, each.process, now_ns - 10))
        ranges += [(each.process, now_ns - 20, now_ns, each.text)] * bool(each.text)
        now_ns += duration_ns + GAP_NS
    columns = ["name", *GRID, *BLOCK, "start_ns", "duration_ns", "process", "stream", "correlation"]
    builder = TraceBuilder()
    builder.add(dict(zip(columns, np.array(rows, np.int64).reshape(-1, len(columns)).T, strict=True)), list(names))
    trace = builder.build("constructed", marks_graphs=True)
    trace.gpus, trace.calls = dict.fromkeys(trace.ranks, on), frame(CALL_COLUMNS, calls)
    set_ranges(trace, pd.DataFrame(ranges, columns=RANGE_COLUMNS))
    trace.notes.append("This trace is constructed: its times were not measured.")
    return trace


def write(path, launches, on):
    write_trace(build(launches, on), Path(path))
    return path


def sized(launch, m, n, k, **details):
    """The launch, inside a range that gives its shape."""
    fields = {"m": m, "n": n, "k": k, "batch": 1} | details
    return launch._replace(text=" ".join(["gemm", *(f"{key}={value}" for key, value in fields.items())]))


def cute(*sizes):
    return f"cute::tuple<{', '.join(f'cute::C<(int){size}>' for size in sizes)}>"


def vllm_blockwise(tile, schedule, swapped, cluster=(1, 1, 1)):
    scales = "(int)128, (int)1, (int)128" if swapped else "(int)1, (int)128, (int)128"
    return (
        f"void cutlass::device_kernel<vllm::cutlass_3x_gemm_fp8_blockwise<cutlass::bfloat16_t, {scales}, "
        f"{cute(*tile)}, {cute(*cluster)}, cutlass::epilogue::collective::EpilogueScheduleAuto, "
        f"cutlass::gemm::{schedule}, (bool){int(swapped)}>::GemmKernel>(T1::Params)"
    )


def sm120_gemm(m, n, k, swapped):
    """One workgroup a tile, with the smaller count along x."""
    tile_m = 32 if swapped else 64 if m <= 256 else 128
    schedule = {32: "KernelTmaWarpSpecializedBlockwiseCooperativeSm120", 128: "collective::KernelScheduleAuto"}
    tile = (128, tile_m, 128) if swapped else (tile_m, 128, 128)
    name = vllm_blockwise(tile, schedule.get(tile_m, "KernelTmaWarpSpecializedBlockwisePingpongSm120"), swapped)
    us = max(2 * m * n * k / (370e6 if swapped else 710e6), n * k / 1.5e6)
    return Launch(name, (*sorted((cdiv(m, tile_m), cdiv(n, 128))), 1), (384, 1, 1), us)


def quantiser(m, k):
    groups = m * k // 128
    each = min(groups & -groups, 16)
    name = "void per_token_group_quant_8bit_kernel<c10::BFloat16, c10::Float8_e4m3fn, (bool)1, (bool)0, float>(int)"
    return Launch(name, (groups // each, 1, 1), (16 * each, 1, 1), 2 + m * k / 5e5)


def vllm_layer(m, gemm, hidden=5120, intermediate=17408, qkv=7168):
    """Each launch of one transformer layer, with a GEMM's (M, N, K) or None."""
    norm = "void vllm::fused_add_rms_norm_kernel<c10::BFloat16, (int)8>(int)"
    for before, n, k in (
        ([norm], qkv, hidden),
        (["void vllm::rotary_embedding_kernel<c10::BFloat16>(int)", "flash_fwd_kernel"], hidden, hidden),
        ([norm], 2 * intermediate, hidden),
        (["void vllm::act_and_mul_kernel<c10::BFloat16>(int)"], hidden, intermediate),
    ):
        yield from ((Launch(name, (m, 1, 1), us=3 + m / 100), None) for name in before)
        yield quantiser(m, k), None
        yield gemm(m, n, k), (m, n, k)


def sm120_serving(fixed):
    def gemm(m, n, k):
        return sm120_gemm(m, n, k, m <= 64 or (m % 4 != 0 and not fixed))

    sizes = (8193, 8192, 7, 4097, 16, 6001, 33, 2048, 1, 3002, 200, 4096)
    return [launch for m in sizes for _ in range(2) for launch, _ in vllm_layer(m, gemm)]


def aiter_gluon(modifier, us):
    name = (
        "_gemm_a8w8_blockscale_gfx1250_bandwidth_bound_kernel_GROUP_K_128_GROUP_N_128_BLOCK_SIZE_M_16_BLOCK_SIZE_N_32_"
        "BLOCK_SIZE_K_128_GROUP_SIZE_M_1_NUM_KSPLIT_1_SPLITK_BLOCK_SIZE_4096_EVEN_K_1_num_warps_2_"
        f"cache_modifier_{modifier}_NUM_BUFFERS_2"
    )
    return sized(Launch(name, (256, 1, 1), (64, 1, 1), us), 8, 8192, 4096)


def tensile(tile, us, operands="Ailk_Bljk_BBS", flags="", workgroups=256):
    name = f"Cijk_{operands}_BH_Bias_HA_S_SAV_UserArgs_MT{tile}_MI16x16x1{flags}_SN_LDSB0_GSU0_K1_SK3_WS64_WG32_8_1"
    return Launch(name, (workgroups, 1, 1), us=us)


def hipblaslt(tile, flags, us):
    marker = "hipblaslt-bench --api_method c -m 3264 -n 3072 -k 1536 --transA N --transB N --a_type bf16_r"
    return tensile(tile, us, flags=flags)._replace(text=marker)


def mmq(m, n, k, warps=4, us=500):
    """The quantiser and MMQ kernel of one Q4_K product, as on RDNA."""
    tile_m = min(cdiv(m, 16) * 16, 128)
    name = f"void mul_mat_q<(ggml_type)12, {tile_m}, false>(char const*)"
    return [
        Launch("void quantize_mmq_q8_1<(mmq_q8_1_ds_layout)1>(float const*)", (m, cdiv(k, 512), 1), (128, 1, 1)),
        Launch(name, (cdiv(n, 16 * warps), cdiv(m, tile_m), 1), (32, warps, 1), us),
    ]


SAMPLES = {
    "sm120/trace.sqlite": (sm120_serving(fixed=False), gpu("sm120", 188)),
    "sm120/fixed.sqlite": (sm120_serving(fixed=True), gpu("sm120", 188)),
    "gfx1250/trace.sqlite": ([aiter_gluon("CG", 2321)] * 10, gpu("gfx1250", 256)),
    "gfx1250/fixed.sqlite": ([aiter_gluon("CA", 48)] * 10, gpu("gfx1250", 256)),
    "gfx950/trace.sqlite": ([hipblaslt("192x224x64", "", 37)] * 10, gpu("gfx950", 256)),
    "gfx950/fixed.sqlite": ([hipblaslt("192x256x64", "_CMS", 33)] * 10, gpu("gfx950", 256)),
    "gfx1151/trace.sqlite": (mmq(128, 12288, 4096, 8, 580) * 10, gpu("gfx1151", 40)),
    "gfx1151/fixed.sqlite": (mmq(128, 12288, 4096, 4, 500) * 10, gpu("gfx1151", 40)),
}

if __name__ == "__main__":
    for name, (launches, on) in SAMPLES.items():
        path = Path(__file__).parent / "constructed" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, launches, on)
