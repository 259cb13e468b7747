"""Starts the parts that a configuration and its roles call for, and stops them in order."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

from sandlatch.connectors.live.base import Sink
from sandlatch.connectors.live.receivers import Receiver, receiver_routes
from sandlatch.schemas.config import Config
from sandlatch.schemas.config.sources import check_names
from sandlatch.schemas.errors import SandlatchError
from sandlatch.service.classifier import start_classifier
from sandlatch.service.daemon import Daemon, lake_location
from sandlatch.service.gate.drops import confirm_silent_streams
from sandlatch.service.metrics import Metrics
from sandlatch.service.monitor import SourceMonitor
from sandlatch.service.notifications import start_notifications
from sandlatch.service.otlp_grpc import start_otlp_grpc
from sandlatch.service.packets import PacketEvidence
from sandlatch.service.proxy.wiring import check_proxy, give_proxy_streams
from sandlatch.service.reload import ConfigReloader
from sandlatch.service.server import check_credentials, operating_routes, serving
from sandlatch.service.sources import open_sources
from sandlatch.service.streams import StreamMonitor

log = logging.getLogger(__name__)

SWITCH_INTERVAL_S = 0.0002
"""The event loop gives up the GIL dozens of times between an event and its block, and may wait this long each time."""
_GATE_ROLES = frozenset({"connectors", "enforcer"})
_COLLECT_EVERY_S = 0.1
_GC_THRESHOLDS = (1000, 0, 100_000)
"""A collection stops everything while it walks, so the young ones are short. State has no cycles for a full one."""


def run(config: Config, roles: Collection[str], on_ready: Callable[[str], None], file: Path | None = None) -> None:
    """Until SIGTERM or SIGINT. `on_ready` is given the server's URL once every source is listening.

    `file` is where the configuration came from, if edits to it are to be reloaded.
    """
    if roles and config.kafka is None:
        raise SandlatchError("--role needs a 'kafka' section; without one, a single process does everything")
    if not config.sources and config.kafka is None:
        raise SandlatchError("the configuration lists no 'sources', so there is nothing to read")
    check_names(config.sources)
    _check_gate(config, roles)
    check_proxy(config, roles)
    check_credentials(config, sources=not roles or "connectors" in roles, approvers=not roles or "policy" in roles)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for streams, queues and a backlog of files
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    if config.kafka is not None:
        from sandlatch.service.roles import start_roles

        asyncio.run(_run(config, roles, partial(start_roles, kafka=config.kafka, roles=roles), on_ready, file))
        return
    from sandlatch.pipelines.embedded.lake import lake_process
    from sandlatch.service.standalone import start_standalone

    with lake_process(lake_location(config), config.lake) as write:
        asyncio.run(_run(config, roles, partial(start_standalone, write=write), on_ready, file))


def _check_gate(config: Config, roles: Collection[str]) -> None:
    if config.gate is None or (roles and not _GATE_ROLES.intersection(roles)):
        return
    if roles and not _GATE_ROLES.issubset(roles):
        raise SandlatchError("the gate needs the roles connectors and enforcer in one process; give both, or neither")
    if config.gate.no_stream == "refuse" and not any(source.type == "seccheck" for source in config.sources):
        raise SandlatchError("the gate would refuse every sandbox, since 'sources' lists none of type seccheck")


def tune_garbage_collector() -> None:
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)


async def _collect_often() -> None:
    """Python counts allocations less frees, so with a steady backlog it would let young objects pile up."""
    while True:
        await asyncio.sleep(_COLLECT_EVERY_S)
        gc.collect(1)


async def _run(
    config: Config,
    roles: Collection[str],
    start_pipeline: Callable[[Daemon], Awaitable[Sink | None]],
    on_ready: Callable[[str], None],
    file: Path | None,
) -> None:
    async with AsyncExitStack() as stack:
        process = Daemon(config, stack, stack.enter_context(closing(Metrics(config.telemetry))))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, process.stopping.set)
        if not roles or "connectors" in roles:
            await _start_watchers(process)
        sink = await start_pipeline(process)
        tune_garbage_collector()
        await process.start(_collect_often())
        receivers = [] if sink is None else await _start_sources(process, sink)
        if process.proxy is not None:  # first, since it reads the assets' content and so may refuse the edit
            process.on_reload.insert(0, process.proxy.reconfigure)
        if file is not None:
            reloader = ConfigReloader(process, file)
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.requested.set)
            await process.start(reloader.run())
        process.routes += operating_routes(config.server, process.metrics, lambda: _problems(process, sink))
        url = await stack.enter_async_context(serving(config.server, process.routes))
        await start_otlp_grpc(process, receivers)
        await start_notifications(process, roles, url, lambda: _problems(process, sink))
        on_ready(url)
        await process.stopping.wait()
        log.info("stopping")


async def _start_watchers(process: Daemon) -> None:
    """Start the parts that must hear of every binding and alert."""
    if process.config.capture is not None:
        # First, so that it stops last, and saves the packets of alerts that settle on the way down.
        process.packets, stop = PacketEvidence(process.config.capture), asyncio.Event()
        await process.start(process.packets.run(stop), stop)
    if any(source.type == "seccheck" for source in process.config.sources):
        process.streams = StreamMonitor(process.config, process.health)


async def _start_sources(process: Daemon, sink: Sink) -> list[Receiver]:
    sink = await start_classifier(process, sink)
    sources = open_sources(process.config, sink, process.packets.ring if process.packets else None, process.health)
    process.metrics.watch_sources(sources.feeds)
    monitor = SourceMonitor(sources.feeds, sources.receivers, process.health)
    monitor.describe(process.metrics)
    process.metrics.counter(  # not a problem for /readyz, since anyone can send these
        "source.webhooks_refused",
        "Webhook deliveries that were refused, most often for their signature",
        lambda: [
            ({"source": webhook.name, "status": str(status)}, count)
            for webhook in sources.webhooks
            for status, count in dict(webhook.refused).items()
        ],
    )
    await process.start(monitor.run())
    for reader in sources.readers:
        await process.start(reader())
    if (streams := process.streams) is not None:
        await streams.open(sources.seccheck)
        await process.start(streams.run())
        if process.gate is not None or process.proxy is not None:
            await process.start(
                confirm_silent_streams({each: streams.programs[each.path] for each in sources.seccheck})
            )
        process.metrics.gauge(
            "workloads.unwatched", "Bound workloads without a SecCheck stream", lambda: [({}, len(streams.unwatched))]
        )
    if process.gate is not None:  # last, so that it stops first
        process.gate.barrier.sockets += sources.seccheck
        await process.start(process.gate.run())
    give_proxy_streams(process, sources.seccheck)
    process.routes += receiver_routes(sources.receivers)
    process.routes += [webhook.route() for webhook in sources.webhooks]
    return sources.receivers


def _problems(process: Daemon, sink: Sink | None) -> dict[str, str]:
    is_full = sink is not None and not sink.has_room
    return process.health.problems | ({"pipeline": "it is full, and sources are waiting"} if is_full else {})
