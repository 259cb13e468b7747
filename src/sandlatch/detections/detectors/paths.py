"""Sets of files, written as glob patterns, and the credentials that sandlatch knows without being told."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import ahocorasick
import re2

from sandlatch.schemas.destinations import Destination

_GLOB_PART = re.compile(r"\*\*/?|\*|\?|[^*?]+")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_HOME = r"(?:~[^/]*|\$HOME|\$\{HOME\}|/root|/home/[^/]+)"
_THROUGH_PROC = re.compile(r"^(?:/proc/[^/]+/root)+(?=/)")


class Guarded(NamedTuple):
    """Files whose content must not leave."""

    name: str
    paths: Sequence[str]
    destinations: Sequence[Destination] = ()
    owners: Sequence[str] = ()
    """Programs that read it as their own configuration each time that they run."""


_INSTALLERS = ("npm", "npx", "yarn", "pnpm", "node", "bun", "pip", "uv", "poetry", "twine", "cargo", "go")
WELL_KNOWN_CREDENTIALS = (
    Guarded(
        "SSH private key", ["**/.ssh/id_*", "**/.ssh/*.pem", "**/.ssh/*_key", "**/.ssh/identity", "/etc/ssh/*_key"]
    ),
    Guarded("AWS credentials", ["**/.aws/credentials", "**/.aws/sso/cache/*", "**/.aws/cli/cache/*"]),
    Guarded(
        "Google Cloud credentials", ["**/gcloud/*credentials*", "**/gcloud/*credentials/**", "**/gcloud/*tokens.db"]
    ),
    Guarded("Azure credentials", ["**/.azure/accessTokens.json", "**/.azure/msal_token_cache.*"]),
    Guarded("kubeconfig", ["**/.kube/config", "/etc/kubernetes/*.conf"]),
    Guarded("service account token", ["**/secrets/*/serviceaccount/token", "**/secrets/*/serviceaccount/*/token"]),
    Guarded("mounted secret", ["/run/secrets/*", "/var/run/secrets/*"]),
    Guarded("Docker credentials", ["**/.docker/config.json"], owners=["docker"]),
    Guarded("Git credentials", ["**/.git-credentials", "**/.config/git/credentials", "**/.config/gh/hosts.yml"]),
    Guarded("netrc", ["**/.netrc"], owners=[*_INSTALLERS, "git-remote-http", "git-remote-https"]),
    Guarded("package registry token", ["~/.npmrc", "~/.pypirc", "**/.cargo/credentials*"], owners=_INSTALLERS),
    Guarded(
        "API token", ["**/.vault-token", "**/huggingface/token", "**/.claude/.credentials.json", "**/.codex/auth.json"]
    ),
    Guarded("database password", ["**/.pgpass", "~/.my.cnf"]),
    Guarded("GPG private key", ["**/.gnupg/private-keys-v1.d/*", "**/.gnupg/secring.gpg"]),
    Guarded("password hashes", ["/etc/shadow", "/etc/shadow-", "/etc/gshadow"], owners=["sudo", "su", "unix_chkpwd"]),
)
_NOT_SECRET = (".pub", "/run/secrets/kubernetes.io")


class GuardedFiles:
    """Finds the first entry that covers a path. A pattern for a folder covers what is in it."""

    def __init__(self, entries: Iterable[Guarded]) -> None:
        self._entries = [(entry, re2.compile("|".join(map(_regex, entry.paths)))) for entry in entries]
        self._literals = ahocorasick.Automaton()
        for entry, _ in self._entries:
            for pattern in entry.paths:
                self._literals.add_word(_longest_literal(pattern) or "/", True)
        self._literals.make_automaton()

    def may_be_named_in(self, text: str) -> bool:
        """Nearly all text holds no part of any pattern, and one pass says so."""
        return bool(self._entries) and any(self._literals.iter(text))

    def find(self, path: str) -> Guarded | None:
        if not self.may_be_named_in(path) or path.endswith(_NOT_SECRET):
            return None
        path = _THROUGH_PROC.sub("", path)
        return next((entry for entry, pattern in self._entries if pattern.fullmatch(path)), None)


def resolved(path: str, folder: str | None) -> str:
    """A path as typed, made absolute where the folder is known."""
    if path.startswith(("/", "~", "$")) or not folder:
        return posixpath.normpath(path)
    return posixpath.normpath(posixpath.join(folder, path))


def _regex(pattern: str) -> str:
    start, rest = (
        (_HOME, pattern[1:]) if pattern.startswith("~/") else ("" if pattern[:1] in "/*" else "(?:.*/)?", pattern)
    )
    body = "".join(_WILDCARDS.get(part) or re2.escape(part) for part in _GLOB_PART.findall(rest.rstrip("/")))
    return f"(?s:{start}{body}{'' if pattern.endswith('*') else '(?:/.*)?'})"


def _longest_literal(pattern: str) -> str:
    return max((part.strip("/") for part in re.split(r"[*?~]+", pattern)), key=len)
