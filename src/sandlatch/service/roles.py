"""The parts that run around Kafka, while Flink runs the engine."""

import asyncio
import logging
import threading
from collections.abc import Collection

from sandlatch.connectors.live.base import Sink
from sandlatch.kafka.connection import KafkaConnection
from sandlatch.kafka.consumer import POLL_S, Consumer
from sandlatch.kafka.publisher import Publisher
from sandlatch.kafka.reader import Reader
from sandlatch.kafka.topics import Topic, create_topics
from sandlatch.kafka.wire import Record
from sandlatch.pipelines.flink.submit import job_name
from sandlatch.policy.routes import policy_routes
from sandlatch.policy.service import PolicyService
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.config.kafka import KafkaConfig
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.findings import Finding, Incident, PolicyUpdate
from sandlatch.schemas.policy import Ack, Lease
from sandlatch.service.additions import follow_additions
from sandlatch.service.daemon import Daemon, lake_location
from sandlatch.service.embedded_policy import open_enforcement
from sandlatch.service.monitor import watch_flink
from sandlatch.service.outlet import Outlet
from sandlatch.service.packets import PacketEvidence
from sandlatch.service.proxy.wiring import start_node_proxy, tell_proxy
from sandlatch.service.streams import StreamMonitor

log = logging.getLogger(__name__)

_ROLES = ("connectors", "lake", "policy", "enforcer")
_WATCH_EVERY_S = 1.0
_RETRY_S = 2.0


async def start_roles(process: Daemon, kafka: KafkaConfig, roles: Collection[str]) -> Sink | None:
    """With no roles named, all of them. Only `connectors` can start while the broker is away."""
    roles, connection = set(roles or _ROLES), KafkaConnection.of(kafka)
    if roles != {"connectors"}:
        await asyncio.to_thread(create_topics, connection)
    if "lake" in roles:
        await _start_lake(process, connection)
    if "policy" in roles:
        await _start_policy(process, connection)
        if "url" in process.config.flink.model_fields_set:
            await process.start(watch_flink(process.config.flink.url, job_name(kafka), process.health))
    outlet = await _start_outlet(process, kafka) if "connectors" in roles else None
    return await _start_enforcer(process, connection, outlet) if "enforcer" in roles else outlet


async def _start_outlet(process: Daemon, kafka: KafkaConfig) -> Sink:
    outlet = Outlet(await _publisher(process, kafka, "connectors"))
    await process.start(outlet.run())
    if process.packets is not None:
        await process.start(_follow_alerts(process, KafkaConnection.of(kafka), process.packets))
    if process.streams is not None:
        await process.start(_follow_bindings(KafkaConnection.of(kafka), process.streams))
    return outlet


async def _publisher(process: Daemon, kafka: KafkaConfig, role: str) -> Publisher:
    process.claim(role)
    publisher = process.stack.enter_context(await asyncio.to_thread(Publisher, kafka, role))

    async def watch() -> None:
        while True:
            process.health.report(role, None if publisher.is_connected else "the broker is away")
            await asyncio.sleep(_WATCH_EVERY_S)

    await process.start(watch())
    return publisher


async def _follow_alerts(process: Daemon, connection: KafkaConnection, packets: PacketEvidence) -> None:
    """In no group, since only the node that holds a workload's packets can save them, and any node may be that one."""
    reader = None
    while reader is None:
        try:
            with process.health.watching("capture"):
                reader = await asyncio.to_thread(Reader, connection, (Topic.BINDINGS, Topic.FINDINGS))
        except SandlatchError:
            await asyncio.sleep(_RETRY_S)
    async with Consumer(reader) as consumer:
        while True:
            records = await consumer.call(lambda reader: reader.read(POLL_S))
            for record in sorted(records, key=lambda each: not isinstance(each, Binding)):  # topics have no one order
                packets.take(record)


async def _follow_bindings(connection: KafkaConnection, streams: StreamMonitor) -> None:
    """An account that may not read them loses only the alert about missing streams, so that is logged, once."""
    is_reported = False
    while True:
        try:
            async with Consumer(await asyncio.to_thread(Reader, connection, [Topic.BINDINGS])) as consumer:
                records, is_new = await consumer.call(lambda reader: list(reader.backlog())), False
                while True:
                    for record in records:
                        if isinstance(record, Binding):
                            streams.take(record, is_new=is_new)
                    records, is_new = await consumer.call(lambda reader: reader.read(POLL_S)), True
        except SandlatchError as error:
            if not is_reported:
                log.warning("until the bindings can be read, a sandbox without a stream raises no alert: %s", error)
            is_reported = True
            await asyncio.sleep(_RETRY_S)


async def _start_lake(process: Daemon, connection: KafkaConnection) -> None:
    from sandlatch.lake.storage.writer import LakeWriter
    from sandlatch.service.lake_role import write_lake

    lake = process.stack.enter_context(LakeWriter(lake_location(process.config), process.config.lake))
    stop = threading.Event()

    def keep_writing() -> None:
        """A full disk stops the reading, and the topics keep the rest."""
        while not stop.is_set():
            try:
                with process.health.watching("lake"):
                    lake.flush()
                with process.health.watching("lake"):
                    write_lake(connection, process.config, lake, stop)
            except SandlatchError:
                stop.wait(_RETRY_S)

    await process.start(asyncio.to_thread(keep_writing), stop)


async def _start_policy(process: Daemon, connection: KafkaConnection) -> None:
    from sandlatch.service.console import start_console

    publish = (await _publisher(process, connection.config, "policy")).publish
    service = await process.stack.enter_async_context(PolicyService.open(process.config, publish, publish))
    process.on_reload.append(service.reconfigure)
    process.routes += policy_routes(service)
    await start_console(process, service, publish)
    process.metrics.watch_policy(service.engine.ignored)
    if token := process.config.policy.check_token:
        await _start_checks(process, service, token.read())
    await process.start(follow_additions(service, publish))

    async def consume() -> None:
        topics = (Topic.BINDINGS, Topic.UPDATES, Topic.FINDINGS, Topic.INCIDENTS, Topic.ACKS)
        async with Consumer(Reader(connection, topics, "policy")) as consumer:
            while True:
                for record in await consumer.call(lambda reader: reader.read(POLL_S)):
                    _give(service, record)
                if consumer.is_commit_due:  # the service has saved each record by the time that it returns
                    await consumer.commit()

    await process.start(consume())


async def _start_checks(process: Daemon, service: PolicyService, token: str) -> None:
    from sandlatch.service.check import Checker, check_route

    settings = process.settings()
    await process.start(follow_additions(service, settings.set_additions))
    process.routes.append(check_route(Checker(service, lambda: settings.current().rules), token))


def _give(service: PolicyService, record: Record) -> None:
    match record:
        case PolicyUpdate():
            service.take_update(record)
        case Binding():
            service.take_binding(record)
        case Ack():
            service.take_ack(record)
        case Finding():
            service.take_finding(record)
        case Incident():
            service.take_incident(record)


async def _start_enforcer(process: Daemon, connection: KafkaConnection, outlet: Sink | None) -> Sink | None:
    """Returns what the sources should write to, which with a gate is not the outlet itself."""
    config, stack = process.config, process.stack
    publish = (await _publisher(process, connection.config, "enforcer")).publish
    enforcement = await stack.enter_async_context(open_enforcement(config, publish))
    consumer = await stack.enter_async_context(Consumer(await asyncio.to_thread(Reader, connection, [Topic.LEASES])))
    # Only each lease's last revision, so that one which was released long ago is not applied on the way.
    leases = await consumer.call(_latest_leases)
    for lease in leases:
        enforcement.take(lease)
    node = None
    if config.gate is not None and outlet is not None:
        from sandlatch.service.gate.node import GateNode

        node = GateNode(process, config.gate, outlet, enforcement, publish)
        await node.start(connection, leases)
        await start_node_proxy(process, node.sink, leases, publish)

    async def consume() -> None:
        while True:
            for record in await consumer.call(lambda reader: reader.read(POLL_S)):
                if isinstance(record, Lease):
                    enforcement.take(record)
                    tell_proxy(process, record)
                    if node is not None:
                        node.take(record)

    await process.start(consume())
    return outlet if node is None else node.sink


def _latest_leases(reader: Reader) -> list[Lease]:
    latest: dict[str, Lease] = {}
    for record in reader.backlog():
        if isinstance(record, Lease) and record.revision >= latest.get(record.uid, record).revision:
            latest[record.uid] = record
    return list(latest.values())
