"""Local servers as child processes that cannot outlive their parent."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from sandlatch.schemas.errors import SandlatchError

LOOPBACK = "127.0.0.1"
QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true")
"""These JVMs live for minutes and leave the hard work to Python, so the optimising compiler would never pay."""

_OLDEST_JAVA = 17
_START_TIMEOUT_S = 180
_STOP_TIMEOUT_S = 30
# The parent holds the only writing end of standard input. However it ends, even by SIGKILL, the read returns and
# takes the process group down. The server itself replaces the shell, and so keeps the pid that the parent knows.
_DIE_WITH_PARENT = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'

_given_ports: deque[int] = deque(maxlen=1024)


class Child:
    """One process, its descendants and its log."""

    def __init__(self, name: str, command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None):
        self.name, self.log = name, log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _DIE_WITH_PARENT, name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not is_ready():
            if not self.is_running or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.1)

    def finish(self) -> None:
        """Wait for a process that ends by itself."""
        try:
            if self._process.wait() != 0:
                raise self._failure("failed")
        finally:
            self.kill()

    def stop(self) -> None:
        """Send SIGTERM, and kill the process if it does not end in time."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_TIMEOUT_S)
        self.kill()

    def kill(self) -> None:
        pipe = self._process.stdin
        if pipe is not None and not pipe.closed:  # the pipe's reader keeps the group's id from being reused
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            pipe.close()
        self._process.wait()

    def _failure(self, what: str) -> SandlatchError:
        lines = self.log.read_text(errors="replace").splitlines()
        messages = [line[:400] for line in lines if line.strip() and not line[0].isspace()]  # not the stack frames
        return SandlatchError("\n".join([f"{self.name} {what}; its log ends:", *messages[-6:]]))


@cache
def java() -> str:
    home = os.environ.get("JAVA_HOME")
    program = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    advice = f"Kafka and Flink need Java {_OLDEST_JAVA} or later; install it, such as with `apt install default-jre`"
    if not program:
        raise SandlatchError(f"Java is not installed. {advice}")
    banner = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) < _OLDEST_JAVA:
        raise SandlatchError(f"{program} is too old. {advice}")
    return program


def class_path(jars: Iterable[Path]) -> list[str]:
    return ["-cp", os.pathsep.join(map(str, jars))]


def free_ports(count: int) -> list[int]:
    """Ports on loopback. None is from a recent call, whose caller may have yet to listen on it."""
    ports: list[int] = []
    while len(ports) < count:
        with socket.create_server((LOOPBACK, 0)) as probe:
            if (port := probe.getsockname()[1]) not in _given_ports:
                _given_ports.append(port)
                ports.append(port)
    return ports


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
