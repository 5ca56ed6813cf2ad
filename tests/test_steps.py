"""Steps, sites and shapes on captures of the real vLLM engine, against the shapes that it logged."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import SAMPLES, capture
from construct import Launch, build, gpu, sm120_gemm, vllm_layer

import auditor
from auditor.model.bounds import Bounds
from auditor.model.weight import Weight
from auditor.readers import read_trace
from auditor.shapes.models import hypotheses
from auditor.shapes.run import Options, reduce_trace
from auditor.shapes.tokens import Tally, padded_rows

CAPTURES = sorted(path.name.split(".")[0] for path in (SAMPLES / "vllm").glob("*.sqlite.xz"))
HAND_WRITTEN = ["vllm-before", "vllm-steps", "vllm-side-stream", "llamacpp-y128", "aiter-after"]
MODELS = ["dense-bf16", "moe-tuned", "gpt-oss", "mixtral", "gemma3", "qwen2-moe", "cohere", "phi4-eager"]


def config(name):
    return SAMPLES / f"vllm/{name}.config.json"


def configs(name):
    return sorted(config(name).parent.glob(f"{name}.*config.json")) or [SAMPLES / "vllm.config.json"]


@cache
def loaded(name):
    if name in CAPTURES:
        return read_trace(capture(name)), pd.read_csv(SAMPLES / f"vllm/{name}.truth.csv.xz")
    return read_trace(SAMPLES / f"{name}.sqlite.xz"), pd.read_csv(SAMPLES / f"truth/{name}.csv.xz")


def shares(name, models=(), tp=None, kept=slice(None), weights=(), renamed=("", "")):
    """Of GEMM time, the shares with an exact M and an exact shape. No bound may exclude the truth."""
    trace, truth = loaded(name)
    if pattern := renamed[0]:
        launches = [
            each._replace(name=renamed[1]) if re.search(pattern, each.name) else each for each in trace.signatures
        ]
        trace = replace(trace, signatures=launches)
    supposed = tuple(hypotheses(str(each), tp) for each in models)
    options = Options(models=supposed, weights=tuple(weights), keep_launches=True)
    (rank,) = reduce_trace(replace(trace, kernels=trace.kernels[kept]), "", options).ranks
    both = rank.launches.merge(truth.drop(columns="duration_ns").fillna(0), on="start_ns")
    assert len(both) == len(truth) or len(trace.kernels[kept]) < len(trace.kernels)
    exact_m = exact = 0
    for (group, *sizes), time_ns in both.groupby(["group", "m", "n", "k"])["duration_ns"].sum().items():
        shape, (m, n, k) = rank.groups[group].shape, map(int, sizes)
        assert shape.admits(m, n, k) if n else shape.hull.m.admits(m), (rank.groups[group].site, sizes, shape.hull)
        exact_m += time_ns * bool(shape.hull.m.value)
        exact += time_ns * bool(shape.exact)
    return np.array([exact_m, exact]) / max(truth["duration_ns"].sum(), 1)


@pytest.mark.parametrize("name", CAPTURES)
def test_m_is_exact_with_no_options_and_the_shape_with_a_model(name):
    assert shares(name)[0] > 0.99
    assert shares(name, configs(name))[1] > 0.98


@pytest.mark.parametrize("name", CAPTURES)
def test_another_model_or_split_gives_no_wrong_shape(name):
    for tp in (2,) if name == "phi4-eager" else (2, 4):  # its 10 KV heads do not split in four
        shares(name, configs(name), tp)
    for other in MODELS:
        assert shares(name, [config(other)])[0] > 0.99


@pytest.mark.parametrize("name", [*CAPTURES, *HAND_WRITTEN])
def test_lost_kernels_give_no_wrong_shape(name):
    random, size = np.random.default_rng(11), len(loaded(name)[0].kernels)
    known = [
        shares(name, configs(name), kept=np.convolve(random.random(size) < rate, np.ones(burst), "same") == 0)[0]
        for rate, burst in ((0.001, 1), (0.02, 1), (0.1, 1), (0.5, 1), (0.01, 20), (0.002, 70))
    ]
    assert known[0] >= 0.6 * shares(name)[0]


@pytest.mark.parametrize("name", CAPTURES)
def test_a_cut_window_gives_no_wrong_shape(name):
    random, size = np.random.default_rng(12), len(loaded(name)[0].kernels)
    for length in (10, 25, 60, 134, 400):
        start = random.integers(size - length)
        shares(name, configs(name), kept=slice(start, start + length))


def test_what_is_left_of_a_targets_step_is_not_its_draft_model():
    assert shares("speculative", configs("speculative"), kept=slice(4724, 4724 + 134))[0] > 0


@pytest.mark.parametrize("name", ["dense-bf16", "moe-tuned", "qwen2-moe", "glm4-moe", "phi4-eager"])
def test_a_list_that_lacks_a_weight_gives_no_wrong_shape(name):
    sizes = loaded(name)[1].query("n > 1")[["n", "k"]].drop_duplicates().astype(int)
    weights = {Weight(n, k) for n, k in sizes.to_numpy().tolist()}
    assert shares(name, weights=weights)[1] > 0.8
    for lacking in weights:
        shares(name, weights=weights - {lacking})


@pytest.mark.parametrize("name", ["dense-bf16", "dense-old-runner", "moe-tuned"])
@pytest.mark.parametrize(
    "renamed",
    [
        ("triton_poi.*silu", "triton_poi_fused_7"),
        ("triton_(red|per).*rms_norm", "triton_red_fused_7"),
        ("FlashAttnFwd", "unheard_of"),
        ("gumbel|ArgMax|^_.*_kernel$", "unheard_of"),
        ("topkGating|moe_align|count_and_sort", "unheard_of"),
    ],
    ids=["activation", "norm", "attention", "sampler", "router"],
)
def test_one_kind_of_kernel_may_have_a_name_that_says_nothing(name, renamed):
    assert min(shares(name, configs(name), renamed=renamed)) > 0.95


def test_a_wrong_model_is_named_with_the_reason():
    (note,) = (each for each in auditor.audit(capture("dense-bf16"), model=config("gemma3")).notes if "gemma3" in each)
    assert "set aside" in note and "would be" in note


@pytest.mark.parametrize("name", ["dense-bf16", "dense-fp8-deepgemm", "phi4-eager"])
def test_a_forgotten_tp_is_worked_out(tmp_path, name):
    """The capture's layers are one rank's share of a model that is twice as wide."""
    whole = json.loads(config(name).read_text())
    whole.setdefault("head_dim", whole["hidden_size"] // whole["num_attention_heads"])
    for key in ("intermediate_size", "num_attention_heads", "num_key_value_heads"):
        whole[key] *= 2
    (path := tmp_path / "config.json").write_text(json.dumps(whole))
    assert shares(name, [path], tp=1)[1] < 0.7
    rows = auditor.launches(capture(name), model=path)
    assert shares(name, [path])[1] > 0.6 and "config.json fits the trace with --tp 2." in rows.attrs["notes"]


@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("dense-bf16", "attention-in attention-out mlp-in mlp-out head"),
        ("moe-tuned", "attention-in attention-out router experts-in experts-out head"),
        ("olmo2", "attention-in attention-out mlp-in mlp-out head other"),
        (
            "glm4-moe",
            "attention-in attention-out mlp-in mlp-out router shared-mlp-in shared-mlp-out experts-in experts-out head",
        ),
    ],
)
def test_sites(name, sites):
    assert set(auditor.launches(capture(name))["site"]) == set(sites.split())


def test_steps_are_numbered_and_have_their_phase():
    rows = auditor.launches(capture("dense-bf16"))
    assert rows["step"].is_monotonic_increasing and set(rows.groupby("step").size()) == {4 * 4 + 1}
    layers = rows[rows["site"] != "head"].groupby("phase", observed=True)["m_max"]
    assert layers.max()["decode"] == 32 and layers.max()["prefill"] == 8192


def test_a_draft_model_has_its_own_sites():
    rows = auditor.launches(capture("speculative"), model=configs("speculative"))
    widths = rows.groupby("site", observed=True)["k_max"].unique().map(list)
    assert (widths["attention-in"], widths["draft-attention-in"]) == ([2560], [1024])


@pytest.mark.parametrize(
    ("name", "dtype", "top_k"), [("moe-tuned", "bf16", 8), ("moe-fp8-triton", "fp8", 8), ("mixtral", "bf16", 2)]
)
def test_experts_have_a_type_and_top_k_with_no_options(name, dtype, top_k):
    rows = auditor.launches(capture(name)).query("site.str.startswith('experts')")
    assert (set(rows["dtype"]), set(rows["top_k"])) == ({dtype}, {top_k})


@pytest.mark.parametrize("name", ["moe-tuned", "moe-untuned", "moe-fp8-triton", "mixtral", "qwen2-moe", "glm4-moe"])
def test_triton_expert_tiles_are_mostly_known_and_never_wrong(name):
    found = auditor.launches(capture(name), model=config(name))
    both = loaded(name)[1].dropna(subset="tile_m").merge(found, on="start_ns", suffixes=("", "_found"))
    for tile in ("tile_m", "tile_n"):
        assert (both[f"{tile}_found"].isna() | (both[f"{tile}_found"] == both[tile])).all()
    known = both.dropna(subset=["tile_m_found", "tile_n_found"])
    assert known["duration_ns"].sum() > 0.8 * both["duration_ns"].sum()


@pytest.mark.parametrize(("tokens", "rows"), [(32, Bounds(32, 32)), (24, Bounds(24, 32)), (33, Bounds(33, 64))])
def test_a_mark_alone_leaves_a_graphs_padding_open(tokens, rows):
    assert padded_rows(Tally(in_graph=True, has_grids=False), step_rows=0, marked_tokens=tokens) == rows


def test_a_marlin_call_that_is_split_is_one_gemm():
    both = loaded("w4-marlin")[1].merge(auditor.launches(capture("w4-marlin")), on="start_ns", how="outer")
    assert (both["duration_ns_x"] == both["duration_ns_y"]).all()


def test_a_layer_of_an_unknown_kind_keeps_the_sites_that_it_shares():
    """Each layer ends with a second, small MLP, as in models with an embedding for each layer."""

    def gemm(m, n, k):
        return sm120_gemm(m, n, k, swapped=False)

    work = []
    for m in (4096, 300, 1000, 512, 2000) * 2:
        layer = [*vllm_layer(m, gemm), *list(vllm_layer(m, gemm, intermediate=256))[7:]]
        work += [*layer * 3, layer[0], (gemm(8, 151936, 5120), (8, 151936, 5120))]
        work.append((Launch("_gumbel_sample_kernel", (8, 149, 1)), None))
    (rank,) = reduce_trace(build([each for each, _ in work], gpu("sm120")), "", Options(keep_launches=True)).ranks
    groups = [rank.groups[group] for group in rank.launches["group"]]
    truths = [sizes for _, sizes in work if sizes]
    assert all(group.shape.admits(*sizes) for group, sizes in zip(groups, truths, strict=True))
    assert len(rank.steps.kind) == 10
    assert [group.site.name for group in groups[6:12]] == [
        *("attention-in", "attention-out", "mlp-in", "mlp-out", "other-1", "other-2")
    ]
    assert all(group.shape.hull.m.value for group in groups[:18])
