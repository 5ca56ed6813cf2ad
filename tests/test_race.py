"""The race, from plan to fixes. Without a GPU, stand-ins give constructed times on constructed groups."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import stand_ins
import torch
from conftest import SAMPLES, capture, needs_gpu
from stand_ins import BEST_MOE, DEFAULT_MOE, H100, MI355, NAMES, ran, triton_moe_ns

import auditor
from auditor import frameworks
from auditor.api import replaying
from auditor.libraries import number_type
from auditor.libraries.aiter.tables_json import BLOCKSCALE, TritonTables
from auditor.model.bounds import Bounds, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.numbers import BF16, FP8, INT4, NVFP4
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Place, Site
from auditor.policy.facts import Peers
from auditor.policy.judge import judge
from auditor.policy.loading import load_policy
from auditor.policy.tables import Tables
from auditor.replay.saved import read_evidence

BLOCK_FP8 = Gemm(w=Operand(FP8, "block"), x=Operand(FP8, "block"))
W4A16 = Gemm(w=Operand(INT4), x=Operand(BF16))
LAUNCHES = 10


def group(kernel, gemm, m, time_ns, n=256, k=256, gpu=H100):
    launch = Signature(NAMES.get(kernel, kernel))
    path = frameworks.decode(launch, gpu).path or Path(kernel, kernel)
    gemm = replace(gemm, shape=Shape.of("truth", m=m, n=n, k=k))
    return Group(Rank("t", 0, 0, gpu), launch, path, gemm, launches=LAUNCHES, time_ns=round(LAUNCHES * time_ns))


def marlin_run(sizes=(8, 16, 200, 1000), slowness=1, kernel="marlin", gpu=H100):
    return [group(kernel, W4A16, m, slowness * (8000 + 100 * m), gpu=gpu) for m in sizes]


def expert_run(kernel, time_ns, gemm=BLOCK_FP8, sizes=(32, 128, 800)):
    gemm = replace(gemm, grouped=True, experts=16, top_k=2)
    return [group(kernel, gemm, m, time_ns(m), n, k) for m in sizes for n, k in ((256, 384), (384, 128))]


@pytest.fixture
def race(monkeypatch):
    def run(groups, **options):
        monkeypatch.setattr(replaying, "_read", lambda *given: replaying._Source(groups, "audit race t", []))
        return auditor.race("t", **options)

    stand_ins.use_gpu(monkeypatch)
    return run


@pytest.fixture
def vllm(monkeypatch):
    stand_ins.use_vllm(monkeypatch)


def words(result, format="md"):
    return " ".join(auditor.render(result, format).split())


@pytest.mark.usefixtures("vllm")
def test_a_switch_is_told_from_a_change_of_dispatch(race, tmp_path):
    result = race(marlin_run(slowness=2), write_fixes=tmp_path / "fixes")
    assert [(row.m, row.ran, row.winner) for row in result.rows] == [
        (8, "marlin", "marlin"),
        (16, "marlin", "marlin"),
        (200, "marlin", "machete"),
        (1000, "marlin", "machete"),
    ]
    # By hand: Machete saves 50 M - 2000 ns a launch, on ten launches that each took twice the stand-in's time.
    assert (result.recoverable_ns, result.covered_share, result.exit_status) == (20 * (8000 + 48_000), 1, 0)
    (switch,) = result.remedies
    assert (switch.engine, switch.saving_ns) == ("machete", 20 * (8000 + 48_000 - 1600 - 1200))
    assert [(loss.m_min, loss.m_max, loss.loss_ns) for loss in switch.losses] == [(8, 16, 20 * 2800)]
    assert [row.bit_identical for row in result.rows] == [None, None, True, True] and result.control_differs
    report = words(result)
    assert "--linear-backend machete" in report and "The other 56.0 us needs a change of dispatch" in report
    assert "from marlin to machete between M = 16 and 200" in report
    assert (tmp_path / "fixes/race.md").read_text() == auditor.render(result, "md")
    assert "Plotly" in auditor.render(result, "html") and len(auditor.render(result, "csv").splitlines()) == 5

    def violations(groups):
        peers = Peers(groups, {groups[0].rank: 1})
        return sum(each.launches for each in judge([load_policy(tmp_path / "fixes/policy.yaml")], peers, []).findings)

    assert (violations(marlin_run()), violations(marlin_run(kernel="machete"))) == (2 * LAUNCHES, 0)
    (tmp_path / "race.json").write_text(auditor.render(result, "json"))
    assert [(row.m, row.b) for row in read_evidence(tmp_path / "race.json").rows] == [
        (200, "machete"),
        (1000, "machete"),
    ]


@pytest.mark.usefixtures("vllm")
def test_a_weight_known_only_to_a_tile_is_raced_and_gets_no_rule(race):
    (flagged,) = marlin_run([1000])
    flagged.gemm = replace(W4A16, shape=Shape.of("grid", m=1000, n=Bounds(241, 256), k=256))
    result = race([flagged])
    assert (result.rows[0].n, result.remedies[0].engine, result.fixes) == (256, "machete", {})


def test_sites_that_share_a_shape_are_one_weight(race):
    groups = marlin_run([8, 1000])
    groups[0].site, groups[1].site = Site("mlp-out", Place.MLP_OUT, 3), Site("attention-out", Place.ATTENTION_OUT, 1)
    rows = race(groups, dry_run=True).rows
    assert [(row.site, row.m) for row in rows] == [("attention-out+mlp-out", 8), ("attention-out+mlp-out", 1000)]


@pytest.mark.usefixtures("vllm")
def test_a_healthy_run_claims_nothing(race):
    result = race([group("machete", W4A16, 1000, 60_000)])
    assert (result.recoverable_ns, result.rows[0].winner, result.fixes) == (0, "machete", {})
    assert [(remedy.engine, remedy.saving_ns) for remedy in result.remedies] == [("marlin", -480_000)]


@pytest.mark.usefixtures("vllm")
def test_block_fp8_enters_every_backend(race):
    (row,) = race([group("swap-ab", BLOCK_FP8, 201, 25_100)]).rows
    times_ns = {entry.name: entry.time_ns for entry in row.entries}
    assert (row.ran, row.winner, row.recoverable_ns) == ("cutlass", "deepgemm", LAUNCHES * (25_100 - 8010))
    assert times_ns["cutlass with M padded to a multiple of 4"] == 9000 + 20 * 204
    assert times_ns["triton-blockwise"] == 30_000 + 30 * 201 + 2000
    assert sum(entry.engine == "triton-blockwise" for entry in row.entries) < 8  # too far behind to be tuned


@pytest.mark.usefixtures("vllm")
def test_two_builds_race_side_by_side(race, tmp_path):
    builds = [tmp_path / "released.so", tmp_path / "fixed.so"]
    for build in builds:
        build.touch()
    result = race([group("swap-ab", BLOCK_FP8, 201, 25_100)], builds=builds, engines=["cutlass"])
    assert (result.rows[0].ran, result.rows[0].winner) == tuple(f"cutlass ({build})" for build in builds)
    assert [(remedy.kind, remedy.saving_ns) for remedy in result.remedies] == [("build", LAUNCHES * (25_100 - 13_020))]


@pytest.mark.usefixtures("vllm")
def test_experts_cross_over_with_their_helpers(race):
    result = race(expert_run("deepgemm-moe", lambda pairs: 20_000 + 10 * pairs), active_experts=2)
    assert [(row.m, row.winner_engine) for row in result.rows] == [
        (32, "triton-moe"),
        (128, "triton-moe"),
        (800, "deepgemm-moe"),
    ]
    assert result.recoverable_ns - result.recoverable_main_ns == 2 * LAUNCHES * (3000 - 1000)
    assert "over 2 of the 16 experts: --active-experts says so" in words(result)


@pytest.mark.usefixtures("vllm")
def test_the_search_climbs_to_a_table_under_the_routing_of_the_trace(race, tmp_path):
    stock = DEFAULT_MOE | {"num_stages": 3}
    groups = expert_run("fused_moe_kernel", lambda m: triton_moe_ns(m, 4, stock), Gemm(w=Operand(BF16)), (32, 128))
    result = race(groups, write_fixes=tmp_path)
    best_saving = 1 - triton_moe_ns(32, 4, BEST_MOE) / triton_moe_ns(32, 4, stock)
    assert {row.active_experts for row in result.rows} == {4}
    assert result.remedies[0].main_saving_ns == pytest.approx(result.gemm_ns * best_saving, rel=1e-3)
    table = json.loads((tmp_path / "vllm/E=16,N=128,device_name=NVIDIA_H100_80GB_HBM3.json").read_text())
    assert all(table[tokens].items() >= BEST_MOE.items() for tokens in ("16", "64"))
    assert table["4096"]["BLOCK_SIZE_N"] == DEFAULT_MOE["BLOCK_SIZE_N"]  # not raced, so as it was
    assert len(list(tmp_path.glob("sglang/configs/triton_*/E=16,N=128,*.json"))) == 1
    assert Tables([tmp_path / "vllm"]).problems == []
    assert [rule.id for rule in load_policy(tmp_path / "policy.yaml").rules] == ["triton-moe-uses-the-raced-table"]


@pytest.mark.usefixtures("vllm")
def test_under_expert_parallelism_only_this_ranks_experts_run(race):
    groups = expert_run("fused_moe_kernel", lambda m: 9000, Gemm(w=Operand(BF16), ep=4), [32])
    (row,) = race(groups, active_experts=1).rows
    assert row.ran_main_ns == pytest.approx(2 * triton_moe_ns(32, 1, DEFAULT_MOE | {"num_stages": 3}))


def test_the_proposals_of_cublaslt_race_against_pytorch(race, monkeypatch):
    stand_ins.use_blas(monkeypatch)
    (row,) = race([group(stand_ins.NVJET, Gemm(w=Operand(BF16), layout="nt"), 24, 10_000, n=40, k=56)]).rows
    assert (row.ran, row.winner, row.recoverable_ns) == ("torch", "cublaslt proposal 2", LAUNCHES * 1000)
    assert len(row.entries) == 4 and row.winner_error < 0.01


def test_two_builds_of_llamacpp_race_side_by_side(race, monkeypatch, tmp_path):
    old, new = stand_ins.use_ggml(monkeypatch, tmp_path)
    groups = [group(stand_ins.MMQ, Gemm(w=Operand(number_type("q4_K"))), 128, 40_000)]
    (remedy,) = race(groups, builds=[old, new]).remedies
    assert (remedy.how, remedy.saving_ns) == (f"Use {new}", LAUNCHES * 10_000)
    assert "with --build" in race(groups).unavailable["ggml"]


def test_an_engine_that_is_not_installed_is_one_line(race, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    stand_ins.vllm_ops._load.cache_clear()
    result = race(marlin_run())
    assert (result.recoverable_ns, result.covered_share, result.exit_status) == (None, 0, 3)
    assert words(result).count("machete, marlin did not enter: vllm") == 1


@pytest.mark.usefixtures("vllm")
def test_a_kernel_with_no_engine_is_set_against_the_trace_on_its_own_gpu_only(race):
    (row,) = race(marlin_run([1000], kernel="other")).rows
    assert (row.ran, row.winner, row.recoverable_ns, row.bit_identical) == (None, "machete", 480_000, None)
    (row,) = race(marlin_run([1000], kernel="other", gpu=Gpu.of("NVIDIA H200", "sm90"))).rows
    assert row.recoverable_ns is None and "another GPU" in row.error


def test_aiters_table_covers_every_m(race, monkeypatch, tmp_path):
    stock = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "NUM_KSPLIT": 1}
    stock |= {"num_warps": 4, "num_stages": 2, "cache_modifier": ".cg", "waves_per_eu": 2}

    def gemm_a8w8_blockscale(x, w, x_scale, w_scale, dtype, y, config):
        y.copy_(stand_ins._block_scaled(x, x_scale, w, w_scale))
        ran("_gemm_a8w8_blockscale_kernel", 40_000 if config.pop("cache_modifier") == ".cg" else 10_000)

    module = {"gemm_a8w8_blockscale": gemm_a8w8_blockscale, "_get_config": lambda m, n, k: (stock, False)}
    stand_ins.install(monkeypatch, {"aiter.ops.triton.gemm.basic.gemm_a8w8_blockscale": module})
    stand_ins.use_gpu(monkeypatch, MI355)
    groups = [group("_gemm_a8w8_blockscale_kernel", BLOCK_FP8, m, 40_000, gpu=MI355) for m in (5, 8)]
    result = race(groups, engines=["aiter"], write_fixes=tmp_path)
    assert [(row.m_min, row.m_max, row.speedup) for row in result.rows] == [(5, 8, 4)]
    tables = TritonTables.at(tmp_path / "aiter", "gfx950")
    chosen = {m: tables.config(BLOCKSCALE, m, 256, 256)["cache_modifier"] for m in (4, 5, 8, 9, 100_000)}
    assert chosen == {4: ".cg", 5: ".ca", 8: ".ca", 9: ".cg", 100_000: ".cg"}


def test_tunableop_saves_only_on_the_shapes_in_its_file(race, monkeypatch, tmp_path):
    state, multiply = SimpleNamespace(on=False), torch.mm
    result_row = ("GemmTunableOp_BFloat16_TN", "tn_256_100_256_ld_256_256_256", "Gemm_Hipblaslt_7", 0.008)
    tunable = SimpleNamespace(
        enable=lambda on: setattr(state, "on", on),
        set_filename=lambda name: None,
        get_validators=lambda: [("PT_VERSION", "2.11.0")],
        get_results=lambda: [result_row, ("GemmTunableOp_BFloat16_TN", "tn_256_100_2560", "Default", 1)],
    )
    kernel = "Cijk_Alik_Bljk_BBS_BH_MT128x128x64_MI16x16x1_SN"

    def mm(*tensors, out):
        multiply(*tensors, out=out)
        ran(kernel, 8000 if state.on else 10_000)

    monkeypatch.setattr(torch.cuda, "tunable", tunable)
    monkeypatch.setattr(torch, "mm", mm)
    stand_ins.use_gpu(monkeypatch, MI355)
    groups = [group(kernel, Gemm(w=Operand(BF16)), m, 10_000, gpu=MI355) for m in (100, 101)]
    result = race(groups, problems=1, write_fixes=tmp_path)
    assert (result.recoverable_ns, result.remedies[0].saving_ns) == (40_000, 20_000)
    lines = (tmp_path / "tunableop_results0.csv").read_text().splitlines()
    assert lines == ["Validator,PT_VERSION,2.11.0", ",".join(map(str, result_row))]


def test_the_plan_says_what_it_leaves_out(race):
    unshaped = replace(marlin_run([8])[0], gemm=replace(W4A16, shape=Shape.of("grid", m=8)))
    untyped, unknown = group("other", Gemm(), 8, 8800), group("other", Gemm(w=Operand(NVFP4)), 8, 8800)
    result = race([*marlin_run([8]), unshaped, untyped, unknown], dry_run=True)
    assert (len(result.rows), result.covered_share, result.recoverable_ns) == (1, 0.25, None)
    for cause in ("add --model", "do not show the type", "nvfp4 weights, which no engine runs"):
        assert cause in words(result)
    assert [row.dtype for row in race([untyped], dry_run=True, dtype="fp16").rows] == ["fp16"]


def test_a_few_problems_stand_for_thousands(race):
    groups = marlin_run(range(1, 4001))
    rows = race(groups, dry_run=True, problems=16).rows
    assert len(rows) == 16 and sum(row.time_ns for row in rows) == sum(each.total_ns for each in groups)
    assert [row.m_min for row in rows] == [1, *(row.m_max + 1 for row in rows[:-1])]
    assert all(row.m_min <= row.m <= row.m_max and row.observed_ns == 8000 + 100 * row.m for row in rows)


def test_a_dry_run_of_a_trace_and_of_its_saved_audit_agree(cli, tmp_path):
    trace, model = SAMPLES / "vllm-before.sqlite.xz", SAMPLES / "vllm.config.json"
    direct = cli("race", trace, "--model", model, "--dry-run", "-f", "json")
    cli(trace, "--model", model, "-o", tmp_path / "audit.json")
    assert direct.status == 0 and direct.json["covered_share"] > 0.9
    assert cli("race", tmp_path / "audit.json", "--dry-run", "-f", "json").json["rows"] == direct.json["rows"]
    cli("race", tmp_path / "audit.json", "--model", model).refused("has its shapes already")
    cli("race", trace, "--engines", "marlyn").refused("did you mean 'marlin'")
    cli("race", trace, "--build", model).refused("neither")
    cli("race", trace, "--write-fixes", model).refused("not a directory")


UNRULY = """
import os, time, stand_ins
from auditor.replay import stand, timer
timer.stopwatch = stand_ins.Clock
def good(x, w, out):
    out.copy_(x.double() @ w.double().T)
    stand_ins.ran("mine", 1000)
def wrong(x, w, out): out.zero_()
def crash(x, w, out):
    print("last words", flush=True)
    os.abort()
def hang(x, w, out): time.sleep(600)
"""


def test_a_crash_a_hang_and_a_wrong_answer_cost_their_own_entries(monkeypatch, tmp_path):
    (tmp_path / "unruly.py").write_text(UNRULY)
    monkeypatch.syspath_prepend(tmp_path)
    groups = [group("other", Gemm(w=Operand(BF16)), 8, 3000, gpu=Gpu("CPU, under Triton's interpreter"))]
    real_track = replaying.Track
    monkeypatch.setattr(replaying, "Track", lambda device, timeout_s: real_track("cpu", timeout_s))
    monkeypatch.setattr(replaying, "_read", lambda *given: replaying._Source(groups, "", []))
    functions = [f"unruly:{name}" for name in ("crash", "wrong", "hang", "good")]
    (row,) = auditor.race("t", engines=["marlin"], functions=functions, timeout_s=2).rows
    errors = {entry.name.partition(":")[2]: entry.error for entry in row.entries}
    assert (row.winner, row.speedup) == ("function unruly:good", 3)
    assert errors["crash"] == "crashed (Aborted): last words" and errors["hang"] == "hung: no answer in 2 s"
    assert "relative error" in errors["wrong"]


@needs_gpu
def test_on_a_gpu_machete_beats_marlin_in_prefill():
    pytest.importorskip("vllm")
    result = auditor.race(capture("w4-marlin"), model=SAMPLES / "vllm/w4-marlin.config.json", problems=10)
    assert result.remedies[0].engine == "machete" and result.remedies[0].saving_ns > 0.2 * result.gemm_ns
