import json

import jsonschema
import pandas as pd
import pytest
import yaml
from conftest import ROOT, SAMPLES, capture
from construct import Launch, gpu, sized, sm120_gemm, write

import auditor
from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.numbers import BF16, FP8
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.policy.judge import judge
from auditor.policy.judgement import VERDICTS
from auditor.policy.loading import MAX_EXTENDS_DEPTH, SHIPPED, load_policy
from auditor.policy.names import vocabulary
from auditor.policy.peers import Peers

TRACE = SAMPLES / "constructed/sm120/trace.sqlite"
POLICY = """\
version: 1
applies_to: {arch: sm120}
rules:
  - id: mine
    when: m > 64
    expect: not swap_ab
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="p.yaml"):
        (path := tmp_path / name).write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("swap_ab", "swapab", ["p.yaml:6", "did you mean 'swap_ab'"]),
        ("when", "wen", ["p.yaml:5", "unknown key 'wen'", "did you mean 'when'"]),
        ("m > 64", "m > 64\n    when: m > 9", ["p.yaml:6", "duplicate key 'when'"]),
        ("m > 64", "m + 64", ["p.yaml:5", "is number"]),
        ("m > 64", "m = 64", ["p.yaml:5", "write =="]),
        ("m > 64", "__import__('os').getpid() > 0", ["p.yaml:5", "the functions are"]),
        ("m > 64", "family == 'cutlas'", ["p.yaml:5", "did you mean 'cutlass'"]),
        ("m > 64", "m > 64\n    severity: eror", ["p.yaml:6", "did you mean 'error'"]),
        ("m > 64", "m > 64\n    instead: defualt", ["p.yaml:6", "did you mean 'default'"]),
        ("m > 64", "dtype == 'float9'", ["p.yaml:5", "no dtype is called 'float9'"]),
        ("m > 64", "\"'mlp' == site\"", ["p.yaml:5", "no site is called 'mlp'"]),
        ("m > 64", "phase in ['prefil']", ["p.yaml:5", "did you mean 'prefill'"]),
        ("m > 64", "arch != 'hopper'", ["p.yaml:5", "not an architecture"]),
        ("m > 64", "matches(family, 'cutlas-*')", ["p.yaml:5", "no family matches"]),
        ("rules:", "extends: sm12\nrules:", ["p.yaml:3", "did you mean 'sm120.yaml'"]),
        ("rules:", "extends: p.yaml\nrules:", ["p.yaml:3", "a cycle: p.yaml extends p.yaml"]),
        ("rules:", "waivers: [{rule: mien, reason: r}]\nrules:", ["p.yaml:3", "did you mean 'mine'"]),
        ("version: 1", "version: 2", ["p.yaml:1", "reads version 1"]),
        ("sm120", "blackwell", ["p.yaml:2", "not an architecture"]),
        ("  - id", "\t- id", ["p.yaml:4", "not valid YAML"]),
        (POLICY, "", ["p.yaml", "empty"]),
        (POLICY, "- a list", ["p.yaml:1", "a mapping"]),
    ],
)
def test_errors_name_file_line_and_cause(cli, saved, old, new, words):
    path = saved(POLICY.replace(old, new))
    cli(TRACE, "--rules", path).refused(*words)
    cli("rules", "check", path).refused(*words)


def test_policy_as_an_editor_saves_it(saved):
    typed = "\ufeff" + POLICY.replace("sm120", "SM_120").replace("m >", "M >").replace("\n", " \r\n")
    assert auditor.audit(TRACE, saved(typed)).findings["launches"].tolist() == [32]


def test_warnings_and_waivers_do_not_fail_the_audit(cli, saved):
    assert cli(TRACE, "--rules", saved(POLICY + "    severity: warning\n")).status == 0
    partly = saved(POLICY + "waivers: [{rule: mine, when: m > 5000, reason: known}]")
    assert auditor.audit(TRACE, partly).findings["launches"].tolist() == [16]
    done = cli(TRACE, "--rules", saved(POLICY + "waivers: [{rule: mine, reason: known}]"))
    assert done.status == 0 and "waived for 32 launches" in done.words and "SUSPECT" not in done.out


def test_bounds_that_allow_both_leave_a_rule_undecided(cli, saved, tmp_path):
    trace = write(tmp_path / "t", [sm120_gemm(8170, 34816, 5120, True)], gpu("sm120"))
    for expect, status in (("m <= 64", 1), ("m % 4 == 0", 3), ("m > 8000", 0)):
        assert cli(trace, "--rules", saved(POLICY.replace("not swap_ab", expect))).status == status


def test_users_name_their_own_kernels(saved, tmp_path):
    trace = write(tmp_path / "t", [sized(Launch("acme_small_v2"), 512, 64, 64)], gpu("sm120"))
    policy = saved(POLICY + "kernels: [{match: 'acme_small*', path: small, swap_ab: true}]")
    assert auditor.audit(trace, policy).groups[["path", "violates"]].values.tolist() == [["small", "mine"]]


def test_a_local_file_wins_over_a_shipped_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(TRACE, "--rules", "sm12.yaml").refused("did you mean 'sm120.yaml'")
    (tmp_path / "sm120.yaml").write_text(POLICY)
    assert auditor.audit(TRACE, "sm120.yaml").findings["rule"].tolist() == ["mine"]


def test_shipped_policies_are_valid_and_give_reasons(cli):
    schema = json.loads(cli("rules", "schema").out)
    assert schema == json.loads((ROOT / "docs/policy.schema.json").read_text())
    for path in SHIPPED.glob("*.yaml"):
        jsonschema.validate(policy := yaml.safe_load(path.read_text()), schema)
        assert all(rule["reason"] and rule["evidence"] and rule["advice"] for rule in policy["rules"])
    assert cli("rules", "check").status == 0
    assert cli("rules", "list").out.count("swap-ab-only-small-m") == 3


def test_a_version_1_policy_with_every_key_still_opens():
    assert auditor.audit(TRACE, ROOT / "tests/stored/policy-v1.yaml").findings["launches"].tolist() == [24]


def test_every_name_and_word_of_the_first_release_is_still_known():
    stored, now = json.loads((ROOT / "tests/stored/vocabulary-v1.json").read_text()), vocabulary()
    assert stored["names"].items() <= now.types.items()
    assert [
        word for name, words in stored["words"].items() for word in words if not now.words[name].spelled(word)
    ] == []


WAIVER = "waivers: [{rule: swap-ab-only-small-m, when: m > 5000, reason: known}]\n"


def flagged(*policies):
    return auditor.audit(TRACE, policies).findings[["policy", "rule", "launches"]].values.tolist()


def test_a_policy_extends_others_and_waives_their_rules(saved):
    # One of the shipped policies fitting the GPU is enough.
    fleet = saved(f"version: 1\nextends: [sm90, sm120.yaml]\n{WAIVER}", "fleet.yaml")
    assert flagged(fleet) == [["sm120.yaml", "swap-ab-only-small-m", 16]]
    # A rule that is reached by several ways counts once, and keeps the waivers of each.
    team = saved("version: 1\nextends: [sm120, fleet.yaml]\n", "team.yaml")
    assert flagged(team) == flagged("sm120", team) == flagged(fleet)
    # A rule of the same id takes the place of the one inherited.
    mine = saved(POLICY.replace("mine", "swap-ab-only-small-m").replace("64", "5000") + "extends: sm120", "sm120.yaml")
    assert flagged(mine) == [["sm120.yaml", "swap-ab-only-small-m", 16]]


def test_a_waiver_for_another_policy_of_the_audit(cli, saved):
    base, waiver = saved(POLICY), saved("version: 1\n" + WAIVER.replace("swap-ab-only-small-m", "mine"), "w.yaml")
    assert flagged(base, waiver) == [["p.yaml", "mine", 16]]
    assert cli("rules", "check", base, waiver).status == 0
    elsewhere = saved(waiver.read_text() + "applies_to: {arch: sm90}", "elsewhere.yaml")
    assert flagged(base, elsewhere) == [["p.yaml", "mine", 32]]
    # A waiver for a rule of its own file leaves another file's rule of that id alone.
    other = saved(POLICY + "waivers: [{rule: mine, reason: known}]", "other.yaml")
    assert flagged(base, other) == [["p.yaml", "mine", 32]]
    alone = auditor.audit(TRACE, saved("version: 1\n" + WAIVER))
    assert "swap-ab-only-small-m does nothing" in alone.judgement.notes[0]


def test_extends_has_no_cycles_and_a_limit(cli, saved):
    saved("version: 1\nextends: b.yaml", "a.yaml")
    cli("rules", "check", saved("version: 1\nextends: a.yaml", "b.yaml")).refused(
        "b.yaml extends a.yaml extends b.yaml"
    )
    chain = [saved(POLICY, "0.yaml")]
    for depth in range(MAX_EXTENDS_DEPTH + 1):  # each names the one before three times, which must not multiply
        chain.append(saved(f"version: 1\nextends: [{depth}.yaml, {depth}.yaml, ./{depth}.yaml]", f"{depth + 1}.yaml"))
    assert flagged(chain[-2]) == [["0.yaml", "mine", 32]]
    cli("rules", "check", chain[-1]).refused("deeper than the limit")


def test_only_launches_that_a_rule_concerned_are_judged(cli, saved):
    judgement = auditor.audit(TRACE, saved(POLICY)).judgement
    assert sum(group.launches for group in judgement.judged) == 64 and not judgement.idle
    for old, new, why in (
        ("m > 64", "m > 100000", "about those with `m > 100000`"),
        ("sm120", "sm90", "is for sm90, but the trace ran on"),
        ("arch: sm120", "family: marlin", "is for marlin kernels"),
    ):
        result = auditor.audit(TRACE, saved(POLICY.replace(old, new)))
        assert result.exit_status == 3 and not result.judgement.judged and why in result.judgement.idle["p.yaml"]


@pytest.mark.parametrize(
    ("rule", "lacks"),
    [
        ("when: m > 64 and k > 64, expect: not swap_ab", ["k"]),  # M is only bounded too, but that decides its test
        ("expect: m % 4 == 0 or bias", ["bias", "m"]),
        ("expect: cache_modifier != '.cg'", ["cache_modifier"]),
    ],
)
def test_an_undecided_rule_names_what_its_launches_lack(saved, tmp_path, rule, lacks):
    trace = write(tmp_path / "t", [sm120_gemm(8170, 34816, 5120, True)], gpu("sm120"))
    (tally,) = auditor.audit(trace, saved(f"version: 1\nrules: [{{id: r, {rule}}}]")).judgement.tallies
    assert sorted(tally.lacks) == lacks and all(groups == tally.having("undecided") for groups in tally.lacks.values())


@pytest.mark.parametrize(
    ("shown", "scope", "status"),
    [("", "fp8", 3), ("mxfp4", "fp4", 1), ("fp4", "mxfp4", 3), ("nvfp4", "mxfp4", 0), ("fp32", "Float32", 1)],
)
def test_an_unknown_type_does_not_take_a_launch_out_of_scope(saved, tmp_path, shown, scope, status):
    trace = write(tmp_path / "t", [sized(Launch("acme_small"), 512, 64, 64)], gpu("sm120"))
    kernel = {"match": "acme_*"} | ({"dtype": shown} if shown else {})
    rules = [{"id": "typed", "applies_to": {"dtype": scope}, "expect": "m < 64"}, {"id": "any", "expect": "m > 0"}]
    result = auditor.audit(trace, saved(yaml.safe_dump({"version": 1, "kernels": [kernel], "rules": rules})))
    assert result.exit_status == status
    assert [name for tally in result.judgement.tallies for name in tally.lacks] == (["dtype"] if status == 3 else [])


def test_names_for_steps_sites_and_experts_on_a_real_capture(saved):
    truth = pd.read_csv(SAMPLES / "vllm/moe-tuned.truth.csv.xz")
    experts, dense = truth[truth["experts"] > 0], truth[truth["experts"].isna()]
    cases = {
        "experts == 128 and top_k == 8": experts,
        "rows_per_expert < 16": experts.query("m < 16 * 128"),
        "pairs == 8 * tokens and site == 'experts-out'": experts.query("k == 384"),
        "site == 'attention-in' and tokens > 1000 and phase == 'prefill'": dense.query("n == 5120 and m > 1000"),
        "not grouped and x_dtype == 'bfloat16' and matches(site, 'h*')": dense.query("n == 151936"),
    }
    rules = [{"id": when, "when": when, "expect": False} for when in cases]
    rules.append({"id": "dense launches are spared", "expect": "rows_per_expert >= 16"})
    policy = saved(yaml.safe_dump({"version": 1, "rules": rules}))
    result = auditor.audit(capture("moe-tuned"), policy, model=SAMPLES / "vllm/moe-tuned.config.json")
    expected = {when: len(rows) for when, rows in cases.items()}
    expected["dense launches are spared"] = expected["rows_per_expert < 16"]
    assert {finding.rule: finding.launches for finding in result.judgement.findings} == expected


@pytest.mark.parametrize(
    ("m", "n", "recoverable_us"),
    [
        (1500, 4096, 1000 - 150),  # between the two
        (500, 4096, 1000 - 100),  # flat below the least M
        (4000, 4096, 1000 - 400),  # in proportion above the greatest
        (2000, 4224, 1000 - 206),  # another weight: from the nearest in size
        (100_000, 4096, None),
    ],
)
def test_recoverable_time_comes_from_launches_on_the_right_path(saved, tmp_path, m, n, recoverable_us):
    good = [sized(Launch("acme_good", us=rows / 10), rows, 4096, 4096) for rows in (1000, 2000)]
    others = [sized(Launch("acme_bad", us=1000), m, n, 4096), sized(Launch("acme_other", us=1), 1500, 4096, 4096)]
    tiles = {"good": 128, "bad": 16, "other": 64}
    policy = {
        "version": 1,
        "kernels": [{"match": f"*{name}", "path": name, "dtype": "bf16", "tile_m": m} for name, m in tiles.items()],
        "paths": {"wide": {"tile_m": 128}},
        "rules": [{"id": "r", "expect": "tile_m > 16", "instead": "wide"}],
    }
    result = auditor.audit(write(tmp_path / "t", good + others, gpu("sm120")), saved(yaml.safe_dump(policy)))
    ((found,),) = [finding.flagged for finding in result.judgement.findings]
    assert (found.instead.family, found.instead.tile_m) == ("custom", 128)
    assert (found.recoverable_ns and round(found.recoverable_ns / 1000)) == recoverable_us


def test_names_that_compare_launches(saved, tmp_path):
    launches = [
        sized(Launch(f"acme_{name}", us=us), m, 512, 512) for name, m, us in (("a", 8, 10), ("b", 8, 30), ("a", 9, 10))
    ]
    tests = {
        "slowdown == 3 and time_share == 0.6": 30,
        "paths_for_shape == 2": 40,
        "paths_for_weight == 2": 50,
        "tflops > 0.45 and gb_per_s > 54": 10,  # 2 * 9 * 512 * 512 and 2 * 512 * (512 + 9 + 9) in 10 us
    }
    policy = {
        "version": 1,
        "kernels": [{"match": f"*_{name}", "path": name, "dtype": "bf16"} for name in "ab"],
        "rules": [{"id": when, "when": when, "expect": False} for when in tests],
    }
    result = auditor.audit(write(tmp_path / "t", launches, gpu("sm120")), saved(yaml.safe_dump(policy)))
    assert {finding.rule: finding.time_ns / 1000 for finding in result.judgement.findings} == tests


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("launches", [[Launch("copy")], [Launch("acme_gemm", (0, 0, 0), (0, 0, 0), us=0)]])
def test_every_name_can_be_read_of_a_trace_that_shows_nothing(saved, tmp_path, launches):
    tests = {"number": "{} > 1", "text": "matches({}, '*')", "true or false": "{}"}
    rules = [{"id": name, "expect": tests[kind].format(name)} for name, kind in vocabulary().types.items()]
    policy = saved(yaml.safe_dump({"version": 1, "rules": rules}))
    judgement = auditor.audit(write(tmp_path / "t", launches, Gpu()), policy).judgement
    undecided = [tally for tally in judgement.tallies if tally.launches("undecided")]
    assert judgement.idle or len(undecided) > 40
    assert [tally.rule.id for tally in undecided if not tally.lacks] == []


def constructed(label, boxes, us=10, **problem):
    """A group of one launch, whose shape is any of the boxes."""
    gemm = Gemm(Shape.any_of("test", (Box(*map(Bounds.exactly, box)) for box in boxes)), **problem)
    rank = Rank("t", 0, 0, gpu("sm120"))
    return Group(rank, Signature(label), Path("cutlass", label), gemm, launches=1, time_ns=us * 1000)


@pytest.fixture
def judged(saved):
    def run(groups, rule, **others):
        policy = load_policy(saved(yaml.safe_dump({"version": 1, "rules": [{"id": "r", **rule}], **others})))
        return judge([policy], Peers(groups, {}))

    return run


def verdicts(judgement):
    (tally,) = judgement.tallies
    return [VERDICTS[code] for code in tally.codes]


def test_each_shape_that_a_launch_may_have_is_judged(judged):
    shapes = [[(8, 8, 1), (4, 16, 1)], [(8, 8, 1)], [(2, 64, 1), (16, 2, 1), (1, 1, 1)], [(8, 8, 1), (8, 9, 1)]]
    groups = [constructed("a", boxes) for boxes in shapes]
    assert verdicts(judged(groups, {"expect": "m * n == 64"})) == ["holds", "holds", "violated", "undecided"]


def test_a_waiver_that_may_apply_leaves_the_rule_undecided(judged):
    groups = [constructed("a", boxes) for boxes in ([(70, 8, 8)], [(70, 8, 8), (90, 8, 8)], [(90, 8, 8)])]
    judgement = judged(groups, {"expect": "m <= 64"}, waivers=[{"rule": "r", "when": "m <= 80", "reason": ""}])
    assert verdicts(judgement) == ["waived", "undecided", "violated"]


def test_rows_for_each_expert_count_the_experts_of_all_ranks(judged):
    group = constructed("a", [(1024, 8, 8)], grouped=True, experts=16, ep=4)
    assert verdicts(judged([group], {"expect": "rows_per_expert == 16 and experts == 16"})) == ["holds"]


def test_the_first_alternative_that_applies_is_compared_in_the_same_type(judged):
    fp8, bf16 = Operand(FP8), Operand(BF16)
    flagged = [constructed("bad", [(m, 512, 512)], 100, w=fp8) for m in (128, 512)]
    others = [constructed("large", [(512, 512, 512)], us, w=w) for us, w in ((40, fp8), (1, bf16))]
    rule = {"expect": "path != 'bad'", "instead": [{"when": "m <= 256", "path": "small"}, {"path": "large"}]}
    (finding,) = judged(flagged + others, rule, paths={"small": {}, "large": {}}).findings
    assert [(each.instead.label, each.recoverable_ns) for each in finding.flagged] == [
        ("small", None),
        ("large", 60_000),
    ]
    (finding,) = judged(flagged + others, rule, paths={"small": {}, "large": {"dtype": "bf16"}}).findings
    assert finding.flagged[1].recoverable_ns is None


def test_a_flagged_path_is_no_example_for_its_own_weight(judged):
    sizes = (("bad", 100, 100), ("bad", 99, 1), ("good", 110, 30))
    groups = [constructed(label, [(m, 512, 512)], us, w=Operand(FP8)) for label, m, us in sizes]
    assert judged(groups, {"expect": "m != 100"}).findings[0].recoverable_ns == 70_000
