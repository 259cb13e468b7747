import signal
import subprocess
import sys
import sysconfig

import pytest

from sandlatch.kafka import jars
from sandlatch.kafka.processes import Child, free_ports, is_listening, java
from sandlatch.pipelines.flink import install
from sandlatch.schemas.errors import SandlatchError
from tests.support.kafka import eventually

SERVER = "import socket, sys, time; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); time.sleep(200)"
PARENT = """
import pathlib, sys, time
from sandlatch.kafka.processes import Child
child = Child("server", [sys.executable, "-c", *sys.argv[2:]], pathlib.Path(sys.argv[1]))
time.sleep(200)
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_server_does_not_outlive_its_parent(tmp_path, ending):
    [port] = free_ports(1)
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path / "log", SERVER, str(port)]) as parent:
        try:
            eventually(lambda: is_listening(port))
        finally:
            parent.send_signal(ending)
    assert eventually(lambda: not is_listening(port))


def test_a_server_that_does_not_start_says_why(tmp_path):
    child = Child("the server", [sys.executable, "-c", "exit('no such disk')"], tmp_path / "log")
    with pytest.raises(SandlatchError, match="the server did not start; its log ends:\nno such disk"):
        child.wait_until(lambda: False)
    child.kill()


def test_only_the_first_fetch_is_announced(tmp_path, monkeypatch):
    (tmp_path / "mvn").write_text("#!/bin/sh\n/bin/mkdir jars\n")
    (tmp_path / "mvn").chmod(0o755)
    for variable in ("PATH", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    said = []
    for _ in range(2):
        jars.resolve(["a:b:1"], transitive=False, announce=said.append)
    assert said == ["fetching b:1 with Maven; this happens once"]


MISSING = {
    "default-jre": java.__wrapped__,
    "apt install maven": lambda: jars.resolve(["a:b:1"], transitive=False),
    r"pip install .*\[flink\]": install.flink_home,
    "shared library": install.python_library_folder,
}


@pytest.mark.parametrize(("advice", "need"), MISSING.items(), ids=MISSING)
def test_what_is_missing_is_named_with_how_to_install_it(tmp_path, monkeypatch, advice, need):
    for variable in ("PATH", "JAVA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setitem(sys.modules, "pyflink", None)
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    with pytest.raises(SandlatchError, match=advice):
        need()


def test_a_port_is_not_given_out_again_before_it_can_be_used():
    assert len({port for _ in range(500) for port in free_ports(2)}) == 1000
