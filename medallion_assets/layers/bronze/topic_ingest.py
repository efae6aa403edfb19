"""The tasks that read a topic into one batch: all that is new, or on a cluster, a stretch of one partition each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
from pyiceberg.manifest import DataFile

from medallion_assets.contract.source_tables import Source
from medallion_assets.lake.lake import Lake
from medallion_assets.layers import tasks
from medallion_assets.layers.bronze.batches import CHUNK_BYTES, BatchWriter
from medallion_assets.layers.bronze.topic import TopicPosition, cluster_of
from medallion_assets.layers.bronze.topic_schemas import WriterSchemas
from medallion_assets.layers.suppression.screen import Screen, screen_for
from medallion_assets.layers.workspace import Workspace
from medallion_resources.errors import TopicError
from medallion_resources.kafka import Kafka

STRETCH_OFFSETS = 500_000


class _Stretch(NamedTuple):
    offsets: dict[int, range]  # by partition
    first_ordinal: int = 0  # an offset with no message leaves an ordinal unused


class _Read(NamedTuple):
    files: list[DataFile]
    records: int
    has_readable_value: bool
    lacks_schema: TopicError | None


def ingest_topic(workspace: Workspace, position: TopicPosition, writer: BatchWriter) -> None:
    """One batch, up to the ends that the partitions had. If this raises, nothing was added."""
    lake, source = workspace.lake, position.source
    if not (stretches := _stretches(position.unread(), apart=lake.cluster is not None)):
        return
    reader = _Reader(lake, cluster_of(workspace, source), source, screen_for(workspace, source), writer)
    reads = tasks.all_of(lake, reader.read_topic, stretches, threads=1)
    refusals = [read.lacks_schema for read in reads if read.lacks_schema]
    if refusals and not any(read.has_readable_value for read in reads):
        raise refusals[0]
    records = sum(read.records for read in reads)
    writer.take_in([file for read in reads for file in read.files], records, writer.last_batch + bool(records))


def _stretches(unread: Mapping[int, range], *, apart: bool) -> list[_Stretch]:
    total = sum(map(len, unread.values()))
    if not apart or total <= STRETCH_OFFSETS:
        return [_Stretch(dict(unread))] if total else []
    stretches, before = [], 0
    for partition, offsets in unread.items():
        for start in range(0, len(offsets), STRETCH_OFFSETS):
            stretches.append(_Stretch({partition: offsets[start : start + STRETCH_OFFSETS]}, before + start))
        before += len(offsets)
    return stretches


@dataclass(frozen=True)
class _Reader:
    lake: Lake
    kafka: Kafka
    source: Source
    screen: Screen | None
    writer: BatchWriter

    def read_topic(self, stretch: _Stretch) -> _Read:
        writer, schemas = self.writer.after(self.writer.last_batch), WriterSchemas(self.kafka, self.source)
        writer.add(self._chunks(stretch.offsets, schemas), first_ordinal=stretch.first_ordinal)
        return _Read(writer.finish(), writer.records, schemas.has_readable_value, schemas.refusal)

    def _chunks(self, offsets: Mapping[int, range], schemas: WriterSchemas) -> Iterator[pl.DataFrame]:
        topic, done, total = self.source.contract.topic, 0, sum(map(len, offsets.values()))
        assert topic is not None
        with self.kafka.connect() as connection:
            for chunk in connection.read(topic, offsets, CHUNK_BYTES):
                # A whole chunk of strays is a wrong setting, which the rest of the topic need not be read to show.
                if refusal := schemas.refusal:
                    raise refusal
                done += chunk.height
                self.lake.say(f"read {done:,} of up to {total:,} messages")
                messages = schemas.attach(chunk).with_columns(_encoding=pl.lit("message"))
                yield self.screen(messages) if self.screen else messages
