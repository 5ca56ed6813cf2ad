import json

import jsonschema
import pytest
import yaml
from conftest import ROOT, SAMPLES
from construct import Launch, gpu, sized, sm120_gemm, write

import auditor
from auditor.policy.loading import SHIPPED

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
    def save(text):
        (path := tmp_path / "p.yaml").write_bytes(text.encode())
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
