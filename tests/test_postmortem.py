import pandas as pd
import pytest
from conftest import SAMPLES
from construct import Launch, build, gpu, sized, sm120_serving, write

import auditor
from auditor.capture.scrub import write_trace

GEMM = sized(Launch("nvjet_sm90_tst_128x128_64x4_1x2_h_bz_TNT", us=100), 2048, 4096, 4096)


def sample(name):
    return SAMPLES / f"{name}.sqlite.xz"


def test_padding_is_a_change_of_path(cli):
    done = cli("diff", sample("vllm-before"), sample("vllm-padded"), "--format", "json")
    causes = done.json["causes"]
    assert causes[0] == {"kind": "path-change", "delta_ns": pytest.approx(-2_298_000_000, rel=0.03)}
    assert sum(cause["delta_ns"] for cause in causes) == done.json["gap_ns"]
    lead = cli("diff", sample("vllm-before"), sample("vllm-padded"), "-f", "md").out.splitlines()[0]
    assert "shapes that changed path (-2,298 ms, 102% of the gap)" in lead


def test_fail_above_gates_a_slowdown(cli):
    fast, slow = sample("vllm-padded"), sample("vllm-before")
    assert [cli("diff", *pair, "--fail-above", 5).status for pair in ((fast, slow), (slow, fast))] == [1, 0]
    assert cli("diff", fast, slow, "--fail-above", 300).status == 0


def test_another_schedule_blames_no_path():
    assert auditor.diff(sample("vllm-before"), sample("vllm-steps")).causes_ns["path-change"] == 0


def test_one_kernel_name_can_be_two_paths():
    diff = auditor.diff(sample("llamacpp-y128"), sample("llamacpp-y64"))
    top = diff.shapes.iloc[0]
    assert (top["path_before"], top["path_after"]) == ("x96-y128-w8", "x96-y64-w4")
    assert diff.causes_ns["path-change"] > 100 * abs(diff.causes_ns["speed-change"])


def test_aiter_shapes_rank_as_the_truth_does():
    old, new = (pd.read_csv(SAMPLES / f"truth/aiter-{name}.csv.xz") for name in ("before", "after"))
    truth = (new["duration_ns"] - old["duration_ns"]).groupby([old[axis] for axis in "mnk"]).sum()
    truth = truth.abs().sort_values(ascending=False)
    shapes = auditor.diff(sample("aiter-before"), sample("aiter-after")).shapes
    for (m, n, k), row in zip(truth.index[:14], shapes.itertuples(), strict=False):
        assert row.m_min <= m <= row.m_max and row.n_min <= n <= row.n_max and row.k_min <= k <= row.k_max


def test_unrelated_runs_get_no_verdict(cli):
    done = cli("diff", sample("vllm-before"), sample("llamacpp-y64"), "--fail-above", 1)
    assert done.status == 3 and done.out.startswith("No verdict")


def test_a_longer_run_is_compared_per_token(tmp_path):
    once, thrice = (write(tmp_path / str(n), sm120_serving(False) * n, gpu("sm120")) for n in (1, 3))
    diff = auditor.diff(once, thrice)
    assert diff.comparable and abs(diff.gap_ns) < 0.001 * diff.before_ns


def test_overlapping_streams_count_once(tmp_path):
    trace = build([GEMM, Launch("ncclDevKernel_AllReduce", us=100, stream=8)], gpu("sm90"))
    write_trace(trace, tmp_path / "serial")
    trace.kernels["start_ns"] = 1000
    write_trace(trace, tmp_path / "overlapped")
    diff = auditor.diff(tmp_path / "serial", tmp_path / "overlapped")
    assert (diff.before_ns, diff.gap_ns) == (201_000, -101_000)


def test_top_suspects_on_real_traces(cli):
    done = cli(sample("vllm-before"), "--no-rules", "-f", "json")
    assert (done.status, done.json["suspects"][0]["launches"]) == (3, 496)
    assert "swapAB" in done.json["suspects"][0]["reason"]
    assert "50257" in auditor.audit(sample("hf-shapes"), []).suspects["reason"][0]
    padded = auditor.audit(sample("vllm-padded"), [])
    assert (padded.suspects["time_ns"] < padded.coverage.gemm_ns / 10).all()
