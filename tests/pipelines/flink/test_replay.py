import json

import pytest

from sandlatch.lake.export import export
from sandlatch.lake.reader import Lake
from tests.support.kafka import need_flink
from tests.support.world import LIVE, sandlatch

pytestmark = [pytest.mark.flink, pytest.mark.services]


def test_both_runners_settle_on_the_same_records(tmp_path):
    need_flink()
    for runner in ("embedded", "flink"):
        sandlatch("replay", LIVE, "--lake", tmp_path / runner, "--runner", runner)
    for table in ("events", "findings", "incidents", "updates"):
        embedded, flink = ([*map(json.loads, export(Lake(tmp_path / name), table))] for name in ("embedded", "flink"))
        assert embedded, table
        assert flink == embedded, table
