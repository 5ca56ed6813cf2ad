import json
import lzma
import os
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from conftest import FAULTS, SAMPLES, SHARED, needs_shared

import auditor
from auditor.readers import nsys, read_trace
from auditor.readers.ranges import host_moments, open_text

PUBLIC = SHARED / "traces/public"
MANIFEST = pd.read_csv(PUBLIC / "MANIFEST.tsv", sep="\t").query("kernel_launches != '-'") if SHARED.is_dir() else None
ROCPROF = (
    '"Kind","Agent_Id","Queue_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp",'
    '"Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z","Grid_Size_X","Grid_Size_Y","Grid_Size_Z"\n'
) + "".join(
    f'"KERNEL_DISPATCH","Agent 1",1,"void mul_mat_q<(ggml_type)12, 128, false>(int)",{i},'
    f"{1712345678901234567 + 9001 * i},{1712345678901237567 + 9001 * i},32,8,1,3072,8,1\n"
    for i in range(1, 6)
)


@pytest.mark.parametrize("row", [] if MANIFEST is None else MANIFEST.to_dict("records"), ids=lambda row: row["file"])
def test_public_traces_give_the_manifest_totals(row):
    if "stats" in row["format"]:
        with pytest.raises(auditor.InputError, match="a summary with no launches"):
            auditor.audit(PUBLIC / row["file"])
        return
    seen = auditor.audit(PUBLIC / row["file"]).coverage
    assert (seen.kernel_launches, seen.kernel_ns) == (int(row["kernel_launches"]), int(row["total_kernel_ns"]))


@needs_shared
@pytest.mark.parametrize("run", ["llamacpp", "aiter-afp4", "ck-hiptrace"])
def test_a_directory_counts_each_run_once(run):
    result = auditor.audit(PUBLIC / "rocprof-v1" / run)
    assert (len(result.runs), result.failures) == (1, [])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace("; ", ", "),
        lambda text: "Kernels of run 7\n\n" + text + ",,,,,,,,,,,,\n",
    ],
)
def test_rocprof_csv_as_people_save_it(tmp_path, saved):
    (path := tmp_path / "x.csv").write_bytes(saved(ROCPROF).encode())
    rows = auditor.launches(path, arch="GFX1151")
    assert rows[["duration_ns", "path", "n_max"]].values.tolist() == [[3000, "x128-y128-w8", 96 * 128]] * 5
    assert rows["start_ns"][0] == 1712345678901243568


@pytest.mark.parametrize("rounded", [lambda ns: f"{ns:.5E}", lambda ns: ns // 10**4 * 10**4])
def test_timestamps_that_a_spreadsheet_rounded_are_refused(cli, tmp_path, rounded):
    (path := tmp_path / "x.csv").write_text(ROCPROF)
    table = pd.read_csv(path)
    table.assign(**{name: table[name].map(rounded) for name in table.filter(like="stamp")}).to_csv(path, index=False)
    cli(path).refused("x.csv", "rounded by a spreadsheet")


@pytest.mark.parametrize("name", ["a\udcff.csv", "plain.csv.gz"])
def test_a_csvs_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_text(ROCPROF)
    assert len(read_trace(tmp_path / name).kernels) == 5


def test_nsys_csv(tmp_path):
    (path := tmp_path / "x.csv").write_text(
        "Processing [x.sqlite] with [cuda_gpu_trace.py]...\n"
        "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Device,Ctx,Strm,Name\n"
        "10,5,1,,,,,,,NVIDIA H100 (0),1,7,[CUDA memset]\n"
        "20,700,2,2,66,1,384,1,1,NVIDIA H100 (0),1,7,nvjet_sm90_tst_384x8_64x4_2x1_v_bz_TNT\n"
    )
    result = auditor.audit(path)
    assert (result.coverage.kernel_launches, result.coverage.gemm_ns, result.ranks[0].rank.gpu.arch) == (1, 700, "sm90")


def test_report_goes_through_nsys_export(cli, tmp_path, monkeypatch):
    (report := tmp_path / "run.nsys-rep").write_bytes(nsys.REPORT_MAGIC + b"\0" * 99)
    (plain := tmp_path / "export").write_bytes(lzma.decompress((SAMPLES / "vllm-before.sqlite.xz").read_bytes()))
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    cli(report).refused("run.nsys-rep", "nsys, which is not on PATH")
    monkeypatch.setenv("PATH", f"{tmp_path}:{path}")
    (tool := tmp_path / "nsys").write_text("#!/bin/sh\necho Report version is newer >&2; exit 1")
    tool.chmod(0o755)
    cli(report).refused("too old", "Report version is newer")
    tool.write_text(f'#!/bin/sh\ncp "{plain}" "$7"')
    assert cli(report).status == 1


@pytest.mark.parametrize("name", ["vllm-steps", "hf-shapes"])
@pytest.mark.parametrize("multiplier", [7919, 104729])
def test_row_order_changes_nothing(tmp_path, name, multiplier):
    (path := tmp_path / "t").write_bytes(lzma.decompress((SAMPLES / f"{name}.sqlite.xz").read_bytes()))
    expected, kernels = auditor.audit(path).to_dict(), read_trace(path).kernels
    with closing(sqlite3.connect(path)) as db:
        for table in (nsys.KERNELS, nsys.CALLS, nsys.RANGES):
            db.executescript(
                f"create table mixed as select * from {table} order by rowid * {multiplier} % 1009;"
                f"drop table {table}; alter table mixed rename to {table}"
            )
    assert auditor.audit(path).to_dict() == expected
    pd.testing.assert_frame_equal(read_trace(path).kernels, kernels)


@pytest.mark.parametrize("name", ["frame-backslash.json", "frame-bad-utf8.json"])
@pytest.mark.parametrize("frame", [b"torch", b'a "quoted"\tC:\\users\\'])
def test_python_frames_need_not_be_escaped(tmp_path, name, frame):
    (path := tmp_path / name).write_bytes((FAULTS / "damaged" / name).read_bytes().replace(b"torch", frame))
    assert auditor.audit(path).coverage.kernel_launches == 3
    assert auditor.launches(path)[["m_max", "n_max", "k_max"]].values.tolist() == [[4096, 5120, 2048]]


def test_shared_memory_is_read_and_kept(tmp_path):
    original = read_trace(FAULTS / "damaged/long-pause.sqlite.xz").signatures
    auditor.scrub(FAULTS / "damaged/long-pause.sqlite.xz", tmp_path / "copy")
    assert read_trace(tmp_path / "copy").signatures == original
    assert min(each.shared_bytes for each in original if "blockwise" in each.name) > 200_000
    assert {each.shared_bytes for each in read_trace(SAMPLES / "hf-shapes.sqlite.xz").signatures} == {None}


@pytest.mark.parametrize(
    ("replayed", "joined"),
    [
        ("aGbH", "-1-2"),
        ("aGxbH", "-1--2"),
        ("GbH", "1-2"),
        ("aGxH", "-1-2"),
        ("aGGbH", "----2"),
        ("aXbH", ""),
        ("GH", ""),
    ],
)
def test_a_replay_joins_its_capture_but_for_one_kernel(tmp_path, replayed, joined):
    def call(name, ts, **args):
        return {"cat": "cuda_runtime", "name": name, "ts": ts, "dur": 1, "args": args}

    captured = [call("hipStreamBeginCapture", 0), call("hipStreamEndCapture", 99)]
    captured += [call("hipLaunchKernel", 10 * at, kernel=name) for at, name in enumerate("aGbH", 1)]
    for n in (1, 2):
        captured.append({"cat": "cpu_op", "name": "aten::mm", "ts": 20 * n - 1, "dur": 3, "args": {"Input Dims": [n]}})
    replay = [call("hipGraphLaunch", 0, correlation=1)]
    replay += [call(name, 10 * at, correlation=1) | {"cat": "kernel"} for at, name in enumerate(replayed, 1)]
    for name, events in (("capture", captured), ("replay", replay)):
        (tmp_path / name).write_text(json.dumps({"traceEvents": events}))
    trace = read_trace(tmp_path / "replay", [tmp_path / "capture"])
    text = open_text(trace.ranges, *host_moments(trace, trace.kernels.index.to_numpy(), "node"))
    found = "".join(trace.texts[code].split("[")[1][0] if code >= 0 else "-" for code in text)
    assert found == (joined or "-" * len(replayed)) and bool(trace.notes) == (not joined)


def test_processes_with_the_same_ids_stay_apart(tmp_path):
    files = [tmp_path / name for name in ("hf-shapes", "vllm-steps")]
    for file in files:
        file.write_bytes(lzma.decompress((SAMPLES / f"{file.name}.sqlite.xz").read_bytes()))
    columns = ["start_ns", "path", "m_min", "m_max", "n_min", "n_max", "k_min", "k_max"]
    expected = auditor.launches(files)[columns].to_csv(index=False).splitlines()
    with closing(sqlite3.connect(files[0])) as db:
        db.execute("attach ? as other", [str(files[1])])
        db.executescript(f"""
            update other.StringIds set id = id + 1000;
            update other.{nsys.KERNELS} set demangledName = demangledName + 1000;
        """)
        for table in ("StringIds", nsys.KERNELS, nsys.CALLS, nsys.RANGES):
            db.executescript(f"insert into {table} select * from other.{table}")
    merged = auditor.launches(files[0])
    assert merged["process"].nunique() == 2
    assert sorted(merged[columns].to_csv(index=False).splitlines()) == sorted(expected)
