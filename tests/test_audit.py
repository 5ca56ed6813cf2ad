"""The main job on real captures, and when an audit passes."""

import io
import lzma

import pandas as pd
import pytest
import yaml
from conftest import SAMPLES, h100, needs_shared
from construct import Launch, gpu, sized, sm120_gemm, write

import auditor

BEFORE, CONFIG = SAMPLES / "vllm-before.sqlite.xz", SAMPLES / "vllm.config.json"
REAL_GAIN_NS = 2_298_000_000
NVJET = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"


def seen(us, m=512):
    return sized(Launch(NVJET, us=us), m, 4096, 1024)


def policy(folder, name, **rule):
    (file := folder / f"{name}.yaml").write_text(yaml.safe_dump({"version": 1, "rules": [{"id": name, **rule}]}))
    return file


def last_line(done):
    return done.out.splitlines()[-1]


@pytest.mark.parametrize("trace", [BEFORE, pytest.param(h100("vllm-before"), marks=needs_shared)])
def test_finds_the_misroute(cli, trace):
    done = cli(trace, "--rules", "sm90.yaml", "--model", CONFIG, "--format", "json")
    (finding,) = done.json["findings"]
    assert (done.status, finding["rule"], finding["severity"]) == (1, "swap-ab-only-small-m", "error")
    assert (finding["launches"], finding["time_ns"]) == (496, 2_681_722_645)
    assert finding["recoverable_ns"] == pytest.approx(REAL_GAIN_NS, rel=0.05)


@pytest.mark.parametrize(
    "trace", sorted([*SAMPLES.glob("*.xz"), *SAMPLES.glob("vllm/moe*.sqlite.xz")]), ids=lambda path: path.name
)
def test_default_report_fits_a_screen(cli, trace):
    lines = cli(trace).out.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 44
    assert lines[-1].startswith(("PASS: ", "FAIL: ", "INCONCLUSIVE: "))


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


@pytest.mark.parametrize(
    ("launches", "ending"),
    [
        ([], "a trace has no kernels; capture with `audit record`."),
        ([Launch("flash_fwd_kernel")], "the trace has no GEMM; capture while the model runs."),
        ([Launch("my_fast_gemm")], "costly kernels are unknown; name them in a policy's `kernels`."),
        ([Launch(NVJET)], "M is unknown for too many GEMMs; capture with `audit record`."),
    ],
)
def test_an_audit_that_saw_nothing_never_passes(cli, tmp_path, launches, ending):
    done = cli(write(tmp_path / "t", launches, gpu("sm90")))
    assert (done.status, last_line(done)) == (3, f"INCONCLUSIVE: {ending}")
    assert ("not understood: my_fast_gemm" in done.words) == (launches == [Launch("my_fast_gemm")])


@pytest.mark.parametrize("unseen", [NVJET, "my_fast_gemm", "mystery<int>"])
@pytest.mark.parametrize("options", [[], ["--no-rules"], ["--rules", "cublas.yaml"]], ids=" ".join)
def test_without_error_rules_four_fifths_must_be_seen(cli, tmp_path, unseen, options):
    for unseen_us, status in ((20, 0), (21, 3)):
        trace = write(tmp_path / "t", [seen(80), Launch(unseen, us=unseen_us)], gpu("sm90"))
        assert cli(trace, *options).status == status


def test_a_known_m_is_not_enough_without_a_known_path(cli, tmp_path):
    assert cli(write(tmp_path / "t", [sized(Launch("my_fast_gemm"), 8, 64, 64)], gpu("sm90"))).status == 3


def test_a_costly_unknown_kernel_is_named_and_a_cheap_one_is_not(cli, tmp_path):
    others = [Launch("ns::mystery<int>(int)", us=6), Launch("ns::mystery<char>(int)", us=4), Launch("tiny", us=0.5)]
    trace = write(tmp_path / "t", [seen(90), *others], gpu("sm90"))
    done = cli(trace)
    assert "a GEMM may be among them: mystery (10.0 us)." in done.words
    assert last_line(done).startswith("PASS: 90% of GEMM time was checked")
    assert cli(trace, "-f", "json").json["unknown_kernels"] == [{"kernel": "mystery", "launches": 2, "time_ns": 10_000}]


def test_only_launches_that_a_rule_concerned_were_judged(cli, tmp_path):
    trace = write(tmp_path / "t", [seen(30, m=8), seen(10, m=512)], gpu("sm90"))
    done = cli(trace, "--rules", policy(tmp_path, "a", when="m > 64", expect="n == 4096"))
    assert (done.status, last_line(done)) == (0, "PASS: the rules judged 1 launch, 25% of GEMM time, with no error.")


def test_each_policy_with_error_rules_must_concern_a_launch(cli, tmp_path):
    trace = write(tmp_path / "t", [seen(10)], gpu("sm90"))
    busy, idle = policy(tmp_path, "busy", expect="m > 0"), policy(tmp_path, "idle", when="m > 9000", expect="m < 0")
    assert cli(trace, "--rules", busy).status == 0
    done = cli(trace, "--rules", busy, "--rules", idle)
    assert (done.status, last_line(done)) == (
        3,
        "INCONCLUSIVE: a policy concerned no launch; give --rules that fit this run.",
    )
    assert "idle.yaml concerned no launch" in done.words


def test_an_undecided_rule_names_its_launches_and_what_they_lack(cli, tmp_path):
    trace = write(tmp_path / "t", [seen(90), Launch(NVJET, us=3), Launch(NVJET, us=4)], gpu("sm90"))
    done = cli(trace, "--rules", policy(tmp_path, "deep", expect="k > 64"))
    assert (done.status, last_line(done)) == (
        3,
        "INCONCLUSIVE: an error-level rule is undecided without k; pass --model.",
    )
    assert "deep (error) is undecided for 2 launches, 7.00 us, which lack k. The costliest took nvjet" in done.words
    assert cli(trace, "--rules", policy(tmp_path, "deep", expect="k > 64", severity="warning")).status == 0


def test_a_gap_in_the_capture_stops_a_pass_and_not_a_failure(tmp_path):
    trace = write(tmp_path / "t", [seen(10)], gpu("sm90"))
    for expect, status in (("m > 0", 3), ("m < 0", 1)):
        result = auditor.audit(trace, policy(tmp_path, "p", expect=expect))
        result.runs[0].gaps.append("Kernels were lost.")
        assert result.exit_status == status and "- Kernels were lost." in auditor.render(result)
        result.failures.append("other.sqlite: cut short")
        assert result.exit_status == (1 if status == 1 else 2)


def test_conflicting_evidence_is_counted(tmp_path):
    result = auditor.audit(write(tmp_path / "t", [seen(90), Launch(NVJET, us=10)], gpu("sm90")))
    min(result.all_groups, key=lambda group: group.time_ns).conflict = True
    assert result.to_dict()["coverage"]["conflict_ns"] == 10_000
    assert "conflicts for 10% of GEMM time" in auditor.render(result)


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
