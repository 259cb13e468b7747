import pytest

from tests.support import cases, lakes
from tests.support.world import LIVE, sandlatch


@pytest.fixture(scope="session")
def recorded_lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("recorded") / "lake"
    sandlatch("replay", LIVE, "--lake", lake)
    return lake


@pytest.fixture(scope="session")
def hostile_lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("hostile") / "lake"
    lakes.write(lake, *cases.hostile_records())
    return lake
