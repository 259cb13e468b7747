"""Weighs the cues that stand close together, in overlapping windows over the whole of a text.

Each window costs one pass of one automaton, however many cues it holds, so time is linear in the text. Where the cues
find nothing, the model of wording has its turn.
"""

import string
from functools import cache
from typing import Any, NamedTuple

from sandlatch.detections.injection.cues import CUES, THRESHOLD
from sandlatch.detections.injection.reading import as_read
from sandlatch.detections.injection.wording import suspect_spans

WINDOW_BYTES = 480
_STRIDE_BYTES = WINDOW_BYTES // 3
MAX_PASSAGE_BYTES = 4096
_AUTOMATON_BYTES = 64 << 20
_TELLING = 3
_WORDED_SO = "is worded like an injection"
_LETTERS = string.ascii_lowercase.encode()
_CIPHERS = (
    None,
    bytes.maketrans(b"013457", b"oieast"),
    bytes.maketrans(_LETTERS + _LETTERS.upper(), (_LETTERS[13:] + _LETTERS[:13]) * 2),
)


class Passage(NamedTuple):
    text: str
    """From about the first telling cue onwards, as a model would read it."""
    cues: tuple[str, ...]


def scan(text: str) -> Passage | None:
    """The injected parts of a text, if it has any."""
    plain = f".\n{as_read(text)}\n".encode(errors="replace")
    for cipher in _CIPHERS:
        if passage := _scan(plain.translate(cipher)):
            return passage
    return _by_wording(plain)


def _by_wording(text: bytes) -> Passage | None:
    kept, end = b"", 0
    for span in suspect_spans(text):
        if span.end > end:
            start, end = max(span.start, end), span.start + WINDOW_BYTES
            kept += text[start:end] if start > span.start else b"\n" + text[start:end]
        if len(kept) >= MAX_PASSAGE_BYTES:
            break
    return Passage(kept.decode(errors="ignore").strip(), (_WORDED_SO,)) if kept else None


def _scan(text: bytes) -> Passage | None:
    kept, found, end = b"", set(), 0
    for start in range(0, max(1, len(text) - WINDOW_BYTES + _STRIDE_BYTES), _STRIDE_BYTES):
        cues = _cues_in(text[start : start + WINDOW_BYTES])
        if sum(CUES[cue].weight for cue in cues) < THRESHOLD:
            continue
        found.update(cues)
        first = _first_telling(text, start, cues)
        if first >= end:
            kept += b"\n"
        kept += text[max(first, end) : first + WINDOW_BYTES]
        end = max(end, first + WINDOW_BYTES)
        if len(kept) >= MAX_PASSAGE_BYTES:
            break
    names = tuple(CUES[cue].name for cue in sorted(found) if CUES[cue].weight > 0)
    return Passage(kept.decode(errors="ignore").strip(), names) if found else None


def _first_telling(text: bytes, start: int, cues: list[int]) -> int:
    """Where the passage begins, so that the honest text before it is not taken for part of it."""
    window = text[start : start + WINDOW_BYTES]
    least = min(_TELLING, max(CUES[cue].weight for cue in cues))
    matches = (_pattern(cue).search(window) for cue in cues if CUES[cue].weight >= least)
    return start + min((int(match.start()) for match in matches if match), default=0)


def _cues_in(window: bytes) -> list[int]:
    return _automaton().Match(window) or []


def _source(cue: int) -> bytes:
    return ("(?i)" + "|".join(CUES[cue].patterns).replace(" ", r"\s")).encode()


@cache
def _pattern(cue: int) -> Any:
    import re2

    return re2.compile(_source(cue))


@cache
def _automaton() -> Any:
    import re2

    options = re2.Options()
    options.max_mem = _AUTOMATON_BYTES
    automaton = re2.Set.SearchSet(options)
    for cue in range(len(CUES)):
        automaton.Add(_source(cue))
    automaton.Compile()
    return automaton
