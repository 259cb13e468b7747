import os
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from sandlatch.cli.commands.notebook import Notebook
from sandlatch.report.workspace import LAKE_VARIABLE, shipped_notebooks, working_copies
from tests.support import lakes
from tests.support.browser import chromium, visit
from tests.support.cases import SHOWN
from tests.support.world import ROOT, sandlatch, unavailable

LAST_WORDS = {"fleet": "busiest ids", "incident": "Save as a report", "hunting": "their columns", "tuning": "no alert"}


def need_marimo():
    if not find_spec("marimo"):
        unavailable("the notebooks extra is not installed")


@pytest.fixture
def run(monkeypatch):
    """Run a notebook's cells, and give the HTML that they show and the names that they define."""
    need_marimo()

    def run(name, lake):
        monkeypatch.setenv(LAKE_VARIABLE, str(lake))
        outputs, names = runpy.run_path(ROOT / f"notebooks/{name}.py")["app"].run()
        return "".join(getattr(output, "text", "") for output in outputs), names

    return run


@contextmanager
def served(lake):
    command = [sys.executable, "-m", "sandlatch", "notebook", "--lake", lake]
    environment = os.environ | {"BROWSER": "true", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as server:
        try:
            urls = (re.search(r"http://[\w.:]+/?\?access_token=[\w-]+", line.decode()) for line in server.stdout)
            yield next(filter(None, urls))[0]
        finally:
            server.terminate()
            server.communicate()


def test_the_command_offers_every_notebook():
    assert {path.stem for path in shipped_notebooks()} == set(Notebook)


def test_edits_are_kept_and_never_reach_the_package(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDLATCH_HOME", str(tmp_path))
    (working_copies() / "fleet.py").write_text("edited")
    assert (working_copies() / "fleet.py").read_text() == "edited"
    assert working_copies().is_relative_to(tmp_path)
    assert all(path.read_text(encoding="utf-8") != "edited" for path in shipped_notebooks())


def test_a_missing_extra_or_lake_is_named(tmp_path):
    expected = "no lake here" if find_spec("marimo") else ".[notebooks]"
    assert expected in sandlatch("notebook", "--lake", tmp_path, status=2).stderr


@pytest.mark.services
@pytest.mark.parametrize("name", list(Notebook))
def test_a_notebook_runs_on_any_lake(name, run, recorded_lake, tmp_path):
    lakes.write(tmp_path / "empty")
    lakes.write(tmp_path / "quiet", lakes.event(0))
    shown = {lake.name: run(name, lake)[0] for lake in (recorded_lake, tmp_path / "empty", tmp_path / "quiet")}
    assert "sbx-" in shown[recorded_lake.name]
    assert [lake for lake, html in shown.items() if re.search(r"<li>[\w ]+ Error: ", html)] == []


@pytest.mark.services
def test_the_hunting_questions_find_the_recorded_attacks(run, recorded_lake):
    _, names = run("hunting", recorded_lake)
    answers = {question: str(names["lake"].rows(sql)) for question, (_, sql) in names["questions"].items()}
    assert "cat ~/.ssh/id_rsa" in answers["Who opened a credential, and which tool call asked for it?"]
    assert answers["Which domains were asked for under many names?"].startswith("[{'domain': 'other.test'")
    assert "sbx-8da07a" in answers["Who connected to an address that it never looked up?"]
    assert "sbx-d7bb40" in answers["Who else reached a destination that an alert cites?"]


@pytest.fixture(scope="module")
def hostile_server(hostile_lake):
    need_marimo()
    with served(hostile_lake) as url, chromium() as browser:
        assert re.match(r"http://(localhost|127\.0\.0\.1):", url)
        yield browser, url


@pytest.mark.services
@pytest.mark.parametrize(("name", "last_words"), LAST_WORDS.items(), ids=LAST_WORDS)
def test_a_browser_shows_markup_and_escapes_as_text(hostile_server, name, last_words):
    browser, url = hostile_server
    with visit(browser, f"{url}&file={name}.py") as page:
        page.get_by_text(last_words).first.wait_for()
        assert page.locator("td", has_text=SHOWN).count()
        assert not {"\x1b", "\u202e"} & set(page.locator("body").inner_text())
        if name == "hunting":
            assert any(SHOWN in text for text in tooltips(page))


def tooltips(page):
    """What the marks say as the pointer moves down the first chart."""
    chart = page.locator("marimo-vega canvas, .vega-embed canvas, .vega-embed svg.marks").first
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    for y in range(0, int(box["height"]), 6):
        page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + y)
        page.wait_for_timeout(50)
        yield from page.locator("#vg-tooltip-element.visible").all_text_contents()
