"""How much of any input is accepted. docs/inputs.md says what happens past each limit."""

MIB = 1 << 20

MAX_LINE_BYTES = 64 * MIB
MAX_DOCUMENT_BYTES = 128 * MIB
"""One JSON value that is spread over several lines."""
MAX_VALUES = 4_000_000
"""In one line or document. Parsed, each can take 70 times its size as text."""
MAX_DEPTH = 64
"""Of what an event keeps under `extra`. The parser itself stops at Python's recursion limit."""
MAX_BREAKS = 100
"""Syntax errors in one line or document, each of which costs a pass over it."""
MAX_REJECTS_IN_A_ROW = 1_000_000

FREE_DECOMPRESSED_BYTES = 8192 * MIB
MAX_EXPANSION = 200
"""How many times larger than its compressed form a stream may be, once past `FREE_DECOMPRESSED_BYTES`."""

EXCERPT_BYTES = 2048
"""How much of a rejected record is redacted. Less is kept, so that the cut falls after the redaction."""
