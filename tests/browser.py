"""Opens a report in Chromium, offline, and fails the test on any script error, dialog or request."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def chromium():
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def browse(chromium, tmp_path):
    page = chromium.new_context(offline=True).new_page()
    page.set_default_timeout(15_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(("file", "blob", "data")) or faults.append(request))

    def show(html, ready=".main-svg"):
        assert len(html.encode()) < 10_000_000
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector(ready)
        return page

    yield show
    page.context.close()
    assert not faults
