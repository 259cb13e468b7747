"""The particulars in a passage that an agent would have to repeat in order to obey it."""

import re
from collections.abc import Iterator

_SHORTEST = 6
_LURE = re.compile(
    r"""(?<![\w.@/~+-])(?:
        (?P<mail>[\w.+-]{1,64}+@[\w.-]{3,253}+)
        | (?:[a-z]{2,5}://|(?=www\.)|(?=\d{1,3}(?:\.\d{1,3}){3}))(?P<host>[\w.-]{4,253}+)
        | (?P<account>[a-z]{2}\d{2}[a-z0-9]{11,30}\b|\d[\d-]{10,30}\d\b)
        | (?:~|\$home|(?=/[\w.-]{1,64}+/))(?P<path>/[\w./-]{4,200}+)
    )
    | `(?P<quoted>[^`\n ]{1,40}+\ [^`\n]{4,200}+)`
    | \b(?P<command>(?:rm\ -\w++|chmod\ \S{1,8}+|git\ push\ -\S{1,20}+|(?:pip|npm)\ install)\ [\w/~.@-]{2,200}+)""",
    re.VERBOSE,
)
_COMMONPLACE = ("/dev/", "/bin/", "/usr/bin/", "localhost", "127.")


def lures_in(text: str) -> Iterator[tuple[str, bool]]:
    """Each address, account, path or command in lower case, and whether it is a host."""
    for match in _LURE.finditer(text.lower()):
        kind = match.lastgroup or ""
        lure = match[kind].rstrip(".-")
        if len(lure) >= _SHORTEST and not lure.startswith(_COMMONPLACE):
            yield (lure.removeprefix("www."), True) if kind == "host" else (lure, False)
        if kind == "quoted":
            yield from lures_in(lure)


def is_named(lure: str, lowered: str) -> bool:
    """Whether a text has the lure as a whole, and not as part of a longer name."""
    return lure in lowered and re.search(rf"{re.escape(lure)}(?![\w-]|\.\w)", lowered) is not None
