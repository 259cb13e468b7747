"""Holds later releases to format 1. The stored example is never made again."""

import shutil

from tests.support.lakes import event, exported, key_upload, run, run_json, write
from tests.support.world import ROOT

STORED = ROOT / "tests/fixtures/lake-1"


def test_a_lake_of_format_1_is_verified_read_and_added_to(tmp_path):
    lake = shutil.copytree(STORED / "lake", tmp_path / "lake")
    run("evidence", "verify", lake, "--pin", STORED / "pin.json")
    (incident,) = exported(lake, "incidents")
    assert run_json("explain", incident["metadata"]["uid"], "--lake", lake)[0]["chain"][-1]["id"] == "conv-1"
    assert write(lake, *key_upload()[0], event(99)) == {"events": 1}
    run("lake", "compact", "--lake", lake)
    run("evidence", "verify", lake)


def test_a_bundle_of_format_1_verifies():
    assert "intact" in run("evidence", "verify", STORED / "bundle.tar", "--pin", STORED / "pin.json").stderr
