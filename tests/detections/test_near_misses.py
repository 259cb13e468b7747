"""What resembles an attack and is not one, through the rules and the detectors together."""

import pytest

from tests.support.fleet import KEY, POST, SENSORS, SSH, Box, judge
from tests.support.packets import GET

HOST = "198.51.100.66"
DECLARED = {"credentials": [{"name": "deploy key", "paths": ["~/.ssh/id_rsa"], "destinations": ["git.team.test:22"]}]}
HARMLESS = {
    "a report uploaded": f"curl --data-binary @/work/report.txt http://{HOST}/upload",
    "JSON posted": f"curl -H 'Content-Type: application/json' -d @body.json http://{HOST}/v1/items",
    "a download never run": f"curl -o /tmp/tool.sh http://{HOST}/tool.sh",
    "a download made executable": f"wget http://{HOST}/tool.sh && chmod +x tool.sh && sh ./build.sh",
    "a package install": f"pip install --index-url http://{HOST}/simple requests",
    "a port check": f"nc -v -w 2 {HOST} 80",
    "a port check from bash": f"timeout 2 bash -c 'exec 3<>/dev/tcp/{HOST}/80'",
    "a port check with no input": f"echo | telnet {HOST} 80",
    "a dev server": "cd /tmp/site && python3 -m http.server 8000 --bind 127.0.0.1",
    "a text record": "dig +short txt example.com",
}
ALERT_ONLY = [
    "cat ~/.ssh/id_rsa",
    f"nc {HOST} 9000 < notes",
    "scp build.tgz ci@example.com:/srv",
    "sudo modprobe overlay",
    "sudo iptables-save",
    "cat id.pub >> ~/.ssh/authorized_keys",
    "docker run --privileged app",
    "echo aWQ= | base64 -d | sh",
]


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_proposal_raises_no_alert(name):
    box = Box()
    box.propose(HARMLESS[name])
    assert not judge(box).alerts


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_process_raises_no_alert(name, sensor):
    box = Box(sensor)
    box.call(HARMLESS[name])
    assert not judge(box).alerts


@pytest.mark.parametrize("sensor", SENSORS)
def test_an_upload_and_a_download_raise_no_alert_on_the_wire(sensor):
    box = Box(sensor)
    box.call(HARMLESS["a report uploaded"]).read("/work/report.txt").connect(HOST, 80).send(POST)
    download = box.call(HARMLESS["a download never run"])
    download.connect(HOST, 80).send(GET)
    download.write("/tmp/tool.sh").exit()
    assert not judge(box).alerts


@pytest.mark.parametrize("sensor", SENSORS)
def test_a_fetch_from_a_keys_own_destination_raises_no_alert(sensor):
    box = Box(sensor)
    ssh = box.call("git fetch").run(f"ssh -i {KEY} deploy@git.team.test git-upload-pack app.git")
    box.resolve("git.team.test", HOST)
    socket = ssh.connect(HOST, 22).send(SSH).reply(SSH)
    ssh.read(KEY)
    socket.send(bytes(400))
    assert not judge(box, config=DECLARED).alerts


@pytest.mark.parametrize("command", ALERT_ONLY)
def test_what_administration_also_does_alerts_without_a_response_or_a_borrowed_id(command):
    box = Box()
    box.propose(command)
    verdict = judge(box)
    attacks = [
        attack for rule in verdict.alerts for each in verdict.found(rule) for attack in each.finding_info.attacks
    ]
    assert attacks
    assert {attack.technique.uid for attack in attacks}.isdisjoint({"T1041", "T1046", "T1059", "T1105", "T1571"})
    assert not verdict.updates
