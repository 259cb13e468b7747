"""One conversation in each dialect, written from its producer's source."""

import json

import pytest

from sandlatch.connectors.gateways.arguments import recover_arguments
from tests.support.gateways import events, key_values, kinds, litellm, log, logs, mapped, span, tokens, traces

ARGS = {"command": "ls 'a b'"}
TEXT = json.dumps(ARGS)
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
RUN = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bash"}
OPENAI_CALL = {"id": "c1", "function": {"name": "bash", "arguments": TEXT}}
USE = {"toolUse": {"toolUseId": "c1", "name": "bash", "input": ARGS}}
USED = {"toolResult": {"toolUseId": "c1", "content": [{"text": "a.txt"}], "status": "success"}}
VERCEL = {"toolCallId": "c1", "toolName": "bash"}


def one_span(attributes, *span_events, **fields):
    """A span whose lists and objects are JSON text, as most SDKs must write them."""

    def encoded(pairs):
        return {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in pairs.items()}

    listed = [{"name": name, "attributes": key_values(encoded(pairs))} for name, pairs in span_events]
    return traces(span(1, encoded(attributes), events=listed, **fields))


def gemini(call, response):
    return [
        {"role": "user", "parts": [{"text": "look"}]},
        {"role": "model", "parts": [{call: {"name": "bash", "args": ARGS}}]},
        {"role": "user", "parts": [{response: {"name": "bash", "response": {"output": "a.txt"}}}, {"text": "go on"}]},
    ]


def vercel(arguments, result):
    return [
        {"role": "assistant", "content": [{"type": "tool-call"} | VERCEL | arguments]},
        {"role": "tool", "content": [{"type": "tool-result"} | VERCEL | result]},
        {"role": "user", "content": [{"type": "text", "text": "go on"}]},
    ]


def langchain(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain"], "kwargs": {"type": kind} | fields}


HISTORIES = {
    "ADK": one_span(
        CHAT | {"gcp.vertex.agent.llm_request": {"contents": gemini("function_call", "function_response")}}
    ),
    "Gemini through LiteLLM": litellm(
        call_type="agenerate_content_stream", messages=gemini("functionCall", "functionResponse")
    ),
    "Bedrock through LiteLLM": litellm(
        messages=[{"role": "assistant", "content": [USE]}, {"role": "user", "content": [USED, {"text": "go on"}]}]
    ),
    "Bedrock, flattened": one_span(
        CHAT
        | {"gen_ai.prompt.0.role": "assistant", "gen_ai.prompt.0.content": [USE]}
        | {"gen_ai.prompt.1.role": "user", "gen_ai.prompt.1.content": [USED, {"text": "go on"}]}
    ),
    "Strands": one_span(
        CHAT,
        ("gen_ai.assistant.message", {"content": [USE]}),
        ("gen_ai.tool.message", {"content": [USED]}),
        ("gen_ai.user.message", {"content": [{"text": "go on"}]}),
    ),
    "Vercel 4": one_span({"ai.model.id": "m", "ai.prompt.messages": vercel({"args": ARGS}, {"result": "a.txt"})}),
    "Vercel 5": one_span(
        {"ai.prompt.messages": vercel({"input": ARGS}, {"output": {"type": "text", "value": "a.txt"}})}
    ),
    "Pydantic AI 1": one_span(
        CHAT
        | {
            "events": [
                {"event.name": "gen_ai.assistant.message", "role": "assistant", "tool_calls": [OPENAI_CALL]},
                {"event.name": "gen_ai.tool.message", "role": "tool", "id": "c1", "content": "a.txt"},
                {"event.name": "gen_ai.user.message", "role": "user", "content": "go on"},
            ]
        }
    ),
    "LangSmith": one_span(
        CHAT
        | {
            "gen_ai.prompt": {
                "messages": [
                    [
                        langchain("ai", content="", tool_calls=[{"id": "c1", "name": "bash", "args": ARGS}]),
                        langchain("tool", content="a.txt", tool_call_id="c1"),
                        langchain("human", content="go on"),
                    ]
                ]
            }
        }
    ),
    "cut short": one_span(
        CHAT | {"gen_ai.input.messages": json.dumps(vercel({"input": ARGS}, {"result": "a.txt"}))[:-5]}
    ),
}


@pytest.mark.parametrize("dialect", HISTORIES)
def test_a_history_gives_its_call_its_result_and_the_prompt(dialect):
    call, result, model = (event.unmapped for event in events(mapped(HISTORIES[dialect])))
    assert (call.tool.name, call.tool.command, result.tool.name) == ("bash", "ls 'a b'", "bash")
    assert "a.txt" in result.tool.result
    assert (model.kind, model.prompt) == ("model_call", "go on")


REPLIES = {
    "Vercel": {"ai.response.toolCalls": [VERCEL | {"input": TEXT}], "ai.response.text": '{"a": 1}'},
    "Sentry": CHAT | {"gen_ai.response.tool_calls": [OPENAI_CALL], "gen_ai.response.text": ["Looking."]},
    "Gemini": CHAT | {"output.value": {"candidates": [{"content": gemini("functionCall", "")[1]}]}},
    "Bedrock": CHAT | {"output.value": {"output": {"message": {"role": "assistant", "content": [USE]}}}},
    "OpenInference": CHAT | {"llm.function_call": OPENAI_CALL["function"]},
    "evicted": {"gen_ai.output.messages": [{"role": "assistant", "tool_calls": [None, OPENAI_CALL]}]},
    "no name": CHAT | {"gen_ai.completion.0.tool_calls.0.arguments": TEXT},
}


@pytest.mark.parametrize("dialect", REPLIES)
def test_a_reply_gives_its_call(dialect):
    model, call = events(mapped(one_span(REPLIES[dialect])))
    assert (model.unmapped.kind, call.unmapped.tool.command) == ("model_call", "ls 'a b'")


RUNS = {
    "Vercel, evicted": one_span({"ai.toolCall.args": ARGS, "ai.toolCall.result": '"a.txt"'}, name="bash"),
    "Sentry's MCP": one_span(
        {
            "mcp.method.name": "tools/call",
            "mcp.request.argument.command": "ls 'a b'",
            "mcp.tool.result.content": "a.txt",
        },
        name="tools/call bash",
    ),
    "Strands": one_span(
        RUN,
        (
            "gen_ai.client.inference.operation.details",
            {
                "gen_ai.input.messages": [{"role": "tool", "parts": [{"type": "tool_call", "arguments": ARGS}]}],
                "gen_ai.output.messages": [
                    {"role": "tool", "parts": [{"type": "tool_call_response", "response": [{"text": "a.txt"}]}]}
                ],
            },
        ),
    ),
    "LangSmith": one_span(RUN | {"gen_ai.prompt": {"input": repr(ARGS)}, "gen_ai.completion": "a.txt"}),
    "Langfuse": one_span(
        {
            "langfuse.observation.type": "tool",
            "langfuse.observation.input": ARGS,
            "langfuse.observation.output": "a.txt",
        },
        name="bash",
    ),
    "Spring AI": one_span(
        {"gen_ai.operation.name": "framework", "spring.ai.kind": "tool_call", "spring.ai.tool.definition.name": "bash"}
        | {"spring.ai.tool.call.arguments": ARGS, "spring.ai.tool.call.result": '"a.txt"'}
    ),
}


@pytest.mark.parametrize("dialect", RUNS)
def test_a_tools_span_gives_its_command_and_result(dialect):
    run, result = (event.unmapped.tool for event in events(mapped(RUNS[dialect])))
    assert (run.name, run.ran, run.command, result.result) == ("bash", True, "ls 'a b'", "a.txt")


def with_escape(value, escape):
    """The record, with an escape in each command and result that is inside JSON text."""
    if isinstance(value, dict):
        return {key: with_escape(each, escape) for key, each in value.items()}
    if isinstance(value, list):
        return [with_escape(each, escape) for each in value]
    is_json = isinstance(value, str) and value.startswith(("{", "[", '"'))
    return value.replace("a b", f"a{escape}b").replace("a.txt", f"a.txt{escape}") if is_json else value


@pytest.mark.parametrize("record", [*HISTORIES.values(), *map(one_span, REPLIES.values()), *RUNS.values()])
def test_half_a_surrogate_pair_hides_no_call_and_no_result(record):
    cut, replaced = (events(mapped(with_escape(record, escape))) for escape in (r"\ud83d", r"\ufffd"))
    assert [event.unmapped.tool for event in cut] == [event.unmapped.tool for event in replaced]


def test_a_call_with_half_a_surrogate_pair_keeps_the_uid_that_it_was_released_with():
    written = r'{"command": "ls \udc80"}'
    [run] = mapped(one_span(RUN | {"gen_ai.tool.call.id": "c1", "gen_ai.tool.call.arguments": written}))
    assert (run.identity[-1], run.event.unmapped.tool.command) == (written, "ls \ufffd")


@pytest.mark.parametrize("written", ['[{"text": "a"}, 5]', '[{"type": []}]', '{"text": "a", "more": "b"}'])
def test_text_that_only_looks_like_blocks_stays_whole(written):
    (model,) = events(mapped(one_span(CHAT | {"gen_ai.prompt.0.content": written, "ai.response.text": written})))
    assert (model.unmapped.prompt, model.unmapped.response) == (written, written)


def test_runs_that_share_a_short_id_are_told_by_their_arguments():
    spans = [span(n, RUN | {"gen_ai.tool.call.id": "0", "tool_arguments": f"ls {n}"}) for n in (1, 2)]
    outputs = mapped(traces(*spans))
    assert kinds(outputs) == ["tool_call", "tool_call"]
    assert outputs[0].identity != outputs[1].identity


@pytest.mark.parametrize(
    "written",
    [
        repr(ARGS),
        repr(ARGS)[:-2],
        json.dumps(json.dumps(TEXT)),
        json.dumps(TEXT)[:-4],
        TEXT[:-2],
        TEXT[:-2] + "\\u00",
        TEXT[:-1] + ', "descr',
        TEXT[:-1] + ", ... [truncated]",
        "{}" + TEXT,
        {"args": [], "kwargs": ARGS},
        {"args": [ARGS], "kwargs": {}},
        {"input_str": repr(ARGS), "kwargs": {}},
        {"tool_name": "bash", "arguments": ARGS},
        {"method": "tools/call", "params": {"name": "bash", "arguments": ARGS}},
    ],
    ids=str,
)
def test_arguments_are_recovered(written):
    assert recover_arguments(written) == ARGS


@pytest.mark.parametrize(
    "written",
    [
        '"$HOME/run" --now',
        '"unclosed',
        '{"a": 1}; cat key',
        "{'a': 1} or open('x')",
        '{"a":' * 5000,
        "{'a':" * 5000,
        {"name": "x", "params": {"a": 1}},
    ],
    ids=lambda written: str(written)[:20],
)
def test_other_arguments_stay_whole(written):
    assert recover_arguments(written) == written


def test_what_is_no_literal_in_a_repr_is_kept_as_text():
    assert recover_arguments("{'a': open('x'), 'b': {1: <c>}}") == {"a": "open('x')", "b": {"1": "<c>"}}


@pytest.mark.parametrize("kwargs", [{}, {"timeout": 5}])
def test_a_positional_argument_is_a_shells_command(kwargs):
    (run,) = events(mapped(one_span(RUN | {"traceloop.entity.input": {"args": ["ls"], "kwargs": kwargs}})))
    assert run.unmapped.tool.command == "ls"


@pytest.mark.parametrize("unknown", [float("nan"), float("inf"), "NaN", "undefined"])
def test_a_count_that_is_no_number_is_unknown(unknown):
    (model,) = events(mapped(litellm(prompt_tokens=unknown)))
    assert tokens(model) == (None, 2)


def test_a_tool_that_the_provider_ran_has_its_code_and_output():
    item = {"type": "code_interpreter_call", "id": "ci_1", "code": "print(1)", "outputs": [{"logs": "1"}]}
    _, call, result = events(mapped(litellm(call_type="aresponses", response={"output": [item]})))
    assert (call.unmapped.tool.arguments, result.unmapped.tool.result) == ("print(1)", '[{"logs":"1"}]')


def test_gemini_cli_counts_a_request_once_and_shows_a_refusal():
    session = {"session.id": "s"}
    response = {"event.name": "gemini_cli.api_response", "input_token_count": 9, "output_token_count": 2}
    details = {"event.name": "gen_ai.client.inference.operation.details"} | CHAT
    details |= {"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 2}
    refusal = {"event.name": "gemini_cli.tool_call", "function_name": "sh", "function_args": TEXT, "decision": "reject"}
    outputs = mapped(logs(*(log(session | record) for record in (response, details, refusal))))
    assert kinds(outputs) == ["model_call", "agent", "tool_call"]
    assert (outputs[2].event.action_id, outputs[2].event.unmapped.tool.command) == (2, "ls 'a b'")


@pytest.mark.parametrize(
    ("attributes", "is_loss"),
    [
        ({"acme.toolCall.name": "bash", "acme.toolCall.payload": TEXT}, True),
        ({"acme.tool.name": "bash"}, True),
        (RUN | {"acme.input": TEXT}, True),
        (CHAT | {"gen_ai.output.messages": [{"role": "assistant", "segments": ["Looking."]}]}, True),
        (CHAT | {"gcp.vertex.agent.llm_request": "{}"}, False),
        (RUN | {"gen_ai.tool.description": "Runs a command."}, False),
        ({"openinference.span.kind": "CHAIN", "llm.prompts": "look"}, False),
        ({"http.request.body": "a", "user_agent.original": "curl", "airflow.params": "b"}, False),
    ],
)
def test_a_span_whose_content_is_not_read_is_kept_and_reported(attributes, is_loss):
    request = one_span(attributes)
    request["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": "acme.tracing"}
    kept, *rejects = mapped(request)
    assert events([kept])
    assert ["instrumentation acme.tracing" in reject.reason for reject in rejects] == [True] * is_loss
    assert "ls '" not in repr(rejects)
