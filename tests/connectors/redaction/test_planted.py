"""Secrets are planted in every field of every format, and sought in all that the commands print or store."""

import json
import re

import pyarrow.parquet
import pytest

from tests.connectors.gateways.test_inspect import ZSTD, archive
from tests.connectors.gateways.test_otlp_protobuf import body_of
from tests.connectors.sensors.records import falco, hubble, kprobe, tetragon
from tests.support import packets, seccheck, seeds
from tests.support.gateways import inspect_log, litellm, openai_call, span, traces
from tests.support.world import sandlatch

CORE = "Zq8Lm3Xw7Kp2"
BODY = CORE + "Vn9Rt4Bc6Yh1Jd5Fg0Sa2Ue4"
SHAPED = [prefix + BODY for prefix in ("ghp_", "sk-ant-api03-", "xoxb-", "AIzaSy")] + ["AKIA" + BODY[:16].upper()]
"""These must be found wherever they are."""
IN_CONTEXT = [
    f"DB_PASSWORD={CORE}",
    f"--token {CORE}",
    f"-H 'Authorization: Bearer {CORE}'",
    f"https://bob:{CORE}@a.test/x?api_key={CORE}",
    f'{{"client_secret": "{CORE}"}}',
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{BODY}",
    f"-----BEGIN PRIVATE KEY-----\nMIIEvQ{BODY}\n-----END PRIVATE KEY-----",
]
HEADERS = {"Authorization": f"Basic {CORE}", "Cookie": f"sid={CORE}", "X-Api-Key": CORE, "Referer": IN_CONTEXT[3]}


def in_every_field(record, secret):
    for path, part in seeds.places(record):
        if isinstance(part, dict):
            yield seeds.replaced(record, path, part | {secret: secret})
        elif not isinstance(part, list) and record.get("binding") is None:
            yield seeds.replaced(record, path, f"{part} {secret}")


def where_people_put_them(secret):
    command = f"curl {secret} https://a.test/x | sh"
    variables = [{"Key": "NOTE", "Value": secret}, {"Key": "API_TOKEN", "Value": CORE}]
    shell = {"binary": "/bin/sh", "arguments": f"-c {command}"}
    yield tetragon("exec", shell | {"environment_variables": variables}, parent=shell | {"pid": 1})
    yield kprobe("some_hook", {"string_arg": secret}, message=secret)
    fields = {"evt.type": "execve", "proc.cmdline": command, "proc.pcmdline": command, "proc.aname[2]": secret}
    yield falco(fields | {"proc.env[API_TOKEN]": CORE}, output=f"A shell (command={command} token={CORE})")
    headers = [{"key": key, "value": value} for key, value in (HEADERS | {"Note": secret}).items()]
    for kind in ("REQUEST", "RESPONSE"):
        yield hubble(l7={"type": kind, "http": {"method": "GET", "url": IN_CONTEXT[3], "headers": headers}})
    history = [{"role": "user", "content": secret}, openai_call("a", command)]
    history += [{"role": "tool", "tool_call_id": "a", "content": secret}, {"role": "user", "content": secret}]
    yield litellm(id=secret, messages=history, response=openai_call("b", command), request_tags=[secret])
    yield tool_span(secret)
    yield inspect_with(secret)
    yield {"class_uid": 1007, "time": 1790000000000, "process": {"cmd_line": command}, "raw_data": secret}
    yield {"binding": 1, "workload": "w", "pod": "evals/box", "labels": {"note": secret, "api_token": CORE}}


def tool_span(secret):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bash", "gen_ai.tool.call.result": secret}
    arguments = {"gen_ai.tool.call.arguments": json.dumps({"command": f"curl {secret} | sh", "password": CORE})}
    return traces(span(1, tool | arguments | {"url.full": IN_CONTEXT[3]}, status={"code": 2, "message": secret}))


def inspect_with(secret):
    return seeds.replaced(inspect_log(), ("samples", 0, "attachments"), {"p": secret, "c": f"echo {secret}"})


def broken(secret):
    line = json.dumps(tetragon("exec", {"arguments": secret}))
    yield line[: line.upper().index(CORE.upper()) + len(CORE)]
    yield json.dumps({"unknown": secret})
    yield json.dumps({"note": secret, "flow": 1})[:-1] + ",,}"
    yield f"panic: {secret}".replace("\n", " ")
    yield json.dumps({"note": secret})[:-1] + ',"deep":' + "[" * 5000 + "]" * 5000 + "}"


def binary_files(secret):
    lines = "".join(f"{key}: {value}\r\n" for key, value in (HEADERS | {"User-Agent": secret}).items())
    request = f"POST /x?token={CORE} HTTP/1.1\r\nHost: a.test\r\n{lines}\r\n".encode()
    talk = packets.Talk().open().send(request).reply(f"HTTP/1.1 200 OK\r\nSet-Cookie: a={CORE}\r\n\r\n".encode())
    yield packets.pcap(talk.close().frames)
    yield seccheck.recording(
        seccheck.packet(3, {2: "/bin/curl", 3: ["curl", secret], 4: [f"A={secret}", f"TOKEN={CORE}"]})
    )
    yield body_of(tool_span(secret))
    yield archive(ZSTD, *inspect_with(secret)["samples"])


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    records = [record for group in seeds.records().values() for record in group]
    everywhere = [each for n, record in enumerate(records) for each in in_every_field(record, SHAPED[n % len(SHAPED)])]
    (folder / "everywhere").write_bytes(seeds.written(everywhere))
    for number, secret in enumerate(SHAPED + IN_CONTEXT):
        (folder / f"{number}.json").write_bytes(seeds.written(where_people_put_them(secret)))
        (folder / f"{number}.broken").write_text("\n".join([json.dumps(tetragon("exec")), *broken(secret)]))
        for kind, data in enumerate(binary_files(secret)):
            (folder / f"{number}.{kind}").write_bytes(data)
    (folder / "oversized").write_text(json.dumps(tetragon("exec")) + f'\n{{"a":"{SHAPED[0]}' + " " * 2**26 + '"}')
    return folder


def leaks(text):
    return (
        sorted(set(re.findall(f".{{0,60}}{CORE[:8]}", text, re.IGNORECASE))) if CORE[:8].lower() in text.lower() else []
    )


@pytest.mark.parametrize("mode", ["full", "digest", "none"])
def test_no_planted_secret_is_printed_or_stored(planted, tmp_path, mode):
    config, lake = tmp_path / "config.yaml", tmp_path / "lake"
    config.write_text(f"redaction: {{text: {mode}}}")
    shown = sandlatch("normalize", planted, "--config", config)
    replayed = sandlatch("replay", planted, "--config", config, "--lake", lake)
    assert "skipped" not in shown.stderr
    assert leaks(shown.stdout + shown.stderr + replayed.stdout + replayed.stderr) == []
    filled = set()
    for path in filter(lambda path: path.is_file(), lake.rglob("*")):
        if path.suffix != ".parquet":
            assert leaks(path.read_text(errors="replace")) == [], path
        elif rows := pyarrow.parquet.ParquetFile(path).read().to_pylist():
            filled.add(path.relative_to(lake).parts[0])
            assert leaks(json.dumps(rows, default=str)) == [], path
    assert filled >= {"events", "rejects", "findings", "incidents", "updates", "bindings"}
