"""Each decoder on a real name and a grid worked out by hand from the library's launch code. Nothing is annotated."""
# ruff: noqa: E501

import pytest
from construct import cute

from auditor.frameworks import decode
from auditor.libraries import library_of, number_type
from auditor.libraries.triton_gemms import settings
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Role
from auditor.model.numbers import BF16, FP8
from auditor.model.signature import Signature

ROW, COLUMN = "ck::tensor_layout::gemm::RowMajor", "ck::tensor_layout::gemm::ColumnMajor"
PASS = ", ".join(["ck::tensor_operation::element_wise::PassThrough"] * 3)
SPECIAL = "(ck::tensor_operation::device::GemmSpecialization)0"
CK_BLOCKSCALE = (
    f"void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemmMultiD_ABScale_xdl_cshuffle_v3<{ROW}, {COLUMN}, ck::Tuple<>,"
    f" {ROW}, _BitInt(8), _BitInt(8), float, float, ck::Tuple<>, unsigned short, {PASS}, {SPECIAL},"
    " 256, 1, 128, 128, 16, 128, 256, 16, 16>, true>(Argument)"
)
CK_PLAIN = (
    f"void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemm_xdl_cshuffle_v3<{ROW}, {COLUMN}, {ROW}, _Float16, _Float16,"
    f" float, _Float16, _Float16, {PASS}, {SPECIAL}, 256, 224, 256, 64, 8, 8>, true>(Argument)"
)
CK_MOE = (
    f"void ck::kernel_moe_gemm<ck::GridwiseMoeGemmBlockScale<{ROW}, {COLUMN}, ck::Tuple<{ROW}>, {ROW}, ck::f8_fnuz_t,"
    f" ck::f8_fnuz_t, float, float, ck::Tuple<float>, unsigned short, {PASS}, {SPECIAL},"
    " 256, 1, 128, 128, 16, 128, 256, 16, 16>, true>(Argument)"
)
CK_MX_MOE = (
    f"void ck::kernel_moe_mxgemm_2lds<ck::GridwiseMoeGemmMX_BPreshuffle<{ROW}, {COLUMN}, ck::Tuple<>, {ROW},"
    f" ck::f4x2_pk_t, ck::e8m0_bexp_t, ck::f4x2_pk_t, ck::e8m0_bexp_t, float, {SPECIAL}, 32, 256, 64, 128, 128>>(Argument)"
)
CK_TILE = (
    "void ck_tile::kentry<2, ck_tile::MoeFlatmmKernel<ck_tile::GemmSpatiallyLocalTilePartitioner<ck_tile::TileGemmShape<"
    "ck_tile::sequence<16, 128, 256>, ck_tile::sequence<1, 4, 1>>, 1, 1>, ck_tile::F16xMXF4FlatmmPipelineAGmemBGmemCRegV1<"
    "ck_tile::F16xMXF4FlatmmPipelineProblem<std::bfloat16_t, ck_tile::pk_float4_e2m1_t, float>>>>(Kargs)"
)
GROUPED_CUTLASS = (
    "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<cute::tuple<long,"
    " long, long>>, cutlass::gemm::collective::CollectiveMma<cutlass::gemm::MainloopSm120ArrayTmaWarpSpecializedBlockScaled"
    "<3, 3, cute::tuple<cute::C<1>, cute::C<1>, cute::C<1>>>, cute::tuple<cute::C<128>, cute::C<64>, cute::C<256>>,"
    " cute::tuple<cutlass::float_e2m1_t, cutlass::float_{scale}_t>, void>, void>>(Params)"
)
VLLM_0_8 = (
    "void cutlass::device_kernel<vllm::cutlass_3x_gemm_fp8_blockwise<cutlass::gemm::{scheduler}, cutlass::bfloat16_t, 1,"
    " 128, 128, 128, cute::tuple<cute::C<1>, cute::C<2>, cute::C<1>>>::GemmKernel>(T1::Params)"
)
VLLM_BLOCKWISE = "void cutlass::device_kernel<vllm::cutlass_3x_gemm_fp8_blockwise<cutlass::bfloat16_t, 1, 128, 128, {}>::GemmKernel>(Params)"
SM100_TWO_SMS = VLLM_BLOCKWISE.format(
    f"{cute(256, 128, 128)}, {cute(2, 1, 1)}, Epilogue, KernelTmaWarpSpecializedBlockwise2SmSm100, false"
)
SM90_SMALL_M = (
    "void cutlass::device_kernel<vllm::cutlass_3x_gemm_sm90_fp8<cutlass::float_e4m3_t, cutlass::bfloat16_t, Scaled,"
    f" {cute(64, 16, 256)}, {cute(1, 1, 1)}, KernelTmaWarpSpecializedFP8FastAccum, Epilogue, true>::GemmKernel>(Params)"
)
BF16_ID, U4B8_ID, FP4_ID, E4M3_ID = 1125899906909960, 1125899907892224, 562949953487106, 2814749767172868
MAJOR = "(cute::UMMA::Major)0, (cute::UMMA::Major)0"
DEEPGEMM_SM100 = f"void deep_gemm::sm100_fp8_fp4_gemm_1d1d_impl<{MAJOR}, {{leading}}0u, 7168u, 4096u, 128u, 224u, 128u, {{rest}}>(int*)"
BMM = "bmm_MxE4m3_MxE2m1MxE4m3_Fp32_t128x32x256_s5_et128x32_m256x32x32_cga2x1x1_16dp256b_rM_TN_transOut_schedS_sm100f"
MMQ_SIX = "void mul_mat_q<(ggml_type)12, 128, false, (ggml_prec)0, {fused}, false>(char const*)"
FMOE = "aiter::fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_32x256"
AITER_TRITON = (
    "_gemm_a8w8_blockscale_kernel_GROUP_K_128_GROUP_N_128_BLOCK_SIZE_M_32_BLOCK_SIZE_N_64_BLOCK_SIZE_K_128_GROUP_SIZE_M_1"
    "_NUM_KSPLIT_4_SPLITK_BLOCK_SIZE_1792_EVEN_K_1_GRID_MN_264_cache_modifier_CG"
)
TENSILE = "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x48x64_MI16x16x1_SN_LDSB1_GSUAMB_ISA942_{}WS64_WG32_8_1"


def decoded(name, grid=(0, 0, 0), block=(256, 1, 1), arch="sm90"):
    return decode(Signature(name, grid, block), Gpu.of("", arch, 132))


def sizes(kernel):
    """M, N and K as `512`, `1..16`, `17..` or `?`."""
    texts = []
    for low, high, step in kernel.gemm.shape.hull:
        bounded = high < 1 << 62
        texts.append(str(low) if low == high else f"{low}..{high}" if bounded else "?" if low == step else f"{low}..")
    return " x ".join(texts)


def described(kernel):
    path, gemm = kernel.path, kernel.gemm
    tile = "x".join(str(side or "?") for side in (path.tile_m, path.tile_n, path.tile_k))
    kind = "mlp" if kernel.whole_mlp else {True: "experts", False: "dense", None: "either"}[gemm.grouped]
    return f"{path.family} {tile} w={gemm.w.type} x={gemm.x.type} {kind}: {sizes(kernel)}"


# A name, then its family, its tile (tokens, weight rows, depth), its types, and M x N x K.
NAMES = {
    f"void deep_gemm::sm90_fp8_gemm_1d2d_impl<{MAJOR[:20]}, 0u, 2112u, 7168u, 1u, 64u, 16u, 128u, (deep_gemm::GemmType)0>(float*)": "deepgemm 64x16x128 w=fp8 x=fp8 dense: ? x 2112 x 7168",
    DEEPGEMM_SM100.format(leading="128u, 128u, ", rest="1u, (deep_gemm::GemmType)0"): "deepgemm 128x224x128 w=fp8 x=fp8 dense: ? x 7168 x 4096",
    DEEPGEMM_SM100.format(leading="128u, 32u, 224u, ", rest="32u, (deep_gemm::GemmType)2, false, cutlass::float_e4m3_t, cutlass::detail::float_e2m1_unpacksmem_t"): "deepgemm 128x224x128 w=mxfp4 x=fp8 experts: ? x 7168 x 4096",
    DEEPGEMM_SM100.format(leading="128u, 128u, 128u, 128u, ", rest="1u, (deep_gemm::GemmType)0"): "deepgemm ?x?x? w=fp8 x=fp8 dense: ? x ? x ?",
    f"void deep_gemm::sm100_fp8_gemm_1d1d_impl<{MAJOR}, 0u, 128u, 512u, 128u, 64u, 128u, 1u, (deep_gemm::GemmType)0>(int*)": "deepgemm 128x64x128 w=fp8 x=fp8 dense: ? x 128 x 512",
    "void deep_gemm::fp8_gemm_kernel_swapAB<7168u, 4096u, 128u, 16u, 128u, 1u, 8u, deep_gemm::NormalSchedulerSwapAB<7168u>>(int)": "deepgemm 16x128x128 w=fp8 x=fp8 dense: ? x 7168 x 4096",
    "void dpsk::gemm::fp8_gemm_kernel<4096u, 7168u, 128u, 112u, 128u, 5u, 128u, 128u, 2u, (dpsk::gemm::GemmType)1>(float*)": "deepgemm 128x112x128 w=fp8 x=fp8 experts: ? x 4096 x 7168",
    "void cutlass::device_kernel<dpsk::grouped_gemm::cuda::m_grouped_fp8_ptp128c::GemmKernel>(Params)": "deepseek ?x?x? w=fp8 x=fp8 experts: ? x ? x ?",
    f"void marlin::Marlin<{BF16_ID}l, {U4B8_ID}l, {BF16_ID}l, {BF16_ID}l, 256, 2, 16, 4, false, 4, 8, false>(int4*)": "marlin 32x256x64 w=int4 x=bf16 dense: 17.. x ? x ?",
    f"void marlin::Marlin<{BF16_ID}l, {U4B8_ID}l, {BF16_ID}l, {BF16_ID}l, 256, 1, 8, 8, true, 4, 8, false>(int4*)": "marlin 8x128x128 w=int4 x=bf16 dense: ? x ? x ?",
    f"void marlin::Marlin<__half, {U4B8_ID}l, 128, 1, 4, 8, true, 4, false, 8, false>(int4*)": "marlin 8x64x128 w=int4 x=fp16 dense: ? x ? x ?",
    f"void marlin::Marlin<__half, {U4B8_ID}l, 128, 1, 4, 8, 4, true, false, 0, false>(int4*)": "marlin 16x64x128 w=int4 x=fp16 dense: ? x ? x ?",
    f"void marlin_moe_wna16::Marlin<{BF16_ID}l, {FP4_ID}l, {BF16_ID}l, {E4M3_ID}l, 256, 4, 16, 4, false, 4, 1, false>(int4*)": "marlin 64x256x64 w=nvfp4 x=bf16 experts: ? x ? x ?",
    f"void marlin_moe_wna16::Marlin<__nv_bfloat16, {FP4_ID}l, 256, 4, 16, 4, false, 4, 2, false>(int4*)": "marlin 64x256x64 w=mxfp4 x=bf16 experts: ? x ? x ?",
    "void wvSplitK_hf_sml_<__hip_bfloat16, 64, 2, 16, 8, 2, 4>(int)": "vllm-skinny ?x?x? w=bf16 x=bf16 dense: 4 x ? x ?",
    "void wvSplitKQ_hf_<__half, c10::Float8_e4m3fnuz, 64, 2, 16, 16, 2, 3>(int)": "vllm-skinny ?x?x? w=fp8 x=fp8 dense: 3 x ? x ?",
    "void wvSplitK_int4_hf_sml_<__half, 64, 2, 16, 8, 2, 128>(int)": "vllm-skinny ?x?x? w=None x=None either: ? x ? x ?",
    "void LLGemm1_kernel<c10::Half, 4>(int)": "vllm-skinny ?x?x? w=fp16 x=fp16 dense: 1 x ? x ?",
    CK_BLOCKSCALE: "ck 16x128x256 w=fp8 x=fp8 dense: ? x ? x ?",
    CK_PLAIN: "ck 224x256x64 w=fp16 x=fp16 dense: ? x ? x ?",
    CK_MOE: "ck 16x128x256 w=fp8 x=fp8 experts: ? x ? x ?",
    CK_MX_MOE: "ck 64x128x128 w=mxfp4 x=mxfp4 experts: ? x ? x ?",
    CK_TILE: "ck-tile 16x128x256 w=mxfp4 x=bf16 experts: ? x ? x ?",
    GROUPED_CUTLASS.format(scale="ue4m3"): "cutlass 128x64x256 w=nvfp4 x=nvfp4 experts: ? x ? x ?",
    GROUPED_CUTLASS.format(scale="ue8m0"): "cutlass 128x64x256 w=mxfp4 x=mxfp4 experts: ? x ? x ?",
    VLLM_0_8.format(scheduler="PersistentScheduler"): "cutlass-blockwise-fp8 128x128x128 w=fp8 x=fp8 dense: ? x ? x ?",
    FMOE: "aiter-asm 32x256x? w=fp8 x=fp8 mlp: ? x ? x ?",
    "aiter::fmoe_stage1_bf16_pertokenInt8_g1u1_64x128_2tg_pf3": "aiter-asm 64x128x? w=int8 x=int8 experts: ? x ? x ?",
    "aiter::f4gemm_bf16_per1x32Fp4_BpreShuffle_96x640": "aiter-asm 96x640x? w=mxfp4 x=mxfp4 dense: ? x ? x ?",
    "_gemm_a8w8_kernel_HAS_BIAS_0_BLOCK_SIZE_M_16_BLOCK_SIZE_N_64_BLOCK_SIZE_K_128": "aiter-triton 16x64x128 w=None x=None dense: ? x ? x ?",
    "_moe_gemm_a8w4": "aiter-triton ?x?x? w=mxfp4 x=fp8 experts: ? x ? x ?",
    "mfma_moe2_afp8_wfp4_bf16_cshuffle_t32x256x128": "flydsl 32x256x128 w=mxfp4 x=fp8 experts: ? x ? x ?",
    "hgemm_bf16_32x64x128x5_SPK8_W2x2x1_BLDS1_TN_AS1_0": "flydsl 32x64x128 w=bf16 x=bf16 dense: ? x ? x ?",
    BMM: "trtllm-gen 32x128x256 w=mxfp4 x=mxfp8 experts: ? x ? x ?",
    "bmm_E2m1_E2m1E2m1_Fp32_Ab16_Bb16_Cb16_t128x16x512u2_s5_et128x16_m128x16x64_c1x1x1_rM_TN_tr": "trtllm-gen 16x128x512 w=nvfp4 x=nvfp4 experts: ? x ? x ?",
    "gemm_Fp16_E4m3E4m3_Fp32_t128x8x128u2_s6_et64x8_m64x8x32_TN_transOut_dsFp8_sm100f": "trtllm-gen 8x128x128 w=fp8 x=fp8 dense: ? x ? x ?",
    "void router_gemm::router_gemm_kernel<__nv_bfloat16, float, 128, 8, 16, 256, 7168>(float*)": "trtllm-small ?x?x? w=bf16 x=bf16 dense: 16 x 256 x 7168",
    "void fp32_router_gemm_kernel<__nv_bfloat16, 128, 3, 1, 256, 3072, 1>(float*)": "trtllm-small ?x?x? w=fp32 x=fp32 dense: 3 x 256 x 3072",
    "void fused_a_gemm_kernel<1, 2112, 7168, 16, 8, 256, 16>(__nv_bfloat16*)": "trtllm-small 8x16x256 w=bf16 x=bf16 dense: ? x 2112 x 7168",
    "kernel_cutlass_kernel_flashinfergemmkernelsdense_blockscaled_gemm_sm100Sm100BlockScaledPersistentDenseGemmKernel_object_at__Valuetypef4E2M1FN_0": "cute-dsl ?x?x? w=fp4 x=fp4 dense: ? x ? x ?",
    "_matmul_ogs_NNT_bf16xbf16xmxfp4_16x256x128x1_swiglu": "triton-moe 16x256x128 w=mxfp4 x=bf16 experts: ? x ? x ?",
    "fused_moe_kernel": "triton-moe ?x?x? w=None x=None experts: ? x ? x ?",
    "triton_tem_fused_addmm_relu_3": "triton-inductor ?x?x? w=None x=None dense: ? x ? x ?",
    TENSILE.format(""): "tensile 48x256x64 w=bf16 x=bf16 dense: ? x ? x ?",
    "void mul_mat_q_few<(ggml_type)12, 1, 2, true>(char const*)": "ggml-mmq-few ?x?x? w=q4_K x=q8_1 experts: ? x ? x ?",
    "void mul_mat_vec_q<(ggml_type)99, 2, false>(void const*)": "ggml-mmvq ?x?x? w=None x=None dense: 2 x ? x ?",
}  # fmt: skip


@pytest.mark.parametrize("name", NAMES, ids=lambda name: name[:70])
def test_name(name):
    assert described(decoded(name)) == NAMES[name]


@pytest.mark.parametrize(
    ("name", "grid", "block", "arch", "expected"),
    [
        ("aiter::bf16gemm_fp32bf16_tn_32x64_splitk", (33, 4, 7), (256, 1, 1), "gfx942", "97..128 x 2049..2112 x ?"),
        ("aiter::fp8gemm_bf16_blockscale_BpreShuffle_32x128", (112, 3, 1), (256, 1, 1), "gfx950", "65..96 x 1..14336 x ?"),
        ("aiter::f4gemm_bf16_mxfp4_ABpreShuffle_256x256_4x4", (16, 16, 1), (256, 1, 1), "gfx1250", "? x ? x ?"),
        (SM100_TWO_SMS, (8, 4, 1), (384, 1, 1), "sm100", "769..1024 x 385..512 x ?"),
        (SM90_SMALL_M, (96, 1, 1), (256, 1, 1), "sm90", "1..16 x 6081..6144 x ?"),
        (AITER_TRITON, (1056, 1, 1), (64, 1, 1), "gfx950", "1..8448 x 1..16896 x 5504..7168"),
        ("void mul_mat_vec_q<(ggml_type)12, 1, false, true>(int)", (512, 1, 1), (32, 4, 1), "sm90", "1 x 2045..2048 x ?"),
        (CK_MOE, (4, 321, 1), (256, 1, 1), "gfx942", "1..5136 x 385..1024 x ?"),
        ("void tinygemm_kernel<16, 16, 8, 64, 16, 4, true, true>(int)", (8, 2, 1), (384, 1, 1), "sm100", "9..16 x 113..128 x ?"),
        (VLLM_0_8.format(scheduler="PersistentScheduler"), (20, 2, 1), (384, 1, 1), "sm90", "1..640 x 769..5120 x ?"),
        (VLLM_0_8.format(scheduler="StreamKScheduler"), (20, 2, 1), (384, 1, 1), "sm90", "? x ? x ?"),
        ("void mul_mat_q<(ggml_type)12, 128, false>(int)", (192, 4, 1), (32, 4, 1), "gfx1151", "385..512 x 12288 x ?"),
        ("void mul_mat_q<(ggml_type)12, 128, true>(int)", (192, 4, 1), (32, 4, 1), "gfx1151", "385..512 x 12225..12288 x ?"),
        ("void mul_mat_q<(ggml_type)12, 128, false>(int)", (12, 4, 128), (32, 4, 1), "gfx1151", "? x 768 x ?"),
        ("void mul_mat_q<(ggml_type)12, 128, false, (ggml_prec)0>(int)", (4, 192, 1), (32, 4, 1), "gfx1151", "? x ? x ?"),
        ("void mul_mat_vec_q<(ggml_type)12, 1, false>(int)", (2048, 1, 1), (32, 4, 1), "sm90", "1 x 2048 x ?"),
        ("void mul_mat_vec_q<(ggml_type)10, 1, false>(int)", (2048, 1, 1), (32, 4, 1), "sm90", "1 x 2048..4096 x ?"),
        ("void mul_mat_vec_q<(ggml_type)12, 1, false>(int)", (512, 1, 1), (32, 4, 1), "sm87", "1 x 512..2048 x ?"),
        ("void mul_mat_vec_q<(ggml_type)12, 4, false>(int)", (2048, 1, 1), (32, 4, 1), "sm90", "4 x 4095..4096 x ?"),
        ("void mul_mat_vec_q<(ggml_type)12, 1, false>(int)", (768, 8, 1), (32, 4, 1), "sm90", "1..8 x 768 x ?"),
        ("void mul_mat_vec_q_moe<(ggml_type)12, 2, false>(int)", (384, 8, 1), (32, 3, 1), "sm90", "24 x 767..768 x ?"),
        ("void mul_mat_f<__half2, 32, 4, 8, false>(int)", (24, 1, 1), (32, 8, 1), "sm90", "4 x 768 x ?"),
    ],
)  # fmt: skip
def test_grid(name, grid, block, arch, expected):
    assert sizes(decoded(name, grid, block, arch)) == expected


@pytest.mark.parametrize(
    ("name", "grid", "served", "refuted"),
    [
        (CK_BLOCKSCALE, (17 * 7, 1, 1), [(100, 2112, 7168)], [(100, 3072, 7168), (128, 2112, 7168), (896, 272, 7168)]),
        (AITER_TRITON, (1056, 1, 1), [(256, 2112, 7168)], [(256, 4096, 7168), (256, 2112, 2048), (512, 2112, 7168)]),
        (TENSILE.format(""), (48, 1, 1), [(144, 4096, 64), (48, 4096, 64)], [(4096, 144, 64), (240, 4096, 64)]),
        (TENSILE.format("SK3_"), (48, 1, 1), [(4096, 144, 64)], []),
        (TENSILE.format("PK2_"), (48, 1, 1), [(4096, 144, 64)], []),
        (FMOE, (3, 400, 1), [(4096, 1536, 2048)], [(4096, 3072, 2048)]),
        (FMOE, (304, 1, 1), [(4096, 3072, 2048)], []),
        ("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x256x128x1", (34 * 23, 1, 1), [(64, 5760, 2880)], [(64, 2880, 2880), (128, 5760, 2880)]),
        ("_p_matmul_ogs_NNT_bf16xbf16xmxfp4_16x256x128x1", (148, 1, 1), [(64, 5760, 2880)], []),
        ("_w8a8_block_fp8_matmul", (4 * 17, 1, 1), [(200, 2112, 7168)], [(200, 3072, 7168)]),
        # 128 rows a tile: (32768 + 32 * 127) / 128 is 288 rounded up, and 1536 columns are 12 tiles.
        ("fused_moe_kernel", (288 * 12, 1, 1), [(32768, 1536, 2048)], [(32768, 1280, 2048), (30000, 1536, 2048)]),
        # Six-argument MMQ on HIP: a dense 512 x 12288, or 20,000 pairs of experts with 256 rows.
        (MMQ_SIX.format(fused="false"), (4, 192, 1), [(512, 12288, 4096), (20000, 256, 4096)], [(512, 256, 4096), (512, 12288, 4000)]),
        (MMQ_SIX.format(fused="true"), (4, 192, 1), [(512, 6144, 4096)], [(512, 12288, 4096)]),
    ],
)  # fmt: skip
def test_fits(name, grid, served, refuted):
    launch, gpu = Signature(name, grid, (32, 4, 1)), Gpu.of("", "gfx1151", 40)
    kernel = decode(launch, gpu)

    def fits(m, n, k):
        problem = Gemm(Shape.of("test", m=m, n=n, k=k), grouped=kernel.gemm.grouped, experts=32)
        return library_of(kernel.path.family).fits(kernel.path, problem, launch, gpu)

    assert [each for each in served + refuted if fits(*each)] == served


def test_grouped_deepgemm_names_its_experts():
    name = DEEPGEMM_SM100.format(leading="128u, 128u, ", rest="32u, (deep_gemm::GemmType){}")
    assert [(decoded(name.format(kind)).gemm.experts, decoded(name.format(kind)).gemm.batch) for kind in (1, 4)] == [
        (32, None),
        (None, 32),
    ]


def test_only_marlins_tallest_tile_may_be_followed_by_more_of_its_call():
    name = f"void marlin::Marlin<__half, {U4B8_ID}l, 256, {{}}, 16, 4, false, 4, 8, false>(int4*)"
    assert [decoded(name.format(blocks)).splits_call for blocks in (3, 4)] == [False, True]


@pytest.mark.parametrize("name", [AITER_TRITON, CK_BLOCKSCALE, TENSILE.format(""), "fused_moe_kernel"])
def test_a_launch_without_geometry_takes_the_same_path(name):
    shown = decode(Signature(name, (1056, 1, 4), (256, 1, 1), 4096), Gpu.of("", "gfx942")).path
    hidden = decode(Signature(name), Gpu()).path
    assert shown != hidden and shown.label == hidden.label and shown.same_code(hidden)


def test_two_builds_under_one_name_are_two_paths():
    gpu = Gpu.of("", "sm90")
    small, large = (decode(Signature("fused_moe_kernel", (96, 1, 1), (128, 1, 1), size), gpu) for size in (1024, 2048))
    assert not small.path.same_code(large.path)


def test_ggml_types_have_their_stored_sizes():
    assert [number_type(name).bits for name in ("q4_K", "q6_K", "q8_0", "iq2_xxs")] == [4.5, 6.5625, 8.5, 2.0625]


def test_ggml_helpers():
    router = decoded("void mm_ids_helper<8>(int const*)", (128, 1, 1))
    assert (router.role, router.gemm.experts, router.gemm.top_k) == (Role.ROUTER, 128, 8)
    quantiser = decoded("void quantize_mmq_q8_1<(mmq_q8_1_ds_layout)1, false>(float const*)", (300, 8, 1)).shape
    assert quantiser.admits(300, 1, 4096) and not quantiser.admits(301, 1, 4096) and not quantiser.admits(300, 1, 3584)
    assert decoded("void convert_unary_cont_vec4<float, __half>(int)", (3, 1, 1)).elements == range(2049, 3073)


def test_aiter_quantiser_counts_groups():
    name = "_ZN5aiter37dynamic_per_group_scaled_quant_kernelIDF16bDB8_Li32E{}EEvPT0_PfPKT_PKfiliibPKii"
    assert decoded(name.format("Li128ELb0ELi64E"), (350, 1, 1), (64, 1, 1)).groups.widths(100) == [7168]
    assert decoded(name.format("Li32E"), (350, 1, 1), (64, 1, 1)).groups is None


def test_aiter_helpers():
    reduction = decoded("_gemm_a8w8_blockscale_reduce_kernel_BLOCK_SIZE_M_32_BLOCK_SIZE_N_32_MAX_KSPLIT_16", (2, 66, 1))
    assert reduction.role == Role.FINISH and reduction.shape.hull[:2] == ((33, 64, 1), (2081, 2112, 1))
    norm = "void aiter::add_rmsnorm_quant_kernel<bf16, bf16, 256, 16, {}, false, true, 1>(int)"
    assert [decoded(norm.format(adds)).role for adds in ("true", "false")] == [Role.NORM, Role.PLAIN_NORM]


def test_vllm_padded_m_on_sm90_until_it_had_a_swapped_kernel():
    arguments = f"{cute(128, 128, 128)}, {cute(1, 2, 1)}, Epilogue, KernelTmaWarpSpecializedCooperativeFP8Blockwise"
    assert [decoded(VLLM_BLOCKWISE.format(arguments + flag)).pads_m for flag in ("", ", false")] == [4, 0]


@pytest.mark.parametrize(
    ("row_tiles", "ep", "weights", "shared_bytes", "tile"),
    [
        (318, 1, BF16, 3 * 192 * 64 * 2, (64, 128)),  # vLLM: (12,288 + 128 * 63) / 64
        (319, 1, BF16, 3 * 192 * 64 * 2, (64, 128)),  # SGLang pads for one more expert
        (318, 4, BF16, 3 * 192 * 64 * 2, (64, 128)),  # vLLM pads for the experts of all four ranks
        (159, 1, FP8, 64 * 264 * 2, (64, 256)),  # Triton 3.3 stages more output than the pipeline holds; 159 * 12 = 318 * 6
        (330, 1, BF16, 3 * 192 * 64 * 2, (None, None)),
    ],
)  # fmt: skip
def test_the_fused_moe_tile_of_1536_tokens_with_top_8_of_128(row_tiles, ep, weights, shared_bytes, tile):
    launch, gpu = Signature("fused_moe_kernel", (row_tiles * 12, 1, 1), (128, 1, 1), shared_bytes), Gpu.of("", "sm90")
    shape = Shape.of("test", m=12288, n=1536, k=2048)
    problem = Gemm(shape, Operand(weights), grouped=True, experts=128 // ep, top_k=8, ep=ep)
    path = library_of("triton-moe").settle(decode(launch, gpu).path, problem, launch, gpu)
    assert (path.tile_m, path.tile_n) == tile


@pytest.mark.parametrize(
    ("arch", "value_bytes", "built_with", "shared_bytes"),
    [
        ("sm80", 2, (128, 128, 128, 4), 196608),
        ("sm90", 1, (16, 256, 128, 3), 105472),  # weights first, with their scales
        ("sm90", 1, (64, 256, 32, 2), 33792),  # the output needs more than the pipeline
        ("sm100", 1, (64, 256, 128, 4), 164880),
        ("sm120", 1, (64, 128, 64, 2), 12800),
    ],
)
def test_shared_memory_that_tritons_compiler_reported(arch, value_bytes, built_with, shared_bytes):
    assert built_with in settings.taking(shared_bytes, settings.EXPERTS, value_bytes, arch)
    assert built_with not in settings.taking(shared_bytes + 2048, settings.EXPERTS, value_bytes, arch)
