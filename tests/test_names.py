"""Kernel names, real and damaged."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import test_decoders
from conftest import SHARED, needs_shared
from construct import SAMPLES, tensile
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.frameworks import decode, generic
from auditor.libraries import library_of
from auditor.model.bounds import Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Role
from auditor.model.signature import Signature

NAMES = sorted({*test_decoders.NAMES, *(launch.name for launches, _ in SAMPLES.values() for launch in launches)})
ROLES = {
    Role.ATTENTION: [
        "void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::KernelTmaWarpSpecialized>>(Params)",
        "void ck_tile::kentry<2, ck_tile::FmhaFwdKernel<ck_tile::BlockGemmProblem<float>>>(Kargs)",
        "_fwd_grouped_kernel_stage1",
        "fmha_cutlassF_bf16_aligned_64x128_rf_sm80",
        "void flashinfer::BatchPrefillWithPagedKVCacheKernel<half>(int)",
        "void deep_gemm::sm90_fp8_mqa_logits<64u>(int)",
    ],
    Role.ROUTER: [
        "_topk_forward",
        "_fwd_kernel_ep_scatter_1",
        "void ck_tile::kentry<2, ck_tile::MoeSortingKernel<int>>(Kargs)",
    ],
    Role.COMMUNICATION: ["void rcclGenericKernel<2, false>(int)", "void dpsk::ep::internode::combine<8>(int4*)"],
    Role.RECURRENT: ["chunk_fwd_kernel_o", "_bmm_chunk_fwd_kernel"],
    Role.NORM: ["_gemma_fused_add_rmsnorm_kernel"],
    Role.QUANTISE: ["_per_token_quant_and_transform_kernel", "void quantize_with_block_size<half>(int)"],
    Role.FINISH: ["f16_gemm_splitk_reduce_kernel"],
    Role.OTHER: [
        "sm80_xmma_fprop_implicit_gemm_indexed_tf32f32_tf32f32_f32_nhwckrsc_nchw_tilesize128x128x16",
        "void implicit_convolve_sgemm<float, float, 128>(int)",
        "void at::native::upsample_linear1d_out_frame<float>(int)",
        "void deep_gemm::transpose_fp32<512u, 64u>(float*)",
        "void tensorrt_llm::kernels::cutlass_kernels::finalizeMoeRoutingKernel<float>(int)",
        "<unnamed>::nvfuser_pointwise_f0_c1_r0_g0(Tensor)",
        "void get_group_gemm_starts<float>(int*)",
    ],
    Role.GEMM: ["my_w4a16_gemv_kernel", "void Code1x16MatVec<true>(int)"],
    Role.UNKNOWN: [
        "micro_tk(micro_globals)",
        "fused_gate_up_silu_kernel",
        "_lora_expand_add_kernel",
        "my_mlp_fwd_kernel",
    ],
}


def decoded(name):
    return decode(Signature(name), Gpu())


def table(name):
    return pd.read_csv(SHARED / f"reference/kernel-names-{name}.tsv", sep="\t", dtype=str, keep_default_na=False)


@needs_shared
@pytest.mark.parametrize("spelling", ["mangled", "demangled", "demangled_cuda"])
def test_nvidia_names(spelling):
    for row in table("nvidia").to_dict("records"):
        path = decoded(row[spelling] or row["demangled"]).path
        assert (path is None) == (row["family"] == "neighbour"), row
        if row["family"].startswith("cutlass"):
            swapped = row["swap_ab"] == "true"
            sides = (path.tile_n, path.tile_m) if swapped else (path.tile_m, path.tile_n)
            assert (f"{sides[0]}x{sides[1]}x{path.tile_k}", path.swap_ab) == (row["tile"], swapped), row


@needs_shared
def test_amd_and_ggml_names():
    for row in table("amd-ggml").to_dict("records"):
        fields, path = json.loads(row["fields_json"]), decoded(row["kernel_name"]).path
        if "MT" in fields:
            assert [path.tile_n, path.tile_m, path.tile_k] == fields["MT"], row
        elif "BLOCK_SIZE_K" in fields and path:
            assert (path.tile_m, path.tile_n) == (fields["BLOCK_SIZE_M"], fields["BLOCK_SIZE_N"]), row
        elif row["family"] == "ggml_mmq" and "mmq_x" in fields:
            assert path.tile_m == fields["mmq_x"], row
        elif row["family"] == "not_gemm":
            assert path is None


def test_tensile_settings():
    kernel = decoded(tensile("192x256x64", 1, flags="_CMS").name)
    assert (kernel.path.label.startswith("MT192x256x64-cms"), kernel.path.cms, kernel.gemm.layout) == (True, True, "nn")


@pytest.mark.parametrize("role", ROLES, ids=lambda role: role.name)
def test_roles(role):
    assert [name for name in ROLES[role] if decoded(name).role != role] == []


def test_names_that_were_cut_short():
    cut = ["device_kernel", "mul_mat_q", "void marlin::Marlin<__half, 11258", "void ck_tile::kentry<256, 1, ck_ti..."]
    assert all(map(generic.is_cut_short, cut))
    whole = ["fused_moe_kernel", "std::enable_if<((8)<(9)), void>::type vllm::norm<float>(int)", *NAMES]
    assert [name for name in whole if generic.is_cut_short(name)] == []


def test_only_a_reduction_named_after_an_aten_product_may_be_a_gemm():
    assert generic.gemm_if_alone("triton_red_fused__to_copy_add_mean_mm_mul_rsqrt_0").role == Role.GEMM
    others = ["triton_red_fused_rms_norm_cutlass_scaled_mm_0", "triton_poi_fused_mm_0", "triton_red_fused_sum_1"]
    assert not any(map(generic.gemm_if_alone, others))


@settings(max_examples=2000)
@given(
    st.sampled_from(NAMES),
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 6), st.text("<>(),_x0199-:Z \u0663", max_size=5)), max_size=4
    ),
    st.tuples(*[st.sampled_from([1, 2, 132, 65535])] * 3),
    st.sampled_from([(1, 1, 1), (32, 4, 1), (256, 1, 1), (256, 0, 0)]),
    st.sampled_from(["", "sm90", "sm120", "gfx950", "gfx1151"]),
)
def test_damaged_names_decode_to_something_possible(name, edits, grid, block, arch):
    for at, removed, added in edits:
        name = name[: at % len(name)] + added + name[at % len(name) + removed :] or "_"
    launch, gpu = Signature(name, grid, block), Gpu.of("", arch, 132)
    kernel = decode(launch, gpu)
    assert (kernel.role == Role.GEMM) == (kernel.path is not None)
    if kernel.path:
        assert kernel.gemm.shape and all(1 <= each.low <= each.high for box in kernel.gemm.shape.boxes for each in box)
    if kernel.path and (library := library_of(kernel.path.family)):
        problem = replace(kernel.gemm, shape=Shape.of("test", m=100, n=2112, k=7168), experts=8)
        library.fits(kernel.path, problem, launch, gpu)
        assert library.settle(kernel.path, problem, launch, gpu).same_code(kernel.path)
