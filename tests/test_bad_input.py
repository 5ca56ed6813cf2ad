"""Bad input gets one line and status 2, or a stated partial result; inputs and outputs stay whole."""

import gzip
import os
import random
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from conftest import FAULTS, SAMPLES
from test_readers import ROCPROF

from auditor.cli import console
from auditor.readers.nsys import KERNELS

GOOD = (SAMPLES / "constructed/sm120/fixed.sqlite").read_bytes()
PACKED = (SAMPLES / "vllm-before.sqlite.xz").read_bytes()


@pytest.fixture
def trace(tmp_path):
    (path := tmp_path / "t.sqlite").write_bytes(GOOD)
    return path


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (PACKED[:5000], "truncated"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a trace"),
        (b'{"a": 1}', "neither a PyTorch profile"),
        (b'{"traceEvents": [{"cat": "kernel", "ts": 1', "not a whole, valid trace"),
        (b'{"traceEvents": [], "a":' + b"[" * 100_000, "nested too deeply"),
        (b"\n\x05\0\0packet", "Perfetto"),
        (b"\n\x05\0\x12\t/host:CPU", "XPlane profile from JAX"),
        (b'{"traceEvents": [{"ph": "M", "name": "process_name"}]}', "not from PyTorch's profiler"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        ((FAULTS / "damaged/ncu.csv").read_bytes(), "Nsight Compute"),
    ],
    ids=range(12),
)
def test_unreadable_files(cli, trace, content, cause):
    trace.write_bytes(content)
    for command in ([], ["launches"], ["diff", SAMPLES / "vllm-before.sqlite.xz"]):
        cli(*command, trace).refused("t.sqlite", cause)


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("drop table StringIds", 2, "StringIds"),
        (f"drop table {KERNELS}", 3, "has no kernels"),
        (f"alter table {KERNELS} drop column gridX", 2, "gridX"),
        (f"update {KERNELS} set start = null where rowid = 3", 2, "no value"),
        (f"update {KERNELS} set start = 'soon' where rowid = 3", 2, "not an integer"),
        (f"update {KERNELS} set end = start - 5 where rowid = 3", 3, "zero or negative duration"),
    ],
)
def test_damaged_tables(cli, trace, script, status, words):
    change(trace, script)
    done = cli(trace)
    assert done.status == status and words in done.words + done.err


def test_flipped_bytes_never_give_a_traceback(cli, trace):
    rng = random.Random(0)
    for _ in range(60):
        damaged = bytearray(GOOD)
        for _ in range(20):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        trace.write_bytes(damaged)
        done = cli(trace)
        assert done.status in (0, 1, 2, 3) and "failed in" not in done.err


@pytest.mark.parametrize(
    ("script", "cause"),
    [("begin exclusive", "locked"), ("pragma journal_mode = wal; delete from StringIds", "still being written")],
)
def test_a_file_in_use(cli, trace, script, cause):
    program = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); input('.')"
    with subprocess.Popen([sys.executable, "-c", program, trace, script], stdin=-1, stdout=-1) as writer:
        writer.stdout.read(1)
        done = cli(trace)
        writer.communicate(b"\n")
    done.refused("t.sqlite", cause)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_odd_names_work_and_nothing_is_left_beside_the_input(cli, trace, journal):
    change(trace, f"pragma journal_mode = {journal}")
    odd = trace.rename(trace.with_name("run #1 of 2? 100%41 \u00e9\udcff.sqlite"))
    before = odd.read_bytes()
    odd.parent.chmod(0o555)
    assert [cli(odd, "--format", each).status for each in ("table", "json", "csv")] == [0] * 3
    odd.parent.chmod(0o755)
    assert list(odd.parent.iterdir()) == [odd] and odd.read_bytes() == before


def test_output_is_written_whole_or_not_at_all(cli, trace, tmp_path):
    (output := tmp_path / "out.md").write_text("kept")
    cli(tmp_path / "absent", "--output", output).refused("absent", "No such file")
    cli(trace, "--output", trace).refused("is an input")
    cli(trace, "--output", tmp_path / "no/out").refused("does not exist")
    assert (output.read_text(), trace.read_bytes()) == ("kept", GOOD)
    assert cli(trace, "--output", output) == (0, "", "") and output.read_text().startswith("### PASS")


def test_a_trace_inside_an_input_folder_is_not_overwritten(cli, trace):
    cli(trace.parent, "--output", trace).refused("is an input")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--weight", "5120"], "NxK"),
        (["--arch", "h100"], "sm120"),
        (["--tp", "0"], "--tp"),
        (["--log", "-"], "No such"),
    ],
)
def test_bad_options(cli, trace, options, words):
    cli(trace, *options).refused(words)


ALIASES = "version: 1\na0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("option", "content"),
    [
        ("--rules", ALIASES.encode()),
        ("--rules", b"rules: " + b"[" * 100_000),
        ("--rules", b"version: 1\nrules: [{id: a, expect: '" + b"not " * 2000 + b"swap_ab'}]"),
        ("--rules", b"#" * (2 << 20)),
        ("", gzip.compress(GOOD) + gzip.compress(bytes(1 << 24)) * 200),
    ],
    ids=range(5),
)
def test_limits_refuse_under_a_memory_cap(trace, tmp_path, option, content):
    (path := tmp_path / "large").write_bytes(content)
    done = subprocess.run(
        [sys.executable, "-m", "auditor", *([trace, option] if option else []), path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "limit" in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


def test_a_damaged_csv_row_gets_one_line(tmp_path):
    (path := tmp_path / "x.csv").write_bytes(ROCPROF.encode() + b"\xff,1\n")
    done = subprocess.run([sys.executable, "-m", "auditor", path], capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr and "damaged" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        PACKED,
        PACKED[:99],
        ROCPROF.encode(),
        b'"Node_Id","Agent_Type"\n0,"CPU"\n',
        b'{"traceEvents": []}',
        b'{\n  "1": {\n    "BLOCK_SIZE_M": 16}}',
        (SAMPLES / "vllm.config.json").read_bytes(),
    ],
    ids=range(8),
)
def test_a_glob_cannot_put_a_trace_or_table_in_the_outputs_place(cli, trace, content):
    (other := trace.with_name("first")).write_bytes(content)
    for command in (["-o", other, trace], ["scrub", trace, other], ["launches", "-o", other, trace]):
        cli(*command).refused("first", "write elsewhere")
    assert other.read_bytes() == content


@pytest.mark.parametrize("format", ["json", "csv", "html"])
def test_an_earlier_report_is_replaced(cli, trace, format):
    output = trace.with_name(f"report.{format}")
    for command in ([], [], ["launches"], ["diff", trace], []) if format != "html" else ([], []):
        assert cli(*command, trace, "-o", output).status == 0


def test_inputs_behind_links_and_policies_are_not_overwritten(cli, trace, tmp_path):
    (tmp_path / "tables").mkdir()
    (table := tmp_path / "tuned.csv").write_text("M,N,K")
    (tmp_path / "tables/link.csv").symlink_to(table)
    cli(trace, "--tables", tmp_path / "tables", "-o", table).refused("is an input")
    (base := tmp_path / "base.yaml").write_text("version: 1\nrules: [{id: a, expect: 'm > 0'}]")
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nextends: [base.yaml]")
    cli(trace, "--rules", policy, "-o", base).refused("is an input")


def run(*arguments, **settings):
    return subprocess.run([sys.executable, "-m", "auditor", *arguments], stderr=subprocess.PIPE, text=True, **settings)


def test_standard_output_by_name_is_appended_to(trace):
    (log := trace.with_name("log")).write_text("kept\n")
    with log.open("a") as file:
        assert run(trace, "-o", "/dev/stdout", stdout=file).returncode == 0
    assert log.read_text().startswith("kept\nPASS")


def test_a_short_write_fails(trace):
    with trace.with_name("out").open("w") as file:
        done = run(
            *("launches", trace, "-f", "csv"),
            stdout=file,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
        )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "audit: standard output: cannot write: File too large",
    )


@pytest.mark.parametrize(("argument", "status"), [("--help", 141), (SAMPLES / "constructed/sm120/trace.sqlite", 1)])
def test_a_closed_pipe_ends_quietly(argument, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(argument, stdout=writer)
    os.close(writer)
    assert done.returncode == status and "rror" not in done.stderr


@pytest.mark.parametrize(
    ("error", "words"),
    [(MemoryError(), "out of memory"), (OSError(28, "No space left"), "No space left"), (KeyError("x"), "failed in")],
)
def test_a_crash_is_not_a_violation(cli, trace, monkeypatch, error, words):
    def crash(*arguments, **keywords):
        raise error

    monkeypatch.setattr("auditor.api.reading.reduce_files", crash)
    cli(trace).refused(words)


def test_a_loop_of_links(cli, trace):
    (loop := trace.with_name("loop")).symlink_to("loop")
    for arguments in ([loop], [trace, "-o", loop], [trace, "--rules", loop], ["scrub", loop, trace.with_name("copy")]):
        cli(*arguments).refused("loop")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_the_step_as_text(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(console, "QUIET_S", 0.05)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    shown, deadline = "", time.monotonic() + 60
    with console.progress() as step:
        step("Reading [red]\a.db (2 of 3)")
        while "2 of 3" not in shown and time.monotonic() < deadline:
            time.sleep(0.05)
            shown += capsys.readouterr().err
    assert r"Reading [red]\x07.db (2 of 3)" in shown and ("\x1b[" in shown) == is_terminal
