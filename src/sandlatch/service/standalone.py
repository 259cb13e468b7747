"""A run with no broker: the engine, the policy engine and the enforcers in this process, and the lake in its child."""

import asyncio
import time
from functools import partial
from pathlib import Path

from sandlatch.connectors.live.base import Sink
from sandlatch.detections.models import moments
from sandlatch.engine.state import Conclusion
from sandlatch.pipelines.embedded.lake import BackgroundLake, BatchWriter, LakeBatch
from sandlatch.pipelines.embedded.runner import EmbeddedRunner
from sandlatch.pipelines.settings import SettingsReloader
from sandlatch.policy.routes import policy_routes
from sandlatch.policy.service import PolicyService
from sandlatch.policy.state import ActionRequest
from sandlatch.policy.tasks import log_exceptions
from sandlatch.schemas.binding import Binding
from sandlatch.schemas.findings import Finding, Incident, PolicyUpdate
from sandlatch.schemas.scope import Attribution
from sandlatch.schemas.times import SECOND
from sandlatch.service.additions import follow_additions
from sandlatch.service.check import Checker, check_route
from sandlatch.service.console import start_console
from sandlatch.service.daemon import Daemon
from sandlatch.service.embedded_policy import Record, policy_and_enforcement
from sandlatch.service.gate.embedded import EmbeddedJudge
from sandlatch.service.gate.wiring import may_be_automatic, open_gate
from sandlatch.service.metrics import Metrics
from sandlatch.service.proxy.wiring import start_embedded_proxy, tell_proxy


async def start_standalone(process: Daemon, write: BatchWriter) -> Sink:
    config, stack = process.config, process.stack
    settings, folder = process.settings(), process.claim("engine")
    write(LakeBatch())  # a lake that cannot be opened is a reason not to start
    if config.models.enabled:
        moments.preload()
    lake = BackgroundLake(write, process.health)
    stack.push_async_callback(lake.close)
    await process.start(lake.run())
    on_record = partial(_record_policy, process, lake)
    policy, enforcement = await stack.enter_async_context(policy_and_enforcement(config, on_record))
    process.on_reload.append(policy.reconfigure)
    process.routes += policy_routes(policy)
    await start_console(process, policy, lake.add)
    process.metrics.watch_policy(policy.engine.ignored)
    if token := config.policy.check_token:
        process.routes.append(check_route(Checker(policy, lambda: settings.current().rules), token.read()))
    await process.start(follow_additions(policy, settings.set_additions))

    runner = embedded_runner(process, settings, folder, lake, policy)
    await runner.recover()
    if process.packets is not None:
        for line in runner.engine.attribute.registry.lines():
            process.packets.take(line)
    if process.streams is not None:
        for line in runner.engine.attribute.registry.lines():
            process.streams.take(line, is_new=False)
    if config.gate is not None:
        known = [*runner.engine.attribute.registry.lines(), *(record.lease for record in policy.engine.state.live)]
        open_gate(process, config.gate, EmbeddedJudge(runner, policy, enforcement), runner, known)
    await start_embedded_proxy(process, runner, policy, enforcement, lake.add)
    stop = asyncio.Event()
    await process.start(runner.run(stop), stop)
    return runner


def embedded_runner(
    process: Daemon, settings: SettingsReloader, folder: Path, lake: BackgroundLake, policy: PolicyService
) -> EmbeddedRunner:
    """A runner that is connected to the policy engine and the metrics."""
    runner = EmbeddedRunner(settings, folder, lake, process.health, partial(_pass_on, process, policy))
    _describe(runner, process.metrics)
    return runner


def _record_policy(process: Daemon, lake: BackgroundLake, record: Record) -> None:
    if process.gate is not None:
        process.gate.take(record)
    tell_proxy(process, record)
    lake.add(record)


def _pass_on(process: Daemon, policy: PolicyService, record: Binding | Conclusion) -> None:
    """Give a binding or a conclusion to the policy engine, the gate, the metrics and the packet capture."""
    with log_exceptions("the policy engine"):
        match record:
            case Binding():
                if process.packets is not None:
                    process.packets.take(record)
                if process.streams is not None:
                    process.streams.take(record)
                policy.take_binding(record)
                tell_proxy(process, record)
                if process.gate is not None:
                    process.gate.take(record)
            case PolicyUpdate():
                _decide(process, policy, record)
            case Finding():
                process.metrics.note_finding(record)
                if process.packets is not None:  # cutting a clip takes a while, and an update follows the finding
                    asyncio.get_running_loop().call_soon(process.packets.take, record)
                policy.take_finding(record)
            case Incident():
                policy.take_incident(record)


def _decide(process: Daemon, policy: PolicyService, update: PolicyUpdate) -> None:
    """If that fails, the workload's packets and requests must not pass as if there had been nothing to decide."""
    try:
        process.metrics.note_update(update)
        policy.take_update(update)
    except Exception:
        if (holder := process.gate or process.proxy) and may_be_automatic(request := ActionRequest.of(update)):
            holder.barrier.note_gap(request.workload, "the policy engine failed on a response to it")
        raise


def _describe(runner: EmbeddedRunner, metrics: Metrics) -> None:
    metrics.counter(
        "events.settled",
        "Events that have settled, by how their workload is known",
        lambda: [({"attribution": kind.value}, runner.settled[kind]) for kind in Attribution],
    )
    metrics.counter("events.late", "Events that arrived behind the watermark", lambda: [({}, runner.late)])
    metrics.gauge(
        "watermark.lag",
        "How far settling is behind the clock",
        lambda: [({}, (time.time_ns() - runner.watermark_ns) / SECOND)],
        "s",
    )
    metrics.gauge(
        "state.items",
        "What is held in memory, by kind",
        lambda: [({"kind": kind}, size) for kind, size in runner.sizes().items()],
    )
    metrics.gauge("checkpoint.size", "The stored state", lambda: [({}, runner.checkpoint.size_bytes)], "By")
