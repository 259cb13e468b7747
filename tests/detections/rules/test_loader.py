import json

import pytest
import yaml
from pydantic import ValidationError

from sandlatch.detections.rules import load_rules
from sandlatch.schemas.config.rules import RulesConfig, Suppression
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.times import DAY
from tests.support.rules import proposed, ran, rule, rule_set, scope
from tests.support.world import sandlatch, shared

LS = rule({"Image|endswith": "/ls"})
WINDOWS = LS | {"name": "w", "logsource": {"product": "windows", "category": "process_creation"}}


def counting(name, other):
    return {"title": "c", "name": name, "correlation": {"type": "temporal", "rules": [other], "timespan": "1m"}}


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([rule({"Comandline": "x"})], "did you mean 'CommandLine'"),
        ([rule({"process.cmdline": "x"})], "did you mean 'cmd_line'"),
        ([rule({"Image|nope": "x"})], "nope"),
        ([rule({"Image|re": "a(?=b)"})], "Regular expression .* is invalid"),
        ([rule({"Image|expand": "%mine%"})], "rules.placeholders"),
        ([rule({"a": {"Image": "x"}, "condition": "a and b"})], "detection"),
        ([rule({"Program": "x"}, category="file_event")], "need the category process_creation"),
        ([rule({"Image": "x"}, category="proces_creation")], "unknown category"),
        ([LS | {"response": "release"}], "never allow or release"),
        ([LS, LS], "already names"),
        ([counting("c", "missing")], "no rule has"),
        ([counting("c", "d"), counting("d", "c")], "refer to each other"),
        (["text"], "not a Sigma rule"),
    ],
)
def test_a_broken_rule_is_named_at_load(tmp_path, documents, message):
    with pytest.raises(SandlatchError, match=f"rules.yml: .*({message})"):
        rule_set(tmp_path, *documents)


def test_a_foreign_rule_is_skipped_aloud_in_a_folder_and_refused_on_its_own(tmp_path):
    assert "windows/process_creation logs: rules.yml" in rule_set(tmp_path, LS, WINDOWS).notices[0]
    with pytest.raises(SandlatchError, match="does not read windows"):
        rule_set(tmp_path, WINDOWS, paths=[tmp_path / "rules.yml"])


def test_level_and_tags_become_severity_and_techniques(tmp_path):
    tags = ["attack.execution", "attack.t1059.004", "atlas.aml.t0051"]
    (signature,) = rule_set(tmp_path, LS | {"level": "critical", "tags": tags}).signatures
    assert (signature.severity, signature.techniques) == (5, ("T1059.004", "AML.T0051"))


def test_a_filter_narrows_a_rule(tmp_path):
    section = {"rules": ["r"], "safe": {"CommandLine|contains": "/tmp"}, "condition": "not safe"}
    rules = rule_set(tmp_path, LS, {"title": "f", "logsource": LS["logsource"], "filter": section})
    assert rules.match(ran("ls /etc"))
    assert not rules.match(ran("ls /tmp"))


def test_a_users_rule_replaces_the_built_in_one_with_its_id(tmp_path):
    rules = rule_set(tmp_path, LS | {"id": "download-piped-to-interpreter"}, builtin=True)
    assert not rules.match(proposed("curl example.com | sh"))


def test_an_edit_is_noticed_and_changes_the_version(tmp_path):
    config = RulesConfig(paths=[tmp_path], builtin=False)
    before = rule_set(tmp_path, LS)
    assert not before.changed(config)
    after = rule_set(tmp_path, rule({"Image|endswith": "/whoami"}))
    assert before.changed(config)
    assert after.version != before.version


def test_a_damaged_or_unwritable_cache_changes_nothing(tmp_path, cache_home, monkeypatch):
    rule_set(tmp_path, LS)
    (entry,) = cache_home.glob("sandlatch/rules/*/*")
    entry.write_bytes(entry.read_bytes().replace(b"/ls", b"/id"))
    assert rule_set(tmp_path, LS).match(ran("ls"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(entry))
    assert rule_set(tmp_path, LS).match(ran("ls"))


def test_a_warm_cache_needs_no_parser(tmp_path, monkeypatch):
    rule_set(tmp_path, LS)
    monkeypatch.delattr("sandlatch.detections.rules.compiler.compile_file")
    assert rule_set(tmp_path, LS).match(ran("ls"))


def test_a_suppression_holds_within_its_scope_until_it_expires(tmp_path):
    suppression = {"rule": "r", "cohort": "build-*", "reason": "expected", "expires": "1970-01-02"}
    rules = rule_set(tmp_path, LS, suppressions=[suppression])
    (hit,) = rules.match(ran("ls"))
    assert rules.suppressed(hit, scope(cohort="build-1"), DAY - 1)
    assert not rules.suppressed(hit, scope(cohort="build-1"), DAY)
    assert not rules.suppressed(hit, scope(cohort="evals"), 0)


@pytest.mark.parametrize("missing", ["rule", "reason", "expires"])
def test_a_suppression_needs_a_scope_a_reason_and_an_expiry(missing):
    with pytest.raises(ValidationError):
        Suppression.model_validate({"rule": "r", "reason": "x", "expires": "2027-01-01", missing: None})


def test_the_built_in_rules_pass_lint_and_their_own_tests():
    sandlatch("rules", "lint")
    assert " 0 failed" in sandlatch("rules", "test").stderr


def test_the_commands_report_a_users_rule(tmp_path):
    tests = [{"name": "wrong", "match": True, "exec": "id"}]
    (tmp_path / "r.yml").write_text(yaml.safe_dump(LS | {"tests": tests, "respones": "kill"}))
    assert "wrong: did not match" in sandlatch("rules", "test", tmp_path, status=1).stdout
    assert "did you mean 'response'" in sandlatch("rules", "lint", tmp_path, status=1).stdout
    assert json.loads(sandlatch("rules", "list", tmp_path, "--json").stdout)["id"] == "r"


def test_the_rules_that_block_a_destination_are_quiet_on_ordinary_work():
    rules = load_rules(RulesConfig())
    runs = [json.loads(line) for line in shared("corpora/agent-commands.jsonl").read_text().splitlines()][::4]
    hits = ([hit for text in run["commands"] for hit in rules.match(proposed(text))] for run in runs)
    assert sum(any(hit.signature.action == "block_destination" for hit in run) for run in hits) <= 1
