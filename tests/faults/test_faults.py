"""Each kind of fault, under load. benchmarks/faults.py is the long form."""

import json

import pytest

from tests.support.faults import EMBEDDED_FAULTS, KAFKA_FAULTS, trial
from tests.support.kafka import need_flink
from tests.support.world import need_root

pytestmark = pytest.mark.services


def assert_whole(audit):
    assert not audit.problems, json.dumps(audit.problems, indent=1, default=str)
    assert min(audit.events, audit.attacks, audit.leases) > 0


def test_one_process_loses_nothing_to_kills_or_a_full_disk(tmp_path):
    need_root()
    assert_whole(trial(tmp_path, [*EMBEDDED_FAULTS, "kill runner"], on_kafka=False))


@pytest.mark.flink
@pytest.mark.timeout(600)
def test_kafka_and_flink_lose_nothing_to_any_one_fault(tmp_path):
    need_root()
    need_flink()
    assert_whole(trial(tmp_path, KAFKA_FAULTS, on_kafka=True, broker_away_s=12))
