"""Written incidents, for the report and the notebooks."""

from sandlatch.schemas.event import Kind
from sandlatch.schemas.findings import Action, Target
from sandlatch.schemas.objects import Endpoint, Product
from sandlatch.schemas.policy import Ack, AckStatus, Lease, LeaseState, Sandbox
from sandlatch.schemas.times import SECOND
from sandlatch.schemas.uids import uid_of
from tests.support import lakes

MARKUP = "<img id=planted src=/planted.png onerror=window.planted=1></svg><script>window.planted=1</script>"
HOSTILE = f"{MARKUP} ![x](/planted.png) {{{{7*7}}}} \x1b[2J\u202e\n# end"
SHOWN = MARKUP + r" ![x](/planted.png) {{7*7}} \x1b[2J\u202e\n# end"


def sent(at_s, size, address="203.0.113.9", sensor="pcap", name=None, **options):
    target = Endpoint(ip=address, port=443, hostname=name)
    event = lakes.event(
        at_s, Kind.FLOW, name=(at_s, address, sensor), dst_endpoint=target, detail={"sent": size}, **options
    )
    event.metadata.product = Product(sensor)
    return event


def leased(finding, at_s, action=Action.BLOCK_EGRESS, status=AckStatus.APPLIED):
    """A lease that answers a finding, and what an enforcer read back at `at_s`."""
    uid, time_ns = uid_of(action, at_s), lakes.START_NS + round(at_s * SECOND)
    workload, findings = finding.metadata.tag("workload"), (finding.metadata.uid,)
    about = LeaseState.ACTIVE, workload, "coding", action, Target(), Sandbox()
    lease = Lease(1, uid, 1, time_ns - 1000, *about, time_ns + SECOND, findings=findings)
    return lease, Ack(1, uid_of(uid), time_ns, uid, 1, workload, "nftables", status)


def hostile_records():
    """A contained incident in which every name that a workload or a sensor can choose holds HOSTILE."""
    tagged = lakes.tags(HOSTILE, cohort=HOSTILE, task=HOSTILE, session=HOSTILE, span="ab" * 8)
    child = lakes.process("p1", f"curl {HOSTILE}")
    child.path = HOSTILE
    upload = sent(2, 1500, sensor=HOSTILE, name=HOSTILE, by=child, tagged=tagged)
    finding = lakes.finding([upload], name=HOSTILE)
    finding.finding_info.title = finding.finding_info.desc = finding.unmapped.subject = HOSTILE
    return [
        lakes.tool_event(0, span="ab" * 8, ran=True, command=HOSTILE, tagged=tagged),
        lakes.started(1, child, tagged=tagged),
        lakes.started(1.5, lakes.process("p2", "ls"), child, tagged=tagged),
        upload,
        finding,
        lakes.incident([finding], name=f"incident {HOSTILE}"),
        *leased(finding, 2.25),
    ]
