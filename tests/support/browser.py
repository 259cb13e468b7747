"""Real Chromium, kept off the network."""

import os
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.world import program, unavailable

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@contextmanager
def chromium():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("playwright is not installed; ./dev test installs it")
    executable = program("chromium")
    with sync_playwright() as playwright:
        flags = [*_QUIET.split(), "--disable-sync"]
        yield playwright.chromium.launch(executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0)


@contextmanager
def visit(browser, url):
    """Fails if the page asks for anything but its own server's files, or if planted markup becomes an element."""
    page, refused = browser.new_page(viewport={"width": 1200, "height": 900}), []

    def screen(route):
        asked = route.request.url
        if urlsplit(asked).netloc == urlsplit(url).netloc and "planted" not in urlsplit(asked).path:
            route.continue_()
        else:
            refused.append(asked)
            route.abort()

    page.route("**/*", screen)
    page.goto(url)
    yield page
    assert refused == []
    assert page.locator("[src*=planted], [href*=planted], #planted").count() == 0
    assert page.evaluate("window.planted") is None
    page.close()
