from hypothesis import given
from hypothesis import strategies as st

from sandlatch.pipelines.flink.plan import Plan
from sandlatch.schemas.config import Config
from sandlatch.schemas.times import SECOND
from sandlatch.schemas.uids import uid_of


@given(st.integers(0, 300), st.integers(0, 2 * 10**9 * SECOND), st.text(), st.booleans())
def test_a_timer_fires_just_when_its_time_is_ripe_and_a_cohorts_after_every_workloads(lateness_s, due_ns, key, live):
    plan = Plan(Config(detection={"lateness": lateness_s}), None, live)
    workload, cohort = plan.workload_clock(uid_of(key)), plan.cohort_clock
    for clock in (workload, cohort):
        timer_ms = clock.timer_ms(due_ns)
        assert clock.watermark_ns(timer_ms - 1) < due_ns <= clock.watermark_ns(timer_ms)
    assert workload.timer_ms(due_ns) < cohort.timer_ms(due_ns)
