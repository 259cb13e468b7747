"""Validates records against OCSF 1.8.0: its JSON Schema, and the three things that the schema cannot see."""

import json
from functools import cache

import msgspec
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

SCHEMA = get_ocsf_schema(version="1.8.0")
CLASSES = {definition["uid"]: name for name, definition in SCHEMA["classes"].items()}
CAPTIONS = {"activity_id": "activity_name", "class_uid": "class_name", "category_uid": "category_name"}


@cache
def _validator(class_uid, profiles):
    return Draft202012Validator(OcsfJsonSchemaEmbedded(SCHEMA).get_class_schema(CLASSES[class_uid], list(profiles)))


def as_dict(record):
    return record if isinstance(record, dict) else json.loads(msgspec.json.encode(record))


def assert_valid(record):
    """Takes a struct or a dict, and returns the dict."""
    record = as_dict(record)
    validator = _validator(record["class_uid"], tuple(record["metadata"].get("profiles", ())))
    errors = [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(record)]
    assert not errors, (errors, record)
    assert record["type_uid"] == record["class_uid"] * 100 + record["activity_id"]
    assert record["time"] > 10**11, "time is in milliseconds"
    for name, attribute in SCHEMA["classes"][CLASSES[record["class_uid"]]]["attributes"].items():
        caption = CAPTIONS.get(name, attribute.get("sibling"))
        if "enum" in attribute and name in record and caption in record and record[name] != 99:
            assert record[caption] == attribute["enum"][str(record[name])]["caption"]
    return record


def tags(record):
    return {tag["name"]: tag["value"] for tag in as_dict(record)["metadata"].get("tags", ())}
