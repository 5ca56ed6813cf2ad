import copy
import dataclasses
import json
import re
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from conftest import FAULTS, ROOT, SAMPLES, SHARED, capture, needs_shared
from construct import Launch, build, gpu, sized, sm120_serving, tensile, write

import auditor
from auditor.api.reading import read_runs
from auditor.capture.scrub import write_trace
from auditor.postmortem.diff import compare
from auditor.postmortem.others import short_name
from auditor.readers import read_trace

GEMM = sized(Launch("nvjet_sm90_tst_128x128_64x4_1x2_h_bz_TNT", us=100), 2048, 4096, 4096)
ALL_REDUCE = Launch("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", us=20)
PUBLIC = SHARED / "traces/public"


def sample(name):
    path = SAMPLES / f"{name}.sqlite.xz"
    return path if path.exists() else capture(name)


@cache
def runs(path):
    return read_runs(path, [], "timeline")[0]


def diff(before, after):
    """Of two paths or samples' names, each read once. Every result is checked to add up."""
    ours, theirs = (runs(sample(side) if isinstance(side, str) else side) for side in (before, after))
    result = compare("before", ours, "after", theirs)
    record = result.to_dict()
    assert sum(cause["delta_ns"] for cause in record["causes"]) == record["gap_ns"] == result.gap_ns
    assert record["busy_gap_ns"] == result.busy_gap_ns == result.gap_ns - result.causes_ns["idle"]
    assert all(int(percent) <= 100 for percent in re.findall(r"(\d+)%", lead(result)))
    return result


def lead(result):
    return auditor.render(result, "md").splitlines()[0]


def words(result):
    return " ".join(auditor.render(result, full=True).split())


def truth(name):
    return pd.read_csv(SAMPLES / f"vllm/{name}.truth.csv.xz")


def edited(name, path, edit):
    """A copy of a sample whose kernels, in time order, went through `edit`."""
    trace = read_trace(sample(name), [])
    kernels = edit(trace.kernels.sort_values("start_ns", ignore_index=True))
    trace.kernels = kernels.sort_values(["lane", "start_ns"], ignore_index=True)
    write_trace(trace, path)
    return path


def slowed(kernels, factor):
    """Each kernel takes `factor` times as long, and those after it start later."""
    extra_ns = (kernels["duration_ns"] * (factor - 1)).astype(np.int64)
    later_ns = extra_ns.cumsum() - extra_ns
    return kernels.assign(start_ns=kernels["start_ns"] + later_ns, duration_ns=kernels["duration_ns"] + extra_ns)


def test_padding_is_a_change_of_path(cli):
    found = cli("diff", sample("vllm-before"), sample("vllm-padded"), "--format", "json").json
    assert found["causes"][0]["kind"] == found["main_cause"] == "path-change"
    assert found["causes"][0]["delta_ns"] == pytest.approx(-2_298_000_000, rel=0.01)
    assert found["gemm_gap_ns"] == pytest.approx(598e6 - 2888e6, rel=0.01)
    assert found["gap_ns"] == pytest.approx(994e6 - 3239e6, rel=0.01)


@pytest.mark.parametrize(
    ("before", "after", "change_ns"),
    [
        ("dense-fp8-cutlass", "dense-fp8-deepgemm", 64_168_997 - 138_818_745),
        ("w4-marlin", "w4-machete", 126_742_167 - 221_413_695),
    ],
)
def test_another_backend_is_a_change_of_path(before, after, change_ns):
    result = diff(before, after)
    assert result.causes_ns["path-change"] == pytest.approx(change_ns, rel=0.02)
    assert re.match(r"The GPU's work takes \d+% less time .* mainly through shapes that changed path", lead(result))


def test_expert_backends_win_at_different_m():
    result = diff("moe-fp8-grouped", "moe-fp8-triton")
    bands = [band for band in result.to_dict()["by_m"] if band["experts"]]

    def speedup(m):
        return next(band["speedup"] for band in bands if band["m_min"] <= m <= band["m_max"])

    assert speedup(256) > 2 and speedup(65536) < 0.7
    assert "loses for experts at M = 65536" in lead(result)


def test_a_tuning_table_changes_the_tile_under_one_name():
    result = diff("moe-untuned", "moe-tuned")
    changed = [pair for pair in result.pairs if pair.path_changed]
    assert {pair.before.launch.name for pair in changed} == {pair.after.launch.name for pair in changed}
    old, new = (truth(name).dropna(subset="tile_m") for name in ("moe-untuned", "moe-tuned"))
    settings = ["tile_m", "tile_n", "tile_k", "warps", "stages"]
    retuned_ns = old["duration_ns"][(old[settings] != new[settings]).any(axis=1)].sum()
    assert sum(pair.before_ns for pair in changed) == pytest.approx(retuned_ns, rel=0.1)
    assert "within noise" in lead(result) and "changed path" in lead(result)


def test_fp8_gains_on_gemms_and_pays_for_quantisers():
    result = diff("dense-bf16", "dense-fp8-deepgemm")
    gain_ns = truth("dense-fp8-deepgemm")["duration_ns"].sum() - truth("dense-bf16")["duration_ns"].sum()
    assert result.gemm_gap_ns == pytest.approx(gain_ns, rel=0.05)
    assert result.causes_ns["quantisation"] == pytest.approx(25.3e6, rel=0.02)
    assert "despite quantisation kernels (+25" in lead(result)
    assert "silu_and_mul_per_block_quant_kernel" in words(result)


@pytest.mark.parametrize("pair", [("dense-bf16", "dense-old-runner"), ("vllm-before", "vllm-steps")], ids=str)
def test_another_schedule_blames_nothing_on_the_gpu(pair):
    for result in (diff(*pair), diff(*pair[::-1])):
        assert result.causes_ns["path-change"] == 0 and result.split.real_causes() == []
        assert "takes the same time, within noise" in lead(result)
        assert "No range of shapes regressed" in words(result)
        assert result.exit_status(3) == 0


@pytest.mark.parametrize("name", ["dense-fp8-cutlass", "moe-tuned", "speculative"])
def test_halves_of_one_capture_agree(tmp_path, name):
    first = edited(name, tmp_path / "first", lambda kernels: kernels[: len(kernels) // 2])
    second = edited(name, tmp_path / "second", lambda kernels: kernels[len(kernels) // 2 :])
    for result in (diff(first, second), diff(second, first)):
        assert result.devices[0].pairing.basis == "step by step"
        assert result.split.real_causes() == [] and result.exit_status(2) != 1


def test_a_change_of_path_shows_under_another_schedule():
    same_schedule = diff("vllm-before", "vllm-padded").split.total(["path-change"])
    for result, power in ((diff("vllm-steps", "vllm-padded"), 1), (diff("vllm-padded", "vllm-steps"), -1)):
        changed = result.split.total(["path-change"])
        assert result.split.main_cause() == "path-change"
        assert (changed.before_ns / changed.after_ns) ** power == pytest.approx(
            same_schedule.before_ns / same_schedule.after_ns, rel=0.15
        )
        assert not result.observed and "~" in auditor.render(result)
        assert "observed" not in set(result.shapes.query("kind == 'path-change'")["basis"])


def test_a_new_tile_at_a_shared_size_holds_for_the_sizes_beside_it(tmp_path):
    def run(name, kernel, sizes, us_a_row):
        launches = [sized(Launch(kernel, us=m * us_a_row), m, 4096, 4096) for m in sizes]
        return write(tmp_path / name, launches, gpu("sm90"))

    other_tile = GEMM.name.replace("128x128", "256x128")
    before = run("before", GEMM.name, (1000, 1100, 1200), 2)
    assert diff(before, run("new", other_tile, (1000, 1300), 1)).causes_ns["path-change"] == -3_300_000
    assert diff(before, run("elsewhere", other_tile, (900, 1300), 1)).causes_ns["path-change"] == 0


def test_sites_that_one_engine_divides_are_compared_by_place():
    divided = copy.deepcopy(runs(sample("vllm-steps")))
    for number, group in enumerate(divided[0].ranks[0].groups):
        if group.site and group.site.name == "mlp-in":
            group.site = dataclasses.replace(group.site, name=f"mlp-in-{number % 2}")
    result = compare("before", runs(sample("vllm-before")), "after", divided)
    assert result.matched_share == 1 and result.split.real_causes() == []


def test_a_longer_run_of_unknown_shapes_is_matched_by_its_rhythm(tmp_path):
    layer_us = (10, 40, 15, 80)
    ours = [Launch(GEMM.name, (132, 1, 1), us=us) for us in layer_us] * 10
    theirs = [tensile("256x128x64", 1.5 * us) for us in layer_us] * 25
    result = diff(write(tmp_path / "a", ours, gpu("sm90")), write(tmp_path / "b", theirs, gpu("gfx942")))
    assert result.causes_ns["path-change"] == result.gemm_gap_ns == 0.5 * 145_000 * 10


def test_a_kernel_that_was_only_renamed_has_not_moved():
    assert diff("w4-marlin", "w4-machete").moved_kernels == []


def test_steps_are_timed_by_phase():
    prefill, decode = diff("dense-fp8-cutlass", "dense-fp8-deepgemm").to_dict()["devices"][0]["phases"]
    tokens = truth("dense-fp8-cutlass").query("n == 6144")["m"].sum() // 4  # layers
    assert prefill["before"]["steps"] + decode["before"]["steps"] == 82
    assert prefill["before"]["tokens"] + decode["before"]["tokens"] == tokens
    assert prefill["after"]["tokens_per_busy_s"] > 1.4 * prefill["before"]["tokens_per_busy_s"]
    assert 1 < decode["speedup"]["median"] < prefill["speedup"]["high"]


def test_idle_time_is_split_by_where_it_falls(tmp_path):
    steps = runs(sample("dense-bf16"))[0].ranks[0].steps

    def delayed(at_ns, by_ns):
        def edit(kernels):
            return kernels.assign(start_ns=kernels["start_ns"] + by_ns * (kernels["start_ns"] >= at_ns))

        result = diff("dense-bf16", edited("dense-bf16", tmp_path / f"{at_ns}-{by_ns}", edit))
        assert abs(result.busy_gap_ns) < 10_000
        return result, {kind: round(part.delta_ns / 1e6) for kind, part in result.split.idle.items()}

    middle_ns = (steps.start_ns[9] + steps.end_ns[9]) // 2
    assert delayed(middle_ns, 30_000_000)[1] == {"in-steps": 30, "between-steps": 0, "pauses": 0}
    assert delayed(steps.start_ns[9], 30_000_000)[1] == {"in-steps": 0, "between-steps": 30, "pauses": 0}
    paused, parts = delayed(steps.start_ns[9], 9_000_000_000)
    assert parts["pauses"] == pytest.approx(9000, abs=3)
    assert all(each.after.wall_ns <= each.before.wall_ns for each in paused.devices[0].phases)


def test_warm_up_is_no_work(tmp_path):
    steps = runs(sample("dense-bf16"))[0].ranks[0].steps
    cold = edited("dense-bf16", tmp_path / "cold", lambda k: slowed(k, 1 + 3 * (k["start_ns"] < steps.end_ns[0])))
    loading = [Launch("repack_weights", us=5000), Launch("compile", us=1)]
    trace = build([*loading, *[GEMM] * 10], gpu("sm90"))
    trace.kernels.loc[1:, "start_ns"] += 10**9
    trace.ranges[["start_ns", "end_ns"]] += 10**9
    trace.calls["time_ns"] += 10**9
    write_trace(trace, tmp_path / "loading")
    loaded = write(tmp_path / "loaded", [GEMM] * 10, gpu("sm90"))
    for result in (diff("dense-bf16", cold), diff(loaded, tmp_path / "loading")):
        assert result.exit_status(1) == 0 and "warm-up kernels, which are left out" in words(result)


def test_one_slow_step_is_noise_and_all_slow_steps_are_a_cause(tmp_path):
    steps = runs(sample("dense-bf16"))[0].ranks[0].steps

    def one_step(kernels):
        return slowed(kernels, 1 + 15 * kernels["start_ns"].between(steps.start_ns[6], steps.end_ns[6]))

    once = diff("dense-bf16", edited("dense-bf16", tmp_path / "once", one_step))
    always = diff("dense-bf16", edited("dense-bf16", tmp_path / "always", lambda kernels: slowed(kernels, 1.08)))
    assert once.busy_gap_ns > always.busy_gap_ns
    assert (once.split.main_cause(), always.split.main_cause()) == (None, "speed-change")


def test_a_few_shapes_that_slow_down_are_no_drift(tmp_path):
    other = sized(GEMM, 1024, 4096, 4096)
    before, after = (
        write(tmp_path / str(us), [GEMM] * 18 + [other._replace(us=us)] * 2, gpu("sm90")) for us in (100, 140)
    )
    result = diff(before, after)
    assert result.split.main_cause() == "speed-change"
    assert [band.m.value for band in result.weight_bands if band.verdict == "slower"] == [1024]


def test_one_kernel_name_can_be_two_paths():
    result = diff("llamacpp-y128", "llamacpp-y64")
    assert all("y128" in row.path_before and "y64" in row.path_after for row in result.shapes[:5].itertuples())
    assert result.causes_ns["path-change"] > 100 * abs(result.causes_ns["speed-change"])


def test_aiter_shapes_rank_as_the_truth_does():
    old, new = (pd.read_csv(SAMPLES / f"truth/aiter-{name}.csv.xz") for name in ("before", "after"))
    changes = (new["duration_ns"] - old["duration_ns"]).groupby([old[axis] for axis in "mnk"]).sum()
    largest = changes.abs().sort_values(ascending=False).index[:14]
    for (m, n, k), row in zip(largest, diff("aiter-before", "aiter-after").shapes.itertuples(), strict=False):
        assert row.m_min <= m <= row.m_max and row.n_min <= n <= row.n_max and row.k_min <= k <= row.k_max


@needs_shared
def test_another_gpu_names_its_gemms_and_other_kernels():
    result = diff(PUBLIC / "kineto/h100-qwen/trace.json.gz", PUBLIC / "kineto/mi300-qwen/trace.json.gz")
    assert "GEMMs take 32% more time" in lead(result) and "led by MulFunctor" in lead(result)
    assert abs(result.causes_ns["shape-mix"]) < 0.05 * result.gemm_gap_ns


@pytest.mark.parametrize(
    "pair",
    [
        ("vllm-before", "llamacpp-y64"),
        ("dense-bf16", "moe-tuned"),
        ("vllm-before", "w4-marlin"),
        ("vllm-before", "vllm-side-stream"),
        ("vllm-before", "phi4-eager"),
    ],
    ids=str,
)
def test_unrelated_runs_get_no_verdict(pair):
    result = diff(*pair)
    assert result.exit_status() == result.exit_status(1000) == 3 and lead(result).startswith("No verdict")


def test_a_longer_run_is_scaled_and_marked(tmp_path):
    once, thrice = (write(tmp_path / str(n), sm120_serving(False) * n, gpu("sm120")) for n in (1, 3))
    result = diff(once, thrice)
    assert result.comparable and abs(result.gap_ns) < 0.001 * result.before_ns
    assert result.devices[0].scale == pytest.approx(1 / 3, rel=0.1)
    assert not result.observed and "scaled" in set(result.shapes["basis"])


def test_overlapping_streams_count_once_and_a_collective_speeds_up_no_gemm(tmp_path):
    trace = build([GEMM, ALL_REDUCE._replace(us=100, stream=8)], gpu("sm90"))
    write_trace(trace, tmp_path / "serial")
    trace.kernels["start_ns"] = 1000
    write_trace(trace, tmp_path / "overlapped")
    result = diff(tmp_path / "serial", tmp_path / "overlapped")
    assert (result.before_ns, result.gap_ns, result.gemm_gap_ns) == (201_000, -101_000, 0)


def ranks(folder, gemm_us, all_reduce_us):
    folder.mkdir()
    for rank, times in enumerate(zip(gemm_us, all_reduce_us, strict=True)):
        launches = [GEMM._replace(us=times[0]), ALL_REDUCE._replace(us=times[1])]
        write(folder / f"rank{rank}.sqlite", launches * 10, gpu("sm90"))
    return folder


def test_the_straggler_is_blamed_and_not_the_collectives(tmp_path):
    even = ranks(tmp_path / "even", [100] * 8, [20] * 8)
    slow = ranks(tmp_path / "slow", [100] * 5 + [130] + [100] * 2, [50] * 5 + [20] + [50] * 2)
    result = diff(even, slow)
    assert (result.causes_ns["communication"], result.causes_ns["waiting"]) == (0, 300_000 * 7 / 8)
    assert "rank5.sqlite) takes 25% more time" in lead(result) and "is the straggler" in lead(result)
    assert result.exit_status(20) == 1 and result.exit_status(30) == 0
    assert "was the straggler" in lead(diff(slow, even))


def test_a_late_rank_is_no_work_and_slow_links_are(tmp_path):
    even = ranks(tmp_path / "even", [100] * 3, [20] * 3)
    late = diff(even, ranks(tmp_path / "late", [100] * 3, [50, 20, 50]))
    assert "rank1.sqlite) is the straggler, late to launch" in lead(late) and late.exit_status(1) == 0
    links = diff(even, ranks(tmp_path / "links", [100] * 3, [50] * 3))
    assert (links.straggler, links.split.main_cause(), links.exit_status(1)) == (None, "communication", 1)


@pytest.mark.parametrize(
    ("before", "after", "statuses"),
    [
        (FAULTS / "damaged/long-pause.sqlite.xz", "vllm-before", (1, 1, 0)),
        ("llamacpp-y128", "llamacpp-y64", (1, 1, 0)),
        ("aiter-before", "aiter-after", (0, 0, 1)),
    ],
    ids=["pause", "llamacpp", "aiter"],
)
def test_the_gate_compares_work_unless_told_otherwise(before, after, statuses):
    result = diff(before, after)
    assert tuple(result.exit_status(4, gate) for gate in (None, "gemm", "wall")) == statuses


def test_the_gate_on_the_command_line(cli):
    pair = sample("llamacpp-y128"), sample("llamacpp-y64")
    failed = cli("diff", *pair, "--fail-above", 10, "--gate", "gemm")
    assert failed.status == 1 and failed.out.splitlines()[-1].startswith("FAIL: GEMM time changed by +12.")
    assert cli("diff", *pair, "--fail-above", 10).status == 0
    cli("diff", *pair, "--gate", "gemm").refused("--fail-above")
    cli("diff", *pair, "--fail-above", "nan").refused("percentage")


def test_a_capture_with_gaps_never_passes_the_gate():
    whole = runs(sample("aiter-before"))
    lossy = [dataclasses.replace(whole[0], gaps=["Kernels were lost."])]
    assert compare("a", whole, "b", whole).exit_status(5) == 0
    for result in (compare("a", whole, "b", lossy), compare("a", lossy, "b", whole)):
        result.fail_above_percent = 5
        assert result.exit_status() == 3 and "INCONCLUSIVE" in words(result) and "Kernels were lost" in words(result)
    hidden = diff("vllm-graph-level", "vllm-graph-level")
    assert hidden.exit_status(5, "gemm") == 3


def test_a_mix_of_shapes_neither_fails_nor_passes_the_gate(tmp_path):
    def run(name, small, large, large_us):
        launches = [sized(GEMM._replace(us=20), 16, 4096, 4096)] * small + [GEMM._replace(us=large_us)] * large
        return write(tmp_path / name, launches, gpu("sm90"))

    prefill, decode, slow_prefill = run("a", 10, 10, 100), run("b", 100, 2, 100), run("c", 10, 10, 150)
    assert diff(prefill, decode).split.main_cause() == "shape-mix"
    assert [diff(*pair).exit_status(5) for pair in ((prefill, decode), (decode, prefill))] == [3, 0]
    assert diff(decode, slow_prefill).exit_status(1) == 3


def test_markdown_is_evidence_for_a_pull_request(cli, tmp_path):
    row = {"m": 7974, "n": 34816, "k": 5120, "dtype": "fp8-block", "a": "swap-ab", "b": "default", "engine": "native"}
    mismatch = {"seed": 0, "differing": 5, "elements": 9, "max_ulps": 2, "a_error": 0.1, "b_error": 0.1}
    rows = [row | {"bit_identical": True}, row | {"m": 43, "bit_identical": False, "mismatch": mismatch}]
    rows.append(row | {"b": "another library", "bit_identical": True})
    saved = tmp_path / "replay.json"
    saved.write_text(json.dumps({"schema": 1, "gpu": "NVIDIA H100", "arch": "sm90", "versions": {}, "rows": rows}))
    text = cli("diff", sample("vllm-before"), sample("vllm-padded"), "--replay", saved, "-f", "md").out
    for part in ("end to end", "GEMMs that got faster", "GEMMs within noise", "1 of 2 shapes identical", "up to 2 ULP"):
        assert part in text
    assert "1 of its 3 shapes compare other paths" in text and str(SAMPLES) not in text
    saved.write_text("[]")
    cli("diff", sample("vllm-before"), sample("vllm-padded"), "--replay", saved).refused("replay.json")


def test_the_page_shows_wins_and_losses_and_names_its_runs(browse):
    page = browse(auditor.render(diff("w4-marlin", "w4-machete"), "html"))
    subtitles = page.locator(".gtitle-subtitle").all_text_contents()
    assert len(subtitles) == 2 and all("H100" in text and " ms " in text for text in subtitles)
    speedups = page.evaluate("document.querySelectorAll('.js-plotly-plot')[1].data.flatMap(trace => trace.y)")
    assert min(speedups) < 0.9 and max(speedups) > 2


def test_the_labels_of_m_do_not_overlap(browse):
    page = browse(auditor.render(diff("moe-fp8-grouped", "moe-fp8-triton"), "html"))
    ticks = page.locator(".js-plotly-plot").nth(1).locator(".xtick text").all()
    spans = sorted((box["x"], box["x"] + box["width"]) for box in (tick.bounding_box() for tick in ticks))
    assert len(spans) >= 5 and all(right < left for (_, right), (left, _) in pairwise(spans))


def test_evidence_of_the_first_release_gives_its_bits_and_is_told_from_these_runs():
    saved = ROOT / "tests/stored/replay-v1-cpu.json"
    text = words(auditor.diff(sample("llamacpp-y128"), sample("llamacpp-y64"), replay=saved))
    for part in ("Bits: 2 of 2 shapes identical", "none of its shapes and paths", "ran on a CPU", "twin: a Triton"):
        assert part in text


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void vllm::rms_norm_kernel<c10::BFloat16, 8>(int)", "rms_norm_kernel"),
        ("triton_poi_fused_mul_silu_12", "triton_poi_fused_mul_silu"),
        ("void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)", "FillFunctor"),
    ],
)
def test_one_kernel_has_one_short_name(name, short):
    assert short_name(name) == short
