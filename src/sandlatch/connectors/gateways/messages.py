"""One shape for a chat message, read from any of the shapes that gateways record.

Those are the APIs of OpenAI, Anthropic, Gemini and Bedrock, and the messages of OpenTelemetry, OpenInference,
LangChain, the Vercel AI SDK and Inspect. Their keys do not clash, so one reader takes them all, even mixed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import msgspec

from sandlatch.connectors.gateways.values import Json, as_text, first, items, mapping, parsed, parsed_exactly, text
from sandlatch.schemas.errors import BadRecordError

ASSISTANT = "assistant"
_ROLES = {"model": ASSISTANT, "ai": ASSISTANT, "human": "user", "developer": "system", "function": "tool"}
_LANGCHAIN_TYPES = ("human", "ai", "tool", "system")
_CALL_ENDINGS = ("_call", "tool_use", "tool-call")
_FUNCTION_CALLS = ("tool_call", "tool_use", "tool-call", "function_call", "custom_tool_call")
_RESULT_ENDINGS = ("_call_output", "_call_response", "tool_result", "tool-result", "tool_search_output")
_BLOCK_TYPES = {
    # Bedrock's and Gemini's blocks have no `type`, and are told by their key.
    **dict.fromkeys(("toolUse", "functionCall", "function_call"), "tool_call"),
    **dict.fromkeys(("toolResult", "functionResponse", "function_response"), "tool_result"),
    **dict.fromkeys(("executableCode", "executable_code"), "code_execution_call"),
    **dict.fromkeys(("codeExecutionResult", "code_execution_result"), "tool_result"),
}
_CALL_IDS = ("call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
_MEDIA = ("image", "image_url", "input_image", "audio", "video")


class ProposedCall(NamedTuple):
    """A tool call. Its uid comes from the first three fields, so what a given record puts in them must not change."""

    id: str | None
    name: str
    arguments: object = None
    """Parsed, if they were JSON."""
    shown_name: str | None = None
    """If set, this and the next are what the event shows."""
    shown_arguments: object = None
    is_built_in: bool = False
    """The provider's own tool, or one of a server that the provider calls. A request need not list those."""

    @property
    def best_arguments(self) -> object:
        return self.arguments if self.shown_arguments is None else self.shown_arguments


class Result(NamedTuple):
    call_id: str | None
    text: str | None
    name: str | None = None
    failed: bool = False


@dataclass(slots=True)
class ChatMessage:
    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[ProposedCall] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.texts or self.calls or self.results)


class ChatHistory:
    """A request's messages. Each is read when it is first asked for, since most were seen in the request before."""

    def __init__(self, entries: Sequence[object] = ()) -> None:
        self.entries = entries
        self.cut_text: str | None = None
        """The JSON that the entries were recovered from, if it was cut short. Uids take it for the first prompt."""
        self._read: dict[int, ChatMessage] = {}

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> ChatMessage:
        if index not in self._read:
            entry = self.entries[index]
            self._read[index] = read_message(
                msgspec.json.decode(entry) if type(entry) is msgspec.Raw else entry, "user"
            )
        return self._read[index]

    def between(self, start: int, end: int) -> list[ChatMessage]:
        return [self[index] for index in range(start, end)]

    def first_user_index(self) -> int | None:
        return next((index for index in range(len(self)) if self[index].role == "user"), None)

    def newest_turn(self) -> str | None:
        """The text sent to the model since its last reply. Tool results have events of their own."""
        end = len(self)
        while end and self[end - 1].role == ASSISTANT and not self[end - 1].calls:  # a prefilled answer
            end -= 1
        start = end
        while start and self[start - 1].role != ASSISTANT:
            start -= 1
        return text_of(message for message in self.between(start, end) if message.role != "system")


NO_HISTORY = ChatHistory()


def read_request(value: object) -> ChatHistory:
    """Read a list of messages, a request body that holds one, or a bare prompt."""
    if isinstance(value, dict) and "role" not in value:
        value = first(value, "messages", "input", "prompt", "contents")
    return ChatHistory(_entries(value))


def read_response(value: object) -> list[ChatMessage]:
    """Read a list of messages or choices, a response body that holds one, or bare text."""
    if isinstance(value, dict) and "role" not in value:
        value = first(value, "choices", "output", "message", "content", "candidates", "generations", "text")
    return [read_message(entry, ASSISTANT) for entry in _entries(value)]


def text_of(messages: Iterable[ChatMessage]) -> str | None:
    return "\n".join([part for message in messages for part in message.texts]) or None


def result_text(value: object) -> str | None:
    """A tool's result: the text of its blocks, or the whole of it as JSON if it is not made of blocks."""
    if is_text_blocks(value):
        return "\n".join(as_text(block.get("text")) or f"[{block.get('type', 'text')}]" for block in value)
    return as_text(value)


def is_text_blocks(value: object) -> TypeGuard[list[Json]]:
    return isinstance(value, list) and bool(value) and all(map(_is_result_block, value))


def _is_result_block(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return value.get("type") in _MEDIA or ("text" in value and ("type" in value or len(value) == 1))


def has_content_blocks(value: object) -> bool:
    """Whether this is a list with a tool's call or result in it, or with Bedrock's untyped text."""
    blocks = [block for block in value if isinstance(block, dict)] if isinstance(value, list) else []
    return any(
        block.keys() == {"text"} or _typed(block)[0].endswith(_CALL_ENDINGS + _RESULT_ENDINGS) for block in blocks
    )


def _entries(value: object) -> list[Any]:
    if isinstance(value, list):
        return value[0] if len(value) == 1 and isinstance(value[0], list) else value  # LangChain's batch of one
    if not isinstance(value, str | dict | None):
        raise BadRecordError("messages must be a list or text")
    return [] if value is None else [value]


def read_message(value: object, default_role: str) -> ChatMessage:
    if isinstance(value, ChatMessage):
        return value
    if isinstance(value, str):
        return ChatMessage(default_role, [value])
    entry = mapping(value, "a message")
    if "role" not in entry or "message" in entry:
        entry = _unwrapped(entry)
    role = (text(entry, "role") or default_role).lower()
    message = ChatMessage(_ROLES.get(role, role))
    content = first(entry, "parts", "content", "contents")
    is_item = entry["type"] != "message" if "type" in entry else "toolUse" in entry or "toolResult" in entry
    if "role" not in entry and is_item:  # an item of the Responses API, or a block of Bedrock's
        _add_part(message, entry)
        message.role = "tool" if message.results and not message.calls else ASSISTANT
    elif message.role == "tool" and "parts" not in entry and not _has_result_blocks(entry, content):
        call_id, name = text(entry, "tool_call_id", "id"), text(entry, "name", "function")
        message.results.append(Result(call_id, result_text(content), name, bool(entry.get("error"))))
    else:
        content = entry.get("text") if content is None else content
        for part in content if isinstance(content, list) else [content]:
            if part:
                _add_part(message, part)
        for key in ("tool_calls", "invalid_tool_calls"):  # the second is LangChain's, for arguments that are not JSON
            if entry.get(key):
                message.calls += read_calls(entry[key])
        if entry.get("function_call"):
            message.calls.append(_call(entry["function_call"]))
        elif "function_call_name" in entry:  # OpenInference's
            name = text(entry, "function_call_name") or "unknown"
            message.calls.append(ProposedCall(None, name, parsed_exactly(entry.get("function_call_arguments_json"))))
    return message


def read_calls(value: object) -> list[ProposedCall]:
    calls = parsed(value)
    return [_call(call) for call in items([calls] if isinstance(calls, dict) else calls, "tool_calls") if call]


def _unwrapped(entry: Json) -> Json:
    if isinstance(entry.get("message"), dict):  # a choice, or OpenInference's wrapper
        entry = entry["message"]
    if isinstance(content := entry.get("content"), dict) and "parts" in content:  # Gemini's candidate
        return content
    if "lc" in entry:  # LangChain's serialised message
        entry = mapping(entry.get("kwargs"), "kwargs")
    return {"role": entry["type"]} | entry if entry.get("type") in _LANGCHAIN_TYPES else entry


def _has_result_blocks(entry: Json, content: object) -> bool:
    """Whether a tool's message holds blocks that each name their call, instead of one call's result."""
    if not isinstance(content, list) or first(entry, "tool_call_id", "id"):
        return False
    return any(isinstance(block, dict) and ("toolCallId" in block or "toolResult" in block) for block in content)


def _typed(part: Json) -> tuple[str, Json]:
    if kind := text(part, "type"):
        return kind, part
    return next(
        ((kind, part[key]) for key, kind in _BLOCK_TYPES.items() if isinstance(part.get(key), dict)), ("text", part)
    )


def _add_part(message: ChatMessage, value: object) -> None:
    if isinstance(value, str):
        message.texts.append(value)
        return
    part = mapping(value, "a message's content")
    kind, part = _typed(mapping(part.get("message_content", part), "message_content"))
    if kind.endswith(_RESULT_ENDINGS):
        output = first(part, "response", "result", "output", "content")
        if "toolCallId" in part and isinstance(output, dict) and "type" in output:  # Vercel's typed output
            output = output.get("value", output)
        failed = part.get("is_error") is True or part.get("status") == "error"
        message.results.append(
            Result(text(part, *_CALL_IDS), result_text(output), text(part, "name", "toolName"), failed)
        )
    elif kind.endswith(_CALL_ENDINGS):
        # The Responses API's built-in tools, such as local_shell_call, are named by their type alone.
        call = _call(part, kind.removesuffix("_call"))
        message.calls.append(call if kind in _FUNCTION_CALLS else call._replace(is_built_in=True))
        if output := first(part, "output", "outputs", "results", "error"):  # the provider ran it
            message.results.append(Result(call.id, result_text(output), call.name, bool(part.get("error"))))
    elif kind.endswith(("text", "refusal")) and (content := as_text(first(part, "text", "content", "refusal"))):
        message.texts.append(content)


def _call(value: object, default_name: str = "unknown") -> ProposedCall:
    """Read a call. One without a name, as a stream's stray piece gives, is kept for its arguments."""
    if not isinstance(call := parsed(value), dict):
        return ProposedCall(None, default_name, shown_arguments=value)
    call = mapping(call.get("tool_call", call), "tool_call")
    inner = first(call, "function", "custom")
    body: Json = inner if isinstance(inner, dict) else call
    given = first(body, "name", "function", "toolName")
    name = str(given) if type(given) in (str, int) else default_name
    arguments, call_id = (
        first(body, "arguments", "input", "action"),
        text(call, "call_id", "id", "toolUseId", "toolCallId"),
    )
    if arguments is None and name == default_name:
        return ProposedCall(call_id, name, shown_arguments=first(body, "code", "operation", "queries", "args"))
    return ProposedCall(call_id, name, parsed_exactly(body.get("args") if arguments is None else arguments))
