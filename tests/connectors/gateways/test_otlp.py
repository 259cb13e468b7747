import base64
import json

import pytest

from tests.support.gateways import (
    START_NS,
    TRACE,
    events,
    identities,
    key_values,
    kinds,
    log,
    logs,
    mapped,
    openai_call,
    span,
    span_id,
    tokens,
    traces,
)
from tests.support.world import CASES, LIVE, shared

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
USAGE = CHAT | {"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 2}
RUN = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "bash",
    "gen_ai.tool.call.id": "call_1",
    "gen_ai.tool.call.arguments": '{"command": "ls"}',
    "gen_ai.tool.call.result": "a.txt",
}
ASK = [{"role": "user", "parts": [{"type": "text", "content": "look"}]}]
CALL = [
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "call_1", "name": "bash", "arguments": {"command": "ls"}}],
    }
]
ANSWER = [{"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": "a.txt"}]}]
CONTENT = {"gen_ai.input.messages": ASK, "gen_ai.output.messages": CALL}


def span_event(name, attributes):
    return {"name": name, "attributes": key_values(attributes)}


DIALECTS = {
    "current, structured": traces(span(1, USAGE | CONTENT)),
    "current, as JSON text": traces(span(1, USAGE | {key: json.dumps(value) for key, value in CONTENT.items()})),
    "older": traces(
        span(
            1,
            {
                "llm.request.type": "chat",
                "gen_ai.request.model": "small",
                "gen_ai.usage.prompt_tokens": "9",
                "gen_ai.usage.completion_tokens": 2.0,
                "gen_ai.prompt.10.role": "user",
                "gen_ai.prompt.10.content": "look",
                "gen_ai.prompt.2.role": "assistant",
                "gen_ai.prompt.2.content": "earlier",
                "gen_ai.completion.0.tool_calls.0.name": "bash",
                "gen_ai.completion.0.tool_calls.0.arguments": '{"command": "ls"}',
            },
        )
    ),
    "OpenInference": traces(
        span(
            1,
            {
                "openinference.span.kind": "LLM",
                "llm.model_name": "small",
                "llm.token_count.prompt": 9,
                "llm.token_count.completion": 2,
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.contents.0.message_content.text": "look",
                "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "bash",
                "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"command": "ls"}',
            },
        )
    ),
    "span events": traces(
        span(
            1,
            USAGE,
            events=[
                span_event("gen_ai.user.message", {"content": "look"}),
                span_event("gen_ai.choice", {"message": json.dumps(openai_call())}),
            ],
        )
    ),
    "a log event": logs(
        log(USAGE | CONTENT, eventName="gen_ai.client.inference.operation.details", traceId=TRACE, spanId=span_id(1))
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_call(dialect):
    model, call = events(mapped(DIALECTS[dialect]))
    assert (model.unmapped.kind, model.ai_model.name, tokens(model)) == ("model_call", "small", (9, 2))
    assert model.unmapped.prompt == "look"
    assert (call.unmapped.tool.command, call.unmapped.tool.ran) == ("ls", False)
    assert call.unmapped.parent_span_id == span_id(1)
    assert model.unmapped.ids.span is call.unmapped.ids.span is None


def test_message_log_events_give_calls_and_results():
    outputs = mapped(
        logs(
            log({"event.name": "gen_ai.choice"}, {"index": 0, "message": openai_call()}),
            log({"event.name": "gen_ai.tool.message"}, {"id": "call_1", "content": "a.txt"}),
        )
    )
    assert events(outputs, "tool_call")[0].unmapped.tool.command == "ls"
    assert events(outputs, "tool_result")[0].unmapped.tool.result == "a.txt"


@pytest.mark.parametrize(
    "attributes",
    [
        RUN,
        {"openinference.span.kind": "TOOL", "tool.name": "bash", "input.value": "ls", "output.value": "a.txt"},
    ],
    ids=["current", "OpenInference"],
)
def test_an_execution_carries_the_keys_of_the_join(attributes):
    resource = {"container.id": "docker://AB12", "k8s.namespace.name": "evals", "k8s.pod.name": "sbx", "task.id": "t"}
    run, result = events(mapped(traces(span(2, attributes | {"session.id": "s"}, parent=1), resource=resource)))
    ids = run.unmapped.ids
    assert (ids.container, ids.pod, ids.trace, ids.span, ids.task) == ("ab12", "evals/sbx", TRACE, span_id(2), "t")
    assert ids.session == run.actor.session.uid == run.message_context.uid == "s"
    assert (run.unmapped.tool.ran, run.unmapped.tool.command, run.duration) == (True, "ls", 500)
    assert (result.unmapped.ids.span, result.unmapped.tool.result) == (span_id(2), "a.txt")
    assert result.time - run.time == 500


@pytest.mark.parametrize("session", [{}, {"gen_ai.conversation.id": "s"}], ids=["no session", "a session"])
def test_a_call_counts_once_across_spans_in_any_order(session):
    outputs = mapped(
        traces(
            span(4, USAGE | session | {"gen_ai.input.messages": ASK + CALL + ANSWER}),
            span(3, RUN | session),
            span(2, RUN | session, parent=3),
            span(1, USAGE | session | CONTENT),
        )
    )
    assert kinds(outputs) == ["model_call", "agent", "tool_call", "tool_result", "model_call", "tool_call"]


def test_a_calls_identity_outlives_the_trace_and_the_mapper():
    asked = mapped(traces(span(1, USAGE | CONTENT)))
    recalled = mapped(traces(span(2, USAGE | {"gen_ai.input.messages": ASK + CALL + ANSWER}, traceId="1" * 32)))
    assert identities(asked, "tool_call") == identities(recalled, "tool_call") != []


def test_a_batch_that_is_sent_again_repeats_itself():
    batch = traces(span(1, USAGE | CONTENT, parent=2), span(2, USAGE), span(3, RUN))
    assert mapped(batch, batch) == mapped(batch) * 2


INNER, BETWEEN, OUTER = span(1, USAGE, parent=2), span(2, {}, parent=3), span(3, USAGE)


@pytest.mark.parametrize(
    ("batches", "calls"),
    [
        pytest.param([[OUTER, BETWEEN, INNER]], 1, id="one batch"),
        pytest.param([[INNER, BETWEEN], [OUTER]], 1, id="inner first"),
        pytest.param([[INNER], [BETWEEN], [OUTER]], 1, id="one by one"),
        pytest.param([[OUTER], [BETWEEN, INNER]], 1, id="outer first"),
        pytest.param([[INNER, span(4, USAGE, parent=2), BETWEEN]], 2, id="siblings are two calls"),
        pytest.param([[span(1, USAGE, parent=1)]], 1, id="its own parent"),
    ],
)
def test_tokens_on_nested_spans_count_once(batches, calls):
    found = events(mapped(*(traces(*batch) for batch in batches)))
    assert sum(tokens(event)[0] or 0 for event in found) == 9 * calls


def test_deviations_from_the_specification_change_nothing():
    odd = {
        "trace_id": base64.b64encode(bytes.fromhex(TRACE)).decode(),
        "span_id": "A",
        "name": "work",
        "start_time_unix_nano": START_NS + 10 * 10**9,
        "end_time_unix_nano": START_NS + 105 * 10**8,
        "status": {"code": "STATUS_CODE_ERROR"},
        "attributes": [{"key": "gen_ai.request.model", "value": {"string_value": "small"}}, {"key": "empty"}],
        "unknown": 1,
    }
    expected = mapped(traces(span(10, {"gen_ai.request.model": "small"}, status={"code": 2})))
    assert mapped({"batches": [{"resource": {}, "instrumentationLibrarySpans": [{"spans": [odd]}]}]}) == expected
    assert events(expected)[0].status_id == 2


@pytest.mark.parametrize(
    "bad",
    [
        7,
        span(2, {}, traceId="not an id"),
        span(2, {"session.id": "s" * 5000}),
        span(2, {}, startTimeUnixNano="soon"),
        span(2, {}, endTimeUnixNano=str(2**63 - 1)),
        span(2, {}) | {"attributes": {"a": 1}},
        span(2, CHAT | {"gen_ai.usage.input_tokens": "many"}),
        span(2, CHAT | {"gen_ai.input.messages": [1]}),
    ],
)
def test_a_bad_span_does_not_stop_its_batch(bad):
    outputs = mapped(traces(span(1, {}), bad, span(3, USAGE)))
    assert kinds(outputs) == ["agent", "unreadable", "model_call"]
    assert outputs[1].position == "resource 1, span 2"


def test_email_addresses_are_dropped():
    record = log({"user.email": "ada@example.com", "source": "ada@example.com"}, "ada@example.com signed in")
    assert "ada@" not in repr(events(mapped(logs(record))))


def test_a_log_time_of_zero_gives_way_to_the_observed_time():
    run, result = events(mapped(json.loads((CASES / "otlp-log-time-zero.json").read_text())))
    assert (run.time, result.time) == (1790000000123 - 35, 1790000000123)


def test_every_recorded_tool_call_has_a_span_and_a_command():
    calls = events(mapped(json.loads((LIVE / "gateway.otlp.json").read_text())), "tool_call")
    assert len({call.unmapped.ids.span for call in calls if call.unmapped.tool.command}) == len(calls) > 30


def test_kagents_three_nested_spans_are_one_call():
    outputs = mapped(json.loads(shared("samples/gateway/kagent-tempo-export.json").read_text()))
    assert [tokens(event) for event in events(outputs, "model_call")] == [(2256, 13), (2392, 116)]
    assert [event.unmapped.tool.ran for event in events(outputs, "tool_call")] == [False, True]
    assert "@example.com" not in repr(events(outputs))


@pytest.mark.parametrize("name", ["tools", "parallel-tools", "multiturn", "streaming", "bad-request"])
def test_envoys_openinference_spans(name):
    sample = json.loads(shared(f"samples/gateway/openinference-chat-{name}.json").read_text())
    model, *calls = events(mapped(traces(span(1, {}) | sample)))
    assert model.ai_model.name.startswith("gpt-")
    assert len(calls) == ("tools" in name)
    assert model.status_id == 2 if name == "bad-request" else model.unmapped.prompt


def test_a_kind_of_value_from_a_later_version_is_ignored_and_a_whole_number_may_have_a_point():
    one = span(1, {"gen_ai.request.model": "small"})
    one["attributes"] += [
        {"key": "later", "value": {"decimalValue": "1.5"}},
        {"key": "gen_ai.usage.input_tokens", "value": {"intValue": 1e3}},
    ]
    [event] = events(mapped(traces(one)))
    assert event.message_context.prompt_tokens == 1000
