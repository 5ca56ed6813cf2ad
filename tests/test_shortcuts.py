"""Inference takes shortcuts for speed. Each must give what the plain way gives."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from auditor.frameworks import Decoder
from auditor.model.bounds import Bounds, Groups
from auditor.model.copying import changed
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature

SIZES = range(1, 41)
BOUNDS = st.builds(
    lambda first, count, step: Bounds(first * step, (first + count) * step, step if count else 1),
    st.integers(1, 5),
    st.integers(0, 5),
    st.sampled_from([1, 1, 2, 4]),
)


@given(BOUNDS, BOUNDS)
def test_bounds_meet_in_what_both_admit(ours, theirs):
    both = ours.meet(theirs)
    admitted = [size for size in SIZES if ours.admits(size) and theirs.admits(size)]
    assert [size for size in SIZES if both and both.admits(size)] == admitted
    assert (both is None) == (not admitted)


@given(st.integers(1, 2000), st.integers(1, 40), st.integers(0, 40))
def test_a_quantiser_s_shapes_within_some_rows(first, low, more):
    groups, rows = Groups(range(first, first + 4)), Bounds(low, low + more)
    expected = {(m, k) for m in range(rows.low, rows.high + 1) for k in groups.widths(m)}
    assert {(box.m.value, box.k.value) for box in groups.boxes([rows])} == expected


@pytest.mark.parametrize("stem", ["triton_poi_fused_mul_silu", "triton_red_fused_rms_norm", "copy_kernel", "my_gemm"])
def test_a_numbered_kernel_decodes_as_it_would_alone(stem):
    gpu, launch = Gpu.of("", "sm90"), Signature(f"{stem}_4321", (64, 1, 1), (128, 1, 1))
    one_by_one = Decoder(gpu, [("matches nothing", Kernel())])
    assert Decoder(gpu)(launch) == one_by_one(launch)
    assert Decoder(gpu, [("*_4321", Kernel(Role.ROUTER))])(launch).role == Role.ROUTER


def test_a_changed_copy_is_as_replace_makes_it():
    gemm = Gemm(batch=2)
    assert changed(gemm, bias=True) == replace(gemm, bias=True) != gemm
