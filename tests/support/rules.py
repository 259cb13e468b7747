"""Small rule sets and events, without the fields that do not matter."""

import yaml

from sandlatch.detections.rules import load_rules
from sandlatch.detections.rules.documents import Example
from sandlatch.detections.rules.examples import event_of
from sandlatch.schemas.config.rules import RulesConfig
from sandlatch.schemas.scope import Attribution, Scope
from sandlatch.schemas.times import SECOND


def rule(selection, name="r", category="process_creation", **more):
    detection = selection if "condition" in selection else {"selection": selection, "condition": "selection"}
    logsource = {"product": "linux", "category": category}
    return {"title": name, "name": name, "logsource": logsource, "detection": detection, **more}


def rule_set(folder, *documents, **config):
    (folder / "rules.yml").write_text(yaml.safe_dump_all(documents))
    return load_rules(RulesConfig(**{"paths": [folder], "builtin": False, **config}))


def ran(cmd_line, second=0, **attributes):
    return event_of(Example(exec=cmd_line, event=attributes), "process_creation", second * SECOND, f"at-{second}")


def proposed(text):
    return event_of(Example(command=text), "process_creation")


def happened(category, attributes):
    return event_of(Example(event=attributes), category)


def scope(workload="w", **ids):
    return Scope(workload, Attribution.BOUND, workload, **ids)
