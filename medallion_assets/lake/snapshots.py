"""Writing a snapshot's manifests.

pyiceberg's own producers commit as they go and merge manifests only on appends. Building the snapshot here lets
one catalog commit carry the files, the progress, a schema change, a tag and the thinning.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence

from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest_list,
)
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries

from medallion_assets.lake.deletes import only_of, stored_files
from medallion_assets.lake.evolution import Shape
from medallion_assets.lake.manifests import EntryChange, write_manifest
from medallion_resources.synced_io import make_durable

_MAX_SMALL_MANIFESTS = 12
_SMALL_MANIFEST_FILES = 200
_EXISTING, _ADDED, _DELETED = ManifestEntryStatus.EXISTING, ManifestEntryStatus.ADDED, ManifestEntryStatus.DELETED

Manifests = list[tuple[ManifestFile, list[ManifestEntry]]]


def write_snapshot(
    metadata: TableMetadata,
    shape: Shape,
    io: FileIO,
    parent: Snapshot | None,
    manifests: Manifests,
    files: Sequence[DataFile],
    properties: dict[str, str],
    same_rows: bool,
    outdated: Collection[str],
) -> Snapshot:
    """A child of `parent` that holds exactly these files. The `outdated` manifests are written anew."""
    snapshot_id, commit = metadata.new_snapshot_id(), uuid.uuid4()
    schema, version = shape.schema, metadata.format_version
    assert all(only_of(file) is None for file in files), "a difference between states is not for a commit"
    assert len({file.file_path for file in files}) == len(files), "a data file is there once, with all of its deletes"
    files = [each for file in files for each in stored_files(file)]
    wanted = {file.file_path for file in files}
    held = {entry.data_file.file_path for _, entries in manifests for entry in entries}
    added = [file for file in files if file.file_path not in held]
    unsynced = [file.file_path for file in added]

    is_tidying = len(wanted) < len(held) or wanted == held
    merging = is_tidying or small_manifests([manifest for manifest, _ in manifests]) > _MAX_SMALL_MANIFESTS
    listed: list[ManifestFile] = []
    carried: list[ManifestEntry] = []
    removed: list[ManifestEntry] = []
    for manifest, entries in manifests:
        intact = all(entry.data_file.file_path in wanted for entry in entries)
        intact = intact and manifest.manifest_path not in outdated
        if entries and intact and not (merging and len(entries) < _SMALL_MANIFEST_FILES):
            listed.append(manifest)
        else:
            for entry in entries:
                (carried if entry.data_file.file_path in wanted else removed).append(entry)

    # New files get a manifest of their own, because they are the likeliest to be replaced next.
    fresh = [ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file) for file in added]
    groups = [
        [(_EXISTING, entry) for entry in carried],
        [*((_ADDED, entry) for entry in fresh), *((_DELETED, _bare(entry)) for entry in removed)],
    ]
    for number, changes in enumerate(each for group in groups for each in _in_manifests(group)):
        output = io.new_output(f"{metadata.location}/metadata/{commit}-m{number}.avro")
        listed.append(write_manifest(shape, output, snapshot_id, changes))
        unsynced.append(output.location)

    parent_id, sequence = parent.snapshot_id if parent else None, metadata.next_sequence_number()
    manifest_list = f"{metadata.location}/metadata/snap-{snapshot_id}-{commit}.avro"
    output = io.new_output(manifest_list)
    with write_manifest_list(version, output, snapshot_id, parent_id, sequence, "deflate") as list_writer:
        list_writer.add_manifests(listed)
    make_durable(metadata.location, [*unsynced, manifest_list])

    counts = SnapshotSummaryCollector()
    for file in added:
        counts.add_file(file, schema, shape.partitioning)
    for entry in removed:
        counts.remove_file(entry.data_file, schema, shape.partitioning)
    has_new_deletes = any(file.content != DataFileContent.DATA for file in added)
    overwrites = removed or has_new_deletes or (parent and not manifests and parent.manifests(io))
    operation = Operation.OVERWRITE if overwrites else Operation.APPEND
    summary = Summary(operation, **counts.build(), **shape.summary, **properties)
    summary = update_snapshot_summaries(summary, parent.summary if parent and manifests else None)
    if same_rows:
        # Incremental readers pass over a replace. pyiceberg adds up the totals only of the other operations.
        summary = Summary(Operation.REPLACE, **summary.additional_properties)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        manifest_list=manifest_list,
        sequence_number=sequence,
        summary=summary,
        schema_id=schema.schema_id,
    )


def _in_manifests(changes: list[EntryChange]) -> Iterator[list[EntryChange]]:
    """Each of neighbouring days, and just large enough not to be small. A commit rewrites those that lose a file."""
    # A manifest lists either data files or delete files.
    for content in (DataFileContent.DATA, DataFileContent.POSITION_DELETES):
        own = [(status, entry) for status, entry in changes if entry.data_file.content == content]
        live = sorted((each for each in own if each[0] != _DELETED), key=lambda each: _day_number(each[1].data_file))
        count = max(len(live) // _SMALL_MANIFEST_FILES, 1)
        parts = [live[n * len(live) // count : (n + 1) * len(live) // count] for n in range(count)]
        parts[-1] += [each for each in own if each[0] == _DELETED]
        yield from filter(None, parts)


def _day_number(file: DataFile) -> int:
    return (file.partition[0] or 0) if len(file.partition) else 0


def small_manifests(manifests: Sequence[ManifestFile]) -> int:
    return sum((m.added_files_count or 0) + (m.existing_files_count or 0) < _SMALL_MANIFEST_FILES for m in manifests)


def with_file(entry: ManifestEntry, file: DataFile) -> ManifestEntry:
    return ManifestEntry.from_args(
        status=entry.status,
        snapshot_id=entry.snapshot_id,
        sequence_number=entry.sequence_number,
        file_sequence_number=entry.file_sequence_number,
        data_file=file,
    )


def _bare(entry: ManifestEntry) -> ManifestEntry:
    """Without its statistics, which would keep values of rows that are gone."""
    names = ("content", "file_path", "file_format", "partition", "record_count", "file_size_in_bytes")
    return with_file(entry, DataFile.from_args(**{name: getattr(entry.data_file, name) for name in names}))
