"""What is found in JSON and a strict parser refuses: comments, trailing commas, and halves of surrogate pairs."""

import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
COMMENT = r"(?:#|//)[^\r\n]*+|/\*(?:[^*\n]++|\*(?!/))*+\*/"
STRINGS_AND_COMMENTS = re.compile(rf"{STRING}|(?P<extra>{COMMENT})|/\*[^\n]*+")

_STRINGS_AND_LAST_COMMAS = re.compile(STRING + r"|(?P<extra>,)(?=\s*+[}\]])")
_SURROGATES = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})")


def without_lone_surrogates(text: str) -> str:
    """Replace each such escape with U+FFFD's. They come from text that was cut inside an emoji, or was not UTF-8."""
    return _SURROGATES.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)


def strict_json(text: str) -> str:
    """Replace comments and trailing commas with spaces, so that the positions in messages stay right."""
    return _STRINGS_AND_LAST_COMMAS.sub(_blanked, STRINGS_AND_COMMENTS.sub(_blanked, text))


def _blanked(token: re.Match[str]) -> str:
    return " " * len(token[0]) if token["extra"] else token[0]
