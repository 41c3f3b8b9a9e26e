"""Fixtures that open a report in Chromium."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and checks at the end that it logged no error and fetched nothing."""
    path, problems, pages = tmp_path / "report.html", [], []

    def open_report(model, *rows, scripts=True, **options):
        model.to_html(*rows, path=path, **options)
        page = browser.new_page(java_script_enabled=scripts, offline=True)
        pages.append(page)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda sent: sent.url == path.as_uri() or problems.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not problems
