import json

from tests.support.gateways import TRACE, envoy, events, mapped, tokens
from tests.support.world import shared


def test_a_model_call_belongs_to_the_address_that_envoy_saw():
    line = {
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": "9",
        "gen_ai.usage.output_tokens": "-",
        "downstream_remote_address": "[fd00::9]:4000",
        "x-forwarded-for": "10.0.0.1",
        "traceparent": f"00-{TRACE}-00000000000000aa-01",
        "response_code": 429,
    }
    (event,) = events(mapped(envoy(**line)), "model_call")
    ids = event.unmapped.ids
    assert (ids.address, ids.trace, ids.span) == ("fd00::9", TRACE, None)
    assert (tokens(event), event.duration, event.status_detail) == ((9, None), 40, "HTTP 429")


def test_of_mcp_methods_only_a_call_is_a_tool_call():
    found = events(mapped(*(envoy(**{"mcp.method.name": method}) for method in ("tools/list", "tools/call"))))
    assert [event.unmapped.kind for event in found] == ["agent", "tool_call"]


def test_the_documented_lines():
    lines = shared("samples/gateway/envoy-ai-gateway-access.jsonl").read_text().splitlines()
    model, tool = events(mapped(*map(json.loads, lines)))
    assert (tokens(model), tool.unmapped.tool.name) == ((15, 7), "context7")
