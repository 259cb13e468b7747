"""Reads the log records and spans of `dialects.CODING_AGENTS`."""

from sandlatch.connectors.gateways.activity import Activity, TokenUsage
from sandlatch.connectors.gateways.dialects import CODING_AGENTS, SpanRole
from sandlatch.connectors.gateways.messages import (
    ASSISTANT,
    ChatHistory,
    ChatMessage,
    ProposedCall,
    Result,
    result_text,
)
from sandlatch.connectors.gateways.otlp_records import OtlpRecord
from sandlatch.connectors.gateways.values import Json, as_text, first, is_false, number, parsed, parsed_exactly, text
from sandlatch.connectors.gateways.vocabulary import FieldValues, Vocabulary
from sandlatch.schemas.objects import Product
from sandlatch.schemas.times import MILLISECOND

_VOCABULARIES = {prefix: Vocabulary([dialect]) for prefix, (_, _, dialect) in CODING_AGENTS.items()}
_DENIALS = ("reject", "denied", "abort")
TOOL_SPAN = "claude_code.tool"
EXECUTION_SPAN = "claude_code.tool.execution"
PERMISSION_SPAN = "claude_code.tool.blocked_on_user"


def full_name(record: OtlpRecord) -> str | None:
    """The record's name, such as `codex.tool_result`, or None if no coding agent wrote it."""
    for name in (record.name, record.body):
        if isinstance(name, str) and len(name) < 80 and "." in name and name.partition(".")[0] in CODING_AGENTS:
            return name
    if not record.is_span and first(record.resource, "service.name") == "claude-code":
        return f"claude_code.{record.name}"
    return None


def is_denial(attributes: Json) -> bool:
    return (text(attributes, "decision", "decision_type") or "").lower().startswith(_DENIALS)


def describe(name: str, record: OtlpRecord, activity: Activity) -> None:
    attributes = record.attributes
    agent, _, event = name.partition(".")
    product, vendor, dialect = CODING_AGENTS[agent]
    fields, role = _VOCABULARIES[agent].read(attributes), _VOCABULARIES[agent].roles.get(event)
    activity.product = Product(product, vendor, text(record.resource, "service.version"))
    activity.operation, activity.message, activity.has_call_uid = name, None, dialect.in_uids
    activity.model, activity.provider = fields.text("model"), vendor.lower()
    activity.error = activity.error or _error(attributes)
    if prompt := as_text(fields.get("request")):
        activity.history = ChatHistory([prompt])
    if response := as_text(fields.get("response")):
        activity.reply = [ChatMessage(ASSISTANT, [response])]

    if role is SpanRole.DECISION or (role is SpanRole.TOOL and is_denial(attributes)):
        activity.call, activity.ran, activity.denied = _call(fields), False, is_denial(attributes)
    elif role is SpanRole.TOOL:
        _describe_run(record, fields, activity)
    elif role is SpanRole.MODEL and (agent != "codex" or _ends_codex_request(event, attributes, activity)):
        _backdate(record, activity)
        activity.usage = TokenUsage(fields.count("prompt_tokens"), fields.count("completion_tokens"))


def _ends_codex_request(event: str, attributes: Json, activity: Activity) -> bool:
    """Codex logs both a request's headers and its stream's end. Only one of them counts as the model call."""
    if event == "api_request":
        return activity.error is not None
    return attributes.get("event.kind") == "response.completed" and "input_token_count" in attributes


def _describe_run(record: OtlpRecord, fields: FieldValues, activity: Activity) -> None:
    call = activity.call = _call(fields)
    _backdate(record, activity)
    activity.ids.span = record.span_id
    outputs = [first(event.attributes, "output", "content") for event in record.events if event.name == "tool.output"]
    output = next(filter(None, (fields.get("tool_result"), *outputs)), None)
    if output is not None or not record.is_span:
        activity.result = Result(call.id, result_text(output), failed=activity.error is not None)


def _call(fields: FieldValues) -> ProposedCall:
    attributes, arguments = fields.attributes, parsed_exactly(fields.get("tool_arguments"))
    # Claude Code shortens long values in tool_input. The whole command and an MCP tool's name are in tool_parameters.
    parameters = parsed(attributes.get("tool_parameters"))
    parameters = parameters if isinstance(parameters, dict) else attributes
    if (whole := text(parameters, "full_command")) is not None:
        known = arguments if isinstance(arguments, dict) else {}
        arguments = known if whole in (known.get("command"), known.get("full_command")) else known | {"command": whole}
    elif arguments is None and (path := text(attributes, "file_path")):
        arguments = {"file_path": path}
    server, tool = text(parameters, "mcp_server_name"), text(parameters, "mcp_tool_name")
    mcp_name = f"mcp__{server}__{tool}" if server and tool else tool
    return ProposedCall(fields.text("tool_id"), fields.text("tool_name") or "unknown", arguments, mcp_name)


def _error(attributes: Json) -> str | None:
    reason = as_text(first(attributes, "error", "error.message"))
    return reason or ("failed" if is_false(attributes.get("success")) else None)


def _backdate(record: OtlpRecord, activity: Activity) -> None:
    """Move the start back by the duration, since a log record is written when the work ends."""
    if not record.is_span and (duration_ms := number(record.attributes, "duration_ms")) is not None:
        activity.start_ns, activity.end_ns = record.start_ns - round(duration_ms * MILLISECOND), record.start_ns
