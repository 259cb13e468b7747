from unittest.mock import Mock

from sandlatch.schemas.event_runs import MAX_RUN_EVENTS, EventRun
from sandlatch.service.outlet import MAX_UNPUBLISHED, Outlet


def test_runs_fill_the_outlet_by_their_weight():
    outlet, run = Outlet(Mock()), EventRun(1, Mock(), [0], ["uid"] * MAX_RUN_EVENTS, [])
    outlet.take([run] * (MAX_UNPUBLISHED // run.weight))
    assert outlet.has_room
    outlet.take([run])
    assert not outlet.has_room
    outlet._publish()
    assert outlet.has_room
