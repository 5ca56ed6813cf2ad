"""An audit that did not see everything does not pass, and one that did is not accused of it."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import FAULTS, SAMPLES, SHARED, needs_shared
from construct import Launch, gpu, write
from test_bad_input import change
from test_readers import ROCPROF

import auditor
from auditor.readers import read_trace
from auditor.readers.folders import find_traces
from auditor.readers.nsys import CALLS, KERNELS, NOTES, REPORT_MAGIC

DAMAGED = FAULTS / "damaged"
PASSING = SAMPLES / "constructed/sm120/fixed.sqlite"
FAILING = SAMPLES / "constructed/sm120/trace.sqlite"
LAUNCH, BEGIN, END = 9001, 9002, 9003


def packed(suffix, content):
    if suffix == ".zip":
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("trace", content)
        return buffer.getvalue()
    if suffix in (".zst", ".lz4"):
        return pa.compress(content, "zstd" if suffix == ".zst" else "lz4", asbytes=True)
    return {".gz": gzip, ".xz": lzma, ".bz2": bz2}[suffix].compress(content)


def export_with_calls(path, source=FAILING):
    """A sample, with a constructed launch call 5 us before each kernel or graph."""
    path.write_bytes(lzma.decompress(source.read_bytes()) if source.suffix == ".xz" else source.read_bytes())
    change(
        path,
        f"""drop table {NOTES}; drop table if exists {CALLS};
        insert into StringIds values ({LAUNCH}, 'cudaLaunchKernel_v7000'),
            ({BEGIN}, 'cudaStreamBeginCapture_v10000'), ({END}, 'cudaStreamEndCapture_v10000');
        create table {CALLS} as select min(start) - 5000 as start, globalPid + 1 as globalTid, correlationId,
            {LAUNCH} as nameId, 0 as returnValue from {KERNELS} group by correlationId;""",
    )
    return path


@pytest.fixture
def export(tmp_path):
    return export_with_calls(tmp_path / "t.sqlite", SAMPLES / "vllm-before.sqlite.xz")


@pytest.mark.parametrize(
    ("name", "statuses", "words"),
    [
        ("lost-kernels.sqlite.xz", [3], "The profiler lost kernels"),
        ("empty-graph-launches.json.xz", [3], "it has none for 112 of the launch calls"),
        ("graph-level.csv.xz", [3], "omits graphs that were traced as a whole"),
        ("short-names.sqlite.xz", [1, 3], ""),
    ],
)
def test_damaged_captures_and_their_copies_do_not_pass(cli, tmp_path, name, statuses, words):
    auditor.scrub(DAMAGED / name, tmp_path / "copy")
    for done in (cli(DAMAGED / name), cli(tmp_path / "copy")):
        assert done.status in statuses and words in done.words


def test_a_copy_from_the_first_release_keeps_its_gap(tmp_path):
    (path := tmp_path / "t").write_bytes(PASSING.read_bytes())
    assert auditor.audit(path).exit_status == 0
    change(path, f"pragma user_version = 0; update {NOTES} set partial = 1")
    assert auditor.audit(path).exit_status == 3


MIDDLE = f"(select correlationId from {KERNELS} where graphNodeId = 0 order by start limit 1 offset 900)"
ONE_LOST = f"create table hit as select {MIDDLE} as id; delete from {KERNELS} where correlationId in hit;"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (ONE_LOST, "for 1 of"),
        (f"delete from {KERNELS} where start > 2e9", "launch calls"),
        (f"delete from {KERNELS} where start < 1e9", "launch calls"),
        ("update StringIds set value = '' where id = 3", "no name"),
        (f"delete from {KERNELS}", "for 2,495 of"),
        (
            f"delete from {KERNELS} where rowid = "
            f"(select rowid from {KERNELS} where graphNodeId order by start limit 1 offset 2000)",
            "lack 1 that",
        ),
        (
            "create table DIAGNOSTIC_EVENT as select 'CUPTI buffer overflow in /home/me' as text, null as globalPid",
            "nsys reports that it dropped CUDA events. Capture",
        ),
    ],
    ids=["one", "end", "start", "name", "all", "graph node", "warning"],
)
def test_lost_kernels_are_a_gap(export, script, words):
    change(export, script)
    (gap,) = read_trace(export).gaps
    assert words in gap


@pytest.mark.parametrize(
    "script",
    [
        "",
        f"{ONE_LOST} update {CALLS} set returnValue = 9 where correlationId in hit",
        f"""{ONE_LOST} create table CUPTI_ACTIVITY_KIND_MEMCPY as
            select globalTid - 1 as globalPid, correlationId from {CALLS} where correlationId in hit""",
        f"""{ONE_LOST} insert into {CALLS} select start + column1, globalTid, 1e8 + column1, column2, 0
            from {CALLS}, (values (-1, {BEGIN}), (1, {END})) where correlationId in hit""",
        f"""update {CALLS} set start = start - 300000000;
            delete from {CALLS} where start > 2e9; delete from {KERNELS} where end > 2e9""",
        f"delete from {CALLS} where start < 1e9",
        f"delete from {KERNELS} where rowid <= 2",
    ],
    ids=[
        "whole",
        "failed call",
        "graph of copies",
        "graph capture",
        "queued at the end",
        "launched before the start",
        "at the start",
    ],
)
def test_launches_that_need_no_kernel_are_no_gap(export, script):
    change(export, script.replace("1e8", "100000000"))
    assert read_trace(export).gaps == []


@needs_shared
@pytest.mark.parametrize("folder", ["public/nsys-sqlite", "public/rocpd", "public/rocprof-v1/llamacpp", "h100"])
def test_whole_real_traces_have_no_gaps(folder):
    paths = [path for path in find_traces([SHARED / "traces" / folder]).traces if "long" not in path.name]
    assert paths and {path.name: gaps for path in paths if (gaps := read_trace(path).gaps)} == {}


def test_rocprof_counts_its_dispatches(tmp_path):
    header, *rows = ROCPROF.replace("Correlation_Id", "Dispatch_Id").splitlines(keepends=True)
    path = tmp_path / "7_kernel_trace.csv"

    def gaps(*kept):
        path.write_text(header + "".join(rows[index] for index in kept))
        return " ".join(read_trace(path).gaps)

    assert not gaps(1, 2, 3) and "skip 2 kernels" in gaps(0, 1, 4) and "no kernels" in gaps()
    (tmp_path / "7_kernel_stats.csv").write_text('"Name","Calls","TotalDurationNs"\n"mul_mat_q",5,15000\n')
    assert "lacks 2 kernels" in gaps(0, 1, 2) and not gaps(*range(5))


def test_an_nsys_csv_that_shows_a_replay_hides_no_graphs(tmp_path):
    lines = lzma.decompress((DAMAGED / "graph-level.csv.xz").read_bytes()).decode().splitlines(keepends=True)
    start, rest = lines[1].split(",", 1)
    (path := tmp_path / "t.csv").write_text("".join([*lines, f"{int(start) - 50_000},{rest}"]))
    assert read_trace(path).gaps == []


# Ways to put a failing rank beside a passing one. One that leaves it readable returns True.


def compressed(folder, rng):
    suffix = rng.choice([".gz", ".xz", ".bz2", ".zst", ".lz4", ".zip"])
    (folder / f"rank1.sqlite{suffix}").write_bytes(packed(suffix, FAILING.read_bytes()))
    return True


def renamed(folder, rng):
    name = rng.choice(["RANK1.SQLITE", "rank1", "rank1.bak", ".rank1.sqlite", "rank0.db", "rank0.sqlite.gz", "a\udcff"])
    (folder / name).write_bytes(FAILING.read_bytes())
    return True


def behind_a_link(folder, rng):
    (elsewhere := folder.with_name("elsewhere")).mkdir()
    (elsewhere / "t.sqlite").write_bytes(FAILING.read_bytes())
    (elsewhere / "back").symlink_to(folder)
    (folder / "link").symlink_to(rng.choice([elsewhere, elsewhere / "t.sqlite"]))
    return True


def behind_a_broken_link(folder, rng):
    (folder / "node1").symlink_to(rng.choice(["node1", "/unmounted/node1"]))


def cut_short(folder, rng):
    suffix = rng.choice(["", ".gz", ".xz", ".bz2", ".zst", ".lz4", ".zip"])
    content = packed(suffix, FAILING.read_bytes()) if suffix else FAILING.read_bytes()
    (folder / f"rank1.sqlite{suffix}").write_bytes(content[: rng.randrange(len(content) * 9 // 10)])


def profile_cut_short(folder, rng):
    content = (DAMAGED / "frame-backslash.json").read_bytes()
    (folder / "rank1.json").write_bytes(content[: rng.choice([rng.randrange(40), rng.randrange(len(content))])])


def in_an_archive(folder, rng):
    if rng.random() < 0.5:
        with tarfile.open(folder / "node1.tar.gz", "w:gz") as tar:
            tar.add(FAILING, "rank1.sqlite")
    else:
        with zipfile.ZipFile(folder / "node1.zip", "w") as archive:
            archive.write(FAILING, "rank1.sqlite")
            archive.write(FAILING, "rank2.sqlite")


def unconverted(folder, rng):
    name, content = rng.choice(
        [
            ("rank1.qdstrm", b"\0\1"),
            ("rank0_1.qdstrm", b"\0\1"),
            ("rank1.nsys-rep", REPORT_MAGIC),
            ("rank1.pftrace", b"\n\0"),
            ("rank1.sqlite", b"version https://git-lfs.github.com/spec/v1\n"),
            ("rank1_kernel_stats.csv", b'"Name","Calls","TotalDurationNs"\n"a",1,2\n'),
        ]
    )
    (folder / name).write_bytes(content)


def newer_than_its_export(folder, rng):
    (folder / rng.choice(["rank0.nsys-rep", "rank0.qdstrm"])).write_bytes(REPORT_MAGIC)
    os.utime(folder / "rank0.sqlite", (0, folder.stat().st_mtime - rng.randrange(5, 100_000)))


def with_pending_changes(folder, rng):
    (real := folder.with_name("real.sqlite")).write_bytes(PASSING.read_bytes())
    real.with_name(real.name + rng.choice(["-wal", "-journal"])).write_bytes(b"changes")
    (folder / "rank1.sqlite").symlink_to(real)


def with_the_misroutes_lost(folder, rng):
    path = export_with_calls(folder / "rank1.sqlite")
    swapped = "demangledName in (select id from StringIds where value like '%(bool)1>::GemmKernel%')"
    change(path, f"delete from {KERNELS} where {swapped} or rowid % {rng.randrange(2, 200)} = 0")
    assert "lost kernels" in read_trace(path).gaps[0]


def with_names_cut_short(folder, rng):
    with closing(sqlite3.connect(export_with_calls(folder / "rank1.sqlite"))) as db, db:
        names = db.execute("select value, id from StringIds where value like '%<%'").fetchall()
        cut = rng.choice(
            [lambda name: name.split("<")[0].split("::")[-1].split()[-1], lambda name: name[: rng.randrange(30, 120)]]
        )
        db.executemany("update StringIds set value = ? where id = ?", [(cut(name), key) for name, key in names])


def with_empty_graph_launches(folder, rng):
    profile = json.loads(lzma.decompress((DAMAGED / "empty-graph-launches.json.xz").read_bytes()))
    rng.shuffle(profile["traceEvents"])
    (folder / "rank1.json").write_text(json.dumps(profile))


def as_a_graph_level_csv(folder, rng):
    lines = lzma.decompress((DAMAGED / "graph-level.csv.xz").read_bytes()).splitlines(keepends=True)
    (folder / "rank1.csv").write_bytes(b"".join(lines[: rng.randrange(200, len(lines))]))


DAMAGES = [compressed, renamed, behind_a_link, behind_a_broken_link, cut_short, profile_cut_short, in_an_archive]
DAMAGES += [unconverted, newer_than_its_export, with_pending_changes, with_the_misroutes_lost, with_names_cut_short]
DAMAGES += [with_empty_graph_launches, as_a_graph_level_csv]
SEEDS = range(int(os.environ.get("DAMAGE_SEEDS", "4")))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "ranks").mkdir()
    (folder / "rank0.sqlite").write_bytes(PASSING.read_bytes())
    return folder


def test_the_ranks_alone_pass_and_fail(cli, folder, tmp_path):
    assert cli(folder).status == 0
    whole = auditor.audit(export_with_calls(tmp_path / "t.sqlite"))
    assert whole.exit_status == 1 and whole.runs[0].gaps == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("damage", DAMAGES)
def test_no_damage_hides_a_failing_rank(cli, folder, damage, seed):
    is_readable = damage(folder, random.Random(f"{damage.__name__} {seed}"))
    done = cli(folder)
    assert done.status in ([1] if is_readable else [1, 2, 3]) and "failed in" not in done.err


def test_an_unreadable_folder_is_named(cli, folder, monkeypatch):
    (folder / "node1").mkdir()
    listing = Path.iterdir

    def refusing(path):  # permissions do not bind root
        if path.name == "node1":
            raise PermissionError(13, "Permission denied")
        return listing(path)

    monkeypatch.setattr(Path, "iterdir", refusing)
    done = cli(folder)
    assert (done.status, done.err) == (2, "audit: node1: cannot list this folder: Permission denied\n")


def test_other_files_and_a_traces_by_products_do_no_harm(cli, folder):
    for name in ("server.log", "._rank0.sqlite", "rank0.qdstrm", "model.pt"):
        (folder / name).write_bytes(b"\0\5")
    (folder / "rank0.nsys-rep").write_bytes(REPORT_MAGIC)
    (folder / "config.json").write_text('{"hidden_size": 8}')
    (folder / ".venv").mkdir()
    done = cli(folder)
    assert done.status == 0 and "passed over: .venv, model.pt, server.log." in done.words


def test_a_newer_report_is_read_in_place_of_its_export(cli, folder, tmp_path, monkeypatch):
    newer_than_its_export(folder, random.Random(1))
    (tool := tmp_path / "nsys").write_text(f'#!/bin/sh\ncp "{FAILING}" "$7"')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    done = cli(folder, "-f", "json")
    assert (done.status, [rank["file"] for rank in done.json["ranks"]]) == (1, ["rank0.nsys-rep"])


def test_a_trace_and_its_copies_are_one_rank(folder):
    auditor.scrub(folder / "rank0.sqlite", folder / "public.sqlite.xz")
    (folder / "rank0.sqlite.gz").write_bytes(gzip.compress(PASSING.read_bytes()))
    result = auditor.audit(folder)
    assert [run.file for run in result.runs] == ["rank0.sqlite"]
    assert "public.sqlite.xz is the same run as rank0.sqlite, and is counted once." in result.notes


def test_rocprof_launch_calls_need_their_kernels(tmp_path):
    (path := tmp_path / "7_kernel_trace.csv").write_text(ROCPROF)
    for launches, gaps in ((5, 0), (8, 1)):
        rows = [f"hipLaunchKernel,1,{i},{1712345678901230000 + 9001 * i}\n" for i in range(1, launches + 1)]
        header = "Function,Thread_Id,Correlation_Id,Start_Timestamp\n"
        (tmp_path / "7_hip_api_trace.csv").write_text(header + "".join(rows))
        assert len(read_trace(path).gaps) == gaps


@needs_shared
def test_an_rpd_with_lost_kernels(tmp_path):
    (path := tmp_path / "t.rpd").write_bytes(
        gzip.decompress((SHARED / "traces/public/rpd/mytrace.rpd.gz").read_bytes())
    )
    assert read_trace(path).gaps == []
    change(path, "delete from rocpd_op where id % 9 = 0")
    assert "lost kernels" in read_trace(path).gaps[0]


def test_other_kernels_at_the_same_times_are_another_run(folder):
    (folder / "rank0.db").write_bytes(PASSING.read_bytes())
    change(folder / "rank0.db", "update StringIds set value = replace(value, 'rms_norm', 'layer_norm')")
    assert len(auditor.audit(folder).runs) == 2


@pytest.mark.parametrize(("waited", "gaps"), [(True, 1), (False, 0)])
@pytest.mark.parametrize("format", ["nsys", "torch"])
def test_launches_that_the_host_waited_for_were_not_cut_by_the_window(tmp_path, format, waited, gaps):
    """Ten kernels of 1 ms are launched at once, and five are recorded."""
    calls = [("cudaLaunchKernel", 10 * i, 5, i) for i in range(1, 11)]
    if waited:
        calls.append(("cudaDeviceSynchronize", 200, 10_000, 11))
    path = tmp_path / "t"
    if format == "torch":
        rows = [("cuda_runtime", *call) for call in calls] + [("kernel", "k", 1001 * i, 1000, i) for i in range(1, 6)]
        events = [{"cat": c, "name": n, "ts": ts, "dur": dur, "args": {"correlation": i}} for c, n, ts, dur, i in rows]
        path.write_text(json.dumps({"traceEvents": events}))
    else:
        write(path, [Launch("k", us=1000)] * 5, gpu("sm90"))
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("insert into StringIds values (8, 'cudaLaunchKernel'), (9, 'cudaDeviceSynchronize')")
            db.execute(f"create table {CALLS} (nameId, start, end, correlationId, globalTid)")
            rows = [(9 if "Sync" in n else 8, ts * 1000, (ts + dur) * 1000, i, 1 << 24) for n, ts, dur, i in calls]
            db.executemany(f"insert into {CALLS} values (?, ?, ?, ?, ?)", rows)
    assert len(read_trace(path).gaps) == gaps
