import asyncio
import time

import pytest

from sandlatch.connectors.kubernetes_api import KubernetesError
from sandlatch.connectors.live.base import Feed
from sandlatch.connectors.live.pods import PodWatch
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.config.sources import PodSource
from sandlatch.schemas.registry import Registry
from tests.support.kubernetes import cluster  # noqa: F401
from tests.support.live import Collector

pytestmark = pytest.mark.services

PODS = "/api/v1/namespaces/sandboxes/pods"
MERGE = {"Content-Type": "application/merge-patch+json"}
OWNER = {"apiVersion": "agents.x-k8s.io/v1alpha1", "kind": "Sandbox", "name": "owned", "uid": "1234"}


def test_pods_are_bound_until_deleted_even_if_the_watch_expires_meanwhile(cluster):  # noqa: F811
    source = PodSource(type="kubernetes", namespaces="sandboxes", **cluster.access("sandlatch-watcher"))
    sink = Collector()

    def patch(path, change):
        cluster.admin.patch(f"{PODS}/{path}", json=change, headers=MERGE).raise_for_status()

    async def scenario():
        cluster.create_pod("labelled", {"sandlatch.dev/workload": "sbx-1", "sandlatch.dev/cohort": "coding"})
        cluster.create_pod("plain", {})
        cluster.create_pod("owned", {})
        watch = PodWatch(source, Feed(source, RedactionConfig(), sink))
        real_watch = watch._api.watch

        async def expiring(*arguments):
            async for event in real_watch(*arguments):
                if event["type"] != "BOOKMARK" and "deletionTimestamp" in event["object"]["metadata"]:
                    raise KubernetesError("too old resource version", 410)
                yield event

        watch._api.watch = expiring
        task = asyncio.create_task(watch.run())
        await sink.holds(1)
        patch("labelled/status", {"status": {"podIP": "10.1.0.5", "podIPs": [{"ip": "10.1.0.5"}]}})
        patch("owned", {"metadata": {"ownerReferences": [OWNER], "annotations": {"sandlatch.dev/task": "a task"}}})
        await sink.holds(3)
        alive_ns = time.time_ns()
        cluster.admin.delete(f"{PODS}/labelled", params={"gracePeriodSeconds": 0}).raise_for_status()
        await sink.holds(4)
        task.cancel()
        await asyncio.wait([task])
        return alive_ns

    alive_ns, registry = asyncio.run(scenario()), Registry()
    for binding in sink.outputs:
        registry.add(binding)
    assert len(registry) == 2
    assert registry.by_address("10.1.0.5", alive_ns).scope.cohort == "coding"
    assert registry.by_address("10.1.0.5", time.time_ns()) is None
    assert registry.by_pod("sandboxes/owned", alive_ns).scope.task == "a task"
