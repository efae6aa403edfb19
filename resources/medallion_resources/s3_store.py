"""A lake's files below one prefix of a bucket."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from medallion_resources.errors import DeniedError, MedallionError
from medallion_resources.local_files import replacing, write_atomically
from medallion_resources.locks import confirm_locks, exclusive
from medallion_resources.s3 import PAGE_KEYS, S3, SCHEME, ChangedError, S3Object, split
from medallion_resources.store import Store, StoredFile
from medallion_resources.timeouts import ATTEMPTS


@dataclass(frozen=True)
class S3Store(Store):
    s3: S3
    url: str
    folder: Path  # on local disk, for copies

    @property
    def location(self) -> str:
        return self.url

    def address(self, name: str) -> str:
        return f"{self.url}/{name}"

    def read(self, name: str) -> bytes | None:
        try:
            return self.s3.get(self.address(name))[0]
        except FileNotFoundError:
            return None

    def write(self, name: str, content: str | bytes) -> None:
        confirm_locks()
        self.s3.call("put_object", self.address(name), Body=content.encode() if isinstance(content, str) else content)

    def put(self, name: str, file: Path) -> None:
        confirm_locks()
        self.s3.upload(file, self.address(name))

    @contextlib.contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        if (found := self.s3.head(self.address(name))) is None:
            raise FileNotFoundError(2, "No such object", self.address(name))
        with downloaded(self.s3, found, self.folder / "scratch") as file:
            yield file

    def mirrored(self, name: str) -> Path | None:
        # Imported here, so that a database's head start need not wait for DuckDB.
        from medallion_resources.sealed_duckdb import log_of, make_read_only

        file = self.folder / name
        with exclusive(self.folder / "locks", "mirror"):
            for _ in range(ATTEMPTS):
                if (found := self.s3.head(self.address(name))) is None:
                    file.unlink(missing_ok=True)
                    return None
                with contextlib.suppress(FileNotFoundError):
                    if _note_of(file).read_text() == _stamp(found, file) and not log_of(file).exists():
                        return file
                with contextlib.suppress(ChangedError, FileNotFoundError):
                    with replacing(file) as draft:
                        self.s3.download(found, draft)
                        make_read_only(draft)
                        log_of(file).unlink(missing_ok=True)
                    write_atomically(_note_of(file), _stamp(found, file))
                    return file
        raise MedallionError(f"{self.address(name)} is replaced faster than it can be downloaded. Try again.")

    def swap_in(self, name: str, draft: Path) -> None:
        file = self.folder / name
        self.put(name, draft)
        with exclusive(self.folder / "locks", "mirror"):
            draft.replace(file)
            if found := self.s3.head(self.address(name)):
                write_atomically(_note_of(file), _stamp(found, file))

    def stat(self, name: str) -> StoredFile | None:
        found = self.s3.head(self.address(name))
        return StoredFile(name, found.size, found.modified) if found else None

    def delete(self, names: Iterable[str]) -> None:
        bucket, keys = split(self.url)[0], ({"Key": split(self.address(name))[1]} for name in names)
        while batch := [*itertools.islice(keys, PAGE_KEYS)]:
            confirm_locks()
            with self.s3.explained(self.url):
                answer = self.s3.client.delete_objects(Bucket=bucket, Delete={"Objects": batch, "Quiet": True})
            # A reply of 200 may list keys that failed. Alone, each is retried, and a lasting failure is explained.
            for error in answer.get("Errors", ()):
                confirm_locks()
                with contextlib.suppress(FileNotFoundError):
                    self.s3.call("delete_object", f"{SCHEME}{bucket}/{error['Key']}")

    def list(self, folder: str = "") -> Iterator[StoredFile]:
        for found in self.s3.list(self.address(folder).rstrip("/") + "/"):
            yield StoredFile(found.url.removeprefix(f"{self.url}/"), found.size, found.modified)

    def names_starting(self, start: str) -> set[str]:
        return {found.url.removeprefix(f"{self.url}/") for found in self.s3.list(self.address(start))}

    def folders(self, folder: str) -> set[str]:
        pages = self.s3.pages(f"{self.address(folder)}/", Delimiter="/")
        return {each["Prefix"].split("/")[-2] for page in pages for each in page.get("CommonPrefixes", ())}

    def may_keep_deleted(self) -> bool:
        try:
            with self.s3.explained(self.url):
                return "Status" in self.s3.client.get_bucket_versioning(Bucket=split(self.url)[0])
        except DeniedError:
            return True


@contextlib.contextmanager
def downloaded(s3: S3, found: S3Object, scratch: Path) -> Iterator[Path]:
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="download-", dir=scratch) as folder:
        # A key may hold anything, and be longer than a file's name.
        file = Path(folder, re.sub(r"[^\w.+=-]|^\.+$", "_", found.url.rpartition("/")[2][-100:], flags=re.ASCII))
        s3.download(found, file)
        yield file


def _note_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.mirrors")


def _stamp(found: S3Object, file: Path) -> str:
    """Differs once either the object or its copy has changed."""
    return f"{found.url} {found.etag} {file.stat().st_mtime_ns}"
