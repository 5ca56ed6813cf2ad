"""Replay without a GPU: plans, bits under the interpreter, statistics and derived policies."""

import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ROOT, SAMPLES

import auditor
from auditor import replay
from auditor.replay import native, runner, timer
from auditor.replay.choices import Choice
from auditor.replay.evidence import Evidence, Row
from auditor.replay.problem import Problem
from auditor.replay.sides import Bench, Side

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
pytestmark = pytest.mark.skipif("os.environ.get('TRITON_INTERPRET') != '1'", reason="needs Triton's interpreter")


@pytest.fixture
def on_cpu(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda *arguments: cli("replay", *arguments, "--device", "cpu", "--format", "json")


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


def test_environment_forces_a_path_in_a_child(on_cpu):
    options = ("--paths", "mine:scaled,mine:scaled", "--env-a", "SCALE=1", "--env-b", "SCALE=1.01")
    (row,) = on_cpu("--shape", "8x16x32", *options).json["rows"]
    assert (row["engine"], row["bit_identical"]) == ("native", False)


def test_a_few_shapes_stand_for_the_flagged_time():
    result = auditor.audit(SAMPLES / "vllm-before.sqlite.xz")
    plan = replay.from_result(result.to_dict(), "")
    assert len(plan.jobs) <= 12 and sum(job.flagged_ns for job in plan.jobs) == 2_681_722_645
    assert {job.problem.n for job in plan.jobs} == {5120, 7168, 34816}
    assert all("--model" in job.notes[0] for job in plan.jobs)


def test_without_torch_the_audit_still_prints():
    program = "import sys; sys.modules['torch'] = None; from auditor.cli import main; main()"
    trace = SAMPLES / "vllm-before.sqlite.xz"
    done = subprocess.run([sys.executable, "-c", program, trace, "--replay"], capture_output=True, text=True)
    assert done.returncode == 1 and "496 of 624" in done.stdout and "`replay` extra" in done.stderr


def test_verdicts_on_simulated_noise(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(timer.time, "perf_counter", iter(np.arange(0, 1e4, 0.01)).__next__)

    def verdicts(gap):
        return [timer.measure(lambda: rng.lognormal(0, 0.02, (8, 2)) * (gap, 1)).verdict for _ in range(100)]

    assert verdicts(1).count("undecided") >= 99
    assert verdicts(1.03).count("faster") >= 99
    assert verdicts(1 / 1.03).count("slower") >= 99


def test_a_sweep_becomes_a_policy_and_a_table(tmp_path):
    speedups = {7: 0.8, 47: 0.9, 63: 1.01, 95: 1.3, 1023: 4}  # constructed
    rows = [
        Row(m, 128, 128, "fp8-block", "swap-ab", "default", "native", 1, 1e3 * s, 1e3, s, s, s)
        for m, s in speedups.items()
    ]
    evidence = Evidence("H100", "sm90", {"torch": runner.torch.__version__}, rows)
    (policy := tmp_path / "p.yaml").write_text(replay.derive_policy(evidence, *replay.choose_paths(device="cpu")))
    (finding,) = auditor.audit(SAMPLES / "vllm-before.sqlite.xz", policy).judgement.findings
    assert (finding.when, finding.launches) == ("m > 63", 496)
    assert "clear winner at every M timed above 63" in auditor.render(evidence, "md")
    assert "| 1023 | 128 | 128 | 4.00 | 1.00 | 4.00x |" in " ".join(auditor.render(evidence, "md").split())


def test_timing_alternates_the_paths_over_many_placements(monkeypatch):
    seen = []

    def times_ns(launches):  # a stand-in for the GPU's clock
        seen.extend(launch() for launch in launches)
        return [{"a": 300, "b": 100}[name] for name, _ in seen[-len(launches) :]]

    monkeypatch.setattr(timer, "stopwatch", lambda: SimpleNamespace(times_ns=times_ns))
    monkeypatch.setattr(native, "load_function", lambda name: lambda x, w, out: (name, (x.data_ptr(), out.data_ptr())))
    a, b = (Side(Choice(name), Bench.here("cpu"), Problem(4, 8, 16), True) for name in "ab")
    result = timer.measure(timer.interleaved(a.placements(b)))
    assert (result.speedup, result.verdict, "".join(name for name, _ in seen)) == (3, "faster", "abba" * 4)
    assert len({where for _, where in seen}) == 8 and a.times_ns(2) == [300, 300]
