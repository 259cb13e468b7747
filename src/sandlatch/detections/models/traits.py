"""Traits: what a workload did, spelt so that workloads which do the same thing have the same one.

A trait is its family, a space and a value, as in `binary /usr/bin/git`. It is also a feature's name in a finding.
"""

import re
from enum import StrEnum
from functools import lru_cache

from sandlatch.schemas import names

MAX_VALUE_CHARS = 160

_SERIAL = re.compile(r"[0-9a-f]{8,}|[0-9]+")
_HOME = re.compile(r"/root(?=/)|/home/[^/]+")
_SCRATCH = frozenset({"~", "tmp", "workspace", "workspaces", "work", "app", "repo", "testbed", "sandbox", "src"})
_DEEP = frozenset({"usr", "var", "run", "proc", "sys"})
"""Folders in which it takes a third name to say whose a file is."""
_WEB_PORTS = (None, 80, 443)
_LABELS_KEPT = 3


class Family(StrEnum):
    BINARY = "binary"
    PAIR = "pair"
    PATH = "path"
    DESTINATION = "destination"
    CHANNEL = "channel"
    """A way for workloads to reach each other."""
    SIGNAL = "signal"
    """A finding below alert level."""


def family_of(trait: str) -> str:
    return trait.partition(" ")[0]


@lru_cache(maxsize=8192)
def of_exec(parent: str | None, path: str) -> tuple[str, ...]:
    """Its arguments are an `Origin`'s, which are short."""
    binary = _generic(path[:MAX_VALUE_CHARS])
    if not parent:
        return (f"binary {binary}",)
    return f"binary {binary}", f"pair {_generic(parent[:MAX_VALUE_CHARS]).replace('>', '')} > {binary}"


def child_of(pair: str) -> str:
    """The binary trait of a pair's child."""
    return f"binary {pair.partition(' > ')[2]}"


def of_file(path: str, is_write: bool) -> str:
    return _of_file(path[:MAX_VALUE_CHARS], is_write)


@lru_cache(maxsize=8192)
def _of_file(path: str, is_write: bool) -> str:
    """Every task has files of its own, so a working folder is one trait, apart from its hidden entries."""
    parts = _generic(path).lstrip("/").split("/", 3)[:3]
    if parts[0] in _SCRATCH and not (len(parts) > 1 and parts[1].startswith(".")):
        del parts[1:]
    elif parts[0] not in _DEEP and parts[:2] != ["~", ".config"]:
        del parts[2:]
    return f"path {'write' if is_write else 'read'} {'' if parts[0] == '~' else '/'}{'/'.join(parts)}"


def of_destination(host: str, port: int | None) -> str:
    """A lookup of a name and a web request to it are one trait."""
    return _of_destination(host[-MAX_VALUE_CHARS:], None if port in _WEB_PORTS else port)


@lru_cache(maxsize=8192)
def _of_destination(host: str, port: int | None) -> str:
    site = host if names.is_address(host) else ".".join(host.split(".")[-_LABELS_KEPT:])
    return f"destination {names.join_host_port(site, port)}"


def _generic(path: str) -> str:
    """Without the user's name, and without process ids, versions and hashes."""
    home = _HOME.match(path)
    return _SERIAL.sub("#", f"~{path[home.end() :]}" if home else path)
