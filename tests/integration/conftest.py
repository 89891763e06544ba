"""The browser fixtures, which only `external` tests use."""

import re
import shutil
from pathlib import Path

import pytest

from tests.integration.page_helpers import DESKTOP_WIDTH, PHONE_WIDTH


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Open files offline. At teardown, assert that no page logged an error, sent a request or overflowed."""
    pages, errors = [], []

    def open_file(path, width=DESKTOP_WIDTH, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.set_default_timeout(10_000)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
        page.goto(Path(path).absolute().as_uri())
        pages.append(page)
        return page

    yield open_file
    assert errors == []
    for page in pages:
        assert page.evaluate("[document.documentElement.scrollWidth <= innerWidth, window.ran]") == [True, None]
        assert not re.search(r"NaN|Infinity|\[object|Invalid Date", page.inner_text("main"))
        page.close()


@pytest.fixture(params=[DESKTOP_WIDTH, PHONE_WIDTH], ids=["desktop", "phone"])
def width(request):
    return request.param
