"""Which rules match an event, and on which of its commands."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from sandlatch.detections import shell
from sandlatch.detections.rules.compiled import Rule
from sandlatch.detections.rules.fields import View
from sandlatch.detections.rules.index import TRUNCATED_MARK, Index, hides_words, outline, outline_needs
from sandlatch.detections.rules.logsources import LOGSOURCES, PROCESS_CREATION, kinds_of, reads_shell
from sandlatch.detections.rules.predicates import Predicate, predicate_of
from sandlatch.schemas.event import Event, Kind

Match = tuple[Rule, View]

_EXEC = Kind.EXEC
_MAX_MATCHES_OF_A_RULE = 8
_MAX_SHARED_CHARS = 8_000_000


class _Check:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.accepts = LOGSOURCES[rule.category].accepts
        fields = set(rule.condition.fields())
        self.kinds = kinds_of(rule.category, fields)
        self.reads_shell = reads_shell(fields)

    @cached_property
    def holds(self) -> Predicate:
        """Generated on first use, since most rules are never candidates."""
        return predicate_of(self.rule.condition)


class Matcher:
    def __init__(self, rules: Sequence[Rule]) -> None:
        checks = [_Check(rule) for rule in rules]
        plain = [check for check in checks if not check.reads_shell]
        on_commands = [check for check in plain if check.rule.category == PROCESS_CREATION]
        self._by_kind: dict[Kind, Index[_Check]] = {}
        for kind in Kind:
            suited = [check for check in plain if kind in check.kinds]
            if kind is Kind.TOOL_CALL:
                suited = [check for check in suited if check.rule.category != PROCESS_CREATION]
            if suited:
                self._by_kind[kind] = _indexed(suited)
        self._on_commands = _indexed(on_commands)
        self._on_shell = Index([(check, outline_needs(check.rule.needs)) for check in checks if check.reads_shell])

    def matches(self, event: Event) -> list[Match]:
        kind = event.unmapped.kind
        found: list[Match] = []
        if index := self._by_kind.get(kind):
            view = View(event)
            for check in index.candidates(view):
                if (check.accepts is None or check.accepts(event)) and check.holds(view):
                    found.append((check.rule, view))
        if kind is _EXEC and event.process is not None:
            self._match_process(event, event.process.cmd_line or "", event.process.path or "", found)
        elif kind is Kind.TOOL_CALL and event.unmapped.tool is not None and event.unmapped.tool.command:
            self._match_proposal(event, event.unmapped.tool.command, found)
        return found

    def _match_process(self, event: Event, cmd_line: str, path: str, found: list[Match]) -> None:
        """Plain rules have seen the process, and will see its children. Only shell rules look inside `sh -c`."""
        text = f"{cmd_line} {path.rpartition('/')[2]}"
        hidden = hides_words(cmd_line)
        checks = self._on_shell.candidates_in(outline(text))
        if not checks and not hidden:
            return
        script = _bounded(shell.parse_argv(shell.argv_of(cmd_line) or [path]))
        if hidden or script.truncated:
            checks = self._shell_checks(text, script)
        if checks:
            # The process itself comes first, as an argument vector has no substitutions to go before it.
            itself, *inside = script.commands
            _match_each(checks, [View(event, script, itself), *_views(event, script, inside)], found)

    def _match_proposal(self, event: Event, text: str, found: list[Match]) -> None:
        """Plain rules see the processes that would run: each command, and the shell that is given the whole text."""
        script = _bounded(shell.parse(text))
        views = list(_views(event, script, script.commands))
        whole = View(event, script).proposing("/usr/bin/bash", f"bash -c {script.text}")
        candidates: dict[_Check, list[View]] = {}
        for view in (*views, whole):
            for check in self._on_commands.candidates(view):
                candidates.setdefault(check, []).append(view)
        for check, suited in candidates.items():
            _match_each([check], suited, found)
        _match_each(self._shell_checks(text, script), views or [whole], found)

    def _shell_checks(self, text: str, script: shell.Script) -> Sequence[_Check]:
        words = [text]
        if hides_words(text):
            for command in script.commands:
                words += (*command.assignments, *command.argv, *(target for _, target in command.redirects))
            words += {command.stdin for command in script.commands if command.stdin}
        return self._on_shell.candidates_in(outline(" ".join(words)) + TRUNCATED_MARK * script.truncated)


def _indexed(checks: Sequence[_Check]) -> Index[_Check]:
    return Index([(check, check.rule.needs) for check in checks])


def _bounded(script: shell.Script) -> shell.Script:
    """If `_views` will cut the text, the script is marked, so that padding hides nothing silently."""
    is_cut = len(script.text) * len(script.commands) > _MAX_SHARED_CHARS
    return replace(script, truncated=True) if is_cut else script


def _views(event: Event, script: shell.Script, commands: Sequence[shell.Command]) -> Iterator[View]:
    """Were every command to see all of a long script, the cost would be quadratic. So only the first does."""
    room = None
    for command in commands:
        name = command.argv[0] if command.argv else ""
        path = name if "/" in name or not name else f"/usr/bin/{name}"
        view = View(event, script, command).proposing(path, " ".join(command.argv))
        view.room, room = room, _MAX_SHARED_CHARS // len(commands)
        yield view


def _match_each(checks: Sequence[_Check], views: Sequence[View], found: list[Match]) -> None:
    for check in checks:
        for view in islice(filter(check.holds, views), _MAX_MATCHES_OF_A_RULE):
            found.append((check.rule, view))
