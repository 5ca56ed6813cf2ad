"""Launches against the libraries' tuning tables."""

import json

import pandas as pd
import pytest
from conftest import SAMPLES, SHARED, needs_shared
from construct import Launch, gpu, sized, write
from test_cases import ck

import auditor
from auditor import replay

AITER = SHARED / "reference/aiter-configs"
WEIGHTS = [(2112, 7168), (4096, 7168), (7168, 2048), (7168, 16384), (16384, 1536)]
TILE = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128}


def against(trace, tables):
    return auditor.audit(
        SAMPLES / f"aiter-{trace}.sqlite.xz", [], tables=AITER / tables, weights=WEIGHTS, arch="gfx950"
    )


@needs_shared
def test_only_launches_that_provably_differ_are_flagged():
    assert against("before", "after").findings["launches"].tolist() == [200]
    assert against("after", "after").findings.empty and against("before", "before").findings.empty
    old, new = (auditor.launches(SAMPLES / f"aiter-{name}.sqlite.xz")["path"] for name in ("before", "after"))
    assert (old.astype(str) != new.astype(str)).sum() >= 200


@needs_shared
def test_missing_and_short_tables_are_named_by_time():
    causes = [
        each.cause.replace("gfx950-GEMM-A8W8_BLOCKSCALE-", "") for each in against("before", "before").judgement.untuned
    ]
    assert causes == [
        "missing: N=7168-K=16384.json",
        *(f"{weight}.json stops at M = 128" for weight in ("N=4096-K=7168", "N=2112-K=7168", "N=7168-K=2048")),
        "missing: N=16384-K=1536.json",
    ]


@needs_shared
def test_two_sets_of_tables_make_a_grid_to_replay():
    jobs = replay.from_tables([AITER / "before", AITER / "after"], "gfx950", [], []).jobs
    truth = pd.read_csv(SAMPLES / "truth/aiter-after.csv.xz").join(
        auditor.launches(SAMPLES / "aiter-after.sqlite.xz")["path"]
    )
    launched = truth.groupby(["m", "n", "k"])["path"].first()
    assert len(jobs) == 25
    for job in jobs:
        assert launched[job.problem.m, job.problem.n, job.problem.k].startswith(
            f"{job.b.path.tile_m}x{job.b.path.tile_n}x"
        )


def test_malformed_tables_and_unreachable_keys(cli, tmp_path):
    (tmp_path / "gfx950-GEMM-A8W8_BLOCKSCALE.json").write_text(json.dumps({"M_LEQ_48": TILE, "any": TILE}))
    (tmp_path / "gfx950-GEMM-A8W8_BLOCKSCALE-N=1-K=1.json").write_text('{"any": {},}')
    (policy := tmp_path / "p.yaml").write_text("version: 1\ntables: .\nrules: [{id: t, expect: matches_table}]")
    for done in (cli(SAMPLES / "aiter-after.sqlite.xz", "--rules", policy, "-f", "md"), cli("rules", "check", policy)):
        assert "never chooses M_LEQ_48" in done.out + done.err and "not valid JSON" in done.out + done.err


@pytest.mark.parametrize(("workgroups", "status"), [(4 * 32, 0), (2 * 32, 1)])
def test_vllm_table_is_checked_through_the_grid(tmp_path, workgroups, status):
    name = "N=4096,K=7168,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json"
    (tmp_path / name).write_text(json.dumps({"1": TILE | {"BLOCK_SIZE_M": 16}, "256": TILE}))
    launch = sized(Launch("_w8a8_triton_block_scaled_mm", (workgroups, 1, 1), (128, 1, 1)), 250, 4096, 7168)
    trace = write(tmp_path / "t", [launch], gpu("sm90", name="NVIDIA H200"))
    assert auditor.audit(trace, tables=tmp_path).exit_status == status


@pytest.mark.parametrize("delimiter", ",;")
def test_tuned_csv(tmp_path, delimiter):
    rows = "\ufeffM,N,K,kernelName\r\n4096,4096,7168,a8w8_blockscale_1x128x128_256x128x128x256_16x16\r\n"
    (tmp_path / "a8w8_blockscale_tuned_gemm.csv").write_bytes(rows.replace(",", delimiter).encode())
    trace = write(tmp_path / "t", [ck(4096, 16, 640), ck(4096, 128, 400), ck(512, 16, 90)], gpu("gfx942"))
    result = auditor.audit(trace, tables=tmp_path)
    assert result.findings["time_ns"].tolist() == [640_000]
    assert [each.time_ns for each in result.judgement.untuned] == [90_000]
