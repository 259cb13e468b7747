"""Bindings from a watch on Kubernetes pods."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from sandlatch.connectors.base import Unreadable
from sandlatch.connectors.decoder import reason_for
from sandlatch.connectors.kubernetes_api import Json, KubernetesApi, KubernetesError, resource_path
from sandlatch.connectors.live.base import Feed, Turn
from sandlatch.schemas.binding import BINDING_VERSION, Binding
from sandlatch.schemas.config.sources import PodSource

log = logging.getLogger(__name__)

PREFIX = "sandlatch.dev/"
RETRY_S = 2.0

_NAMED = ("workload", "cohort", "session", "task", "tenant", "owner", "parent")
_FIXED = ("containers", "node", "image")
"""True of the pod for all its life, whenever they become known."""
_GONE = 410
_PAGE = "500"


class PodWatch:
    def __init__(self, source: PodSource, feed: Feed) -> None:
        self._api, self._feed = KubernetesApi(source), feed
        self._namespaces = source.namespaces or (None,)

    async def run(self) -> None:
        try:
            await asyncio.gather(*(self._follow(resource_path("v1", "pods", each)) for each in self._namespaces))
        finally:
            await self._api.close()

    async def _follow(self, path: str) -> None:
        pods, version, complaint = Pods(self._feed), None, None
        while True:
            try:
                version = version or await self._list(path, pods)
                complaint = None
                async for event in self._api.watch(path, version):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED":
                        pods.end(event["object"]["metadata"]["uid"])
                    elif event["type"] != "BOOKMARK":
                        pods.see(event["object"])
                    await asyncio.sleep(0)
            except KubernetesError as error:
                if error.status == _GONE:
                    version = None
                    continue
                if complaint != (complaint := str(error)):
                    log.warning("%s: cannot watch %s: %s", self._feed.name, path, error)
                await asyncio.sleep(RETRY_S)

    async def _list(self, path: str, pods: "Pods") -> str:
        missing, turn, place = set(pods.known), Turn(), {"limit": _PAGE}
        while page := await self._api.get(path, **place):
            for pod in page["items"]:
                missing.discard(pod["metadata"]["uid"])
                pods.see(pod)
                await turn.over()
            if not page["metadata"].get("continue"):
                for uid in missing:  # deleted while the watch was broken
                    pods.end(uid)
                return str(page["metadata"]["resourceVersion"])
            place["continue"] = page["metadata"]["continue"]
        raise KubernetesError("the server has no pods; is it a Kubernetes API server?")


class Pods:
    """Turns each change to a pod into the lines that say it. Seeing a pod again repeats the same lines."""

    def __init__(self, feed: Feed) -> None:
        self.known: dict[str, Json] = {}
        self._feed = feed

    def see(self, pod: Json) -> None:
        uid, now = pod["metadata"]["uid"], _described(pod)
        before, start = self.known.get(uid), pod["metadata"]["creationTimestamp"]
        is_over = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        if before and (is_over or before["workload"] != now.get("workload")):
            self.end(uid)
            before, start = None, time.time_ns()
        if "workload" in now and not is_over and now != before:
            self.known[uid] = now
            for line in _changes(before, now, start, _addressed_at(pod)):
                self._bind(now["workload"], line)

    def end(self, uid: str) -> None:
        if described := self.known.pop(uid, None):
            self._bind(described["workload"], {"until": time.time_ns()})

    def _bind(self, workload: str, line: Json) -> None:
        try:
            self._feed.put([Binding.model_validate({"binding": BINDING_VERSION, "workload": workload, **line})])
        except ValidationError as error:
            self._feed.put_drafts([Unreadable(f"the pod of {workload[:100]}", reason_for(error))])


def _changes(before: Json | None, now: Json, start: Any, addressed_at: str) -> Iterator[Json]:
    new = {name: value for name, value in now.items() if before is None or before.get(name) != value}
    addresses = new.pop("addresses", None)
    if before is None:
        yield new | {"from": start}
    elif new:  # new labels mean that a warm pod was handed out, and hold only from now
        yield new if set(new) <= set(_FIXED) else new | {"from": time.time_ns()}
    if addresses:
        yield {"addresses": addresses, "from": start if isinstance(start, int) else addressed_at}


def _addressed_at(pod: Json) -> str:
    """Not its creation: a pod can be pending for long, while another still has the address that it will get."""
    return str(pod.get("status", {}).get("startTime") or pod["metadata"]["creationTimestamp"])


def _described(pod: Json) -> Json:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    said = metadata.get("labels", {}) | metadata.get("annotations", {})
    statuses = [each for kind in ("container", "initContainer") for each in status.get(f"{kind}Statuses", ())]
    described = {name: said.get(PREFIX + name) for name in _NAMED} | {
        "traces": said.get(f"{PREFIX}trace"),
        "pod": {name: metadata[name] for name in ("namespace", "name", "uid")},
        "node": spec.get("nodeName"),
        "image": spec["containers"][0].get("image"),
        "containers": [each["containerID"] for each in statuses if each.get("containerID")],
        "addresses": None if spec.get("hostNetwork") else [each["ip"] for each in status.get("podIPs", ())],
    }
    if not described["workload"] and any(map(_is_a_sandbox, metadata.get("ownerReferences", ()))):
        described["workload"] = f"{metadata['namespace']}/{metadata['name']}"
    return {name: value for name, value in described.items() if value}


def _is_a_sandbox(owner: Json) -> bool:
    return bool(owner["kind"] == "Sandbox" and owner["apiVersion"].startswith("agents.x-k8s.io/"))
