"""Iceberg's paths are absolute, so a table in a new place needs new metadata. Ids, refs and data files stay.

A delete file names its data file by such a path, and so is written anew too.
"""

import hashlib
import io
import json
import time
import uuid
from pathlib import PurePosixPath
from typing import Any

import fastavro
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import ManifestEntryStatus

from medallion_assets.lake import deletes
from medallion_assets.lake.catalog_checks import METADATA_SUFFIX
from medallion_assets.operations.recover.metadata_files import MetadataFile, folder_of, is_derived
from medallion_resources.errors import MedallionError
from medallion_resources.store import Store


class Relocation:
    """Reads and writes only this store, and changes no file in it."""

    def __init__(self, store: Store, file: MetadataFile) -> None:
        self._store, self._file = store, file
        self._there, self._here = f"{file.written_at}/", f"{store.location}/"
        self._rewritten: dict[str, tuple[str, int]] = {}

    def complete(self) -> str:
        """Returns the new metadata file's name."""
        metadata = self._moved(json.loads(self._file.metadata.model_dump_json()))
        for snapshot, old in zip(metadata.get("snapshots", ()), self._file.metadata.snapshots, strict=True):
            snapshot["manifest-list"], _ = self._avro(old.manifest_list)
        # A commit deletes the files that fall out of this log, and these would be the original's.
        metadata["metadata-log"] = []
        metadata["last-updated-ms"] = max(time.time_ns() // 1_000_000, metadata["last-updated-ms"] + 1)
        name = PurePosixPath(self._file.name).with_name(f"{self._file.version + 1:05}-{uuid.uuid4()}{METADATA_SUFFIX}")
        self._store.write(str(name), json.dumps(metadata))
        return str(name)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._moved, value))
        if isinstance(value, str) and value.startswith(self._there):
            return self._here + value.removeprefix(self._there)
        return value

    def _avro(self, location: str) -> tuple[str, int]:
        """The location and size of a manifest list, or a manifest, once its paths are moved."""
        if location not in self._rewritten:
            name = location.removeprefix(self._there)
            header, records = self._read(name)
            for record in records:
                if "manifest_path" in record:
                    record["manifest_path"], record["manifest_length"] = self._avro(record["manifest_path"])
                elif record["status"] != ManifestEntryStatus.DELETED and deletes.is_own(
                    record["data_file"]["file_path"]
                ):
                    self._move_delete_file(record["data_file"])
                else:
                    record["data_file"]["file_path"] = self._moved(record["data_file"]["file_path"])
            content, schema = io.BytesIO(), json.loads(header.pop("avro.schema"))
            fastavro.writer(content, schema, records, codec="deflate", metadata=header)
            prefix = "snap-" if PurePosixPath(name).name.startswith("snap-") else ""
            new = str(PurePosixPath(name).with_name(f"{prefix}{self._digest(name)}.avro"))
            self._store.write(new, content.getvalue())
            self._rewritten[location] = self._here + new, content.tell()
        return self._rewritten[location]

    def _move_delete_file(self, entry: dict[str, Any]) -> None:
        location = entry["file_path"]
        if location not in self._rewritten:
            name = location.removeprefix(self._there)
            try:
                rows = pl.DataFrame(pq.read_table(pa.BufferReader(self._content(name))))
            except pa.ArrowException:
                raise incomplete_copy(name) from None
            content = deletes.delete_file_content(self._moved(rows["file_path"][0]), rows["pos"])
            file_name = deletes.delete_file_name(deletes.first_marked_on(name), self._digest(name))
            new = str(PurePosixPath(name).with_name(file_name))
            self._store.write(new, content)
            self._rewritten[location] = self._here + new, len(content)
        entry["file_path"], entry["file_size_in_bytes"] = self._rewritten[location]
        for bound in (*entry["lower_bounds"], *entry["upper_bounds"]):
            if bound["key"] == deletes.PATH_FIELD:
                bound["value"] = self._moved(bound["value"].decode()).encode()

    def _digest(self, name: str) -> str:
        """Names a new file, alike in every attempt."""
        return hashlib.sha256(f"{self._here}{name}".encode()).hexdigest()[:32]

    def _content(self, name: str) -> bytes:
        content = self._store.read(name) if "://" not in name and not name.startswith("/") else None
        return content or b""

    def _read(self, name: str) -> tuple[dict[str, str], list[Any]]:
        try:
            reader = fastavro.reader(io.BytesIO(self._content(name)))
            return dict(reader.metadata), list(reader)
        except (ValueError, EOFError):
            raise incomplete_copy(name) from None


def incomplete_copy(name: str) -> MedallionError:
    fix = "Copy the lake again, while nothing writes to it."
    if is_derived(name):
        fix += f" If there is no sound original, delete this lake's {folder_of(name)} to give that table up."
    return MedallionError(f"{name} did not come with this lake, or is damaged. {fix}")
