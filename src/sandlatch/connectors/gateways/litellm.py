"""LiteLLM's standard logging payload, as its `generic_api` callback posts it."""

import re

import msgspec

from sandlatch.connectors.base import Draft
from sandlatch.connectors.gateways.activity import Activity, TokenUsage, requester_address
from sandlatch.connectors.gateways.dedup import ToolCallDeduplicator
from sandlatch.connectors.gateways.messages import ProposedCall, Result, read_request, read_response, result_text
from sandlatch.connectors.gateways.offered import note_unoffered
from sandlatch.connectors.gateways.values import Json, count, first, items, mapping, parsed, parsed_exactly, plain, text
from sandlatch.schemas import names
from sandlatch.schemas.event import Ids
from sandlatch.schemas.objects import Product
from sandlatch.schemas.times import parse_time

_PRODUCT = Product("LiteLLM", "BerriAI")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CONVERSATIONS = ("completion", "responses", "messages", "generate_content", "generate_content_stream")
"""Endings of `call_type`. Other calls, such as embeddings, have tokens or files where the messages would be."""
_UNREAD = frozenset({"model_map_information", "hidden_params", "cost_breakdown"})
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class LiteLlmMapper:
    def __init__(self) -> None:
        self._dedup = ToolCallDeduplicator()

    def recognises(self, record: Json) -> bool:
        return "call_type" in record and ("startTime" in record or "litellm_call_id" in record)

    def map_line(self, line: bytes) -> list[Draft] | None:
        """What `map` would give, without parsing the messages that earlier requests held. Those are most of a line."""
        fields = _split_object(line)
        if not self.recognises(fields) or not fields.keys().isdisjoint(("log", "message", "binding")):
            return None
        is_a_list = "messages" in fields and bytes(memoryview(fields["messages"])[:2]) == b"[{"
        record = {"messages": _split_list(fields.pop("messages"))} if is_a_list else {}
        return self.map(record | {key: msgspec.json.decode(raw) for key, raw in fields.items() if key not in _UNREAD})

    def map(self, record: Json) -> list[Draft]:
        metadata = mapping(record.get("metadata"), "metadata")
        start_ns, end = parse_time(record.get("startTime")), first(record, "endTime")
        ids, session_is_stable = _ids(record, metadata)
        activity = Activity(
            _PRODUCT,
            ("litellm", text(record, "id"), text(record, "litellm_call_id"), start_ns),
            text(record, "call_type") or "unknown",
            start_ns,
            None if end is None else parse_time(end),
            ids,
            error=_error(record),
            extra=plain(record, "litellm_call_id", "model_group", "api_base", "response_cost", "cache_hit")
            | plain(metadata, "user_api_key_alias", "user_api_key_team_id"),
            session_is_stable=session_is_stable,
        )
        if tags := [tag for tag in _tags(record) if "@" not in tag]:
            activity.extra["request_tags"] = tags
        if tool := mapping(metadata.get("mcp_tool_call_metadata"), "mcp_tool_call_metadata"):
            activity.call = ProposedCall(None, text(tool, "name") or "unknown", parsed_exactly(tool.get("arguments")))
            activity.result = Result(None, result_text(tool.get("result")), failed=activity.error is not None)
        else:
            _describe_model_call(record, activity)
        return self._dedup.drafts(activity)


def _describe_model_call(record: Json, activity: Activity) -> None:
    activity.model, activity.provider = text(record, "model"), text(record, "custom_llm_provider")
    activity.usage = TokenUsage(count(record, "prompt_tokens"), count(record, "completion_tokens"))
    response = parsed(record.get("response"))
    has_reply = isinstance(response, dict) and isinstance(first(response, "choices", "candidates"), list)
    if activity.operation.endswith(_CONVERSATIONS) or has_reply:  # as a pass-through route may have
        activity.history = read_request(parsed(record.get("messages")))
        activity.reply = read_response(response)
        note_unoffered(activity, lambda: record.get("model_parameters"))


def _tags(record: Json) -> list[str]:
    return [tag for tag in items(parsed(record.get("request_tags")), "request_tags") if isinstance(tag, str)]


def _ids(record: Json, metadata: Json) -> tuple[Ids, bool]:
    """The ids, and whether the session is one that the caller chose.

    `trace_id` holds a W3C id, the caller's session, or a UUID that LiteLLM made up for this request alone.
    """
    own = mapping(metadata.get("requester_metadata"), "requester_metadata")
    headers = mapping(metadata.get("requester_custom_headers"), "requester_custom_headers")
    tags = {name: value for name, _, value in (tag.partition(":") for tag in _tags(record))}
    given = text(record, "trace_id")
    trace = names.hex_id(given, 32) or names.parse_traceparent(given)[0]
    session = text(record, "session_id") or text(own, "session_id") or text(tags, "session")
    is_stable = session is not None or not _UUID.fullmatch(given or "")
    ids = Ids(
        address=requester_address(text(record, "requester_ip_address") or text(metadata, "requester_ip_address")),
        trace=trace
        or names.hex_id(text(own, "trace_id"), 32)
        or names.parse_traceparent(text(own, "traceparent") or text(headers, "traceparent"))[0],
        session=session or (None if trace else given),
        task=text(own, "task_id", "task") or text(tags, "task"),
    )
    return ids, is_stable


def _error(record: Json) -> str | None:
    """The error's class and code, without the provider's message, which can quote the prompt."""
    if text(record, "status") != "failure":
        return None
    error = mapping(record.get("error_information"), "error_information")
    return " ".join(filter(None, (text(error, "error_code"), text(error, "error_class")))) or "failure"
