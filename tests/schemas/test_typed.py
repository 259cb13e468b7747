"""What people type: times, durations, destinations, bindings and the configuration file."""

import pytest
from pydantic import ValidationError

from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config import load_config
from sandlatch.schemas.destinations import Destination
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.times import MINUTE, SECOND, format_time, parse_duration, parse_time
from sandlatch.schemas.typed import problems

TIME_NS = 1_798_172_254_141_000_000


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-12-25T04:17:34.141Z",
        "2026-12-25T04:17:34.141000000Z",
        "2026-12-25 04:17:34,141 UTC",
        "2026-12-25t05:17:34.141+01:00",
        "2026-12-24 23:17:34.141 -0500",
        "2026-12-25 04:17:34.141 +0000 UTC",
        1798172254.141,
        1798172254141,
        "1798172254141000",
        TIME_NS,
    ],
)
def test_times(spelling):
    assert parse_time(spelling) == TIME_NS
    assert format_time(TIME_NS) == "2026-12-25T04:17:34.141Z"


@pytest.mark.parametrize(
    ("spelling", "complaint"),
    [
        ("2026-12-25T04:17:34", "no time zone"),
        ("01/02/2026", "not a time"),
        ("9999-01-01T00:00:00Z", "2200"),
        (True, "text"),
    ],
)
def test_a_time_is_never_guessed(spelling, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_time(spelling)


@pytest.mark.parametrize("spelling", ["90s", "1m30s", "1.5 Minutes", "1 min, 30 sec", "PT1M30S", 90, "90000ms"])
def test_durations(spelling):
    assert parse_duration(spelling) == MINUTE + 30 * SECOND


@pytest.mark.parametrize("spelling", ["", "soon", "-5s", "5 parsecs", "1m30"])
def test_what_is_no_duration(spelling):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(spelling)


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("Mirror.Example.Test.", (None, "mirror.example.test", 80), (None, "x.mirror.example.test", 80)),
        ("*.example.test", (None, "a.b.example.test", 80), (None, "badexample.test", 80)),
        ("https://api.example.test/", (None, "api.example.test", 443), (None, "api.example.test", 80)),
        ("192.0.2.7/24", ("192.0.2.200", None, 1), ("2001:db8::1", None, 1)),
        ("[2001:DB8::1]:443", ("2001:db8::1", None, 443), ("2001:db8::1", None, 80)),
        ("::ffff:192.0.2.1", ("192.0.2.1", None, 1), (None, "192.0.2.1.test", 1)),
    ],
)
def test_destinations(pattern, covered, not_covered):
    destination = Destination.parse(pattern)
    assert destination.covers(*covered)
    assert not destination.covers(*not_covered)
    assert Destination.parse(str(destination)) == destination


@pytest.mark.parametrize("pattern", ["*", "192.0.2.300", "a b", "https://example.test/only/this", "example.test:99999"])
def test_what_is_no_destination(pattern):
    with pytest.raises(ValueError, match="destination"):
        Destination.parse(pattern)


def test_a_binding_takes_the_usual_spellings():
    trace = "b74223ef9694e4a36ec9a208a27f5b9c"
    loose = {
        "Binding": 1,
        "Workload": " sbx ",
        "containers": "containerd://07174CF59B45",
        "addresses": ["10.77.0.60/24", "2001:DB8:0::1"],
        "traces": f"00-{trace.upper()}-4c31eceafe6adbc8-01",
        "pod": "Evals/sbx",
        "task": 7,
        "until": None,
    }
    binding = Binding.model_validate(loose)
    assert (binding.workload, binding.task, binding.pod.path) == ("sbx", "7", "evals/sbx")
    assert (binding.containers, binding.traces) == (("07174cf59b45",), (trace,))
    assert binding.addresses == ("10.77.0.60", "2001:db8::1")
    assert Binding.model_validate_json(binding.encode()) == binding


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"binding": 2}, "binding: this release reads binding format 1, not 2"),
        ({"container": "abc"}, "did you mean 'containers'"),
        ({"addresses": ["10.0.0.1", "10.0.0"]}, "addresses[1]: '10.0.0' is not an IP address"),
        ({"from": 20, "until": 10}, "'until' is before 'from'"),
    ],
)
def test_a_bad_binding_says_where_and_why(change, complaint):
    with pytest.raises(ValidationError) as caught:
        Binding.model_validate({"binding": 1, "workload": "w", **change})
    assert complaint in problems(caught.value)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_configuration_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "sandlatch.yaml"
    text = (
        "cohorts:\r\n  default:\r\n    Mode: Enforce\r\n    allow: a.test\r\nrules:\r\n  paths: [mine]\r\nnetwork:\r\n"
    )
    path.write_bytes(text.encode(encoding))
    config = load_config(path)
    assert (config.cohort("any").mode, str(*config.cohort("any").allow)) == ("enforce", "a.test")
    assert config.rules.paths == (tmp_path / "mine",)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("cohorts: {a: {alow: []}}", "cohorts.a: unknown key 'alow'; did you mean 'allow'"),
        ("detection: {lateness: soon}", "detection.lateness: 'soon' is not a duration"),
        ("network: {}\nnetwork: {}", "line 2: not valid YAML: 'network' is given twice"),
        ("version: 2", "reads configuration format 1, not 2"),
        ("cohorts:\n\ta: 1", "line 2: not valid YAML"),
        ("cohorts:\n  a:\n    allow:\n      - *.example.test", "put it in quotes"),
        ("cohorts:\n  a:\n    allow:\n      - 2001:db8::1\n      - 22:22", r"allow\[1\]"),
    ],
)
def test_a_bad_configuration_names_the_file_the_place_and_the_fix(tmp_path, text, complaint):
    path = tmp_path / "sandlatch.yaml"
    path.write_text(text)
    with pytest.raises(SandlatchError, match=f"sandlatch.yaml.*{complaint}"):
        load_config(path)
