"""Rates, headroom and each sign, on constructed groups: the sizes, GPUs and times here are made up."""

from dataclasses import replace

import pytest

from auditor.libraries import number_type
from auditor.libraries.advising import Remedy
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.path import Path
from auditor.model.peaks import _MODELS, data_sheet, peak
from auditor.model.signature import Signature
from auditor.model.step import Place, Site, Step
from auditor.policy.findings import Finding, Flagged
from auditor.policy.judgement import Judgement
from auditor.policy.loading import load_policy
from auditor.shapes.reduced import RankRun
from auditor.suspects import survey
from auditor.suspects.contrasts import disagreements
from auditor.suspects.reach import MEASURED

A100 = Gpu.of("NVIDIA A100-SXM4-80GB", "sm80", 108)
V100 = Gpu.of("Tesla V100-SXM2-16GB", "sm70", 80)
L40S = Gpu.of("NVIDIA L40S", "sm89", 142)
H100 = Gpu.of("NVIDIA H100 80GB HBM3", "sm90", 132)
B200 = Gpu.of("NVIDIA B200", "sm100", 148)
MI300 = Gpu.of("", "gfx942", 304)
LAUNCHES = 10


def group(us, family="cublas-nvjet", on=H100, w="bf16", x=None, tile=(128, 128), workgroups=1024, **details):
    """`details` are sizes, fields of the Gemm or the Group, `math`, `process`, `tokens` and a site's name."""
    sizes = {axis: details.pop(axis) for axis in "mnk" if axis in details}
    problem = {name: details.pop(name) for name in ("grouped", "experts", "top_k", "batch", "ep") if name in details}
    gemm = Gemm(Shape.of("test", **sizes), Operand(number_type(w)), Operand(number_type(x or w)), **problem)
    path = Path(family, f"{tile[0]}x{tile[1]}", math=details.pop("math", "tensor"), tile_m=tile[0], tile_n=tile[1])
    site = Site(details.pop("site"), Place.OTHER, 0) if "site" in details else None
    step = Step(details.pop("tokens")) if "tokens" in details else None
    rank, launch = Rank("t", details.pop("process", 1), 0, on), Signature("kernel", (workgroups, 1, 1))
    return Group(rank, launch, path, gemm, site, step, launches=LAUNCHES, time_ns=round(us * 1e3 * LAUNCHES), **details)


def surveyed(*groups, framework="", judgement=None):
    ranks = {each.rank: RankRun(each.rank, 0, 0, 0, 0, framework=framework) for each in groups}
    for each in groups:
        ranks[each.rank].groups.append(each)
    return survey(list(ranks.values()), judgement or Judgement())


def experts(us, family="triton-moe", **details):
    return group(us, family, grouped=True, **details)


def layer(slow_us):
    """Three sites of known M and unknown weights, whose prefills take 30 times their decodes, but for the last."""
    sites = {"a": (40, 1200), "b": (70, 2100), "c": (40, slow_us)}
    return [group(us, m=m, site=name) for name, times in sites.items() for m, us in zip((8, 8192), times, strict=True)]


MARLIN = {"family": "marlin", "x": "bf16", "tile": (64, 256)}
UNKNOWN_TILE = (None, None)
# The suspect, launches that show it, and launches much like them that do not.
SIGNS = [
    ("weight-only-large-m", group(900, w="int4", m=2048, **MARLIN), group(25, w="int4", m=16, **MARLIN)),
    (
        "weight-only-large-m",
        group(900, w="int4", on=B200, m=999, **MARLIN),
        group(900, w="int4", on=A100, m=999, **MARLIN),
    ),
    (
        "weight-only-large-m",
        group(900, w="fp8", on=L40S, m=4096, **MARLIN),
        group(900, w="fp8", on=A100, m=4096, **MARLIN),
    ),
    (
        "weight-only-large-m",
        experts(900, on=B200, w="mxfp4", x="bf16", tokens=8192),
        experts(900, w="mxfp4", x="bf16", tokens=8192),
    ),
    (
        "padded-expert-tiles",
        experts(90, "deepgemm", w="fp8", tokens=64, experts=64),
        experts(90, "deepgemm", w="fp8", tokens=2048, experts=64),
    ),
    (
        "padded-expert-tiles",
        experts(30, "ck", on=MI300, tile=(64, 128), tokens=2),
        experts(30, "ck", on=MI300, tile=(16, 128), tokens=2),
    ),
    (
        "small-expert-tiles",
        experts(900, tile=(16, 64), m=16384, experts=8),
        experts(900, tile=(16, 64), m=512, experts=64),
    ),
    (
        "small-expert-tiles",
        experts(900, tile=UNKNOWN_TILE, m=65536, n=4096, workgroups=140_000),
        experts(900, tile=UNKNOWN_TILE, m=65536, n=4096, workgroups=20_000),
    ),
    (
        "small-tile-large-m",
        group(5000, "ck", MI300, "fp8", tile=(32, 64), workgroups=90_000),
        group(500, "ck", MI300, "fp8", tile=(32, 64), workgroups=4000),
    ),
    (
        "small-tile-large-m",
        group(5000, tile=(16, 128), workgroups=90_000),
        group(5000, tile=(16, 128), workgroups=90_000, batch=512),
    ),
    ("small-tile-large-output", group(400, tile=(64, 64), m=4096, n=4096, k=4096), group(400, m=4096, n=4096, k=4096)),
    ("launch-loop", group(20, workgroups=48, gemms_in_layer=192), group(20, workgroups=48, gemms_in_layer=3)),
    ("launch-loop", group(60, on=A100, workgroups=112, gemms_in_layer=24), group(60, on=A100, gemms_in_layer=24)),
    (
        "slow-quantiser",
        group(20, w="fp8", m=1024, k=4096, quantiser_ns=400_000),
        group(20, w="fp8", m=8192, k=7168, quantiser_ns=650_000),
    ),
    (
        "slow-quantiser",
        group(20, w="fp8", on=MI300, quantiser_ns=300_000),
        group(20, w="fp8", on=MI300, quantiser_ns=100_000),
    ),
    (
        "slow-quantiser",
        group(9, w="fp8", quantiser_ns=25_000, glue_ns=100_000),
        group(90, w="fp8", quantiser_ns=25_000, glue_ns=100_000),
    ),
    ("costly-helpers", group(20, helpers=1, helper_ns=300_000), group(20, helpers=1, helper_ns=100_000)),
    ("fallback-kernel", group(40, "triton-blockwise-fp8", w="fp8"), group(40, "triton-blockwise-fp8", L40S, "fp8")),
    ("simt-fallback", group(400, on=A100, w="fp32", math="simt"), group(400, on=V100, w="fp32", math="simt")),
    ("few-workgroups", group(400, workgroups=12), group(400, workgroups=120)),
    ("below-roofline", group(900, m=4096, n=4096, k=4096, batch=1), group(900, m=4096, n=4096, k=4096, batch=4)),
    ("slow-site", layer(1900), layer(1300)),
]


@pytest.mark.parametrize(("rule", "bad", "good"), SIGNS, ids=[each[0] for each in SIGNS])
def test_sign_is_raised_with_a_cost_a_remedy_and_a_rule_that_loads(tmp_path, rule, bad, good):
    bad, good = (each if isinstance(each, list) else [each] for each in (bad, good))
    (suspect,) = surveyed(*bad).suspects
    assert (suspect.rule, [each.group for each in suspect.flagged]) == (rule, bad[-1:])
    assert 0 < suspect.recoverable_ns < bad[-1].total_ns + bad[-1].quantiser_ns and suspect.advice
    assert not surveyed(*good).suspects
    if suspect.as_rule:
        (tmp_path / "p.yaml").write_text(f"version: 1\nrules:\n{suspect.as_rule}")
        assert [each.id for each in load_policy(tmp_path / "p.yaml").rules] == [rule]


def test_cliff_is_found_among_many_sizes_and_costed_by_its_neighbour():
    fast = [group(m / 10, m=m, site="a", n=4096, k=8192) for m in range(2000, 4000, 7)]
    slow = group(820, tile=(64, 128), m=4100, site="a", n=4096, k=8192)
    (suspect,) = surveyed(*fast[-30:], slow).suspects
    assert (suspect.rule, suspect.recoverable_ns) == ("cliff", pytest.approx(410_000 * LAUNCHES))
    assert not surveyed(*fast[:30], slow).suspects


def test_a_reported_rule_is_not_repeated_as_a_suspect():
    judgement = Judgement(findings=[Finding("any-id", "warning", expect="math == 'tensor'")])
    assert not surveyed(group(400, w="fp32", math="simt"), judgement=judgement).suspects


def test_advice_is_in_the_terms_of_the_engine_that_ran():
    padded = experts(90, "deepgemm", w="fp8", tokens=64, experts=64)
    vllm, sglang, either = (surveyed(padded, framework=name).suspects[0].advice for name in ("vllm", "sglang", ""))
    assert "--moe-backend" in vllm and "--moe-runner-backend" not in vllm
    assert "--moe-runner-backend" in sglang and "--moe-backend" not in sglang
    assert "--moe-backend" in either and "--moe-runner-backend" in either
    loop = group(20, "tensile", workgroups=12, gemms_in_layer=128)
    assert "FORCE_MMQ" in surveyed(loop, framework="llama.cpp").suspects[0].advice
    assert "grouped_mm" in surveyed(loop, framework="pytorch").suspects[0].advice
    remedy = Remedy("Tune.", pytorch="set it.")
    assert (remedy.text("vllm"), remedy.text("llama.cpp")) == ("Tune. In PyTorch, set it.", "Tune.")


def test_rates_match_figures_worked_out_by_hand():
    dense = group(100, m=1000, n=2000, k=4000)
    quantised = group(10, w="nvfp4", x="bf16", m=1, n=4000, k=4000)
    routed = experts(200, m=8000, n=1000, k=1000, experts=8)
    fused = replace(routed, whole_mlp=True)
    unknown = group(100, m=1000)
    rates = surveyed(dense, quantised, routed, fused, unknown).rates
    assert (rates.of([dense]).tflops, rates.of([dense]).gb_per_s) == (160, 280)
    assert rates.of([quantised]).gb_per_s == pytest.approx((9e6 + 16e3) / 1e4)
    assert (rates.of([routed]).tflops, rates.of([routed]).gb_per_s) == (80, pytest.approx(240))
    assert (rates.of([fused]).tflops, rates.of([fused]).gb_per_s) == (120, pytest.approx(280))
    assert (rates.of([dense]).bound, rates.of([quantised]).bound) == ("compute", "memory")
    assert rates.of([dense, unknown]) == rates.of([dense])
    assert (rates.of([unknown]).tflops, rates.of([unknown]).share) == (None, None)


def test_no_bandwidth_is_given_where_even_routing_would_beat_the_gpu():
    crowded = experts(16, w="fp8", tile=(16, 128), m=256, n=1536, k=2048, experts=128)
    rate = surveyed(crowded).rates.of([crowded])
    assert (round(rate.tflops), rate.gb_per_s) == (101, None)


def test_headroom_says_where_it_is_and_what_it_covers():
    slow, fine = group(400, m=4096, n=4096, k=4096, site="a"), group(175, m=4096, n=4096, k=4096, site="b")
    headroom = surveyed(slow, fine, group(575, tile=(256, 128))).headroom
    assert headroom.covered_share == 0.5
    assert headroom.recoverable_ns == pytest.approx(215_000 * LAUNCHES, rel=0.02)
    assert [(part.site, part.groups) for part in headroom.parts()] == [("a", [slow])]


def test_a_quantiser_is_no_part_of_the_gemm_headroom():
    headroom = surveyed(group(10, w="fp8", quantiser_ns=500_000)).headroom
    assert (headroom.recoverable_ns, headroom.quantiser_ns) == (0, 450_000)


def test_ranks_that_split_evenly_are_set_beside_the_fastest():
    fast, slow = group(10, process=1), group(20, tile=(64, 64), process=2)
    ((rank, odd),) = disagreements([slow, fast]).items()
    assert (rank, odd.took, odd.lacked, odd.beside) == (slow.rank, {slow.path}, {fast.path}, fast.rank)
    ((rank, odd),) = disagreements([slow, fast, group(20, tile=(64, 64), process=3)]).items()
    assert (rank, odd.beside) == (fast.rank, None)
    assert not disagreements([group(10, tokens=8), group(20, tile=(64, 64), process=2, tokens=512)])


@pytest.mark.parametrize("model", _MODELS, ids=lambda model: model.name)
def test_peak_bounds_every_model_however_vaguely_it_is_named(model):
    named = Gpu.of(model.name, model.arch, model.sms)
    sheet = data_sheet(named)
    assert sheet.model == model.name
    vague_arch = f"{model.arch[:-1]}x" if model.arch.startswith("gfx") else model.arch
    for gpu in (named, Gpu.of(model.name, ""), Gpu.of("", vague_arch), Gpu.of("", model.arch, model.sms)):
        assert peak(gpu).gb_per_s >= sheet.gb_per_s
        assert all(peak(gpu).tflops[unit] * 1.001 >= rate for unit, rate in sheet.tflops.items())
    if measured := MEASURED.get(model.name):
        assert measured.gb_per_s < sheet.gb_per_s and max(measured.tflops.values()) < max(sheet.tflops.values())


def test_data_sheets_go_by_model():
    names = ("NVIDIA H20-3e", "NVIDIA H200", "NVIDIA H100 PCIe")
    sheets = [data_sheet(Gpu.of(name, "sm90")) for name in names]
    assert [(each.tflops["fp16"], each.gb_per_s) for each in sheets] == [(148, 4800), (989, 4800), (756, 2000)]
    assert data_sheet(MI300).model == "MI300X"
    assert peak(Gpu.of("AMD Radeon Graphics", "")) is None


def test_paths_that_share_a_label_are_told_apart_by_their_settings():
    fast, slow = (group(us, m=512, n=4096, k=4096) for us in (30, 60))
    fast.path, slow.path = replace(fast.path, warps=8), replace(slow.path, warps=2)
    (suspect,) = surveyed(fast, slow).suspects
    assert (suspect.rule, suspect.expect) == ("one-shape-two-paths", "warps != 2") and "warps 8" in suspect.reason


def test_a_rank_on_a_slower_path_is_found_without_shapes():
    ranks = [group(30, process=1), group(30, process=2), group(60, tile=(64, 128), process=3)]
    (suspect,) = surveyed(*ranks).suspects
    assert (suspect.rule, suspect.recoverable_ns) == ("ranks-disagree", 30_000 * LAUNCHES)


def test_a_rank_has_its_share_of_the_pairs_under_expert_parallelism():
    split = experts(200, "deepgemm", w="fp8", m=1024, n=4096, k=4096, experts=16, ep=8)
    found = surveyed(split)
    assert "about 8 rows" in found.suspects[0].reason
    assert found.rates.of([split]).tflops == pytest.approx(2 * 128 * 4096 * 4096 / 200e6)


def test_a_sign_sizes_the_headroom_of_a_finding_that_has_no_estimate():
    simt = group(400, w="fp32", math="simt")
    judgement = Judgement(findings=[Finding("any-id", "warning", [Flagged(simt)], expect="math == 'tensor'")])
    assert surveyed(simt, judgement=judgement).headroom.explained_ns == 200_000 * LAUNCHES


def test_share_agrees_with_what_a_suspect_could_recover():
    crowded = experts(70, "deepgemm", w="fp8", m=256, n=1536, k=2048, experts=128)
    found = surveyed(crowded)
    assert found.rates.of([crowded]).share == 1 - found.suspects[0].recoverable_ns / crowded.total_ns == 0.5


def test_a_kernel_that_may_read_two_weights_has_no_rates():
    plain, fused = (group(90, "ggml-mmvq", w="q4_0", m=1, n=12288, k=4096) for _ in range(2))
    plain.launch = Signature("void mul_mat_vec_q<(ggml_type)2, 1, false, false>(int)")
    fused.launch = Signature("void mul_mat_vec_q<(ggml_type)2, 1, true, false>(int)")
    rates = surveyed(plain, fused).rates
    assert rates.of([plain]).gb_per_s and not rates.of([fused]).gb_per_s


@pytest.mark.parametrize(("area", "raised"), [(32 * 64, True), (128 * 128, False)])
def test_the_hidden_size_bounds_an_unknown_expert_tile(area, raised):
    """Eight wide experts: the first product's many workgroups prove nothing, since its N exceeds the hidden size."""
    pairs, hidden, width = 16384, 4096, 14336
    layer = [
        experts(us, tile=UNKNOWN_TILE, m=pairs, tokens=8192, workgroups=pairs * n // area)
        for us, n in ((9000, 2 * width), (4500, hidden))
    ]
    found = surveyed(group(550, m=8192, n=6144, k=hidden), *layer).suspects
    assert [(each.rule, each.launches) for each in found] == ([("small-expert-tiles", 2 * LAUNCHES)] if raised else [])
