import asyncio
import time

import pytest
from aiohttp import web

from sandlatch.connectors.kubernetes_api import KubernetesApi, KubernetesError
from sandlatch.connectors.live.base import Feed
from sandlatch.connectors.live.pods import Pods, PodWatch
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config.redaction import RedactionConfig
from sandlatch.schemas.config.sources import PodSource
from sandlatch.schemas.registry import Registry
from sandlatch.schemas.reject import Reject
from tests.support.inputs import GITHUB_TOKEN, only
from tests.support.kubernetes import cluster  # noqa: F401
from tests.support.live import Collector
from tests.support.policy import in_a_loop, serving

PODS = "/api/v1/namespaces/sandboxes/pods"
MERGE = {"Content-Type": "application/merge-patch+json"}
OWNER = {"apiVersion": "agents.x-k8s.io/v1alpha1", "kind": "Sandbox", "name": "owned", "uid": "1234"}


@pytest.mark.services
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
        annotations = {"sandlatch.dev/task": "a task", "note": "line ends that are not JSON's: \x85 \u2028"}
        patch("owned", {"metadata": {"ownerReferences": [OWNER], "annotations": annotations}})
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


def pod(name, image="agent", annotations=None, **status):
    metadata = {"namespace": "sandboxes", "name": name, "uid": f"uid-{name}", "resourceVersion": "7"}
    metadata |= {"creationTimestamp": "2026-03-01T10:00:00Z", "labels": {"sandlatch.dev/workload": name}}
    spec = {"containers": [{"image": image}]}
    return {"metadata": metadata | {"annotations": annotations or {}}, "spec": spec, "status": status}


def seen(each):
    sink = Collector()
    Pods(Feed(PodSource(type="kubernetes"), RedactionConfig(), sink)).see(each)
    return sink.outputs


def test_a_pods_binding_is_redacted_like_any_other():
    [binding] = seen(pod("a", f"registry.test/{GITHUB_TOKEN}/agent"))
    assert binding.image.startswith("registry.test/")
    assert GITHUB_TOKEN not in binding.encode().decode()


def test_a_container_from_kubectl_debug_is_the_pods_too():
    [binding] = seen(pod("a", ephemeralContainerStatuses=[{"containerID": "containerd://" + "ab" * 32}]))
    assert binding.containers == ("ab" * 32,)


def test_a_mistyped_annotation_is_a_reject_and_the_rest_is_bound():
    reject, binding = seen(pod("a", annotations={"sandlatch.dev/trace": "none", "sandlatch.dev/task": "t"}))
    assert "is not a trace id" in reject.reason
    assert (binding.pod.uid, binding.task, binding.traces) == ("uid-a", "t", ())
    assert [type(each) for each in seen(pod("a", annotations={"sandlatch.dev/workload": "w" * 600}))] == [Reject]


def listing(*pods, **metadata):
    return web.json_response({"items": pods, "metadata": {"resourceVersion": "7", **metadata}})


def watched(kind, item):
    return web.Response(text=web.json_response({"type": kind, "object": item}).text + "\n")


@in_a_loop
async def test_a_watch_lists_again_only_when_that_can_help_and_reads_a_replaced_token(tmp_path):
    token_file, asked, sink = tmp_path / "token", [], Collector()
    token_file.write_text("first\r\n", "utf-16")
    script = [
        ("list", web.json_response({"message": "busy"}, status=429, headers={"Retry-After": "0"})),
        ("list", listing(**{"continue": "more"})),
        ("list", listing(pod("a"))),
        ("watch", web.json_response({"message": "busy"}, status=429)),
        ("watch", watched("ERROR", {"code": 504, "message": "Too large resource version"})),
        ("list", listing(pod("a"))),
        ("watch", watched("ADDED", pod("b"))),
    ]

    async def answer(request):
        asked.append(("watch" if "watch" in request.query else "list", request.headers["Authorization"]))
        token_file.write_text("second")
        return script[len(asked) - 1][1] if len(asked) <= len(script) else web.Response()

    async with serving([web.get("/api/v1/pods", answer)]) as url:
        source = PodSource(type="kubernetes", server=url, token_file=token_file)
        task = asyncio.create_task(PodWatch(source, Feed(source, RedactionConfig(), sink)).run())
        await sink.holds(2)
        task.cancel()
        await asyncio.wait([task])
    assert [verb for verb, _ in asked[: len(script)]] == [verb for verb, _ in script]
    assert [token for _, token in asked[:2]] == ["Bearer first", "Bearer second"]
    assert [binding.workload for binding in only(Binding, sink.outputs)] == ["a", "b"]


@in_a_loop
async def test_a_file_with_more_than_a_token_is_named_and_not_quoted(tmp_path):
    (tmp_path / "token").write_text("user: ana\ntoken: do-not-show-this\n")
    async with serving([]) as url:
        api = KubernetesApi(PodSource(type="kubernetes", server=url, token_file=tmp_path / "token"))
        with pytest.raises(KubernetesError, match=r"token: expected a token alone, on one line$"):
            await api.get("/api")
        await api.close()
