"""Kernel names, real and damaged."""

import json

import pandas as pd
import pytest
from conftest import SHARED, needs_shared
from construct import SAMPLES, tensile
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.frameworks import decode
from auditor.model.gpu import Gpu
from auditor.model.kernel import Role
from auditor.model.signature import Signature

NAMES = [
    *sorted({launch.name for launches, _ in SAMPLES.values() for launch in launches}),
    "nvjet_sm90_tst_384x16_64x4_2x1_v_bz_TNT",
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x256x64_warpgroupsize2x1x1_execute_segment_k_off_kernel",
    "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1>(T1::Params)",
    "void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 2112u, 7168u, 1u, 64u, 16u, 128u, (deep_gemm::GemmType)0>(float*)",
    "void marlin::Marlin<__half, 1125899907892224l, 256, 1, 8, 8, false, 4, 8, false>(int4 const*)",
    "void mul_mat_vec_q<(ggml_type)12, 1, true, true, false>(void const*)",
    "void mul_mat_f<__half2, 32, 4, 8, false>(int)",
    "void wvSplitK_hf_sml_<__hip_bfloat16, 64, 2, 16, 8, 2, 1>(int)",
    "aiter::fp8gemm_bf16_blockscale_BpreShuffle_32x128",
    "_gemm_a8w8_blockscale_reduce_kernel_BLOCK_SIZE_M_32_BLOCK_SIZE_N_32",
    "void per_token_group_quant_8bit_packed_register_kernel<half, 128, 4, 8>(int)",
    "void vllm::silu_and_mul_per_block_quant_kernel<half, 128>(int)",
]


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


def test_tensile_tile_is_turned_into_tokens_by_features():
    path = decoded(tensile("192x256x64", 1, flags="_CMS").name).path
    assert (path.tile_m, path.tile_n, path.cms, path.layout, path.dtype) == (256, 192, True, "nn", "bf16")


@pytest.mark.parametrize(
    "name",
    [
        "void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::KernelTmaWarpSpecialized>>(Params)",
        "fmha_cutlassF_bf16_aligned_64x128_rf_sm80",
        "void flashinfer::BatchPrefillWithPagedKVCacheKernel<half>(int)",
    ],
)
def test_attention_is_no_gemm(name):
    assert decoded(name).role == Role.ATTENTION


@settings(max_examples=3000)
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
    kernel = decode(Signature(name, grid, block), Gpu.of("", arch, 132))
    assert (kernel.role == Role.GEMM) == (kernel.path is not None)
    assert not kernel.path or all(1 <= bounds.low <= bounds.high for box in kernel.shape.boxes for bounds in box)
