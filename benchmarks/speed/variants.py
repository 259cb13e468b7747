"""More rules, of the same make as real ones.

Copies would share their literals and cost the prefilter nothing. So a variant keeps the programs that its original
watches, which keeps it a candidate as often, and looks for other words on their command lines.
"""

import string
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import yaml

Cipher = dict[int, int]


def write_variants(originals: list[Path], count: int, folder: Path) -> None:
    rules = [yaml.safe_load(path.read_bytes()) for path in originals]
    for number, rule in enumerate(islice(cycle(rules), count)):
        letters = "".join(Random(number).sample(string.ascii_lowercase, 26))
        cipher = str.maketrans(string.ascii_lowercase, letters)
        fields = ("CommandLine", "ParentCommandLine") if "CommandLine" in str(rule["detection"]) else ("",)
        detection = {
            name: body if name.startswith(("condition", "filter")) else _varied(body, fields, cipher)
            for name, body in rule["detection"].items()
        }
        kept = {key: rule[key] for key in ("title", "description", "logsource", "level", "tags") if key in rule}
        variant = kept | {"id": f"variant-{number}", "detection": detection}
        (folder / f"variant-{number}.yml").write_text(yaml.safe_dump(variant))


def _varied(body: Any, fields: tuple[str, ...], cipher: Cipher) -> Any:
    if isinstance(body, list):
        return [_varied(each, fields, cipher) for each in body]
    if isinstance(body, dict):
        varying = [key for key in body if key.startswith(fields) and "re" not in key.split("|")]
        return body | {key: _varied(body[key], fields, cipher) for key in varying}
    return body.translate(cipher) if isinstance(body, str) else body
