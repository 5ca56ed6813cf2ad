"""What an audit with no rules and no options finds in real captures, and in public reports rebuilt as traces."""

from functools import cache

import pytest
from conftest import FAULTS, SAMPLES, capture

import auditor


@cache
def surveyed(trace, model=None):
    return auditor.audit(trace, [], model=model).survey


def captured(name, with_model):
    return surveyed(capture(name), SAMPLES / f"vllm/{name}.config.json" if with_model else None)


with_and_without_model = pytest.mark.parametrize("with_model", [False, True], ids=["bare", "model"])


@with_and_without_model
def test_marlin_at_large_m_is_sized_as_machete_measured_it(with_model):
    top = captured("w4-marlin", with_model).suspects[0]
    assert top.rule == "weight-only-large-m" and "Machete" in top.advice
    assert 95e6 / 1.5 < top.recoverable_ns < 95e6 * 1.5
    assert min(each.group.shape.hull.m.low for each in top.flagged) > 32


@with_and_without_model
def test_small_expert_launches_are_padded_and_large_ones_are_not(with_model):
    top = captured("moe-fp8-grouped", with_model).suspects[0]
    assert top.rule == "padded-expert-tiles"
    assert max(each.group.step.tokens for each in top.flagged) <= 512
    assert 13.6e6 / 2 < top.recoverable_ns < 13.6e6 * 2  # what Triton saves on them


@with_and_without_model
@pytest.mark.parametrize("name", ["dense-bf16", "dense-fp8-deepgemm", "w4-machete", "moe-tuned"])
def test_healthy_runs_raise_nothing_and_have_little_headroom(name, with_model):
    found = captured(name, with_model)
    assert not found.suspects
    assert found.headroom.recoverable_ns < 0.04 * found.headroom.gemm_ns
    assert found.headroom.covered_share > (0.95 if with_model else 0.15)


@pytest.mark.parametrize(
    ("folder", "rule"),
    [
        ("moe-default-config", "small-expert-tiles"),
        ("marlin-on-blackwell", "weight-only-large-m"),
        ("trtllm-gen-tile", "padded-expert-tiles"),
        ("llamacpp-expert-loop", "launch-loop"),
        ("deepgemm-moe-decode", "padded-expert-tiles"),
        ("trtllm-slow-quantiser", "slow-quantiser"),
        ("fp16-misses-deepgemm", "fallback-kernel"),
    ],
)
def test_misroute_is_raised_and_its_fix_is_not(folder, rule):
    (trace,) = (FAULTS / "misroutes" / folder).glob("trace*")
    assert [suspect.rule for suspect in surveyed(trace).suspects] == [rule]
    assert not [each for fixed in trace.parent.glob("fixed*") for each in surveyed(fixed).suspects]


@pytest.mark.parametrize("name", ["h20", "vllm-0.8.5"])
def test_no_suspect_comes_of_a_slow_gpu_or_an_old_name(name):
    assert not surveyed(FAULTS / f"versions/{name}.sqlite.xz").suspects


def test_swap_ab_is_sized_as_its_fix_measured_it():
    top = surveyed(SAMPLES / "vllm-before.sqlite.xz").suspects[0]
    assert (top.rule, top.launches) == ("small-tile-large-m", 496) and "swapAB" in top.reason
    assert 2298e6 / 1.5 < top.recoverable_ns < 2298e6 * 1.1


def test_the_odd_dimension_is_named():
    assert "50257" in surveyed(SAMPLES / "hf-shapes.sqlite.xz").suspects[0].reason
