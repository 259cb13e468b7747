"""Publishes records to their topics, and spools them to disk while the broker is unreachable.

One thread works in rounds: it takes all that has been published, sends it, and waits for the broker's answer. What
arrives meanwhile is the next round, so batches grow with the load and a lone record leaves at once. While the spool
holds anything, new records go behind it, which keeps them in order.
"""

import logging
import socket
import threading
import time
from concurrent.futures import Future
from typing import Self

from sandlatch.connectors.sensors.builder import sensor_report
from sandlatch.kafka.connection import KafkaConnection
from sandlatch.kafka.rate_limit import Outgoing, RateLimiter
from sandlatch.kafka.sender import Sender, is_permanent
from sandlatch.kafka.spool import Spool
from sandlatch.kafka.topics import Topic, create_topics
from sandlatch.kafka.wire import KafkaMessage, Record, batched, in_format, message_of
from sandlatch.schemas.config.kafka import KafkaConfig
from sandlatch.schemas.config.paths import state_folder
from sandlatch.schemas.errors import SandlatchError
from sandlatch.schemas.event import Event, Ids, Kind
from sandlatch.schemas.event_runs import EventRun
from sandlatch.schemas.findings import SANDLATCH
from sandlatch.schemas.uids import uid_of

log = logging.getLogger(__name__)

LINGER_S = 0.002
BROKER_TIMEOUT_S = 5.0
"""How long the broker may take to answer before it counts as unreachable."""
RETRY_S = 1.0
MAX_WAITING_BYTES = 32 << 20


class Publisher:
    """A thread-safe producer with a spool. `name` names the spool, so it must be the same after a restart."""

    def __init__(self, config: KafkaConfig, name: str) -> None:
        self._name, self._connection = name, KafkaConnection.of(config)
        self._sender = Sender(self._connection, BROKER_TIMEOUT_S)
        self.spool = Spool(state_folder() / "spool" / config.prefix / name, config.spool_size)
        self._changed = threading.Condition()
        self._rate_limiter = RateLimiter(config.sandbox_rate)
        self._waiting: list[Outgoing] = []
        self._waiting_bytes = 0
        self._marks: list[Future[None]] = []
        self._error: SandlatchError | None = None
        self._closing = threading.Event()
        self._connected = threading.Event()
        self._connect()
        self._thread = threading.Thread(target=self._run, name=f"publish-{name}", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_connected(self) -> bool:
        return self._connected.is_set()

    def publish(self, *records: Record) -> None:
        """Queue records. It blocks only while `MAX_WAITING_BYTES` are queued already."""
        config = self._connection.config
        outgoing = [_outgoing(record, config.max_record_size) for record in in_format(records, config)]
        with self._changed:
            self._changed.wait_for(lambda: self._waiting_bytes < MAX_WAITING_BYTES or self._error)
            if self._error:
                raise self._error
            self._waiting += outgoing
            self._waiting_bytes += sum(len(each.message.value) for each in outgoing)
            self._changed.notify_all()

    def mark(self) -> Future[None]:
        """A future that is done when every record published so far is on the broker, spooled or counted as lost."""
        mark: Future[None] = Future()
        mark.set_running_or_notify_cancel()
        with self._changed:
            if self._error:
                raise self._error
            self._marks.append(mark)
            self._changed.notify_all()
        return mark

    def close(self) -> None:
        """Send or spool the queued records, and stop. The spool is sent after the next start."""
        with self._changed:
            self._error = self._error or SandlatchError(f"the publisher {self._name} is closed")
            self._closing.set()
            self._changed.notify_all()
        self._thread.join()

    def _run(self) -> None:
        marks: list[Future[None]] = []
        try:
            while True:
                is_last = self._closing.is_set()
                self._drain_spool()
                outgoing, marks = self._next_round()
                self._deliver(batched(self._rate_limiter.route(outgoing, time.monotonic())))
                while marks:
                    marks.pop(0).set_result(None)
                if is_last:
                    return
        except Exception as error:  # fail every waiting caller, or it would wait for ever
            with self._changed:
                self._error = SandlatchError(f"the publisher {self._name} failed: {error}")
                self._changed.notify_all()
            for mark in (*marks, *self._marks):
                mark.set_exception(self._error)
        finally:
            self.spool.close()

    def _next_round(self) -> tuple[list[Outgoing], list[Future[None]]]:
        if not (self.is_connected and self.spool):
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._marks or self._closing.is_set(), RETRY_S)
            time.sleep(LINGER_S)
        with self._changed:
            taken = self._waiting, self._marks
            self._waiting, self._waiting_bytes, self._marks = [], 0, []
            self._changed.notify_all()
        return taken

    def _deliver(self, messages: list[KafkaMessage]) -> None:
        if messages and self.is_connected and not self.spool:
            messages = self._send(messages)
        self.spool.add(messages)

    def _drain_spool(self) -> None:
        """Send one segment of the spool or, once it is empty, the report of what it could not hold."""
        if not self.is_connected:
            return
        if self.spool:
            if not self._send(self.spool.oldest()):
                self.spool.remove_oldest()
        elif lost := self.spool.lost:
            report = message_of(self._loss_event(lost), self._connection.config.max_record_size)
            if not self._send([report]):
                self.spool.set_lost(self.spool.lost - lost)

    def _send(self, messages: list[KafkaMessage]) -> list[KafkaMessage]:
        """Send messages, and return those to retry."""
        failures = self._sender.send(messages)
        self.spool.drop([message for message, error in failures if is_permanent(error)])
        failures = [(message, error) for message, error in failures if not is_permanent(error)]
        if failures:
            self._sender = Sender(self._connection, BROKER_TIMEOUT_S)  # an idempotent producer can fail for good
            self._on_disconnect(self._connection.failure("publish", failures[0][1].str()))
        return [message for message, _ in failures]

    def _connect(self) -> None:
        try:
            create_topics(self._connection, BROKER_TIMEOUT_S)
            self._connected.set()
        except SandlatchError as error:
            self._on_disconnect(error)

    def _on_disconnect(self, error: SandlatchError) -> None:
        log.warning("%s; spooling to disk meanwhile", error)
        self._connected.clear()
        threading.Thread(target=self._reconnect, name=f"reconnect-{self._name}", daemon=True).start()

    def _reconnect(self) -> None:
        while not self._closing.wait(RETRY_S):
            try:
                create_topics(self._connection, BROKER_TIMEOUT_S)
            except SandlatchError:
                continue
            log.info("the broker is back")
            self._connected.set()
            return

    def _loss_event(self, lost: int) -> Event:
        now_ns, node = time.time_ns(), socket.gethostname()
        message = f"{self._name} dropped {lost} records that neither the broker nor its spool could take"
        event = sensor_report(SANDLATCH, Kind.LOSS, now_ns, Ids(node=node), message, lost)
        event.metadata.uid = uid_of("spool", node, self._name, now_ns)
        return event


def _outgoing(record: Record, max_bytes: int) -> Outgoing:
    message = message_of(record, max_bytes)
    if isinstance(record, Event) and message.topic is Topic.EVENTS:
        return Outgoing(message, record.unmapped.ids, record.unmapped.time_ns)
    if isinstance(record, EventRun) and message.topic is Topic.EVENTS:
        return Outgoing(message, record.header.ids, record.times_ns[0], record.weight)
    return Outgoing(message)
