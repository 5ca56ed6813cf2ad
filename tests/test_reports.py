"""Whole reports, and that text from a trace or policy stays text in each of them."""

import csv
import io
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from conftest import ROOT, SAMPLES
from construct import Launch, gpu, sized, write
from markdown_it import MarkdownIt

import auditor

HOSTILE = "=1+1|</script><img src=x onerror=alert(1)> *a* [b](c) `d`\x1b[2J\x9b\n# e"
SHOWN = HOSTILE.encode("unicode_escape").decode()


@pytest.fixture
def hostile(tmp_path):
    launches = [sized(Launch(name), 512, 64, 64) for name in ("mine", f"gemm {HOSTILE}", f"nvjet_{HOSTILE}")]
    trace = write(tmp_path / "t", launches, gpu("sm90", name=HOSTILE))
    rule = {"id": HOSTILE, "expect": "m < 9", "reason": HOSTILE}
    policy = {"version": 1, "kernels": [{"match": "mine", "path": HOSTILE}], "rules": [rule]}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(policy))
    return [trace, "--rules", tmp_path / "p.yaml"]


@pytest.mark.parametrize("format", ["table", "md", "json", "csv"])
def test_no_control_character_reaches_any_output(cli, hostile, format):
    for command in ([], ["launches"], ["diff", hostile[0]]):
        out = cli(*command, *hostile, "--format", format).out
        assert out and out.replace("\n", "").isprintable()


def test_markdown_keeps_text_as_text(cli, hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse(cli(*hostile, "--format", "md").out)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline"}
    assert {child.content for child in inline if child.type == "code_inline"} <= {"audit record", "audit race"}
    assert f"! custom {SHOWN}" in [child.content for child in inline]


def test_csv_holds_no_formula(cli, hostile):
    for command in ([], ["launches"]):
        cells = [cell for row in csv.reader(io.StringIO(cli(*command, *hostile, "-f", "csv").out)) for cell in row]
        assert f"'{SHOWN}" in cells and not any(cell.startswith("=") for cell in cells)


def test_page_keeps_text_as_text(browse, cli, hostile):
    page = browse(cli(*hostile, "--format", "html").out)
    assert page.locator("img").count() == 0
    assert f"custom {SHOWN}" in page.locator(".legendtext").all_text_contents()
    assert f"custom {SHOWN}" in page.locator("td").all_text_contents()
    assert any(SHOWN in text for text in page.locator(".gtitle-subtitle").all_text_contents())


def test_notebook_keeps_text_as_text(hostile):
    result = auditor.audit(hostile[0], hostile[2])
    assert "<img" not in result._repr_html_() and "&lt;img" in result._repr_html_()


def test_help_needs_no_pandas_and_an_audit_no_torch():
    for arguments, modules in (
        (["--help"], ["pandas"]),
        ([SAMPLES / "vllm-before.sqlite.xz"], ["torch", "plotly", "auditor.replay", "auditor.postmortem"]),
    ):
        done = subprocess.run([sys.executable, "-X", "importtime", "-m", "auditor", *arguments], capture_output=True)
        assert done.stdout and not any(f" {module}\n".encode() in done.stderr for module in modules)


@pytest.mark.parametrize("format", ["md", "html"])
def test_a_report_for_others_names_no_directory(tmp_path, format):
    (folder := tmp_path / "alice's secret" / "run").mkdir(parents=True)
    files = [shutil.copy(SAMPLES / name, folder) for name in ("vllm-before.sqlite.xz", "vllm.config.json")]
    rules = shutil.copy(ROOT / "rules/sm90.yaml", folder)
    (damaged := folder / "damaged.sqlite").write_text("SQLite format 3\0")
    result = auditor.audit([files[0], damaged], rules, model=files[1])
    result.remarks.append(f"A remark about {files[1]}.")
    out = auditor.render(result, format)
    assert "A remark about vllm.config.json." in out
    assert "s secret" not in out and tmp_path.name not in out
    options = "vllm-before.sqlite.xz damaged.sqlite --rules sm90.yaml --model vllm.config.json"
    assert f"audit {options} --replay --only swap-ab-only-small-m" in out and f"audit race {options}" in out


def test_a_folder_of_traces_is_not_named_either(cli, tmp_path):
    (folder := tmp_path / "secret").mkdir()
    shutil.copy(SAMPLES / "constructed/gfx1250/trace.sqlite", folder)
    out = cli(folder, "-f", "md").out
    assert "secret" not in out and "audit . --replay" in out


def test_a_finding_s_replay_command_reads_the_same_files(cli):
    arguments = [str(SAMPLES / "vllm-before.sqlite.xz"), "--model", str(SAMPLES / "vllm.config.json"), "--tp", "1"]
    (finding,) = cli(*arguments, "-f", "json").json["findings"]
    assert shlex.split(finding["replay_command"]) == ["audit", *arguments, "--replay", "--only", finding["rule"]]


WHOLE_REPORTS = {
    "violation.txt": "traces/vllm-before.sqlite.xz --rules sm90.yaml --model traces/vllm.config.json",
    "violation.md": "traces/vllm-before.sqlite.xz --rules sm90.yaml --model traces/vllm.config.json -f md",
    "suspect.txt": "traces/vllm/w4-marlin.sqlite.xz --model traces/vllm/w4-marlin.config.json",
    "no-options.txt": "traces/vllm/dense-bf16.sqlite.xz",
    "no-sites.txt": "traces/hf-shapes.sqlite.xz",
    "hidden-graphs.txt": "traces/vllm-graph-level.sqlite.xz",
    "two-traces.txt": "traces/constructed/gfx1250/trace.sqlite traces/constructed/gfx1250/fixed.sqlite --all",
    "constructed.json": "traces/constructed/gfx1250/trace.sqlite -f json",
    "constructed.csv": "traces/constructed/gfx950/trace.sqlite -f csv",
}


@pytest.mark.parametrize("name", WHOLE_REPORTS)
def test_whole_report(cli, monkeypatch, name):
    """After a change that is meant, run with UPDATE_EXPECTED=1 and read the difference in tests/expected."""
    monkeypatch.chdir(ROOT)
    out, expected = cli(*WHOLE_REPORTS[name].split()).out, ROOT / "tests/expected" / name
    out = re.sub(r"\d+\.\d{7,}", lambda number: f"{float(number[0]):.6g}", out)  # the last digits vary by platform
    if os.environ.get("UPDATE_EXPECTED"):
        expected.write_text(out, encoding="utf-8")
    assert out == expected.read_text(encoding="utf-8")
