"""A small client for the Kubernetes API: get, watch, server-side apply and delete, on plain JSON."""

import json
import os
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from sandlatch.schemas.config.enforcers import KubernetesAccess
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.names import join_host_port

Json = dict[str, Any]

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_S = 10
_WATCH_S = 300


class KubernetesError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if the server answered. 410 in a watch means: list again."""


def resource_path(api_version: str, plural: str, namespace: str | None = None, name: str | None = None) -> str:
    parts = [*(["namespaces", namespace] if namespace else []), plural, *([name] if name else [])]
    return f"/{'apis' if '/' in api_version else 'api'}/{api_version}/{'/'.join(quote(p, safe='') for p in parts)}"


def _in_cluster(access: KubernetesAccess) -> tuple[str, Path | None, Path | None]:
    if access.server is not None:  # the pod's own token is never sent to a server that was named
        return str(access.server), access.token_file, access.ca_file
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise SandlatchError("this is not a pod, so the Kubernetes settings need 'server', 'token_file' and 'ca_file'")
    server = f"https://{join_host_port(host, int(port))}"
    return server, access.token_file or _SERVICE_ACCOUNT / "token", access.ca_file or _SERVICE_ACCOUNT / "ca.crt"


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError, ValueError) as error:
        raise KubernetesError(f"no answer from the API server ({type(error).__name__}: {error})") from None


def _refusal(response: httpx.Response) -> KubernetesError:
    try:
        message = response.json()["message"]
    except (ValueError, KeyError, TypeError):
        message = response.text[:200].strip()
    return KubernetesError(f"the API server answered {response.status_code}: {message}", response.status_code)


class KubernetesApi:
    def __init__(self, access: KubernetesAccess) -> None:
        server, self._token_file, ca_file = _in_cluster(access)
        try:
            trust = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise SandlatchError(f"{ca_file}: not a readable CA certificate: {error.strerror}") from None
        self._http = httpx.AsyncClient(base_url=server, verify=trust, timeout=_TIMEOUT_S, trust_env=False)

    async def get(self, path: str, **parameters: str) -> Json | None:
        """An object or a list. None if there is no such thing."""
        return await self._call("GET", path, parameters)

    async def apply(self, path: str, manifest: Json) -> Json:
        """Create or update an object, and return it as stored. An unknown field is an error, not pruned."""
        parameters = {"fieldManager": "sandlatch", "force": "true", "fieldValidation": "Strict"}
        stored = await self._call("PATCH", path, parameters, manifest)
        if stored is None:
            raise KubernetesError(f"the cluster has no {manifest['kind']} resource, or no such namespace", 404)
        return stored

    async def delete(self, path: str) -> None:
        await self._call("DELETE", path, {})

    async def watch(self, path: str, resource_version: str, **parameters: str) -> AsyncIterator[Json]:
        """Events, bookmarks among them, until the server ends the watch within five minutes."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_S), **parameters}
        query["resourceVersion"] = resource_version
        timeout = httpx.Timeout(_TIMEOUT_S, read=_WATCH_S + _TIMEOUT_S)
        with _reaching():
            async with self._http.stream("GET", path, params=query, headers=self._headers(), timeout=timeout) as reply:
                if not reply.is_success:
                    await reply.aread()
                    raise _refusal(reply)
                async for line in reply.aiter_lines():
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise KubernetesError(event["object"].get("message", ""), event["object"].get("code"))
                    yield event

    async def close(self) -> None:
        await self._http.aclose()

    def _headers(self) -> dict[str, str]:
        """Read each time, since the kubelet replaces a service account's token before it expires."""
        return {"Authorization": f"Bearer {self._token_file.read_text().strip()}"} if self._token_file else {}

    async def _call(self, method: str, path: str, parameters: dict[str, str], body: Json | None = None) -> Json | None:
        with _reaching():
            headers = self._headers() | ({"Content-Type": "application/apply-patch+yaml"} if body else {})
            content = json.dumps(body, ensure_ascii=False).encode() if body else None
            response = await self._http.request(method, path, params=parameters, headers=headers, content=content)
            if response.status_code == httpx.codes.NOT_FOUND:
                return None
            if not response.is_success:
                raise _refusal(response)
            return dict(response.json())
