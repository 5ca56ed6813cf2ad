"""Launches against the libraries' tuning tables."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from conftest import FAULTS, SAMPLES, SHARED, capture, needs_shared
from construct import Launch, gpu, sized, write

import auditor
from auditor.libraries.aiter.tables_json import BLOCKSCALE, TritonTables
from auditor.libraries.triton_gemms.tables import Engine, table_name
from auditor.libraries.tuning import Audited
from auditor.model.bounds import Bounds, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.numbers import BF16, FP8, MXFP4
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Place, Site, Step
from auditor.policy.tables import Tables

AITER = SHARED / "reference/aiter-configs"
WEIGHTS = [(2112, 7168), (4096, 7168), (7168, 2048), (7168, 16384), (16384, 1536)]
TILE = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128}
SMALL_TILE = TILE | {"BLOCK_SIZE_M": 16}
BLOCKWISE_TABLE = "N=4096,K=7168,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json"
H100, MI355X = Gpu.of("NVIDIA H100 80GB HBM3", "sm90", 132), Gpu.of("AMD Instinct MI355X", "gfx950", 256)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def against(trace, tables):
    return auditor.audit(
        SAMPLES / f"aiter-{trace}.sqlite.xz", [], tables=AITER / tables, weights=WEIGHTS, arch="gfx950"
    )


@needs_shared
def test_only_launches_that_provably_differ_are_flagged():
    assert against("before", "after").findings["launches"].tolist() == [200]
    assert against("after", "after").findings.empty and against("before", "before").findings.empty


@needs_shared
def test_missing_and_short_tables_are_named_by_time():
    untuned = against("before", "before").judgement.untuned
    assert [each.cause.replace("gfx950-GEMM-A8W8_BLOCKSCALE-", "") for each in untuned] == [
        "missing: N=7168-K=16384.json",
        *(f"{weight}.json stops at M = 128" for weight in ("N=4096-K=7168", "N=2112-K=7168", "N=7168-K=2048")),
        "missing: N=16384-K=1536.json",
    ]


def test_keys_that_aiter_never_reaches_are_named(cli, tmp_path):
    save(tmp_path / "gfx950-GEMM-A8W8_BLOCKSCALE.json", {"M_LEQ_48": TILE, "any": TILE})
    save(tmp_path / "gfx950-GEMM-AFP4WFP4_PRESHUFFLED.json", {"M_LEQ_31": TILE, "any": TILE})
    save(tmp_path / "gfx1250-GEMM-A16W16.json", {"any": {"BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 64}})
    tables = Tables([tmp_path])
    assert (tables.errors, len(tables.problems)) == ([], 1)
    policy = save(tmp_path / "p.yaml", "version: 1\ntables: .\nrules: [{id: t, expect: matches_table}]")
    assert "never chooses M_LEQ_48" in cli("rules", "check", policy).err


def test_aiter_takes_the_nested_layout_before_the_flat_one(tmp_path):
    save(tmp_path / "gemm/gfx950-GEMM-A8W8_BLOCKSCALE.json", {"any": TILE | {"mark": "flat"}})
    assert TritonTables.at(tmp_path).config(BLOCKSCALE, 8, 512, 7168)["mark"] == "flat"
    nested = tmp_path / "gfx950/triton/gemm/gemm_a8w8_blockscale"
    save(nested / "DEFAULT.json", {"any": TILE | {"mark": "default"}})
    buckets = {"M_LEQ_16": TILE | {"mark": "small"}, "M_GEQ_4096": TILE | {"mark": "large"}, "any": TILE | {"mark": ""}}
    save(nested / "GEMM-A8W8_BLOCKSCALE-N=512-K=7168.json", buckets)
    tables = TritonTables.at(tmp_path)
    assert [tables.config(BLOCKSCALE, m, 512, 7168)["mark"] for m in (16, 17, 4096)] == ["small", "", "large"]
    assert tables.config(BLOCKSCALE, 16, 256, 7168)["mark"] == "default"
    assert tables.weights(BLOCKSCALE) == [(512, 7168)]


def blockwise_trace(folder, workgroups, name="_w8a8_triton_block_scaled_mm", splits=1):
    launch = sized(Launch(name, (workgroups, splits, 1), (128, 1, 1)), 250, 4096, 7168)
    return write(folder / "trace.sqlite", [launch], gpu("sm90", name="NVIDIA H200"))


@pytest.mark.parametrize(("workgroups", "status"), [(4 * 32, 0), (2 * 32, 1), (16 * 32, 1)])
def test_vllm_table_is_checked_through_the_grid(tmp_path, workgroups, status):
    save(tmp_path / BLOCKWISE_TABLE, {"1": SMALL_TILE, "256": TILE})
    assert auditor.audit(blockwise_trace(tmp_path, workgroups), tables=tmp_path).exit_status == status


@pytest.mark.parametrize(("splits", "status"), [(4, 0), (2, 1)])
def test_sglang_table_with_small_blocks_and_a_split_k(tmp_path, splits, status):
    config = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 32, "SPLIT_K": 4}
    save(tmp_path / BLOCKWISE_TABLE.replace("[128,128]", "[32, 32]"), {"256": config})
    trace = blockwise_trace(tmp_path, 2 * 128, "_w8a8_block_fp8_matmul_hopper", splits)
    assert auditor.audit(trace, tables=tmp_path).exit_status == status


@pytest.mark.parametrize(
    "text",
    [
        '{"256": {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128},}',
        '{"256": {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128}, "256": {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 128}}',
        '{"256": {"BLOCK_SIZE_M": "64", "BLOCK_SIZE_N": 128}}',
        '{"256": {"BLOCK_SIZE_M": 0, "BLOCK_SIZE_N": 128}}',
        '{"256": {"BLOCK_SIZE_M": 64}}',
        '{"large": {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128}}',
        *("{}", "[]", "", '{"256": 1}', "[" * 100_000),
    ],
    ids=lambda text: text[:50],
)
@pytest.mark.parametrize("name", [BLOCKWISE_TABLE, BLOCKWISE_TABLE.replace("4096", "512")])
def test_a_malformed_table_never_passes(cli, tmp_path, text, name):
    save(tmp_path / BLOCKWISE_TABLE, {"256": TILE})
    save(tmp_path / name, text)
    done = cli(blockwise_trace(tmp_path, 4 * 32), "--tables", tmp_path, "-f", "json")
    assert done.status == 3 and name in done.json["table_problems"][0]


@pytest.mark.parametrize(
    ("real", "other"),
    [(".", "zz"), (".", "a"), ("configs", "configs.bak"), ("tuned", "backup/tuned"), ("a/b", ".ipynb_checkpoints")],
)
def test_a_backup_never_wins(tmp_path, real, other):
    save(tmp_path / "tables" / real / BLOCKWISE_TABLE, {"256": SMALL_TILE})
    save(tmp_path / "tables" / other / BLOCKWISE_TABLE, {"256": TILE})
    result = auditor.audit(blockwise_trace(tmp_path, 4 * 32), tables=tmp_path / "tables")
    (problem,) = result.judgement.table_problems
    assert result.exit_status == 1 and problem.count(BLOCKWISE_TABLE) == 2


def test_a_table_that_only_a_backup_has_is_missing(tmp_path):
    save(tmp_path / BLOCKWISE_TABLE.replace("4096", "512"), {"256": TILE})
    save(tmp_path / "old" / BLOCKWISE_TABLE, {"256": TILE})
    (untuned,) = auditor.audit(blockwise_trace(tmp_path, 4 * 32), tables=tmp_path).judgement.untuned
    assert untuned.cause == f"missing: {BLOCKWISE_TABLE}"


@pytest.mark.parametrize(("second", "status"), [(TILE, 0), (SMALL_TILE, 3)])
def test_two_tables_for_one_weight_must_agree(tmp_path, second, status):
    save(tmp_path / "a" / BLOCKWISE_TABLE, {"256": TILE})
    save(tmp_path / "b" / BLOCKWISE_TABLE, {"256": second})
    (tmp_path / "loop").symlink_to(tmp_path)
    result = auditor.audit(blockwise_trace(tmp_path, 4 * 32), tables=tmp_path)
    assert result.exit_status == status
    assert [gap.count(BLOCKWISE_TABLE) for gap in result.judgement.gaps] == ([2] if status else [])


def ck(m, tile_m, us):
    layouts = "ck::tensor_layout::gemm::RowMajor, ck::tensor_layout::gemm::ColumnMajor"
    name = (
        f"void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemmMultiD_ABScale_xdl_cshuffle_v3<{layouts}, "
        f"ck::f8_fnuz_t, ck::f8_fnuz_t, (ck::GemmSpecialization)2, 256, 1, 128, 128, {tile_m}, 128, 256>>(int)"
    )
    return sized(Launch(name, (m // tile_m * 32, 1, 1), us=us), m, 4096, 7168)


CK_ROW = "4096,4096,7168,a8w8_blockscale_1x128x128_256x128x128x256_16x16"


@pytest.mark.parametrize("delimiter", ",;")
def test_tuned_csv(tmp_path, delimiter):
    rows = f"\ufeffM,N,K,kernelName\r\n{CK_ROW}\r\n".replace("7168", "7168.0").replace(",", delimiter)
    save(tmp_path / "a8w8_blockscale_tuned_gemm.csv", rows)
    # Neither the FP4 table nor a backup has any say over these launches.
    for name in ("a4w4_blockscale_tuned_gemm.csv", "a8w8_blockscale_tuned_gemm_old.csv"):
        save(tmp_path / name, rows.replace("256x128x128", "256x16x128"))
    trace = write(tmp_path / "t", [ck(4096, 16, 640), ck(4096, 128, 400), ck(512, 16, 90)], gpu("gfx942"))
    result = auditor.audit(trace, [], tables=tmp_path)
    assert result.findings["time_ns"].tolist() == [640_000]
    assert [each.time_ns for each in result.judgement.untuned] == [90_000]


@pytest.mark.parametrize(
    "text",
    [
        f"M,N,K,kernelName\n{CK_ROW}\n512,4096",
        f"M,N,K,kernelName\n{CK_ROW}\nx{CK_ROW}",
        f"M,N,K,kernelName\n{CK_ROW}\n{CK_ROW.replace('256x128', '256x16')}",
        f'M,N,K,kernelName\n{CK_ROW}\n1,1,1,"open\n',
        f"M,N,kernelName\n{CK_ROW}",
        CK_ROW,
    ],
)
def test_a_malformed_csv_never_passes(tmp_path, text):
    save(tmp_path / "a8w8_blockscale_tuned_gemm.csv", text)
    result = auditor.audit(write(tmp_path / "t", [ck(4096, 128, 400)], gpu("gfx942")), [], tables=tmp_path)
    assert result.exit_status == 3 and "a8w8_blockscale_tuned_gemm.csv" in result.judgement.gaps[0]


def experts(path, launch, on=H100, *, tokens=4096, output=False, operand=Operand(BF16), width=768):  # noqa: B008
    """A constructed launch for 128 experts, top 8, of a model whose hidden size is 2048."""
    n, k, place = (2048, width, Place.EXPERTS_OUT) if output else (2 * width, 2048, Place.EXPERTS_IN)
    m = tokens if isinstance(tokens, Bounds) else 8 * tokens
    gemm = Gemm(Shape.of("test", m=m, n=n, k=k), operand, operand, grouped=True, experts=128, top_k=8)
    return Group(Rank("t", 0, 0, on), launch, path, gemm, Site(place, place, 0), launches=1, time_ns=1)


def fused_moe(workgroups, warps, **details):
    launch = Signature("fused_moe_kernel", (workgroups, 1, 1), (32 * warps, 1, 1))
    return experts(Path("triton-moe", "fused_moe_kernel", warps=warps), launch, **details)


MOE_TABLES = FAULTS / "misroutes/moe-default-config/tables"


@pytest.mark.parametrize(
    ("group", "matches"),
    [
        (fused_moe(4596, 8), True),  # cdiv(32768 + 128 * 127, 128) * (1536 / 128)
        (fused_moe(6128, 8, output=True), True),
        (fused_moe(15312, 4), False),  # a tile of 64x64
        (fused_moe(15312, 8), False),
        (fused_moe(8 * 12, 4, tokens=1), True),  # a tile for each pair
        (fused_moe((2304 * 8 // 64 + 126) * 12, 4, tokens=2304), True),  # the tie goes to 512, which comes first
        (fused_moe((2304 * 8 // 64 + 127) * 12, 4, tokens=2305), False),
        (fused_moe(4596, 8, tokens=Bounds(8, 32768)), None),
    ],
)
def test_expert_table_is_checked_through_the_grid(group, matches):
    found = Tables([MOE_TABLES]).look_up(group)
    assert (found.in_table, found.matches_table) == (True, matches)


def test_a_missing_expert_table_is_named_as_each_engine_spells_it(tmp_path):
    group = fused_moe(4596, 8, on=Gpu.of("NVIDIA H200 NVL", "sm90"), operand=Operand(FP8, "block"), output=True)
    vllm = "E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json"
    sglang = "E=128,N=768,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128, 128].json"
    assert (table_name(group), table_name(group, engine=Engine.SGLANG)) == (vllm, sglang)
    shutil.copytree(MOE_TABLES, tmp_path / "triton_3_5_1")
    for place, name in ((MOE_TABLES, vllm), (tmp_path, sglang)):
        assert [each.cause for each in Tables([place]).untuned([group])] == [f"missing: {name}"]


def test_sglang_has_tables_for_each_triton_and_for_the_output_weights(tmp_path):
    name = "E=128,N=768,device_name=NVIDIA_H100_80GB_HBM3"
    save(tmp_path / f"triton_3_4_0/{name}.json", {"4096": TILE})
    save(tmp_path / f"triton_3_5_1/{name}.json", {"4096": TILE | {"BLOCK_SIZE_M": 128}})
    save(tmp_path / f"triton_3_5_1/{name}_down.json", {"4096": TILE | {"BLOCK_SIZE_N": 256}})
    tables = Tables([tmp_path])
    # cdiv(32768 + 129 * 63, 64) is 639, and cdiv(32768 + 129 * 127, 128) is 384.
    taken = [fused_moe(639 * 12, 4), fused_moe(384 * 12, 4), fused_moe(384 * 8, 4, output=True), fused_moe(384 * 6, 4)]
    assert [tables.look_up(group).matches_table for group in taken] == [True, True, True, False]
    assert tables.problems == []


def test_aiter_expert_rows(tmp_path):
    header = "gfx,cu_num,token,model_dim,inter_dim,expert,topk,q_dtype_w,q_type,kernelName1,kernelName2"
    kernels = "flydsl_moe1_afp4_wfp4_bf16_t128x128x256_w4,moe_ck2stages_gemm2_256x64x128x128_1x4_MulABScale"
    row = f"gfx950,256,4096,2048,768,128,8,torch.float4_e2m1fn_x2,QuantType.per_1x32,{kernels}"
    save(tmp_path / "tuned_fmoe.csv", f"{header}\n{row}\n{row.replace('gfx950,256,4096', 'gfx942,304,8192')}\n")
    save(tmp_path / "untuned_fmoe.csv", "token,model_dim\n")
    tables = Tables([tmp_path])

    def found(family, tile_m, operand=Operand(MXFP4, "block"), **details):  # noqa: B008
        path = Path(family, "", tile_m=tile_m, tile_n=128)
        return tables.look_up(experts(path, Signature(""), MI355X, operand=operand, **details))

    assert found("flydsl", 128).matches_table and found("flydsl", 128, tokens=2049).matches_table
    assert found("ck", 64, output=True).matches_table
    assert found("ck", 128).matches_table is False and found("flydsl", 64).matches_table is False
    assert found("ck", 128, Operand(FP8, "block")).in_table is False
    missing = "missing: a row of tuned_fmoe.csv for token=8192, model_dim=2048, inter_dim=768, expert=128, topk=8"
    assert found("ck", 128, tokens=4097).cause == missing
    # With its sizes unknown, a kernel that no row for its tokens names still ran untuned.
    for family, cause in (("aiter-asm", "for token=4096 and this model's experts"), ("flydsl", "")):
        group = experts(Path(family, "", tile_m=128), Signature(""), MI355X, operand=Operand(MXFP4, "block"))
        unsized = tables.look_up(replace(group, gemm=replace(group.gemm, shape=Shape()), step=Step(4096)))
        assert (
            unsized.matches_table is None and unsized.cause.removeprefix("missing: a row of tuned_fmoe.csv ") == cause
        )


@pytest.mark.parametrize(("name", "status"), [("trace", 1), ("fixed", 0)])
def test_the_default_expert_config_beside_its_table(name, status):
    result = auditor.audit(MOE_TABLES.parent / f"{name}.json.xz", tables=MOE_TABLES)
    assert result.exit_status == status
    assert {each.instead.tile_m for finding in result.judgement.findings for each in finding.flagged} <= {128}


def test_grids_name_a_table_only_if_they_fit_it_on_one_gpu():
    def unsized(workgroups):
        group = fused_moe(workgroups, 4)
        return replace(group, gemm=Gemm(Shape.of("test", m=32768, n=1536), grouped=True), step=Step(4096))

    def matches(group, on_one_gpu):
        return Tables([MOE_TABLES], Audited(groups=[group], on_one_gpu=on_one_gpu)).look_up(group).matches_table

    assert matches(unsized(15312), on_one_gpu=True) is False
    assert matches(unsized(15312), on_one_gpu=False) is None
    assert matches(unsized(575 * 24), on_one_gpu=True) is None  # 64 experts


def test_untuned_aiter_experts_are_listed(tmp_path):
    kernels = "flydsl_moe1_afp4_wfp4_bf16_t128x128x256,flydsl_moe2_afp4_wfp4_bf16_t128x256x256"
    header = "token,model_dim,inter_dim,expert,topk,kernelName1,kernelName2"
    save(tmp_path / "tuned_fmoe.csv", f"{header}\n4096,7168,2048,64,8,{kernels}\n")
    trace, fixed = (
        auditor.audit(FAULTS / f"misroutes/aiter-moe-untuned/{name}.json.xz", tables=tmp_path).judgement.untuned
        for name in ("trace", "fixed")
    )
    assert ([each.time_ns for each in trace], fixed) == ([12 * (1_400_000 + 900_000)], [])


def test_real_captures_against_a_table_made_from_the_tiles_that_ran(tmp_path):
    ran = pd.read_csv(SAMPLES / "vllm/moe-tuned.truth.csv.xz").dropna(subset="tile_m").drop_duplicates("m")
    names = {"tile_m": "BLOCK_SIZE_M", "tile_n": "BLOCK_SIZE_N", "tile_k": "BLOCK_SIZE_K", "warps": "num_warps"}
    configs = ran.set_index(ran["m"] // 8)[list(names)].rename(columns=names).astype(int).to_json(orient="index")
    save(tmp_path / "E=128,N=384,device_name=NVIDIA_H200.json", configs)

    def audited(name):
        return auditor.audit(capture(name), [], tables=tmp_path, model=SAMPLES / f"vllm/{name}.config.json")

    assert audited("moe-tuned").exit_status == 0
    tuned, untuned = (pd.read_csv(SAMPLES / f"vllm/moe-{name}.truth.csv.xz").dropna() for name in ("tuned", "untuned"))
    differ = (tuned[list(names)].to_numpy() != untuned[list(names)].to_numpy()).any(axis=1).sum()
    assert 0.5 * differ <= audited("moe-untuned").findings["launches"].sum() <= differ
    (missing,) = audited("moe-fp8-triton").judgement.untuned
    assert missing.cause == (
        "missing: E=128,N=768,device_name=NVIDIA_H100_80GB_HBM3,dtype=fp8_w8a8,block_shape=[128,128].json"
    )


def test_a_policy_gives_its_tables_to_the_rules_that_it_extends(tmp_path):
    save(tmp_path / "tables" / BLOCKWISE_TABLE, {"256": SMALL_TILE})
    policy = save(tmp_path / "p.yaml", "version: 1\nextends: tuning-tables\ntables: tables")
    assert auditor.audit(blockwise_trace(tmp_path, 4 * 32), policy).exit_status == 1


def test_aiter_rounds_m_up_to_a_row(tmp_path):
    save(tmp_path / "a8w8_blockscale_tuned_gemm.csv", f"M,N,K,kernelName\n{CK_ROW.replace('4096', '1088', 1)}")
    trace = write(tmp_path / "t", [ck(1040, 16, 10), ck(1104, 16, 20)], gpu("gfx942"))
    assert auditor.audit(trace, [], tables=tmp_path).findings["time_ns"].tolist() == [10_000]


def test_aiter_may_count_the_shared_expert(tmp_path):
    header = "token,model_dim,inter_dim,expert,topk,kernelName1,kernelName2"
    save(tmp_path / "tuned_fmoe.csv", f"{header}\n4096,2048,768,129,9,flydsl_moe1_t128x128x256,")
    assert Tables([tmp_path]).look_up(experts(Path("flydsl", "", tile_m=128), Signature(""), MI355X)).in_table


def test_experts_across_ranks_and_without_a_gate():
    group = fused_moe(510 * 12, 8)  # cdiv(32768 + 256 * 127, 128) row tiles
    assert Tables([MOE_TABLES]).look_up(replace(group, gemm=replace(group.gemm, ep=2))).matches_table
    plain, output = fused_moe(1, 8, width=384), fused_moe(1, 8, output=True)
    assert table_name(plain, [output]).startswith("E=128,N=768,") and table_name(plain).startswith("E=128,N=384,")
