"""Reads the spans and log records of agent frameworks and model clients, in any of `dialects.FRAMEWORKS`."""

from contextlib import suppress

from sandlatch.connectors.gateways import messages
from sandlatch.connectors.gateways.activity import Activity, TokenUsage
from sandlatch.connectors.gateways.arguments import decoded
from sandlatch.connectors.gateways.dialects import FRAMEWORKS, Field, SpanRole
from sandlatch.connectors.gateways.messages import (
    ASSISTANT,
    NO_HISTORY,
    ChatHistory,
    ChatMessage,
    ProposedCall,
    Result,
    result_text,
)
from sandlatch.connectors.gateways.offered import note_unoffered
from sandlatch.connectors.gateways.otlp_records import OtlpRecord
from sandlatch.connectors.gateways.unread import unread_content
from sandlatch.connectors.gateways.values import Json, as_text, parsed, parsed_exactly, text
from sandlatch.connectors.gateways.vocabulary import FieldValues, Vocabulary

_VOCABULARY = Vocabulary(FRAMEWORKS.values())
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", ASSISTANT, "tool")}
_CHOICE_EVENT = "gen_ai.choice"
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_CONTENT_EVENTS = (_DETAILS_EVENT, "gen_ai.content.prompt", "gen_ai.content.completion")
_SDK_ATTRIBUTE_LIMIT = 128
_MESSAGE_FIELDS: tuple[Field, ...] = ("input_messages", "output_messages", "output_calls")


def describe(record: OtlpRecord, activity: Activity) -> None:
    """Fill in what the record says about a model or a tool, if anything."""
    attributes = record.attributes
    for event in (record, *record.events):
        if event.name in _CONTENT_EVENTS:
            attributes = attributes | event.attributes | (event.body if isinstance(event.body, dict) else {})
    fields = _VOCABULARY.read(attributes)
    operation = (fields.text("operation") or "").lower()
    activity.operation = operation or activity.operation
    activity.model, activity.provider = fields.text("model"), fields.text("provider")
    role = _role(record, operation, fields)
    if role is SpanRole.AGENT:
        return
    if role is SpanRole.TOOL:
        is_standard = not operation and "gen_ai.tool.name" in attributes
        activity.has_call_uid = is_standard or (role, operation) in _VOCABULARY.uid_names
        _describe_tool(record, fields, activity)
    elif role is SpanRole.MODEL or record.name.startswith("gen_ai."):
        _describe_model(record, role, fields, activity)
    activity.unread = unread_content(record, activity, _VOCABULARY, role)


def _role(record: OtlpRecord, operation: str, fields: FieldValues) -> SpanRole | None:
    role = _VOCABULARY.roles.get(operation) or _VOCABULARY.roles.get((fields.text("kind") or "").lower())
    if role is SpanRole.TOOL and not record.is_span:
        role = None
    if role is not None:
        return role
    # Past its limit on attributes an SDK drops the oldest, which say what the span is. The content then tells.
    if record.is_span and not operation:
        if "gen_ai.tool.name" in fields.attributes or fields.names.keys() >= {"tool_name", "tool_arguments"}:
            return SpanRole.TOOL
        if any(field in fields.names for field in _MESSAGE_FIELDS):
            return SpanRole.MODEL
        of_a_tool = fields.names.get("tool_arguments", "") + fields.names.get("tool_name", "")
        if "model" not in fields.names and "tool" in of_a_tool:
            return SpanRole.TOOL
        if "llm" in fields.names.get("response", "") and fields.get("response") != "{}":
            return SpanRole.MODEL
    return SpanRole.MODEL if "model" in fields.names else None


def _describe_tool(record: OtlpRecord, fields: FieldValues, activity: Activity) -> None:
    # A uid comes only from attributes that every release reads. What the others hold is shown, but is not hashed.
    in_uid = fields.in_uids if activity.has_call_uid else fields.names.keys()
    name, arguments = fields.text("tool_name"), parsed_exactly(fields.get("tool_arguments"))
    span_name = record.name.removeprefix("execute_tool ") if activity.has_call_uid else record.name.rpartition(" ")[2]
    output = fields.get("tool_result")
    if "tool_result" not in fields.in_uids:
        output = _decoded_result(output)
    has_messages = record.events or not fields.names.keys().isdisjoint(_MESSAGE_FIELDS)
    from_events, result = _tool_events(record, fields) if has_messages else (None, None)
    activity.call = ProposedCall(
        fields.text("tool_id") if "tool_id" in in_uid else None,
        name if name and "tool_name" in in_uid else span_name,
        arguments if "tool_arguments" in in_uid else None,
        name,
        from_events if arguments is None else arguments,
    )
    activity.ids.span = record.span_id
    if (output := result if output is None else output) is not None:
        failed = activity.error is not None or fields.attributes.get("gen_ai.tool.status") == "error"
        activity.result = Result(activity.call.id, result_text(output), failed=failed)


def _tool_events(record: OtlpRecord, fields: FieldValues) -> tuple[object, object]:
    """The arguments and result of a tool whose span records them as messages, as Strands does."""
    by_name = {event.name: event.attributes for event in record.events}
    arguments = by_name.get("gen_ai.tool.message", {}).get("content")
    output = _decoded_result(by_name.get(_CHOICE_EVENT, {}).get("message"))
    with suppress(ValueError):  # LangSmith's are not messages
        for field in ("input_messages", "output_messages"):
            for message in messages.read_response(parsed(fields.get(field))):
                arguments = message.calls[0].arguments if message.calls else arguments
                output = message.results[0].text if message.results else output
    return parsed(arguments), output


def _decoded_result(output: object) -> object:
    """A result that was stored as JSON, if it is text or blocks of text. Other JSON is kept as the tool wrote it."""
    if isinstance(output, str) and output[:1] + output[-1:] == '""':
        return decoded(output)
    return blocks if messages.is_text_blocks(blocks := parsed(output)) else output


def _describe_model(record: OtlpRecord, role: SpanRole | None, fields: FieldValues, activity: Activity) -> None:
    usage = TokenUsage(fields.count("prompt_tokens"), fields.count("completion_tokens"))
    if role is SpanRole.MODEL and (record.is_span or record.name == _DETAILS_EVENT or usage.total is not None):
        activity.usage = usage
        activity.model = activity.model or _requested_model(fields.attributes)
    events = _message_events(record, fields)
    history = _read_history(fields, "input_messages")
    if events and not history:
        sent = [messages.read_message(body, _MESSAGE_EVENTS[name]) for name, body in events if name != _CHOICE_EVENT]
        history = ChatHistory(sent)
    activity.history = history or _read_history(fields, "request")
    reply = (
        _read_reply(fields, "output_messages")
        or [messages.read_message(body, ASSISTANT) for name, body in events if name == _CHOICE_EVENT]
        or _read_body(fields)
    )
    if "output_calls" in fields.names and not any(message.calls for message in reply):
        calls = decoded(fields.get("output_calls"))
        if isinstance(calls, str):  # not a list after all, so it is kept as text
            reply.append(ChatMessage(ASSISTANT, texts=[calls]))
        else:
            reply.append(ChatMessage(ASSISTANT, calls=messages.read_calls(calls)))
    activity.reply = reply
    note_unoffered(activity, lambda: _offered_tools(fields))


def _offered_tools(fields: FieldValues) -> object:
    if (name := fields.names.get("offered_tools")) is None:
        return parsed(fields.get("request"))
    if name.endswith("*"):  # past its limit, an SDK drops the oldest attributes or the newest
        has_first = any(key.startswith(f"{name[:-1]}0.") for key in fields.attributes)
        if not has_first or len(fields.attributes) >= _SDK_ATTRIBUTE_LIMIT:
            return None
    with suppress(ValueError):
        return fields.get("offered_tools")
    return None


def _read_body(fields: FieldValues) -> list[ChatMessage]:
    """Read a response body. The attribute may instead hold the model's own text, which can be JSON of any shape."""
    is_own_text = fields.names.get("response", "").endswith(("text", "object"))
    if not is_own_text or isinstance(parsed(fields.get("response")), list):  # Sentry lists each choice's text
        with suppress(ValueError):
            reply = _read_reply(fields, "response")
            if not all(message.is_empty for message in reply):
                return reply
    return [ChatMessage(ASSISTANT, [as_text(fields.get("response")) or ""])] if is_own_text else []


def _read_history(fields: FieldValues, field: Field) -> ChatHistory:
    if (value := _listed(fields, field)) is None:
        return NO_HISTORY
    if isinstance(value, str) and '"role"' in value:
        with suppress(ValueError):  # of JSON that was cut short, the messages before the cut are kept
            history = messages.read_request(decoded(value))
            if not all(message.is_empty for message in history.between(0, len(history))):
                history.cut_text = value
                return history
    return messages.read_request(value)


def _read_reply(fields: FieldValues, field: Field) -> list[ChatMessage]:
    value = _listed(fields, field)
    if isinstance(value, str) and '"role"' in value:
        with suppress(ValueError):
            reply = messages.read_response(decoded(value))
            if not all(message.is_empty for message in reply):
                return reply
    return messages.read_response(value)


def _listed(fields: FieldValues, field: Field) -> object:
    value = parsed(fields.get(field))
    return list(map(_with_blocks, value)) if isinstance(value, list) and fields.names[field][-1] == "*" else value


def _with_blocks(message: object) -> object:
    """The message with its `content` parsed, if that is a list of blocks which an attribute could only hold as JSON."""
    if not isinstance(message, dict) or "tool_call_id" in message:
        return message
    blocks = parsed(message.get("content"))
    with suppress(ValueError):  # a prompt may only look like blocks
        if messages.has_content_blocks(blocks):
            messages.read_message({"content": blocks}, ASSISTANT)
            return message | {"content": blocks}
    return message


def _message_events(record: OtlpRecord, fields: FieldValues) -> list[tuple[str, object]]:
    """The name and message of each event that holds one: in a log record's body, or else in the attributes."""
    if record.is_span and not record.events and "message_events" not in fields.names:
        return []
    events = [
        (event.name, parsed(event.body or event.attributes.get("gen_ai.event.content")) or event.attributes)
        for event in (record, *record.events)
    ]
    if isinstance(listed := decoded(fields.get("message_events")), list):
        events += [(str(event.get("event.name")), event) for event in listed if isinstance(event, dict)]
    return [(name, _payload(body)) for name, body in events if name in _MESSAGE_EVENTS or name == _CHOICE_EVENT]


def _payload(body: object) -> object:
    inner = parsed(body.get("message")) if isinstance(body, dict) else None
    if isinstance(inner, list):
        return {"content": inner}
    return inner if isinstance(inner, str | dict) else _with_blocks(body)


def _requested_model(attributes: Json) -> str | None:
    """The model in the request. OpenInference takes the name from the response, which a failed call lacks."""
    parameters = parsed(attributes.get("llm.invocation_parameters"))
    return text(parameters, "model") if isinstance(parameters, dict) else None
