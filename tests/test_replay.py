"""Replay: plans, bits under the interpreter, the timer, statistics and derived policies. Stand-ins give the times."""

import contextlib
import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path as File
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import stand_ins
import torch
from conftest import DEVICE, ROOT, SAMPLES, SHARED, needs_gpu, needs_shared

import auditor
from auditor.api.replaying import plan_findings
from auditor.kernels.problem import Problem, Unsupported
from auditor.model.gemm import Operand
from auditor.model.gpu import Gpu
from auditor.model.path import Path
from auditor.replay import plan, statistics, timer, twins, worker
from auditor.replay.roster import FUNCTION
from auditor.replay.saved import read_evidence
from auditor.replay.stand import Stand

FUNCTIONS = """
import os, torch
def good(x, w, out): out.copy_(x.double() @ w.double().T)
def lazy(x, w, out): out[1:] = (x.double() @ w.double().T)[1:]
def wrong(x, w, out): out.zero_()
def scaled(x, w, out): out.copy_(x.double() @ w.double().T * float(os.environ["SCALE"]))
def hungry(x, w, out):
    if len(x) == 2: raise torch.OutOfMemoryError("no memory")
    if len(x) == 4: raise KeyboardInterrupt
    good(x, w, out)
"""
REAL_WORKER = worker.Worker
AITER = SHARED / "reference/aiter-configs"


@pytest.fixture
def on_cpu(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    if DEVICE == "cpu":  # starting a process for each test would take most of its time
        monkeypatch.setattr(worker, "Worker", stand_ins.InProcess)
    return lambda *arguments: cli("replay", *arguments, "--device", "cpu", "--format", "json")


@pytest.fixture
def h100(monkeypatch):
    """Stand-ins for an H100, with vLLM and cuBLAS."""
    stand_ins.use_gpu(monkeypatch)
    stand_ins.use_vllm(monkeypatch)
    stand_ins.use_blas(monkeypatch)


def test_swap_ab_keeps_the_bits_and_split_k_does_not(on_cpu):
    done = on_cpu("--shape", "33x128x1024", "--paths", "swap-ab,default")
    (row,) = done.json["rows"]
    assert (row["m"], row["engine"], row["speedup"], row["bit_identical"]) == (33, "twin", None, True)
    assert done.json["control_differs"] is True
    (row,) = on_cpu("--shape", "33x128x1024", "--paths", "default,tile_n=64+split_k=4").json["rows"]
    assert row["bit_identical"] is False and row["mismatch"]["differing"] > 0 and row["mismatch"]["max_ulps"] > 0


def test_a_saved_audit_replays_elsewhere_and_its_command_reproduces_it(cli, on_cpu):
    evidence = on_cpu(ROOT / "tests/stored/audit-v1.json").json
    assert [row["bit_identical"] for row in evidence["rows"]] == [True]
    again = cli(*shlex.split(evidence["command"].replace("\\\n", ""))[1:], "-f", "json").json
    assert [(row["m"], row["n"], row["bit_identical"]) for row in again["rows"]] == [(8, 128, True)]


def test_a_result_file_cannot_name_code(on_cpu, tmp_path):
    saved = json.loads((ROOT / "tests/stored/audit-v1.json").read_text())
    saved["findings"][0]["replay_paths"] = ["planted:f", "planted:f"]
    saved["findings"][0]["shapes"][0]["instead"]["label"] = "planted:f"
    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    (tmp_path / "r.json").write_text(json.dumps(saved))
    assert on_cpu("r.json").status == 0 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("function", "cause"), [("lazy", "unwritten"), ("wrong", "is wrong")])
def test_two_paths_that_agree_on_a_bad_output_are_an_error(on_cpu, function, cause):
    done = on_cpu("--shape", "8x16x32", "--paths", f"mine:{function},mine:{function}")
    assert done.status == 3 and cause in done.json["rows"][0]["error"]


def test_a_failure_costs_one_row_and_an_interrupt_keeps_the_rest(on_cpu):
    done = on_cpu("--weight", "16x32", "--m", "1,2,3,4,5", "--paths", "mine:good,mine:hungry")
    assert (done.status, [row["bit_identical"] for row in done.json["rows"]]) == (130, [True, None, True])


def test_environment_forces_a_path_in_a_child(on_cpu, monkeypatch):
    monkeypatch.setattr(worker, "Worker", REAL_WORKER)
    options = ("--paths", "mine:scaled,mine:scaled", "--env-a", "SCALE=1", "--env-b", "SCALE=1.01")
    (row,) = on_cpu("--shape", "8x16x32", *options).json["rows"]
    assert (row["engine"], row["bit_identical"]) == ("native", False)


def test_a_few_shapes_stand_for_the_flagged_time():
    planned = plan_findings(auditor.audit(SAMPLES / "vllm-before.sqlite.xz").as_saved())
    assert len(planned.jobs) <= 12 and sum(job.flagged_ns for job in planned.jobs) == 2_681_722_645
    assert {job.problem.n for job in planned.jobs} == {5120, 7168, 34816}


def test_an_unknown_type_is_not_replayed_as_bf16():
    saved = auditor.audit(SAMPLES / "constructed/sm120/trace.sqlite").as_saved()
    for each in saved.findings[0].flagged:
        each.group.gemm = replace(each.group.gemm, w=Operand(), x=Operand())
    planned = plan_findings(saved)
    assert not planned.jobs and "do not show the type" in planned.notes[0]
    assert {job.problem.operands for job in plan_findings(saved, dtype="fp8-block").jobs} == {"fp8-block"}


@needs_shared
def test_two_sets_of_tables_make_a_grid_to_replay():
    jobs = plan.from_tables([AITER / "before", AITER / "after"], "gfx950", [], []).jobs
    paths = auditor.launches(SAMPLES / "aiter-after.sqlite.xz")["path"]
    launched = pd.read_csv(SAMPLES / "truth/aiter-after.csv.xz").join(paths).groupby(["m", "n", "k"])["path"].first()
    assert len(jobs) == 25
    for job in jobs:
        tile = "{BLOCK_SIZE_M}x{BLOCK_SIZE_N}x".format(**job.b.candidate.settings)
        assert launched[job.problem.m, job.problem.n, job.problem.k].startswith(tile)


def test_without_torch_the_audit_still_prints():
    program = "import sys; sys.modules['torch'] = None; from auditor.cli import main; main()"
    trace = SAMPLES / "vllm-before.sqlite.xz"
    done = subprocess.run([sys.executable, "-c", program, trace, "--replay"], capture_output=True, text=True)
    assert done.returncode == 1 and "496 of 624" in done.stdout and "`replay` extra" in done.stderr


def test_verdicts_on_simulated_noise(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(statistics.time, "perf_counter", iter(np.arange(0, 1e4, 0.01)).__next__)

    def verdicts(gap):
        return [statistics.measure(lambda: rng.lognormal(0, 0.02, (16, 2)) * (gap, 1)).verdict for _ in range(100)]

    assert verdicts(1).count("undecided") >= 99
    assert verdicts(1.03).count("faster") >= 99
    assert verdicts(1 / 1.03).count("slower") >= 99


@pytest.mark.usefixtures("h100")
def test_native_paths_are_forced_and_each_keeps_its_own_time(cli, tmp_path):
    done = cli("replay", "--shape", "201x256x256", "--shape", "16x256x256", "-o", tmp_path / "r.json")
    rows = read_evidence(tmp_path / "r.json").rows
    assert done.status == 0 and [(row.engine, row.a_ns, row.b_ns, row.verdict, row.a_padded) for row in rows] == [
        ("native", 5000 + 100 * 201, 9000 + 20 * 204, "faster", False),
        ("native", 5000 + 100 * 17, 9000 + 20 * 16, "slower", True),
    ]
    assert "| 201 | 256 | 256 | 25.1 | 13.1 | 1.92x |" in cli("replay", "--shape", "201x256x256", "-f", "md").words


@pytest.mark.usefixtures("h100")
@pytest.mark.parametrize(
    ("paths", "shape", "times_ns"),
    [("torch,torch-padded", "8x16x33", (40_000, 10_000)), ("marlin,machete", "200x256x256", (28_000, 20_000))],
)
def test_engines_replay_by_name(cli, paths, shape, times_ns):
    (row,) = cli("replay", "--shape", shape, "--paths", paths, "-f", "json").json["rows"]
    assert (row["engine"], row["a_ns"], row["b_ns"]) == ("native", *times_ns)


@pytest.mark.usefixtures("h100")
def test_two_builds_replay_side_by_side(cli, monkeypatch, tmp_path):
    old, new = stand_ins.use_ggml(monkeypatch, tmp_path)
    options = ("--paths", "ggml,ggml", "--build-a", old, "--build-b", new, "-f", "json")
    (row,) = cli("replay", "--shape", "16x32x256", *options).json["rows"]
    assert (row["dtype"], row["a_ns"], row["b_ns"], row["bit_identical"]) == ("q4_K", 40_000, 30_000, True)


@pytest.mark.usefixtures("h100")
@pytest.mark.skipif(DEVICE == "cuda", reason="needs Triton's interpreter")
def test_a_twin_that_was_never_checked_gives_bits_and_no_time(cli):
    done = cli("replay", "--shape", "16x128x256", "--rules", "rdna3.5.yaml", "--paths", "y64-w4,y64-w4", "-f", "json")
    (row,) = done.json["rows"]
    assert (row["engine"], row["speedup"], row["bit_identical"]) == ("twin", None, True)
    assert "Not timed" in row["notes"][-1] and "--build-a" in done.json["library_commands"][0]
    blockwise = Path("cutlass-blockwise-fp8", "default")
    assert [twins.is_checked(blockwise, Gpu.of("", arch)) for arch in ("sm90", "sm120")] == [True, False]


def test_a_twin_takes_its_settings_from_the_path():
    path = Path("cutlass-blockwise-fp8", "swap-ab", tile_m=16, tile_n=128, tile_k=128, swap_ab=True, split_k=2)
    config = twins.configure(path, Problem(100, 256, 512, "fp8", "block"), stand_ins.H100)
    assert (config.swap_ab, config.rows, config.columns, config.split_k) == (True, 128, 16, 2)


@pytest.mark.usefixtures("h100")
def test_a_sweep_becomes_a_policy(cli, tmp_path):
    """By the stand-ins' times, the paths are even at about M = 50."""
    policy = tmp_path / "p.yaml"
    assert cli("rules", "derive", "--weight", "128x128", "--m", "7,47,63,95", "--output", policy).status == 0
    (finding,) = auditor.audit(SAMPLES / "vllm-before.sqlite.xz", policy).judgement.findings
    assert (finding.when, finding.expect, finding.severity) == ("m > 47", "not (swap_ab == True)", "error")
    cli("rules", "derive", "--weight", "128x128", "--m", "7,15").refused("not faster at the largest M")


def test_evidence_of_the_first_release_opens():
    evidence = read_evidence(ROOT / "tests/stored/replay-v1.json")
    assert [(row.m, row.bit_identical, row.mismatch.seed) for row in evidence.rows] == [(33, False, 1)]
    with pytest.raises(auditor.InputError, match="holds no replay"):
        read_evidence(ROOT / "tests/stored/audit-v1.json")


def test_timing_alternates_the_paths_over_many_placements(monkeypatch):
    seen = []

    def kernel(name):
        def launch(x, w, out):
            seen.append((name, x.data_ptr(), out.data_ptr()))
            stand_ins.ran(stand_ins.NVJET, {"a": 300, "b": 100}[name])
            stand_ins.ran("splitKreduce_kernel", 10)

        return launch

    stand_ins.use_gpu(monkeypatch)
    stand_ins.install(monkeypatch, {"pair": {name: kernel(name) for name in "ab"}})
    a, b = Stand("cpu", None).times(Problem(4, 8, 16), [FUNCTION.named(f"pair:{name}") for name in "ab"], 8)
    assert (a.total_ns, a.main_ns, b.total_ns) == ([310] * 8, [300] * 8, [110] * 8)
    assert "".join(name for name, _, _ in seen) == "abba" * 4 and len({each[1:] for each in seen}) == 8


def test_the_stopwatch_counts_what_lies_between_its_marks_and_retries_a_loss(monkeypatch):
    events, sessions = [], []

    def emit(name, duration_us, start_us=1):
        now_us = events[-1]["ts"] + events[-1]["dur"] if events else 1e12
        events.append({"cat": "kernel", "name": name, "ts": now_us + start_us, "dur": duration_us})

    def export(file):
        sessions.append(file)
        kept = events[:-1] if len(sessions) in lossy else events
        File(file).write_text(json.dumps({"traceEvents": [{"cat": "cuda_runtime"}, *reversed(kept)]}))
        events.clear()

    def overlapping():
        emit("gemm", 10)
        emit("reduce", 5, start_us=-2)

    monkeypatch.setattr(
        timer, "profile", lambda activities: contextlib.nullcontext(SimpleNamespace(export_chrome_trace=export))
    )
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: emit("at::cuda::spin_kernel(long)", 1))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    stopwatch = timer.Stopwatch(evict=lambda: emit("evict", 40))
    shots = [timer.Shot(lambda: emit("copy", 2), launch) for launch in (lambda: emit("gemm", 7), overlapping)]
    lossy = {1}
    assert [timer.busy_ns(spans) for spans in stopwatch.spans(shots)] == [7000, 13_000] and len(sessions) == 2
    lossy = {3, 4, 5}
    with pytest.raises(Unsupported, match="lost kernels"):
        stopwatch.spans(shots)


@needs_gpu
def test_on_a_gpu_the_timer_adds_nothing_to_a_short_kernel():
    x = torch.zeros(256, device="cuda")
    spans = timer.stopwatch().spans([timer.Shot(x.zero_, lambda: x.add_(1))] * 9)
    assert 300 < np.median([timer.busy_ns(each) for each in spans]) < 3000  # events would give over 4 us


@needs_gpu
def test_on_a_gpu_padding_beats_a_ragged_k(cli):
    (row,) = cli("replay", "--shape", "1024x1024x1023", "--paths", "torch,torch-padded", "-f", "json").json["rows"]
    assert (row["engine"], row["verdict"]) == ("native", "faster")
