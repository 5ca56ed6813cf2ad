"""Inferred bounds against the shapes that the workloads logged."""

import json
import random

import gguf
import numpy as np
import pandas as pd
import pytest
from conftest import SAMPLES, SHARED, h100, needs_shared
from construct import Launch, build, gpu, mmq, quantiser, sm120_gemm, tensile, vllm_blockwise, vllm_layer, write
from hypothesis import example, given, settings
from hypothesis import strategies as st

import auditor
from auditor.model.bounds import cdiv
from auditor.model.weight import Weight
from auditor.readers import read_trace
from auditor.shapes.models import read_model
from auditor.shapes.run import Options, reduce_trace

CONFIG = SAMPLES / "vllm.config.json"
OWN = [path.name.split(".")[0] for path in sorted((SAMPLES / "truth").iterdir())]


def with_truth(name, **options):
    """Every logged GEMM beside its inferred bounds, none of which may exclude it."""
    own = name in OWN
    trace = SAMPLES / f"{name}.sqlite.xz" if own else h100(name)
    truth = pd.read_csv(SAMPLES / f"truth/{name}.csv.xz" if own else h100(f"{name}.truth.csv"))
    both = truth.merge(auditor.launches(trace, **options), on="start_ns", suffixes=("", "_found"))
    assert len(both) == len(truth)
    for axis in "mnk":
        assert not ((both[axis] < both[f"{axis}_min"]) | (both[axis] > both[f"{axis}_max"])).any()
    return both


def exact(rows, axes):
    return len(rows) and all((rows[f"{axis}_min"] == rows[f"{axis}_max"]).fillna(False).all() for axis in axes)


@pytest.mark.parametrize("name", [*OWN, *(pytest.param(n, marks=needs_shared) for n in ("vllm-shapes", "hf-bare"))])
def test_no_bound_excludes_the_truth(name):
    assert len(with_truth(name)) == len(with_truth(name, model=CONFIG)) == len(with_truth(name, model=CONFIG, tp=2))


@pytest.mark.parametrize(
    "name", ["vllm-before", "vllm-padded", "vllm-steps", pytest.param("vllm-shapes", marks=needs_shared)]
)
def test_fp8_shapes_are_exact(name):
    assert exact(with_truth(name).query("dtype == 'fp8'"), "mk")
    assert exact(with_truth(name, model=CONFIG).query("dtype == 'fp8'"), "mnk")


def test_a_second_stream_costs_the_first_none_of_its_shapes():
    assert exact(with_truth("vllm-side-stream").query("dtype == 'fp8' and n != 3072"), "mk")
    assert exact(with_truth("vllm-side-stream", model=CONFIG).query("dtype == 'fp8' and n != 3072"), "mnk")


def test_a_recorded_graph_has_the_sizes_of_its_capture():
    rows = auditor.launches(SAMPLES / "recorded-graph.sqlite.xz")
    weights = [[4096, 1024], [1536, 4096], [50257, 1536]]
    assert exact(rows, "mnk")
    assert rows[["m_max", "n_max", "k_max"]].values.tolist() == [[m, *w] for m in [777] + [48] * 10 for w in weights]


def test_operator_sizes_give_whole_shapes():
    assert exact(with_truth("hf-shapes"), "mnk")


@pytest.mark.parametrize("name", ["llamacpp-y128", "llamacpp-y64"])
def test_ggml_quantiser_gives_m(name):
    assert exact(with_truth(name), "m")


@pytest.mark.parametrize("name", ["aiter-before", "aiter-after"])
def test_aiter_name_gives_k_without_split_k(name):
    rows = with_truth(name)
    assert exact(rows[~rows["path"].str.contains("-k")], "k")


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "h100-bert",
        "h100-qwen",
        "mi300-bert",
        "mi300-qwen",
        "sglang_prefilldecode",
        "sglang_decode",
        "vllm_decode_full",
        "torch-compile",
    ],
)
def test_shapes_match_the_reference_tables(name):
    folder = SHARED / "traces/public/kineto" / name
    table = pd.read_csv(folder / "GEMM.csv")
    expected = set(table[["param: M", "param: N", "param: K"]].itertuples(index=False, name=None))
    assert expected <= set(auditor.launches(folder)[["m_max", "n_max", "k_max"]].itertuples(index=False, name=None))


@needs_shared
def test_pytorch_profile_shows_the_misroute():
    result = auditor.audit(h100("vllm-torch-profiler.json.gz"))
    assert result.findings["launches"].tolist() == [80]
    assert exact(result.groups.query("dtype == 'fp8'"), "mk")


@pytest.mark.parametrize("name", ["vllm-before", "vllm-steps", "vllm-side-stream", "llamacpp-y128", "aiter-after"])
@pytest.mark.parametrize(("dropped", "burst"), [(0.02, 1), (0.1, 1), (0.3, 1), (0.01, 20)])
def test_real_captures_with_kernels_dropped(name, dropped, burst):
    trace, truth = read_trace(SAMPLES / f"{name}.sqlite.xz"), pd.read_csv(SAMPLES / f"truth/{name}.csv.xz")
    lost = np.convolve(np.random.default_rng(11).random(len(trace.kernels)) < dropped, np.ones(burst), "same")
    trace.kernels = trace.kernels[lost == 0]
    (rank,) = reduce_trace(trace, "", Options(weights=read_model(CONFIG), keep_launches=True)).ranks
    both = rank.launches.merge(truth, on="start_ns")[["group", "m", "n", "k"]].to_numpy().tolist()
    assert both and not [sizes for group, *sizes in both if not rank.groups[group].shape.admits(*sizes)]


def sm90_gemm(m, n, k):
    """Persistent: a workgroup for each tile until the 132 SMs are full."""
    if m % 4:
        rows, columns = cdiv(n, 128), cdiv(m, 16)
        grid = (min(rows * columns, 132), 1, 1) if columns > rows else (1, min(rows * columns, 132), 1)
        return Launch(vllm_blockwise((128, 16, 128), "KernelTmaWarpSpecializedPingpongFP8Blockwise", True), grid)
    rows, columns = cdiv(m, 128), cdiv(n, 256) * 2
    grid = (min(rows * columns, 132) // 2, 2, 1) if columns > rows else (1, min(rows * columns, 132), 1)
    name = vllm_blockwise((128, 128, 128), "KernelTmaWarpSpecializedCooperativeFP8Blockwise", False, (1, 2, 1))
    return Launch(name, grid)


@settings(max_examples=200)
@given(st.integers(0, 1 << 30), st.sampled_from([0, 0.02, 0.2]), st.sampled_from(["sm90", "sm120"]), st.booleans())
@example(4004, 0, "sm90", True)  # the side stream's N is one tile from a weight's
def test_inference_never_excludes_a_generated_shape(seed, dropped, arch, with_model):
    rng = random.Random(seed)
    hidden, width, qkv, side_n = (128 * rng.randint(low, high) for low, high in ((4, 64), (8, 160), (6, 80), (1, 60)))
    gemm = sm90_gemm if arch == "sm90" else lambda m, n, k: sm120_gemm(m, n, k, m <= 64 or m % 4 > 0)
    work = []
    for _ in range(rng.randint(1, 12)):
        m = int(8192 ** rng.random())
        for _ in range(3):
            layer, shape = list(vllm_layer(m, gemm, hidden, width, qkv)), (max(m // 3, 1), side_n, hidden)
            at = rng.randrange(len(layer))
            side = [(quantiser(shape[0], hidden)._replace(stream=9), None), (gemm(*shape)._replace(stream=9), shape)]
            work += layer[:at] + side + layer[at:]
    places = {"attention-in": (qkv, hidden), "attention-out": (hidden, hidden)}
    places |= {"mlp-in": (2 * width, hidden), "mlp-out": (hidden, width)}
    model = tuple(Weight(*size, place) for place, size in places.items()) * with_model
    trace = build([launch for launch, _ in work], gpu(arch))
    trace.kernels = trace.kernels[[rng.random() >= dropped for _ in work]]
    kept = set(trace.kernels["correlation"])
    (rank,) = reduce_trace(trace, "", Options(weights=model, keep_launches=True)).ranks
    truths = [shape for number, (_, shape) in enumerate(work, 1) if shape and number in kept]
    for group, truth in zip(rank.launches["group"], truths, strict=True):
        assert rank.groups[group].shape.admits(*truth)


@pytest.mark.parametrize(
    ("config", "tp", "expected"),
    [
        ({"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336}, 2,
         {(3072, 4096), (4096, 2048), (14336, 4096), (4096, 7168)}),
        ({"text_config": {"hidden_size": 5120, "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256,
          "intermediate_size": 17408, "linear_num_key_heads": 16, "linear_num_value_heads": 48,
          "linear_key_head_dim": 128, "linear_value_head_dim": 128}}, 1,
         {(14336, 5120), (5120, 6144), (16384, 5120), (96, 5120), (34816, 5120), (5120, 17408)}),
        ({"hidden_size": 7168, "num_attention_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128,
          "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "intermediate_size": 18432, "n_shared_experts": 1,
          "moe_intermediate_size": 2048}, 8,
         {(2112, 7168), (3072, 1536), (4096, 512), (7168, 2048), (4608, 7168), (7168, 2304), (512, 7168), (7168, 256)}),
    ],
)  # fmt: skip
def test_model_layouts(tmp_path, config, tp, expected):
    (path := tmp_path / "config.json").write_text(json.dumps(config))
    assert {(weight.n, weight.k) for weight in read_model(path, tp)} == expected


def test_gguf_as_the_model(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_tensor("up", np.zeros((1024, 3 * 144), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    trace = write(tmp_path / "t", mmq(100, 1024, 768), gpu("gfx1151"))
    assert auditor.launches(trace)[["k_min", "k_max"]].values.tolist() == [[768, 1024]]
    assert auditor.launches(trace, model=tmp_path / "model.gguf")[["k_min", "k_max"]].values.tolist() == [[768, 768]]


BENCH = "hipblaslt-bench -m 3264 -n {} -k 1536 --transA N --transB N --a_type bf16_r\n"
CUBLASLT = (
    "[2027-01-01 10:00:00][cublasLt][7][Trace][cublasLtMatmul] A=0X7F Adesc=[type=R_16BF rows=1536 cols=3264 ld=1536] "
    "Ddesc=[type=R_16BF rows=3264 cols={} ld=3264] computeDesc=[computeType=COMPUTE_32F transa=OP_T]\n"
)


@pytest.mark.parametrize(
    ("launch", "line"),
    [(tensile("192x224x64", 30), BENCH), (Launch("nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT"), CUBLASLT)],
)
def test_log_joins_by_order_or_not_at_all(tmp_path, launch, line):
    trace, log = write(tmp_path / "t", [launch] * 2, gpu("")), tmp_path / "log"
    log.write_text(line.format(3072) + line.format(8))
    found = auditor.launches(trace, log=log)
    assert found[["m_max", "n_max", "k_max"]].values.tolist() == [[3072, 3264, 1536], [8, 3264, 1536]]
    log.write_text(line.format(3072))
    found = auditor.launches(trace, log=log)
    assert found["m_max"].isna().all() and "does not line up" in found.attrs["notes"][-1]
