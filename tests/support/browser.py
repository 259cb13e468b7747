"""Real Chromium, kept off the network."""

import os
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.world import program, unavailable

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    """Its pages share a cache, since marimo's scripts are large."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("playwright is not installed; ./dev test installs it")
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_FLAGS, chromium_sandbox=os.geteuid() > 0)
        context = browser.new_context(viewport={"width": 1200, "height": 900})
        context.set_default_timeout(120_000)
        yield context


@contextmanager
def visit(browser, url):
    """Fails if the page asks for anything but its own server's files, or if planted markup becomes an element."""
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(urlsplit(request.url)))
    page.goto(url)
    yield page
    fetched = [each for each in asked if each.scheme not in ("blob", "data")]
    assert [each for each in fetched if each.netloc != urlsplit(url).netloc or "planted" in each.path] == []
    assert page.locator("[src*=planted], [href*=planted], #planted").count() == 0
    assert page.evaluate("window.planted") is None
    page.close()
