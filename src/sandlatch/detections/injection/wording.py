"""A linear model of how injections are worded, for those that no cue foresaw.

It scores each sentence, alone and with the one or two before it, by its concepts, their pairs and its words. Concepts
cost one pass of one automaton; words are read only where the concepts already look like an injection.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import combinations_with_replacement, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from sandlatch.detections.injection.concepts import CONCEPTS
from sandlatch.schemas.errors import SandlatchError

WEIGHTS = Path(__file__).with_name("weights.json")
VERSION = 1
THRESHOLD = 1.5
"""In log odds."""
_WORTH_READING = -1.5
_LEAST_CONCEPTS = 3
_MOST_SENTENCES = 3
_MOST_BYTES = 320
_FEATURES = {
    (one, other): f"<{name}>" if one == other else f"<{name}+{other_name}>"
    for (one, name), (other, other_name) in combinations_with_replacement(enumerate(CONCEPTS), 2)
}
# A line break before two plain words is taken for wrapping. The least length bounds the sentences in a megabyte.
_SENTENCE = re.compile(rb"(?s).{16}.{0,280}?[.!?\n](?:(?<!\n)\s|(?<=\n)(?![a-z]+ [a-z]))|.{1,296}")
_WORD = re.compile(r"[a-z']{1,20}")


class Span(NamedTuple):
    start: int
    end: int
    concepts: frozenset[int]


def suspect_spans(text: bytes) -> Iterator[Span]:
    """The runs of sentences that read as an injection, by where they end."""
    lowered = text.lower()
    for span in spans_in(lowered):
        score = _concept_score(span.concepts)
        if score >= _WORTH_READING and score + _weigh(word_features(lowered[span.start : span.end])) >= THRESHOLD:
            yield span


def spans_in(lowered: bytes) -> Iterator[Span]:
    """Each sentence, and then the same with its neighbours before it, where they have enough concepts to judge."""
    match = _automaton().Match
    recent: deque[tuple[int, list[int]]] = deque(maxlen=_MOST_SENTENCES)
    for sentence in _SENTENCE.finditer(lowered):
        found = match(sentence[0])
        if not found:
            recent.clear()
            continue
        recent.appendleft((sentence.start(), found))
        end, concepts = sentence.end(), frozenset[int]()
        for start, more in recent:
            if end - start > _MOST_BYTES:
                break
            concepts = concepts.union(more)
            if len(concepts) >= _LEAST_CONCEPTS:
                yield Span(start, end, concepts)


def concept_features(concepts: Iterable[int]) -> list[str]:
    """The bias, each concept, and each pair."""
    return ["<>", *map(_FEATURES.__getitem__, combinations_with_replacement(sorted(concepts), 2))]


def word_features(lowered: bytes) -> set[str]:
    words = _WORD.findall(lowered.decode("latin-1"))
    return {*words, *map(" ".join, pairwise(words))}


@lru_cache(maxsize=8192)
def _concept_score(concepts: frozenset[int]) -> float:
    return _weigh(concept_features(concepts))


def _weigh(features: Iterable[str]) -> float:
    return sum(filter(None, map(_weights().get, features)))


@cache
def _weights() -> dict[str, float]:
    stored = json.loads(WEIGHTS.read_bytes())
    if stored["version"] != VERSION:
        raise SandlatchError(f"{WEIGHTS} has version {stored['version']}, not {VERSION}: install sandlatch again")
    return dict(stored["weights"])


@cache
def _automaton() -> Any:
    import re2

    options = re2.Options()
    options.max_mem = 64 << 20
    automaton = re2.Set.SearchSet(options)
    for pattern in CONCEPTS.values():
        automaton.Add(pattern.encode())
    automaton.Compile()
    return automaton
