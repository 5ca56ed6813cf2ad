"""The manual's examples run, and print what it says they do."""

import re
import shlex

import pytest
from conftest import DEVICE, ROOT, SAMPLES

import auditor
from auditor.libraries import FAMILIES
from auditor.policy.names import vocabulary

PAGES = [ROOT / "README.md", SAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def fenced(language):
    return [block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


EXAMPLES = [example.splitlines() for block in fenced("console") for example in block.split("$ audit ")[1:]]


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example[0][:60])
def test_commands(cli, example):
    command, *lines = example
    done = cli(*shlex.split(command.replace("--device cpu", f"--device {DEVICE}")))
    assert lines and "Failed" not in done.out
    for line in lines:
        assert line in done.out


@pytest.mark.parametrize("program", fenced("python"), ids=len)
def test_python(program, capsys):
    exec(program, {})
    assert "2681722645" in capsys.readouterr().out


@pytest.mark.parametrize("policy", fenced("yaml"), ids=len)
def test_policies(policy, tmp_path):
    (tmp_path / "p.yaml").write_text(policy)
    assert auditor.audit(SAMPLES / "constructed/sm120/trace.sqlite", tmp_path / "p.yaml").exit_status == 1


def test_every_name_and_family_is_documented():
    for page, names in (("policies", vocabulary().types), ("supported", FAMILIES)):
        assert [name for name in names if f"`{name}`" not in (ROOT / f"docs/{page}.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (target, anchor)
