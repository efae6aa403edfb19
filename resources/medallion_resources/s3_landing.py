"""Landing files on S3. A listing tells which are new, and only those are downloaded."""

import contextlib
import datetime as dt
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from medallion_resources.landing import Landing, LandingFile, final_name, is_data, natural_order
from medallion_resources.s3 import S3, S3Object
from medallion_resources.s3_store import downloaded


@dataclass(frozen=True, kw_only=True)
class LandingObject(LandingFile):
    """Its `path` is a file only once it is fetched."""

    s3: S3
    found: S3Object
    listing: frozenset[str] = field(repr=False)
    is_fetched: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """Another process only reads it, and the listing may be long."""
        return vars(self) | {"listing": frozenset()}

    @contextlib.contextmanager
    def fetched(self, scratch: Path) -> Iterator[LandingFile]:
        with downloaded(self.s3, self.found, scratch) as file:
            yield replace(self, path=file, is_fetched=True)

    def read_range(self, start: int, size: int) -> bytes:
        return self.s3.get(self.found.url, Range=f"bytes={start}-{start + size - 1}", IfMatch=self.found.etag)[0]

    def has_sibling(self, name: str, folders_up: int = 0) -> bool:
        return f"{self.found.url.rsplit('/', folders_up + 1)[0]}/{name}" in self.listing

    def changed_since_listing(self) -> bool:
        if self.is_fetched:
            return False
        now = self.s3.head(self.found.url)
        return now is None or now.etag != self.found.etag

    def arrived_at(self) -> dt.datetime:
        return self.found.modified


@dataclass(frozen=True)
class S3Landing(Landing):
    s3: S3
    url: str

    def address(self, source: str, table: str) -> str:
        return f"{self.url}/{source}/{table}"

    def files(self, source: str, table: str) -> list[LandingFile]:
        top = f"{self.address(source, table)}/"
        objects = list(self.s3.list(top))
        listing = frozenset(found.url for found in objects)
        files: list[LandingFile] = []
        # S3 has a.csv before a/b.csv, and a folder has it after.
        for found in sorted(objects, key=lambda found: list(map(natural_order, found.url.split("/")))):
            name = found.url.removeprefix(top)
            *folders, last = name.split("/")
            if is_data(last, is_folder=False) and all(is_data(folder, is_folder=True) for folder in folders):
                files.append(_described(self.s3, found, name, listing))
        return files

    def uploads(self, source: str, table: str) -> list[LandingFile]:
        top = f"{self.address(source, table)}/"
        named = ((found, final_name(found.url.removeprefix(top))) for found in self.s3.list(top))
        return [_described(self.s3, found, name) for found, name in named if name]


def objects_matching(s3: S3, pattern: str) -> list[LandingFile]:
    fixed, parts = re.split(r"[*?[]", pattern)[0], pattern.split("/")
    return [_described(s3, found, found.url) for found in s3.list(fixed) if _matches(found.url.split("/"), parts)]


def _matches(names: list[str], parts: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if names[0].startswith(".") and not parts[0].startswith("."):
        return False
    if parts[0] == "**":
        return _matches(names, parts[1:]) or _matches(names[1:], parts) or len(names) == len(parts) == 1
    return fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])


def _described(s3: S3, found: S3Object, name: str, listing: frozenset[str] = frozenset()) -> LandingFile:
    path, stamp = Path(name.rpartition("/")[2]), "-".join((str(found.size), found.etag.strip('"')))
    return LandingObject(name, path, found.size, found.modified.timestamp(), stamp, s3=s3, found=found, listing=listing)
