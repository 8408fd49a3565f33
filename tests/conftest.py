"""What every suite shares: the `servers` and `sqlite` marks, and a browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


def pytest_collection_modifyitems(config, items):
    elsewhere = "sqlite" if os.environ.get("TEST_DATABASE_URL") else "servers"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(elsewhere)])
    items[:] = [item for item in items if not item.get_closest_marker(elsewhere)]


@pytest.fixture
def page(monkeypatch):
    """A page in Chromium. The test fails if one of the page's scripts raises."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed.")
    # Playwright runs an event loop in this thread, which Django takes for asynchronous code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    errors = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
