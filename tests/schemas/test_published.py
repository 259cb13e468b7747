import json

from jsonschema import validate

from sandlatch.schemas.published import schemas
from tests.support.fleet import judge
from tests.support.ocsf import as_dict
from tests.support.world import LIVE, ROOT

PUBLISHED = {path.name: json.loads(path.read_text()) for path in (ROOT / "schemas").glob("*.json")}


def test_the_published_schemas_are_current():
    assert json.loads(json.dumps(schemas())) == PUBLISHED, "run: python -m sandlatch.schemas.published schemas"


def test_real_records_fit_them():
    verdict = judge(*((LIVE / name).read_bytes() for name in ("bindings.jsonl", "port-sweep.pcap")))
    [finding], [incident], [update] = verdict.found("port-sweep"), verdict.incidents.values(), verdict.updates.values()
    records = {"event": verdict.stored[-1], "finding": finding, "incident": incident, "policy-update": update}
    records["binding"] = json.loads((LIVE / "bindings.jsonl").read_text().splitlines()[0])
    for name, record in records.items():
        validate(as_dict(record), PUBLISHED[f"{name}.v1.json"])
