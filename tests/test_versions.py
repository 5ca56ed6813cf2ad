"""Constructed traces in which a library kept a name and changed its meaning, or chose on purpose what a rule flags."""

import math

import pytest
from conftest import FAULTS
from construct import Launch, gpu, write

import auditor
from auditor.libraries.names import normalise
from auditor.readers import read_trace

# Each trace's GEMMs, and the sizes that it shows exactly. The others must be within their bounds.
SHAPES = {
    "ggml-mmq-axes": ("mn", [(512, 12288, 4096), (128, 4096, 12288)]),
    "deepgemm-vllm-0.23": ("nk", [(1000, 7168, 4096)]),
    "sglang-1.0-marks": ("mnk", [(1000, 7168, 4096)]),
    "fp4-scaled-mm": ("mnk", [(1024, 8192, 4096)]),
    "group-32-triton": ("m", [(m, 1792, 5120) for m in (2048, 1000, 200, 33, 8)]),
    "flashinfer-swap-ab": ("nk", [(8, 7168, 4096)]),
}


def trace(name):
    return FAULTS / f"versions/{name}.sqlite.xz"


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    exact, truths = SHAPES[name]
    boxes = [
        [(row[f"{axis}_min"] or 1, row[f"{axis}_max"] or math.inf) for axis in "mnk"]
        for row in auditor.audit(trace(name)).groups.to_dict("records")
    ]

    def holds(box, truth):
        return all(
            low == size == high if axis in exact else low <= size <= high
            for axis, (low, high), size in zip("mnk", box, truth, strict=True)
        )

    assert all(any(holds(box, truth) for box in boxes) for truth in truths), boxes
    assert all(any(holds(box, truth) for truth in truths) for box in boxes), boxes


def test_vllm_0_8_names_its_cluster_and_not_its_tile():
    result = auditor.audit(trace("vllm-0.8.5"))
    assert set(result.groups["path"]) == {"default"} and result.suspects.empty
    gate_up = result.groups.query("site == 'mlp-in'")
    assert len(gate_up) and not (gate_up["n_min"] > 34816).any() and not (gate_up["n_max"] < 34816).any()


@pytest.mark.parametrize(
    ("name", "policy"),
    [("sglang-sm120", "sm120.yaml"), ("ggml-rdna35-stock", "rdna3.5.yaml"), ("gfx1250-preshuffle", "gfx1250.yaml")],
)
def test_a_librarys_tuned_choice_is_no_error(name, policy):
    result = auditor.audit(trace(name), policy)
    assert result.findings.empty and result.exit_status != 1 and len(result.groups)


@pytest.mark.parametrize(("token_tiles", "rules"), [(8, []), (257, ["swap-ab-only-to-256"])])
def test_sglangs_swapped_tile_is_flagged_only_above_256_tokens(tmp_path, token_tiles, rules):
    name = next(each.name for each in read_trace(trace("sglang-sm120")).signatures if "C<32>" in normalise(each.name))
    write(path := tmp_path / "trace.sqlite", [Launch(name, (token_tiles, 272, 1), (384, 1, 1), 100)], gpu("sm120", 188))
    assert auditor.audit(path, "sm120.yaml").findings["rule"].tolist() == rules


def test_an_old_ggml_quantiser_with_swapped_axes_gives_no_wrong_m(tmp_path):
    layer = [
        Launch("void rms_norm_f32<1024>(float const*)", (512, 1, 1), (1024, 1, 1)),
        Launch("void quantize_mmq_q8_1<(mmq_q8_1_ds_layout)1>(float const*)", (8, 512, 1), (128, 1, 1)),
        Launch("void mul_mat_q<(ggml_type)12, 128, 8, false>(char const*)", (132, 1, 1), (32, 8, 1), 500),
    ]
    groups = auditor.audit(write(tmp_path / "trace.sqlite", layer * 8, gpu("sm90"))).groups
    assert len(groups) and not (groups["m_min"] > 512).any() and not (groups["m_max"] < 512).any()
    assert not (groups["k_min"] > 4096).any()
