import base64
import io
import json
import re

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from sandlatch.connectors.gateways.otlp_protobuf import OtlpProtobufReader, decode_request
from tests.support.gateways import TRACE, events, kinds, log, logs, mapped, span, traces
from tests.support.world import shared

ATTRIBUTES = {"gen_ai.request.model": "small", "list": [1, 2.0, True], "map": {"a": ""}}
REQUESTS = {
    "traces": traces(span(2, ATTRIBUTES, parent=1, status={"code": 2}), resource={"service.name": "a"}),
    "logs": logs(log(ATTRIBUTES, "hello", traceId=TRACE)),
    "logs without a time": logs(log({}, timeUnixNano="0", observedTimeUnixNano=str(179 * 10**16))),
    "logs after a large resource": logs(log({}), resource={"process.command_line": "x" * 5000}),
}


def body_of(request):
    text = re.sub(
        r'Id": "(\w+)', lambda id_: 'Id": "' + base64.b64encode(bytes.fromhex(id_[1])).decode(), json.dumps(request)
    )
    return Parse(text, TracesData() if "resourceSpans" in request else LogsData()).SerializeToString()


def read(body):
    return list(OtlpProtobufReader().read(io.BytesIO(body)))


@pytest.mark.parametrize("name", REQUESTS)
def test_protobuf_gives_what_json_gives(name):
    body, expected = body_of(REQUESTS[name]), mapped(REQUESTS[name])
    assert len(events(expected)) == 1
    assert OtlpProtobufReader().recognises(body[:4096])
    assert read(body) == mapped(decode_request(body, name.split()[0])) == expected


@pytest.mark.parametrize("head", [b"", b"\n", b"\n" * 4096, b'\n{\n  "a": 1\n}\n' * 99, b"\n\r\r\n\x1c\0\0\0M<+\x1a"])
def test_other_content_is_not_recognised(head):
    assert not OtlpProtobufReader().recognises(head)


def test_bodies_before_a_cut_survive():
    body = body_of(REQUESTS["traces"]) + body_of(REQUESTS["logs"])
    assert kinds(read(body + body[:40])) == ["model_call", "agent", "unreadable"]


def test_a_damaged_body_never_raises():
    body = body_of(REQUESTS["traces"])
    outcomes = {kind for at in range(len(body)) for kind in kinds(read(body[:at] + b"\xff" + body[at + 1 :]))}
    assert {"unreadable", "model_call"} <= outcomes


def test_the_recorded_openllmetry_body():
    outputs = read(shared("samples/gateway/openllmetry-traces.pb").read_bytes())
    assert kinds(outputs) == ["model_call", "tool_call", "tool_result", "model_call", "agent"]
    assert events(outputs)[1].unmapped.tool.command == "ls -la /app"


def test_a_byte_that_is_not_utf8_costs_no_span():
    request = traces(span(1, {"gen_ai.request.model": "sm?ll"}), span(2, ATTRIBUTES))
    mended = decode_request(body_of(request).replace(b"sm?ll", b"sm\xffll"), "traces")
    assert [event.ai_model.name for event in events(mapped(mended))] == ["sm\ufffdll", "small"]
