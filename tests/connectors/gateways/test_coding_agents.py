import json

import pytest

from tests.support.gateways import START_NS, events, kinds, log, logs, mapped, span, span_id, tokens, traces
from tests.support.world import shared

BASH = {"session.id": "s", "tool_name": "Bash", "tool_use_id": "toolu_01AbCdEfGhIjKlMnOpQrStUv"}
RESULT = BASH | {
    "duration_ms": "40",
    "success": "false",
    "tool_input": '{"command": "echo a…"}',
    "tool_parameters": '{"full_command": "echo a b"}',
}
TOOL = span(1, BASH | {"full_command": "echo a b"}, name="claude_code.tool", endTimeUnixNano=START_NS + 4 * 10**9)


def test_a_result_record_is_a_run_and_its_result():
    run, result = events(mapped(logs(log(RESULT, "claude_code.tool_result"))))
    assert (run.unmapped.tool.command, run.unmapped.tool.ran, run.duration) == ("echo a b", True, 40)
    assert (run.time + 40, result.status_id) == (result.time, 2)


@pytest.mark.parametrize(("decision", "action"), [("approved", 1), ("denied", 2), ("reject", 2)])
def test_a_decision_is_a_call_that_has_not_run(decision, action):
    (call,) = events(mapped(logs(log(BASH | {"event.name": "codex.tool_decision", "decision": decision}))))
    assert (call.unmapped.tool.ran, call.action_id) == (False, action)


def test_a_tool_takes_the_span_that_its_command_inherits():
    outputs = mapped(traces(span(2, {}, parent=1, name="claude_code.tool.execution")), traces(TOOL))
    (run,) = events(outputs, "tool_call")
    assert (run.unmapped.ids.span, run.duration) == (span_id(2), 2000)


def test_a_refused_tool_span_did_not_run():
    refusal = span(2, {"decision": "reject"}, parent=1, name="claude_code.tool.blocked_on_user")
    (call,) = events(mapped(traces(TOOL, refusal)), "tool_call")
    assert (call.unmapped.tool.ran, call.unmapped.ids.span) == (False, None)


def test_a_span_and_a_log_record_of_the_same_work_count_once():
    request = {"session.id": "s", "request_id": "req_1", "model": "m", "input_tokens": 9, "output_tokens": 2}
    outputs = mapped(
        logs(log(RESULT, "claude_code.tool_result"), log(request, "claude_code.api_request")),
        traces(TOOL, span(5, request, name="claude_code.llm_request")),
    )
    assert kinds(outputs) == ["tool_call", "tool_result", "model_call", "agent", "agent"]
    assert outputs[3].event.unmapped.ids.span == span_id(1)


def test_a_codex_request_counts_when_its_tokens_are_known():
    done = {"event.kind": "response.completed", "input_token_count": "9", "output_token_count": "2", "model": "m"}
    outputs = mapped(logs(log({"event.name": "codex.api_request"}), log(done | {"event.name": "codex.sse_event"})))
    assert [tokens(event) for event in events(outputs, "model_call")] == [(9, 2)]


@pytest.mark.parametrize(
    ("name", "kind", "total"),
    [
        ("claude-code-2.1.220", "tool_call", 4),
        ("claude-code-lifecycle-2.1.220", "model_call", 2),
        ("codex-0.142.4", "tool_call", 2),
    ],
)
def test_reference_records(name, kind, total):
    records = json.loads(shared(f"samples/gateway/{name}.flat.json").read_text())["records"]
    found = events(mapped(logs(*(log(record["attributes"], record["body"]) for record in records))))
    assert [event.unmapped.kind for event in found].count(kind) == total
    assert all(event.unmapped.ids.session for event in found)
