"""A real browser, with no network."""

import shutil

import pytest


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    path = next(found, None) or pytest.skip("Chromium is not installed")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        ) as chromium,
    ):
        yield chromium


@pytest.fixture
def show(browser, tmp_path):
    """Open a report. The test fails if the page logs anything or asks for another file."""
    page = browser.new_page(offline=True)
    file = tmp_path / "report.html"
    trouble, requests = [], []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_page(content, width=1280):
        page.set_viewport_size({"width": width, "height": 720})
        file.write_bytes(content)
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {file.as_uri()}
