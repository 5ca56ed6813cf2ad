"""The kernels around a GEMM, and engines' step marks. The launches are constructed from each kernel's own formula."""

import pytest
from construct import gpu

from auditor.frameworks import decode
from auditor.model.bounds import cdiv
from auditor.model.signature import Signature
from auditor.model.step import Phase, Step
from auditor.shapes.annotations import marked_step

SIZES = [(1, 512), (33, 7168), (1000, 4096), (8192, 17408)]


@pytest.mark.parametrize(("m", "k"), SIZES)
@pytest.mark.parametrize("rows_along_x", [True, False])
def test_vllms_packed_quantiser_in_both_orders_of_its_axes(m, k, rows_along_x):
    name = "void per_token_group_quant_8bit_packed_register_kernel<c10::BFloat16, __nv_fp8_e4m3, 128, 4, 4>(int)"
    blocks = (cdiv(m, 4), cdiv(k, 512))
    launch = Signature(name, (*(blocks if rows_along_x else blocks[::-1]), 1), (128, 1, 1))
    shape = decode(launch, gpu("sm100")).shape
    assert shape.admits(m, 1, k) and not shape.admits(2 * m + 8, 1, k)


@pytest.mark.parametrize(("m", "k"), SIZES[1:])
def test_sglangs_quantiser_takes_sixteen_values_a_thread(m, k):
    name = "void per_token_group_quant_8bit_v2_kernel<NaiveScheduler, 128, 8, __nv_bfloat16, __nv_fp8_e4m3>(int)"
    launch = Signature(name, (m * k // (64 * 16), 1, 1), (64, 1, 1))
    assert k in decode(launch, gpu("sm90")).groups.widths(m)


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("execute_context_2(900)_generation_30(30)", Step(930, Phase.PREFILL)),
        ("execute_context_0(0)_generation_32(32)", Step(32, Phase.DECODE)),
        ("step[EXTEND bs=3 toks=4100]", Step(4100, Phase.PREFILL)),
        ("step[DECODE bs=64]", Step(64, Phase.DECODE)),
        ("[Executor] _forward_step 7: 2 ctx reqs, 900 ctx tokens, 30 gen reqs", Step(930, Phase.PREFILL)),
        ("execute_context_0(0)_generation_0(0)", None),
    ],
)
def test_step_marks(text, step):
    assert marked_step(text) == step


@pytest.mark.parametrize(
    ("name", "tile_m", "tile_n"),
    [
        ("nvjet_sm90_tst_384x32_64x4_2x1_v_bz_TNT", 32, 384),
        ("void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1>(T1::Params)", 128, 256),
    ],
)
def test_the_first_side_of_a_cublas_tile_covers_n(name, tile_m, tile_n):
    path = decode(Signature(name), gpu("sm90")).path
    assert (path.tile_m, path.tile_n) == (tile_m, tile_n)
