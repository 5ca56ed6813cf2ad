"""A result as JSON and DataFrames, and a saved one read back."""

import io
import json
import lzma

import pandas as pd
import pytest
from conftest import ROOT, SAMPLES, capture
from construct import Launch, gpu, sized, write

import auditor
from auditor import report
from auditor.model.gpu import Gpu
from auditor.results.saved import is_saved_audit, read_audit

BEFORE, CONFIG = SAMPLES / "vllm-before.sqlite.xz", SAMPLES / "vllm.config.json"
STORED = ROOT / "tests/stored"
NVJET = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
H100 = gpu("sm90", name="NVIDIA H100 80GB HBM3")


def stored(name, tmp_path):
    (file := tmp_path / name).write_bytes(lzma.decompress((STORED / f"{name}.xz").read_bytes()))
    return file


def saved(result, tmp_path):
    (file := tmp_path / "saved.json").write_text(auditor.render(result, "json"))
    return file


@pytest.fixture(scope="module")
def experts():
    return auditor.audit(capture("moe-fp8-grouped"), model=SAMPLES / "vllm/moe-fp8-grouped.config.json")


def test_first_release_s_audit_opens_whole():
    audit = read_audit(STORED / "audit-v1.json")
    ((flagged,),), (group,) = [finding.flagged for finding in audit.findings], audit.groups
    for each in (flagged.group, group):
        assert (each.shape.exact, each.gemm.dtype, each.gemm.w.scaling) == ((8, 8192, 4096), "fp8", "block")
        assert (each.launches, each.time_ns, each.rank.gpu.arch) == (10, 23_210_000, "gfx1250")
        assert (each.path.cache_modifier, each.path.tile_m) == (".cg", 16)
    assert flagged.instead.cache_modifier == ".ca"


def test_first_release_s_bounds_and_suspects_open_whole(tmp_path):
    audit = read_audit(stored("audit-v1-findings.json", tmp_path))
    (finding,) = audit.findings
    assert (finding.launches, finding.time_ns, finding.considered) == (496, 2_681_722_645, 624)
    assert sum(group.launches for group in audit.groups) == 2125
    assert 34816 in audit.likely_n.values()
    assert not any(each.group.shape.exact for each in finding.flagged)

    audit = read_audit(stored("audit-v1-suspects.json", tmp_path))
    assert [(suspect.rule, suspect.launches) for suspect in audit.suspects] == [("small-tile-large-m", 496)]
    assert len({group.rank for group in audit.groups}) == 2


def test_every_key_of_the_first_release_stays(tmp_path):
    def keys(value):
        if isinstance(value, list):
            return keys(value[0]) if value else set()
        if isinstance(value, dict):
            return {(key, *inner) for key, item in value.items() for inner in keys(item) | {()}}
        return set()

    old = json.loads(stored("audit-v1-findings.json", tmp_path).read_text())
    missing = keys(old) - keys(auditor.audit(BEFORE, "sm90.yaml").to_dict())
    assert {key for key in missing if key[:3] != ("findings", "shapes", "instead")} == set()


def test_an_audit_reads_back_as_it_was_written(experts, tmp_path):
    def totals(groups):
        found = {}
        for each in groups:
            gemm = each.gemm
            problem = (gemm.w, gemm.x, gemm.out, gemm.layout, gemm.batch, gemm.grouped, gemm.experts, gemm.top_k)
            bounds = tuple(axis[:2] for axis in each.shape.hull)
            total = found.setdefault((each.rank, each.path, problem, bounds, each.site, each.step), [0, 0])
            total[0] += each.launches
            total[1] += each.total_ns
        return found

    assert experts.judgement.findings and experts.suspicions
    for result in (experts, *(auditor.audit(capture(name)) for name in ("w4-marlin", "speculative"))):
        live, read = result.as_saved(), read_audit(saved(result, tmp_path))
        assert totals(read.groups) == totals(live.groups)
        assert read.frameworks == live.frameworks
        for ours, theirs in zip([*live.findings, *live.suspects], [*read.findings, *read.suspects], strict=True):
            assert (theirs.rule, theirs.recoverable_ns, theirs.advice) == (ours.rule, ours.recoverable_ns, ours.advice)
            assert totals(each.group for each in theirs.flagged) == totals(each.group for each in ours.flagged)
            assert [each.instead for each in theirs.flagged] == [each.instead for each in ours.flagged]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"schema": 1', '"schema": 2', "schema 2 is not one"),
        ('"m_min": 8', '"m_min": 9', "lower bound of 9"),
        ('"m_max": 8', '"m_max": "eight"', "m_max"),
        ('"boxes": 1', '"kind": 7', "there is no kind 7"),
        ('"tile_m": 16', '"tile_m": "os.system"', "tile_m"),
        ('"label"', '"name"', "label"),
        ('"notes"', "notes", "not the output of --format json"),
    ],
)
def test_a_damaged_audit_is_refused_with_its_cause(tmp_path, old, new, cause):
    (file := tmp_path / "a.json").write_text((STORED / "audit-v1.json").read_text().replace(old, new))
    with pytest.raises(auditor.InputError, match=f"a.json: .*{cause}"):
        read_audit(file)


def test_a_saved_audit_is_told_from_a_trace(tmp_path):
    (profile := tmp_path / "trace.json").write_text('{"schemaVersion": 1, "traceEvents": []}')
    assert [is_saved_audit(each) for each in (STORED / "audit-v1.json", profile, BEFORE, tmp_path)] == [
        True,
        *[False] * 3,
    ]


def test_rates_agree_with_a_sum_by_hand(cli, tmp_path):
    """2 * 1000 * 4000 * 2000 operations, and 2 * (8 + 2 + 4) million bytes, in 50 and then 150 us."""
    launches = [sized(Launch(NVJET, us=us), 1000, 4000, 2000) for us in (50, 150)]
    trace = write(tmp_path / "t", [*launches, Launch(NVJET, us=70)], H100)
    known, unknown = cli(trace, "-f", "json").json["groups"]
    assert (known["mean_ns"], known["tflops"], known["gb_per_s"]) == (100_000, 160, 280)
    assert 0.15 < known["share_of_reach"] < 0.3
    assert (unknown["tflops"], unknown["gb_per_s"], unknown["share_of_reach"]) == (None, None, None)
    assert auditor.launches(trace)["tflops"].fillna(0).tolist() == [320, 106.667, 0]
    assert "160 280" in cli(trace).words


def test_launch_columns_follow_the_first_release_s_and_are_empty_where_unknown(cli, tmp_path):
    trace = write(tmp_path / "t", [Launch(NVJET), Launch("my_gemm")], Gpu())
    header, *rows = cli("launches", trace, "-f", "csv").out.splitlines()
    assert header.startswith(
        "start_ns,duration_ns,helper_ns,family,path,dtype,m_min,m_max,n_min,n_max,k_min,k_max,shape_source,"
        "file,process,device,stream,kernel,experts,tile_m,tile_n,step,site,"
    )
    assert [row.split(",")[17:23] for row in rows] == [
        [f'"{NVJET}"', "", "128", "256", "", ""],
        ['"my_gemm"', "", "", "", "", ""],
    ]


@pytest.mark.parametrize(("format", "read"), [("csv", pd.read_csv), ("json", pd.read_json)])
def test_launches_are_written_in_bounded_pieces(monkeypatch, format, read):
    monkeypatch.setattr("auditor.report.data.PIECE_BYTES", 100_000)
    frame = auditor.launches(BEFORE)
    pieces = list(report.pieces(frame, format))
    assert len(pieces) > 10 and max(map(len, pieces)) < 150_000
    printed = read(io.BytesIO(b"".join(pieces)))
    assert printed["kernel"].tolist() == frame["kernel"].tolist()
    assert printed["start_ns"].tolist() == frame["start_ns"].tolist()


def test_sites_phases_steps_and_launches_add_up(experts):
    gemm_ns = experts.coverage.gemm_ns
    for frame in (experts.groups, experts.sites, experts.phases):
        assert (frame["time_ns"] + frame["helper_ns"]).sum() == gemm_ns
    assert {"prefill", "decode"} <= set(experts.phases["phase"])
    assert experts.sites.query("site == 'experts-in'")["tflops"].gt(0).tolist()[:2] == [True, True]

    launches = auditor.launches(capture("moe-fp8-grouped"), model=SAMPLES / "vllm/moe-fp8-grouped.config.json")
    by_step = (launches["duration_ns"] + launches["helper_ns"]).groupby(launches["step"]).sum()
    steps = experts.steps.set_index("step")
    assert len(steps) > 10 and by_step.to_dict() == steps["gemm_ns"].to_dict()
    pairs = launches.query("site == 'experts-in'").dropna(subset="rows_per_expert").iloc[0]
    assert (pairs["experts"], pairs["top_k"], pairs["rows_per_expert"]) == (128, 8, pairs["m_min"] / 128)


def test_a_result_shows_itself_in_a_notebook(experts):
    assert repr(experts).startswith(("<Audit: PASS", "<Audit: FAIL")) and len(repr(experts)) < 300
    shown = experts._repr_html_()
    assert "<table" in shown and "<script" not in shown and len(shown) < 20_000
