"""The RDNA3.5 case on a real gfx1151 trace, and on the H100, where its rule must not apply."""

import pandas as pd
from conftest import SAMPLES, SHARED, needs_shared

import auditor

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
