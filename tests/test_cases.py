"""Twenty publicly reported misroutes, each as a constructed trace with a rule that tells bad from good.

The shapes and times follow the reports where those give them; the rest is made up.
"""

from typing import NamedTuple

import pytest
import yaml
from construct import Launch, cute, gpu, mmq, quantiser, sized, sm120_gemm, tensile, vllm_blockwise, write

import auditor


class Case(NamedTuple):
    arch: str
    when: str
    expect: str
    bad: list
    good: list
    suspect: str = ""  # that the bad launches raise, beside the good ones, with no rule

    @property
    def bad_ns(self):
        return 3 * round(1000 * next(each.us for each in reversed(self.bad) if each != CONVERTED))


def blockwise(m, us):
    tile = (128, 16, 128) if m % 4 else (128, 128, 128)
    name = vllm_blockwise(tile, "KernelTmaWarpSpecializedBlockwise1SmSm100", m % 4 > 0)
    return sized(Launch(name, (56, -(-m // tile[1]), 1), us=us), m, 7168, 5120)


def skinny(m, n, k, us):
    return sized(
        Launch(f"void wvSplitK_hf_sml_<__hip_bfloat16, 64, 2, 16, 8, 2, {m}>(int)", (40, 1, 1), us=us), m, n, k
    )


def blas(m, n, k, us, tile="128x32x32", operands="Alik_Bljk_BBS", workgroups=256):
    return sized(tensile(tile, us, operands, workgroups=workgroups), m, n, k)


def deepgemm(m, n, k, tile_m, tile_n, us):
    name = f"void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, {n}u, {k}u, 1u, {tile_m}u, {tile_n}u, 128u>(float*)"
    return sized(Launch(name, (132, 1, 1), us=us), m, n, k)


def scaled(m, tile, swapped, us):
    name = (
        "void cutlass::device_kernel<vllm::cutlass_3x_gemm_sm90_fp8<cutlass::float_e4m3_t, cutlass::bfloat16_t, E, "
        f"{cute(*tile)}, {cute(1, 1, 1)}, Pingpong, Tma, (bool){int(swapped)}>::GemmKernel>(T1::Params)"
    )
    return sized(Launch(name, (1, 132, 1), us=us), m, 14336, 4096)


def ck(m, tile_m, us):
    name = (
        "void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemmMultiD_ABScale_xdl_cshuffle_v3<ck::f8_fnuz_t, "
        f"(ck::GemmSpecialization)2, 256, 1, 128, 128, {tile_m}, 128, 256>>(int)"
    )
    return sized(Launch(name, (m // tile_m * 32, 1, 1), us=us), m, 4096, 7168)


def cublas(name, m, n, k, us, workgroups=512, **details):
    return sized(Launch(name, (workgroups, 1, 1), us=us), m, n, k, **details)


def cutlass(description):
    return f"void cutlass::Kernel2<cutlass_{description}>(T1::Params)"


def mmvq(m, us):
    return sized(Launch(f"void mul_mat_vec_q<(ggml_type)12, {m}>(int)", (4096, 1, 1), (32, 1, 1), us), m, 4096, 4096)


AMPERE = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn"
NVJET, SPLIT = "nvjet_sm100_tst_64x8_64x16_2x1_v_bz_TNT", "nvjet_sm100_tst_64x8_64x16_2x1_v_bz_splitK_TNT"
TRITON, AITER = "_w8a8_block_fp8_matmul", "_gemm_a8w8_blockscale_kernel"
PADDING = [Launch("FillFunctor"), Launch("CatArrayBatchedCopy")] * 2
FP8 = sm120_gemm(8, 4096, 4096, swapped=False)
DEQUANTISED = [
    Launch("void dequantize_block_q4_K<__half>(void const*)", (65536, 1, 1), (32, 1, 1), 300),
    Launch("void convert_unary<float, __half>(void const*)", (1024, 1, 1)),
    Launch("volta_h884gemm_128x64_ldg8_tn", (128, 1, 1), us=900),
]
CONVERTED = Launch("void convert_unary<__half, float>(void const*)", (1024, 1, 1))
VOLTA_MMQ = [mmq(60, 4096, 4096)[0], sized(mmq(60, 4096, 4096, 8, 300)[1], 60, 4096, 4096)]

CASES = {
    1: Case("sm103", "m > 64", "not swap_ab", [blockwise(8193, 2400)], [blockwise(8196, 300)], "small-tile-large-m"),
    2: Case("gfx1151", "m <= 5 and n in [1, 2, 3, 5, 6, 7]", "family == 'vllm-skinny'",
            [blas(1, 1, 2048, 119, workgroups=1)], [skinny(1, 1, 2048, 3.2)], "oversized-tile"),
    3: Case("gfx950", "(m == 5 and n > 8192) or (k == 256 and n >= 98304 and m >= 3 and bias)", "path != 'wvSplitK'",
            [skinny(5, 8193, 4096, 21)], [skinny(5, 8192, 4096, 16), blas(5, 8193, 4096, 19)]),
    4: Case("gfx1151", "m > 16", "k * element_bytes % 2048 != 0",
            [blas(2048, 4096, 4096, 2300, "128x128x32")], [blas(2048, 4096, 4160, 2000, "128x128x32")]),
    5: Case("sm90", "n % 64 == 0 and k % 128 == 0", "family == 'deepgemm'",
            [cublas(TRITON, 64, 2112, 7168, 41)], [deepgemm(64, 2112, 7168, 64, 16, 12)], "one-shape-two-paths"),
    6: Case("sm90", "m <= 16 or (m <= 32 and n >= 8192)", "swap_ab and tile_m <= 32",
            [scaled(8, (64, 64, 128), False, 38)], [scaled(8, (64, 16, 128), True, 30)], "oversized-tile"),
    7: Case("sm100", "m == 1", "slowdown < 1.2",
            [cublas(SPLIT, 1, 7168, 8192, 25.2)], [cublas(NVJET, 1, 7168, 8192, 20)], "one-shape-two-paths"),
    8: Case("sm120", "scaling == 'block'", "helpers == 0",
            [quantiser(7, 4096), *PADDING, FP8], [quantiser(8, 4096), FP8], "padding-kernels"),
    9: Case("gfx942", "m >= 256", "not (tile_m == 16 and tile_n == 128)",
            [ck(4096, 16, 640)], [ck(4096, 128, 400)], "small-tile-large-m"),
    10: Case("gfx950", "m >= 1024", "tflops >= 500",
             [cublas(AITER, 4096, 4096, 7168, 13400)], [cublas(AITER, 4096, 8192, 7168, 160)], "below-roofline"),
    11: Case("gfx1201", "paths_for_weight > 1", "slowdown < 1.5",
             [blas(512, 4096, 4096, 3000, "64x64x8", "Alik_Bljk_S")._replace(process=2)],
             [blas(512, 4096, 4096, 1500, "128x128x8", "Alik_Bljk_S")], "one-shape-two-paths"),
    12: Case("sm80", "family == 'cublas-cutlass'", "align >= 8",
             [cublas(cutlass("75_tensorop_bf16_s1688gemm_bf16_128x64_tn_align1"), 16, 248077, 2560, 1670)],
             [cublas(cutlass("80_tensorop_bf16_s16816gemm_bf16_128x64_tn_align8"), 16, 248192, 2560, 750)],
             "low-alignment"),
    13: Case("sm89", "m * n >= 2000 * 2000", "tile_m * tile_n > 64 * 64",
             [cublas(cutlass("80_tensorop_bf16_s16816gemm_bf16_64x64_32x6_tn_align8"), 2056, 2056, 2056, 193)],
             [cublas(AMPERE, 2040, 2040, 2040, 109)], "cliff"),
    14: Case("sm80", "batch == 1 and m == 1 and n == 1", "duration_us < 50",
             [cublas("void gemv2T_kernel_val<int, int, float>(int)", 1, 1, 131072, 412, 1)],
             [cublas("void dot_kernel<float, 128, cublasDotParams>(int)", 1, 1, 131072, 12)],
             "one-shape-two-paths"),
    15: Case("sm103", "time_share > 0.05", "math == 'tensor'",
             [cublas(cutlass("80_simt_sgemm_128x64_8x5_tn_align1"), 8192, 256, 7168, 700)],
             [cublas(NVJET, 64, 256, 7168, 9)], "simt-fallback"),
    16: Case("sm70", "matches(gpu, '*cmp 100*') and m >= 60", "family == 'ggml-mmq'",
             [*DEQUANTISED, CONVERTED], VOLTA_MMQ, "cliff"),
    17: Case("gfx1151", "dtype == 'q4_K' and 4 <= m <= 8", "family != 'ggml-mmvq'",
             [mmvq(8, 120)], [mmvq(2, 60), *mmq(8, 4096, 4096, us=102)]),
    18: Case("sm103", "m <= 16 and (k >= 8192 or (k >= 4096 and k / n >= 0.6))", "helpers > 0",
             [cublas(NVJET, 4, 2048, 8192, 13)],
             [cublas(NVJET, 4, 7168, 2048, 8), cublas(SPLIT, 4, 2048, 8192, 9), Launch("splitKreduce_kernel", us=2)]),
    19: Case("sm100", "paths_for_shape > 1", "slowdown < 1.5",
             [cublas(SPLIT, 16, 8192, 8192, 60)._replace(process=2)], [cublas(NVJET, 16, 8192, 8192, 30)],
             "one-shape-two-paths"),
    20: Case("sm90", "family == 'deepgemm'", "tile_m < 2 * max(m, 64) and tile_n < 2 * max(n, 16)",
             [deepgemm(64, 16, 8192, 256, 48, 58)], [deepgemm(64, 16, 8192, 64, 16, 12)], "oversized-tile"),
}  # fmt: skip


def traced(tmp_path, case, launches):
    return write(tmp_path / "t", launches * 3, gpu(case.arch, name="CMP 100-210" if case.arch == "sm70" else ""))


def policy(tmp_path, rules):
    (path := tmp_path / "p.yaml").write_text(f"version: 1\nrules:\n{rules}")
    return path


@pytest.mark.parametrize("number", CASES)
def test_rule_fires_on_the_bad_launch_alone(tmp_path, number):
    case = CASES[number]
    rule = {"id": "case", "applies_to": {"arch": case.arch}, "when": case.when, "expect": case.expect}
    rules = policy(tmp_path, yaml.safe_dump([rule]))
    (finding,) = auditor.audit(traced(tmp_path, case, case.bad + case.good), rules).judgement.findings
    assert (finding.launches, finding.time_ns) == (3, case.bad_ns)
    assert auditor.audit(traced(tmp_path, case, case.good), rules).findings.empty


@pytest.mark.parametrize("number", [number for number, case in CASES.items() if case.suspect])
def test_suspect_is_raised_with_no_rule_and_its_rule_can_be_pasted(tmp_path, number):
    case = CASES[number]
    trace = traced(tmp_path, case, case.bad + case.good)
    result = auditor.audit(trace, [])
    top = result.suspicions[0]
    assert (top.rule, top.time_ns) == (case.suspect, case.bad_ns)
    assert top.advice and top.recoverable_ns > 0 and result.exit_status != 1
    assert auditor.audit(trace, policy(tmp_path, top.as_rule)).findings["time_ns"].tolist() == [top.time_ns]
