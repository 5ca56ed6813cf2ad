"""The main job, on real captures."""

import io
import lzma

import pandas as pd
import pytest
from conftest import SAMPLES, h100, needs_shared
from construct import Launch, gpu, sm120_gemm, write

import auditor

BEFORE, CONFIG = SAMPLES / "vllm-before.sqlite.xz", SAMPLES / "vllm.config.json"
REAL_GAIN_NS = 2_298_000_000


@pytest.mark.parametrize("trace", [BEFORE, pytest.param(h100("vllm-before"), marks=needs_shared)])
def test_finds_the_misroute(cli, trace):
    done = cli(trace, "--rules", "sm90.yaml", "--model", CONFIG, "--format", "json")
    (finding,) = done.json["findings"]
    assert (done.status, finding["rule"], finding["severity"]) == (1, "swap-ab-only-small-m", "error")
    assert (finding["launches"], finding["time_ns"]) == (496, 2_681_722_645)
    assert finding["recoverable_ns"] == pytest.approx(REAL_GAIN_NS, rel=0.05)


def test_report_leads_with_coverage_and_reads_like_a_pull_request(cli):
    done = cli(BEFORE)
    assert done.out.startswith("Coverage")
    assert "496 of 624 launches with M > 64 (79%) took swapAB: 2,682 ms, 84% of GPU time, about 2.3 s" in done.words
    assert len(done.out.splitlines()) <= 24


@pytest.mark.parametrize("trace", sorted(SAMPLES.glob("*.xz")), ids=lambda path: path.name)
def test_default_report_fits_a_screen(cli, trace):
    lines = cli(trace).out.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 36


def test_padded_run_passes(cli):
    assert cli(SAMPLES / "vllm-padded.sqlite.xz", "--rules", "sm90.yaml").status == 0


def test_policy_for_another_gpu_is_inconclusive(cli):
    done = cli(BEFORE, "--rules", "sm120.yaml")
    assert done.status == 3
    assert "sm120.yaml is for sm120 or sm121, but the trace ran on NVIDIA H100 80GB HBM3 (sm90)" in done.words


def test_hidden_graphs_are_reported_with_their_cure(cli):
    trace = SAMPLES / "vllm-graph-level.sqlite.xz"
    assert cli(trace, "-f", "json").json["coverage"]["hidden_graph_ns"] == 21_325_390
    done = cli(trace, "--rules", "cublas")
    assert done.status == 3
    assert "21,325,390 ns" in done.words and "--cuda-graph-trace=node" in done.words


def test_sm120_name_and_grid_alone_prove_the_misroute(cli, tmp_path):
    for m, status in ((8193, 1), (65, 1), (33, 3), (1, 3)):  # a grid of (2, 272) may also be N <= 256
        trace = write(tmp_path / "trace.sqlite", [sm120_gemm(m, 34816, 5120, swapped=True)], gpu("sm120", 188))
        assert cli(trace, "--rules", "sm120.yaml").status == status
    assert cli(trace, "--rules", "sm120.yaml", "--weight", "34816x5120").status == 0


@pytest.mark.parametrize("launches", [[], [Launch("fill")], [Launch("my_fast_gemm")]])
def test_an_audit_that_saw_nothing_never_passes(cli, tmp_path, launches):
    done = cli(write(tmp_path / "t", launches, gpu("sm90")))
    assert done.status == 3
    assert ("not understood: my_fast_gemm" in done.words) == (launches == [Launch("my_fast_gemm")])


def test_python_gives_what_the_command_line_does(cli):
    result = auditor.audit(BEFORE, "sm90.yaml", model=CONFIG)
    assert result.to_dict() == cli(BEFORE, "--rules", "sm90.yaml", "--model", CONFIG, "-f", "json").json
    assert result.findings["launches"].tolist() == [496]
    printed = pd.read_csv(io.StringIO(cli("launches", BEFORE, "--format", "csv").out))
    listed = auditor.launches(BEFORE)
    assert printed["duration_ns"].sum() == listed["duration_ns"].sum() == result.groups["time_ns"].sum()
    assert printed["n_max"].isna().tolist() == listed["n_max"].isna().tolist()


def test_compression_is_recognised_by_content(cli, tmp_path):
    (plain := tmp_path / "a.xz").write_bytes(lzma.decompress(BEFORE.read_bytes()))
    (packed := tmp_path / "b.sqlite").write_bytes(BEFORE.read_bytes())
    assert cli(plain, "-f", "json").json["coverage"] == cli(packed, "-f", "json").json["coverage"]
