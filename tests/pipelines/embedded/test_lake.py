import asyncio

import pytest

from sandlatch.lake.storage import writer
from sandlatch.pipelines.embedded import lake as background
from sandlatch.schemas.config.lake import LakeConfig
from tests.support.lakes import background_lake, event, finding
from tests.support.policy import in_a_loop, lease, until


@pytest.mark.parametrize("urgent", [finding([event(1)], name="alert"), lease()], ids=["alert", "lease"])
@in_a_loop
async def test_an_alert_or_lease_is_stored_at_once_but_context_and_a_storm_wait(tmp_path, monkeypatch, urgent):
    monkeypatch.setattr(writer, "FLUSH_EVERY_S", 3600)
    monkeypatch.setattr(background, "URGENT_FLUSH_EVERY_S", 3600)
    monkeypatch.setattr(background, "WRITE_EVERY_S", 0.01)
    stored = writer.LakeWriter(tmp_path / "lake", LakeConfig())
    lake = background_lake(stored)
    running = asyncio.create_task(lake.run())

    async def stored_after(record):
        lake.add(record)
        await until(lambda: not lake.backlog)
        await asyncio.sleep(0.1)
        return stored.added.total()

    assert await stored_after(finding([event(1)], name="context", severity=2)) == 0
    lake.add(urgent)
    await until(lambda: stored.added.total() == 2)
    assert await stored_after(finding([event(2)], name="another alert")) == 2
    running.cancel()
    await lake.close()
    assert stored.added.total() == 3


@in_a_loop
async def test_an_event_that_cannot_be_read_back_is_a_reject_and_its_neighbours_are_stored(tmp_path):
    stored, broken = writer.LakeWriter(tmp_path / "lake", LakeConfig()), event(2)
    broken.exit_code = "not a number"
    lake = background_lake(stored)
    lake.add_recent([broken])
    lake.add_settled([event(1), broken, event(3)])
    await lake.close()
    assert stored.added == {"events": 2, "rejects": 1}
