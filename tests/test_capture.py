"""`audit record`, against a stand-in for the profiler, and `audit scrub`."""

import lzma
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from conftest import SAMPLES, SHARED, h100, needs_shared
from construct import Launch, gpu, write

import auditor
from auditor.capture.record import HOOK

SECRET = "hf_notarealtoken"
PUBLIC = [
    "kineto/sglang_decode",
    "nsys-sqlite/h100_2gpu_1s.sqlite.xz",
    "rocprofv3-csv/gfx950-wave",
    "rpd/mytrace.rpd.gz",
]


@pytest.fixture
def nsys(tmp_path, monkeypatch):
    (tool := tmp_path / "nsys").write_text(
        '#!/bin/sh\nwhile :; do case "$1" in --output=*) out="${1#*=}"; shift; break;; esac; shift; done\n'
        f'cp "{SAMPLES}/constructed/sm120/fixed.sqlite" "$out.sqlite"; "$@"\n'
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


def test_record_runs_the_program_and_audits_its_trace(cli, nsys):
    done = cli("record", "--into", "run", "-f", "json", "--", "echo", "a b; $HOME")
    assert done.status == 0 and done.json["coverage"]["gemm_launches"] == 96 and "a b; $HOME\n" in done.err
    cli("record", "--into", "run", "--", "true").refused("not empty")
    cli("record", "--rules", "absent", "--", "true").refused("absent")
    assert cli("record", "--into", "failed", "--", "false").status == 2


@pytest.mark.parametrize(("profiler", "flag"), [("nsys", "--cuda-graph-trace=node"), ("rocprofv3", "--marker-trace")])
def test_dry_run_prints_the_command(cli, tmp_path, profiler, flag):
    done = cli("record", "--dry-run", "--profiler", profiler, "--into", tmp_path / "x", "--", "python", "a b.py", "-v")
    assert flag in done.out and done.out.endswith(" python 'a b.py' -v\n") and not (tmp_path / "x").exists()


def test_the_hook_switches_on_operator_marks_and_keeps_the_users_own(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    (tmp_path / "torch/_C").mkdir(parents=True)  # a stand-in, since a CPU build has no NVTX
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/autograd.py").write_text("def _enable_profiler(config, activities): print(*config[:2])")
    (tmp_path / "torch/_C/_profiler.py").write_text(
        "ProfilerConfig = _ExperimentalConfig = lambda *a: a\nclass ProfilerState: NVTX = 'nvtx'"
    )
    environment = os.environ | {"PYTHONPATH": f"{HOOK}:{tmp_path}"}
    program = "import importlib.util; importlib.util.find_spec('torch'); print('start'); import torch"
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["mine", "start", "nvtx True"]


def test_a_scrubbed_copy_holds_nothing_that_the_audit_does_not_read(cli, tmp_path):
    launch = Launch("nvjet_sm90_tst_128x128_64x4_1x2_h_bz_TNT", text="gemm m=8 n=16 k=32")
    trace = write(tmp_path / "t", [launch] * 3, gpu("sm90"))
    with closing(sqlite3.connect(trace)) as db:
        db.executescript(f"""
            insert into StringIds values (99, 'HF_TOKEN={SECRET}');
            create table META_DATA_CAPTURE as select '{SECRET}' as value;
            update NVTX_EVENTS set text = 'loading {SECRET}' where rowid = 1;
            update NVTX_EVENTS set text = 'aten::mm, {SECRET}, sizes = [[9, 32], [32, 16]]' where rowid = 2;
        """)
    assert cli("scrub", trace, copy := tmp_path / "copy.xz").status == 0
    assert SECRET.encode() not in lzma.decompress(copy.read_bytes())
    assert auditor.launches(copy)["m_max"].fillna(0).tolist() == [0, 9, 8]
    assert all(SECRET not in cli(trace, "--format", each).out for each in ("md", "json"))
    cli("scrub", trace, trace).refused("is an input")


@needs_shared
@pytest.mark.parametrize(
    "trace",
    [*map(h100, ("vllm-shapes", "vllm-graph-level", "vllm-torch-profiler.json.gz"))]
    + [SHARED / "traces/public" / name for name in PUBLIC],
    ids=lambda path: path.name,
)
def test_a_scrubbed_copy_audits_the_same(tmp_path, trace):
    auditor.scrub(trace, tmp_path / "copy")
    ours, theirs = auditor.audit(trace), auditor.audit(tmp_path / "copy")
    assert (ours.coverage, ours.exit_status, ours.notes) == (theirs.coverage, theirs.exit_status, theirs.notes)
    assert ours.groups.drop(columns="file").equals(theirs.groups.drop(columns="file"))
