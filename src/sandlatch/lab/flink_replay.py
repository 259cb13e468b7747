"""A replay through a real broker and a real Flink, both started here and taken down again."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from sandlatch.connectors.files import Part
from sandlatch.detections.rules import RuleSet
from sandlatch.kafka.connection import KafkaConnection
from sandlatch.kafka.reader import Reader
from sandlatch.kafka.sender import Sender
from sandlatch.kafka.topics import create_topics
from sandlatch.kafka.wire import KafkaMessage, batched, message_of
from sandlatch.lab.services import local_services, prepare
from sandlatch.lake.storage.writer import LakeWriter
from sandlatch.pipelines.flink.submit import submit
from sandlatch.pipelines.replay import Progress, Summary, passes
from sandlatch.pipelines.replay.passes import SortedInput
from sandlatch.pipelines.replay.sorting import ExternalSort
from sandlatch.schemas.config import Config
from sandlatch.schemas.event_runs import Events, count_events, first_event, workload_of
from sandlatch.schemas.findings import Finding, Incident, PolicyUpdate
from sandlatch.schemas.reject import Reject
from sandlatch.schemas.times import MILLISECOND
from sandlatch.service.lake_role import STORED, store

T = TypeVar("T")

_SEND_TIMEOUT_S = 120
_RECORDS_A_SEND = 500


def replay(
    parts: Sequence[Part], lake: str, config: Config, rules: RuleSet, progress: Progress, workers: int = 2
) -> Summary:
    """As the embedded runner's `replay`, with `workers` as the parallelism."""
    prepare(lambda doing: progress(doing, 0, None))
    sizes = {"parallelism": workers, "shards": max(workers, config.flink.shards)}
    config = config.model_copy(update={"flink": config.flink.model_copy(update=sizes)})
    summary = Summary()
    with ExternalSort() as sorter, LakeWriter(lake, config.lake) as writer:
        writer.set_versions({"rules": rules.version})

        def on_reject(reject: Reject) -> None:
            writer.add(reject)
            summary.reject(reject)

        progress("reading", 0, None)
        sorted_input = passes.read(enumerate(parts), config, sorter, on_reject)
        progress("starting Kafka and Flink", 0, None)
        with local_services(config, event_format=2) as services:
            connection = KafkaConnection.of(services.kafka)
            create_topics(connection, live=False)
            _publish(sorted_input, connection, progress)
            progress("submitting the job", 0, None)
            job, total = submit(services.config, live=False), len(sorted_input)
            job.wait_until_finished(lambda: progress("judging on Flink", job.counters()["settled"], total))
            services.cluster.kill()
            progress("storing", 0, None)
            _collect(connection, writer, summary)
    summary.added += writer.added
    return summary


def _publish(sorted_input: SortedInput, connection: KafkaConnection, progress: Progress) -> None:
    """Publish the bindings, then the events by time. A batch has its first event's timestamp, an exact watermark."""
    sender, max_bytes = Sender(connection, _SEND_TIMEOUT_S), connection.config.max_record_size

    def send(messages: Iterable[KafkaMessage], time_ms: int = 0) -> None:
        if failures := sender.send(batched(messages), time_ms):
            raise connection.failure("publish", failures[0][1].str())

    for lines in _chunks(sorted_input.bindings()):
        send(message_of(line, max_bytes) for line in lines)
    done, total = 0, len(sorted_input)
    for number, events in enumerate(_chunks(sorted_input.events())):
        # A recording may all come from one machine, so the key only spreads it over the partitions.
        messages = (message_of(event, max_bytes)._replace(key=b"%d" % number) for event in events)
        send(messages, max(first_event(events[0]).unmapped.time_ns // MILLISECOND, 1))  # librdkafka takes 0 to mean now
        done += count_events(events)
        progress("publishing", done, total)


def _chunks(records: Iterator[T]) -> Iterator[list[T]]:
    while chunk := list(islice(records, _RECORDS_A_SEND)):
        yield chunk


def _collect(connection: KafkaConnection, writer: LakeWriter, summary: Summary) -> None:
    """Store the job's output. Only final revisions are stored, since the number of earlier ones depends on timing."""
    with Reader(connection, STORED) as reader:
        for record in reader.backlog():
            if isinstance(record, Finding | Incident | PolicyUpdate):
                summary.conclude([record])
                continue
            store(writer, record)
            if isinstance(record, Reject):
                summary.reject(record)
            elif isinstance(record, Events):
                summary.events += (count := count_events([record]))
                if (workload := workload_of(record)) is not None:
                    summary.attributed += count
                    summary.workloads.add(workload)
    for conclusion in summary.conclusions():
        writer.add(conclusion)
