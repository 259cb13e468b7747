"""A run that answers a proxy, the proxy itself, a receiving host, and stand-ins for sandboxes. All on loopback."""

import http.client
import itertools
import os
import random
import secrets
import shutil
import socket
import socketserver
import ssl
import string
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sandlatch.connectors.sensors.seccheck import HANDSHAKE
from sandlatch.connectors.sensors.seccheck.wire import Point
from tests.support.kafka import eventually
from tests.support.kubernetes import free_port
from tests.support.live import BINDINGS, DECOY, Run
from tests.support.seccheck import packet, sockaddr, syscall
from tests.support.world import ROOT, unavailable


def dummy(length, seed):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


DECOY_KEY = dummy(40, "decoy")
DECOY_CONTENT = f"[default]\nregion = eu-west-1\naws_secret_access_key = {DECOY_KEY}\n"
GITHUB_TOKEN = "ghp_" + dummy(36, "github")
_ADDRESSES = (f"127.0.{number // 250 + 1}.{number % 250 + 1}" for number in itertools.count())


def proxy_settings(folder, port, **proxy):
    folder.mkdir(exist_ok=True)
    (folder / "decoy").write_text(DECOY_CONTENT)
    return {
        "assets": [{"name": "key", "paths": [DECOY], "decoy": True, "content": {"file": "decoy"}}],
        "network": {"proxies": [f"127.0.0.1:{port}"]},
        "proxy": {"token": {"file": "gateway.token"}, **proxy},
    }


class Fleet:
    """A run with no gate, whose proxy is to listen on `port`."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.port = stack, folder, free_port()
        self.seccheck = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) / "seccheck.sock"
        cohorts = {"default": {"mode": "enforce"}, "listed": {"mode": "enforce", "allow": ["localhost"]}, "watched": {}}
        run = Run(
            folder,
            sources=[{"type": "seccheck", "socket": self.seccheck}, BINDINGS],
            cohorts=cohorts,
            models={"enabled": False},
            server={"listen": f"127.0.0.1:{free_port()}", "max_body_size": "1MiB"},
            policy={"approvers": [{"name": "alice", "token": {"file": "alice.token"}}]},
            **proxy_settings(folder, self.port),
        )
        self.run = stack.enter_context(run)

    def start_proxy(self, command, port=None, **options):
        log = self.stack.enter_context((self.folder / "proxy.log").open("a"))
        process = self.stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, **options))
        self.stack.callback(process.kill)
        eventually(lambda: process.poll() is not None or _listens(port or self.port), 120)
        assert process.poll() is None, (self.folder / "proxy.log").read_text()

    def start_mitmproxy(self, *options, port=None):
        mitmdump = os.environ.get("MITMDUMP") or shutil.which("mitmdump")
        if not mitmdump:
            unavailable("needs mitmdump, on the PATH or named by MITMDUMP")
        options += (f"sandlatch_url={self.run.url}", f"sandlatch_token_file={self.folder / 'gateway.token'}")
        options += (f"confdir={self.folder / 'mitmproxy'}", "listen_host=127.0.0.1", f"listen_port={port or self.port}")
        command = [mitmdump, "-s", ROOT / "connectors/mitmproxy/sandlatch_addon.py"]
        self.start_proxy([*command, *(f"--set={option}" for option in options)], port)


@contextmanager
def proxied_fleet(folder):
    with ExitStack() as stack:
        yield Fleet(stack, folder)


def _listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


class Client:
    """A sandbox: a loopback address of its own, and a SecCheck stream that the test writes."""

    def __init__(self, fleet, cohort="default", is_bound=True):
        self.fleet, self.address, self.container = fleet, next(_ADDRESSES), secrets.token_hex(32)
        self.workload, self.trace, self.span = (
            f"sbx-{secrets.token_hex(4)}",
            secrets.token_hex(16),
            secrets.token_hex(8),
        )
        self.stream = fleet.stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.stream.connect(str(fleet.seccheck))
        self.stream.send(HANDSHAKE)
        assert self.stream.recv(16) == HANDSHAKE
        started = {4: ["python3"], 5: [f"TRACEPARENT=00-{self.trace}-{self.span}-01"]}
        self.stream.send(packet(Point.START, started, **self._context))
        if is_bound:
            ids = {"containers": self.container, "addresses": self.address, "traces": self.trace}
            fleet.run.bind(workload=self.workload, cohort=cohort, **ids)

    @property
    def _context(self):
        return {"container": self.container, "time_ns": time.time_ns(), "name": "python3"}

    def opens(self, path):
        self.stream.send(syscall(Point.OPEN, 257, {6: path}, result=3, **self._context))

    def connection(self, host=None, port=None, proxy_port=None):
        """To the proxy or, with a host, through it with TLS."""
        proxy = ("127.0.0.1", proxy_port or self.fleet.port)
        self.stream.send(syscall(Point.CONNECT, 42, {4: 4, 5: "socket:[4]", 6: sockaddr(*proxy)}, **self._context))
        options = {"timeout": 60, "source_address": (self.address, 0)}
        if host is None:
            made = http.client.HTTPConnection(*proxy, **options)
        else:
            context = ssl.create_default_context(cafile=self.fleet.folder / "mitmproxy/mitmproxy-ca-cert.pem")
            made = http.client.HTTPSConnection(*proxy, context=context, **options)
            made.set_tunnel(host, port)
        self.fleet.stack.callback(made.close)
        return made

    def tunnel(self, port):
        made = self.connection()
        made.set_tunnel("localhost", port)
        made.connect()
        return made.sock


def ask(connection, target="/", body=b"", **headers):
    connection.request("POST", target, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return answer(connection)


def answer(connection):
    response = connection.getresponse()
    return response.status, response.read().decode()


class Receiver(socketserver.ThreadingTCPServer):
    """Keeps every byte that it is sent, and gives `reply(data)` for each read."""

    daemon_threads = True

    def __init__(self, reply, context=None):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.received, self._reply, self._context = self.server_address[1], b"", reply, context
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        with suppress(OSError), self._context.wrap_socket(request, True) if self._context else request as sock:
            while data := sock.recv(1 << 20):
                self.received += data
                sock.sendall(self._reply(data))


def ok(data):
    return b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok" if data.startswith(b"POST ") else b""
