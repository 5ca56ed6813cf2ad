"""Text from a trace or policy stays text, and the page works in a real browser."""

import csv
import io
import shutil
import subprocess
import sys

import pytest
import yaml
from conftest import SAMPLES
from construct import Launch, gpu, sized, write
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import auditor
from auditor.replay.evidence import Evidence, Row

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
    assert {child.type for child in inline} == {"text"}
    assert f"! custom {SHOWN}" in [child.content for child in inline]


def test_csv_holds_no_formula(cli, hostile):
    for command in ([], ["launches"]):
        cells = [cell for row in csv.reader(io.StringIO(cli(*command, *hostile, "-f", "csv").out)) for cell in row]
        assert f"'{SHOWN}" in cells and not any(cell.startswith("=") for cell in cells)


def test_help_needs_no_pandas_and_an_audit_no_torch():
    for arguments, module in ((["--help"], "pandas"), ([SAMPLES / "vllm-before.sqlite.xz"], "torch")):
        done = subprocess.run([sys.executable, "-X", "importtime", "-m", "auditor", *arguments], capture_output=True)
        assert done.stdout and f" {module}\n".encode() not in done.stderr


@pytest.fixture
def browse(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(("file", "blob", "data")) or faults.append(request))

        def show(html):
            assert len(html.encode()) < 10_000_000
            (tmp_path / "page.html").write_text(html, encoding="utf-8")
            page.goto((tmp_path / "page.html").as_uri())
            page.wait_for_selector(".main-svg")
            return page

        yield show
        assert not faults


def test_audit_page_draws_sorts_and_saves(browse):
    result = auditor.audit(SAMPLES / "vllm-before.sqlite.xz", model=SAMPLES / "vllm.config.json")
    result.evidence = Evidence("", "", {}, [Row(m, 1, 1, "", "a", "b", "twin", 1, m, 9, m / 9, 1, 1) for m in (3, 30)])
    page = browse(auditor.render(result, "html"))
    assert page.locator(".js-plotly-plot").count() == 4
    assert page.locator(".js-plotly-plot").first.locator(".legendtext").all_text_contents() == ["swap-ab", "default"]
    page.get_by_role("columnheader", name="launches").click()
    counts = [int(text) for text in page.locator("table").first.locator("td:nth-child(6)").all_text_contents()]
    assert counts == sorted(counts) and counts[0] < counts[-1]
    with page.expect_download() as saved:
        page.locator(".modebar-btn[data-title^=Download]").first.click()
    assert saved.value.path().read_bytes().startswith(b"\x89PNG")


def test_diff_page_has_a_waterfall(browse, cli):
    page = browse(cli("diff", SAMPLES / "vllm-before.sqlite.xz", SAMPLES / "vllm-padded.sqlite.xz", "-f", "html").out)
    assert page.locator(".waterfalllayer .point").count() >= 3


def test_page_keeps_text_as_text(browse, cli, hostile):
    page = browse(cli(*hostile, "--format", "html").out)
    assert page.locator("img").count() == 0
    assert f"custom {SHOWN}" in page.locator(".legendtext").all_text_contents()
    assert f"! custom {SHOWN}" in page.locator("td").all_text_contents()
