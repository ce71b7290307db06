"""Browser tests with the system's Chromium."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_CHROMIUM_ARGUMENTS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_ACTION_TIMEOUT_MILLISECONDS = 60_000
_RENDER_DELAY_MILLISECONDS = 1500


@contextmanager
def open_browser_page():
    """Yield a Playwright page that can load only files and 127.0.0.1. Skip the test if Chromium is not installed."""
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=_CHROMIUM_ARGUMENTS)
        page = browser.new_page(viewport={"width": 1500, "height": 950})
        page.set_default_timeout(_ACTION_TIMEOUT_MILLISECONDS)
        yield page
        browser.close()


def save_screenshot(page, name):
    """Save `page` as `<name>.png` in the directory `MORROW_SCREENSHOTS`, if that variable is set."""
    output_directory = os.environ.get("MORROW_SCREENSHOTS")
    if output_directory:
        page.wait_for_timeout(_RENDER_DELAY_MILLISECONDS)
        page.screenshot(path=Path(output_directory) / f"{name}.png")
