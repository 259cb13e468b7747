"""A real kube-apiserver and etcd on loopback, with RBAC. There is no kubelet, so pods are only ever objects.

Import the `cluster` fixture into a test module to use it.
"""

import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandlatch.connectors.kubernetes_api import resource_path
from sandlatch.enforcers.manifests import CILIUM, KYVERNO, TETRAGON
from sandlatch.kafka.processes import free_ports
from tests.support.world import ROOT, SHARED, program

NAMESPACE = "sandboxes"


def free_port():
    return free_ports(1)[0]


def wait_for(probe, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except (OSError, httpx.TransportError):
            pass
        time.sleep(0.1)
    pytest.fail(f"timed out waiting for {what}")


@contextmanager
def running(command, log):
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


class Cluster:
    def __init__(self, folder, server, token):
        self.folder, self.server, self.ca_file = folder, server, folder / "apiserver.crt"
        trust = wait_for(lambda: ssl.create_default_context(cafile=self.ca_file), "the API server's certificate")
        headers = {"Authorization": f"Bearer {token}"}
        self.admin = httpx.Client(base_url=server, verify=trust, headers=headers, timeout=60, trust_env=False)

    def create(self, manifest):
        plural = manifest["kind"].lower() + "s"
        path = resource_path(manifest["apiVersion"], plural, manifest["metadata"].get("namespace"))
        response = self.admin.post(path, json=manifest, params={"fieldValidation": "Strict"})
        assert response.is_success, response.text
        return response.json()

    def create_pod(self, name, labels, **spec):
        metadata = {"name": name, "namespace": NAMESPACE, "labels": labels}
        spec = {"containers": [{"name": "agent", "image": "agent.example.test/agent"}], **spec}
        return self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def access(self, account):
        """Settings that act as one of the service accounts in the shipped rbac.yaml."""
        path = f"/api/v1/namespaces/sandlatch/serviceaccounts/{account}/token"
        token_file = self.folder / f"{account}.token"
        token_file.write_text(self.admin.post(path, json={"spec": {}}).json()["status"]["token"])
        return {"server": self.server, "token_file": token_file, "ca_file": self.ca_file}

    def install_crds(self):
        """The projects' own where they are at hand, and otherwise ones that take any spec."""
        kinds = (CILIUM, TETRAGON, KYVERNO)
        files = sorted((SHARED / "crds").glob("*.yaml"))
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        for crd in [yaml.load(file.read_bytes(), loader) for file in files] or map(minimal_crd, kinds):
            self.create(crd)
        for kind in kinds:
            path = resource_path(kind.api_version, kind.plural, NAMESPACE)
            wait_for(lambda path=path: self.admin.get(path).is_success, kind.name)


def minimal_crd(kind):
    group, _, version = kind.api_version.partition("/")
    schema = {
        "type": "object",
        "properties": {
            part: {"type": "object", "x-kubernetes-preserve-unknown-fields": True} for part in ("spec", "status")
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def _commands(folder, port):
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    yield [
        program("etcd"),
        f"--data-dir={folder / 'etcd'}",
        *(f"--{flag}-client-urls={etcd}" for flag in ("listen", "advertise")),
        *(f"--{flag}-peer-urls={peer}" for flag in ("listen", "initial-advertise")),
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",
    ]
    yield [
        program("kube-apiserver"),
        f"--etcd-servers={etcd}",
        f"--cert-dir={folder}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--authorization-mode=RBAC",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--service-account-issuer=https://cluster.example.test",
        *(f"--service-account-{flag}-file={folder / 'accounts.pem'}" for flag in ("key", "signing-key")),
        "--disable-admission-plugins=ServiceAccount",  # no controller is there to make each namespace's default
    ]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With the namespaces `sandlatch` and `sandboxes`, and the shipped RBAC."""
    folder, port, token = tmp_path_factory.mktemp("kubernetes"), free_port(), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "accounts.pem").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
    with ExitStack() as stack:
        for number, command in enumerate(_commands(folder, port)):
            stack.enter_context(running(command, folder / f"{number}.log"))
        started = Cluster(folder, f"https://127.0.0.1:{port}", token)
        stack.callback(started.admin.close)
        wait_for(lambda: started.admin.get("/readyz").is_success, f"the API server, whose log is in {folder}")
        for name in ("sandlatch", NAMESPACE):
            started.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for manifest in yaml.safe_load_all((ROOT / "pipelines/kubernetes/rbac.yaml").read_text()):
            started.create(manifest)
        yield started
