"""The shipped AMD rules: on a real gfx1151 trace, on the H100, where they must not apply, and at their edges."""

import pandas as pd
import pytest
from conftest import SAMPLES, SHARED, needs_shared
from construct import Launch, gpu, sized, write

import auditor

BLOCKSCALE = (
    "_gemm_a8w8_blockscale_kernel_GROUP_K_128_GROUP_N_128_BLOCK_SIZE_M_128_BLOCK_SIZE_N_128_BLOCK_SIZE_K_128"
    "_GROUP_SIZE_M_1_NUM_KSPLIT_1_SPLITK_BLOCK_SIZE_7168_EVEN_K_1_GRID_MN_{tiles}_cache_modifier_CG"
)
PREFILL = SHARED / "traces/public/rocprofv3-csv/gfx1151-llamacpp/prefill_kernel_trace.csv.xz"


@needs_shared
def test_real_trace_passes_and_its_rewrite_to_128_rows_is_flagged(tmp_path):
    result = auditor.audit(PREFILL, "rdna3.5.yaml", arch="gfx1151")
    assert (result.exit_status, result.coverage.judged_launches) == (0, 248)
    table = pd.read_csv(PREFILL)
    is_mmq = table["Kernel_Name"].str.contains("mul_mat_q<")
    table.loc[is_mmq, ["Workgroup_Size_Y", "Grid_Size_Y"]] *= 2
    table.loc[is_mmq, "Grid_Size_X"] = -(-table["Grid_Size_X"] // 64) * 32
    table.to_csv(rewritten := tmp_path / "rewritten.csv", index=False)
    assert auditor.audit(rewritten, "rdna3.5.yaml", arch="gfx1151").findings["launches"].tolist() == [248]


@needs_shared
def test_a_trace_that_names_no_gpu_asks_for_one():
    result = auditor.audit(PREFILL, "rdna3.5.yaml")
    assert result.exit_status == 3 and result.missing[0].cure == "pass --arch"


def test_the_rule_does_not_apply_to_the_h100():
    result = auditor.audit(SAMPLES / "llamacpp-y128.sqlite.xz", "rdna3.5.yaml")
    assert result.exit_status == 3 and result.findings.empty


@pytest.mark.parametrize(
    ("name", "workgroups", "status"),
    [
        (BLOCKSCALE.format(tiles=17), 17, 1),
        (BLOCKSCALE.format(tiles=272), 272, 0),
        (BLOCKSCALE.format(tiles=17).replace("_kernel", "_preshuffle_kernel"), 17, 0),
        ("_gemm_a8w8_blockscale_kernel", 17, 0),  # the Gluon kernel, whose name has no settings
    ],
)
def test_the_gfx950_rule_keeps_to_the_kernel_that_was_measured(tmp_path, name, workgroups, status):
    launches = [Launch(name, (workgroups, 1, 1)), Launch(BLOCKSCALE.format(tiles=272), (272, 1, 1))]
    path = write(tmp_path / "trace.sqlite", launches, gpu("gfx950", 256))
    assert auditor.audit(path, "gfx950.yaml").exit_status == status


def test_the_gfx950_rule_is_waived_above_the_rows_that_were_measured(tmp_path):
    launch = Launch(BLOCKSCALE.format(tiles=32), (32, 1, 1))
    for m, n, status in ((256, 2048, 1), (1024, 512, 0)):
        path = write(tmp_path / f"{m}.sqlite", [sized(launch, m, n, 7168)], gpu("gfx950", 256))
        assert auditor.audit(path, "gfx950.yaml").exit_status == status
