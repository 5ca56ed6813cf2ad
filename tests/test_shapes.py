"""Inferred bounds against the shapes that the workloads logged."""

import random

import gguf
import numpy as np
import pandas as pd
import pytest
from conftest import FAULTS, SAMPLES, SHARED, h100, needs_shared
from construct import Launch, build, gpu, mmq, quantiser, sm120_gemm, tensile, vllm_blockwise, vllm_layer, write
from hypothesis import example, given, settings
from hypothesis import strategies as st

import auditor
from auditor.model.bounds import cdiv
from auditor.model.step import Place
from auditor.model.weight import Hypothesis, Weight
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


def test_a_second_stream_costs_the_first_few_of_its_shapes():
    assert exact(with_truth("vllm-side-stream").query("dtype == 'fp8' and n != 3072"), "mk")
    # In a forked graph, the other stream's GEMM lands beside the MLP's input, so either could be the config's.
    assert exact(with_truth("vllm-side-stream", model=CONFIG).query("dtype == 'fp8' and n not in (3072, 34816)"), "mnk")


def test_a_config_that_is_nearly_right_is_set_aside():
    near_miss = FAULTS / "damaged/near-miss.config.json"
    assert set(with_truth("vllm-before", model=near_miss).query("n == 7168")["n_max"].dropna()) <= {7168}
    assert any("set aside" in note for note in auditor.audit(SAMPLES / "vllm-before.sqlite.xz", model=near_miss).notes)


@pytest.mark.parametrize("listed", [[(7168, 5120)], [(5120, 5120), (34816, 5120)], [(7680, 5120), (5120, 17408)]])
def test_a_list_of_weights_may_lack_some(listed):
    assert len(with_truth("vllm-before", weights=listed))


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
@pytest.mark.parametrize("name", ["sglang_decode", "sglang_prefilldecode", "vllm_decode_full"])
def test_public_profiles_agree_with_their_tables_without_capture_files(name):
    folder = SHARED / "traces/public/kineto" / name
    rows = auditor.launches(next(folder.glob("*.json.gz"))).query("not site.str.startswith('experts', na=False)")
    assert exact(rows, "m") and set(rows["m_max"]) <= set(pd.read_csv(folder / "GEMM.csv")["param: M"])


@needs_shared
def test_pytorch_profile_shows_the_misroute():
    result = auditor.audit(h100("vllm-torch-profiler.json.gz"))
    assert result.findings["launches"].tolist() == [80]
    assert exact(result.groups.query("dtype == 'fp8'"), "mk")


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
    model = Hypothesis("model", tuple(Weight(*size, Place(place)) for place, size in places.items()), layers=3)
    trace = build([launch for launch, _ in work], gpu(arch))
    trace.kernels = trace.kernels[[rng.random() >= dropped for _ in work]]
    kept = set(trace.kernels["correlation"])
    (rank,) = reduce_trace(trace, "", Options(models=((model,),) if with_model else (), keep_launches=True)).ranks
    truths = [shape for number, (_, shape) in enumerate(work, 1) if shape and number in kept]
    for group, truth in zip(rank.launches["group"], truths, strict=True):
        assert rank.groups[group].shape.admits(*truth)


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
