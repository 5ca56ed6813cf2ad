"""`audit record`, against a stand-in for the profiler, and `audit scrub`."""

import lzma
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from conftest import SAMPLES, SHARED, h100, needs_shared
from construct import Launch, gpu, write

import auditor
from auditor.capture.record import HOOK
from auditor.capture.servers import served_by
from auditor.readers import read_trace

SECRET = "hf_notarealtoken"
PUBLIC = [
    "kineto/sglang_decode/sglang_Qwen3-8B_decode.json.gz",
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


@pytest.mark.parametrize(("flags", "status"), [(["--flag=--duration=5"], 0), (["--flag=-d", "--flag=5"], 0), ([], 2)])
def test_a_program_that_nsys_ends_is_a_whole_capture(cli, nsys, tmp_path, flags, status):
    (tmp_path / "nsys").write_text((tmp_path / "nsys").read_text().replace('"$@"', "exit 143"))
    assert cli("record", *flags, "--", "true").status == status


def test_only_a_folder_that_record_named_is_removed(cli, nsys, tmp_path):
    (tmp_path / "nsys").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "mine").mkdir()
    for into in ([], ["--into", "mine"]):
        cli("record", *into, "--", "true").refused("wrote no trace")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "nsys"]


def test_the_report_cannot_replace_the_new_trace(cli, nsys, tmp_path):
    (tmp_path / "run").mkdir()
    assert cli("record", "--into", "run", "-o", "run/trace.sqlite", "--", "true").status == 2
    assert (tmp_path / "run/trace.sqlite").read_bytes().startswith(b"SQLite")


def test_vllms_workers_get_time_to_write(cli, monkeypatch):
    name, arguments = "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS", ["record", "--dry-run", "--profiler", "rocprofv3", "true"]
    assert f"{name}=600" in cli(*arguments).out
    monkeypatch.setenv(name, "9")
    assert name not in cli(*arguments).out


@pytest.mark.parametrize(
    ("command", "served"),
    [
        ("vllm serve Qwen/Qwen3-8B -tp 2", (("Qwen/Qwen3-8B",), 2, None)),
        ("env A=1 /opt/bin/vllm serve --model=m --tensor_parallel_size 4 -dp 2 -ep", (("m",), 4, 8)),
        ("""vllm serve m --speculative-config '{"model": "draft"}'""", (("m", "draft"), None, None)),
        ("python -m vllm.entrypoints.openai.api_server --model m", (("m",), None, None)),
        ("python -m sglang.launch_server --model-path m --tp 8 --ep-size 4", (("m",), 8, 4)),
        ("python -m sglang.launch_server --model-path m --tp 8 --enable-dp-attention", (("m",), None, None)),
        ("trtllm-serve m --tp_size 2", (("m",), 2, None)),
        ("./llama-bench -m a.gguf,b.gguf -p 128", (("a.gguf", "b.gguf"), None, None)),
        ("python -m train --model m", ((), None, None)),
    ],
)
def test_the_model_of_a_servers_command(command, served):
    assert served_by(shlex.split(command)) == served


def test_record_uses_the_servers_model_and_survives_one_that_it_cannot_read(cli, nsys, tmp_path):
    (tmp_path / "vllm").symlink_to(shutil.which("true"))
    (tmp_path / "model").mkdir()
    shutil.copy(SAMPLES / "vllm.config.json", tmp_path / "model/config.json")
    read = cli("record", "--into", "a", "-f", "json", "--", "vllm", "serve", "model")
    assert read.json["coverage"] == cli("a", "--model", "model", "-f", "json").json["coverage"]
    assert read.json["coverage"] != cli("a", "-f", "json").json["coverage"]
    (tmp_path / "model/config.json").write_text("{")
    unread = cli("record", "--into", "b", "--", "vllm", "serve", "model")
    assert unread.status == 0 and "model, could not be read" in unread.words


# A CPU build of torch has no NVTX, so the hook is given the older profiler of the CPU. That asks for sizes as well.
RECORDED = """
import importlib.util, sitecustomize
importlib.util.find_spec("torch")
marks, start = sitecustomize._marks, sitecustomize._Marks.start

def start_on_the_cpu(torch):
    api, autograd = torch._C._profiler, torch._C._autograd
    autograd._enable_profiler = lambda config, activities: print("asked for marks")
    start(marks, torch)
    config = api.ProfilerConfig(api.ProfilerState.CPU, True, *[False] * 4, api._ExperimentalConfig())
    autograd._enable_profiler_legacy(config)
    marks._is_marking = lambda: True

sitecustomize.sys.meta_path[0]._then = start_on_the_cpu
import torch

graphs, w = [], torch.ones(16, 8)
f = torch.compile(lambda x: x @ w, dynamic=True, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
torch.ones(2, 16) @ w
for m in (3, 5, 7, 9):
    f(torch.ones(m, 16))
torch.export.export(torch.nn.ReLU(), (w,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
f(torch.ones(11, 16))
events = [event for thread in torch.autograd._disable_profiler_legacy() for event in thread]
print(len(graphs), [event.shapes()[0][0] for event in events if event.name() == "aten::mm"])
"""


def test_marks_give_sizes_and_leave_dynamic_ones_dynamic(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    environment = os.environ | {"PYTHONPATH": f"{HOOK}:{tmp_path}"}
    done = subprocess.run([sys.executable, "-c", RECORDED], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["mine", "asked for marks", "1 [2, 3, 5, 7, 9]"], done.stderr


def test_folders_leave_kernel_names_and_reports(cli, tmp_path):
    names = [
        "void run<(lambda at /home/alex doe/src/a.cu:7:3)>(int)",
        r"void run<(lambda at C:\Users\alex\a.cu:7:3)>(int)",
    ]
    (folder := tmp_path / "alexdoe/run").mkdir(parents=True)
    trace = write(folder / "t", [Launch("a"), Launch("b"), Launch("operator/(x)")], gpu("sm90"))
    with closing(sqlite3.connect(trace)) as db, db:
        db.executemany("update StringIds set value = ? where value = ?", zip(names, "ab", strict=True))
    auditor.scrub(trace, tmp_path / "copy")
    assert b"alex" not in (tmp_path / "copy").read_bytes()
    kept = {each.name for each in read_trace(tmp_path / "copy").signatures}
    assert kept == {"void run<(lambda at a.cu:7:3)>(int)", "operator/(x)"}
    (folder / "bad.sqlite").write_text("no trace")
    assert all("alexdoe" not in cli(folder, "-f", format).out for format in ("md", "html"))


def test_a_scrubbed_copy_holds_nothing_that_the_audit_does_not_read(cli, tmp_path):
    launch = Launch("nvjet_sm90_tst_128x128_64x4_1x2_h_bz_TNT", text="gemm m=8 n=16 k=32")
    trace = write(tmp_path / "t", [launch] * 4, gpu("sm90"))
    with closing(sqlite3.connect(trace)) as db:
        db.executescript(f"""
            insert into StringIds values (99, 'HF_TOKEN={SECRET}');
            create table META_DATA_CAPTURE as select '{SECRET}' as value;
            update NVTX_EVENTS set text = 'loading {SECRET}' where rowid = 1;
            update NVTX_EVENTS set text = 'aten::mm, {SECRET}, sizes = [[9, 32], [32, 16]]' where rowid = 2;
            update NVTX_EVENTS set text = 'execute_context_1(8{SECRET})_generation_0(0)' where rowid = 4;
        """)
    assert cli("scrub", trace, copy := tmp_path / "copy.xz").status == 0
    assert SECRET.encode() not in lzma.decompress(copy.read_bytes())
    assert auditor.launches(copy)["m_max"].fillna(0).tolist()[1:3] == [9, 8]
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
