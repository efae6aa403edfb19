"""gold.duckdb: a copy of the latest releases. A new file is swapped in, so an open one blocks nothing."""

import json
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

import duckdb
import xxhash
from pydantic import ValidationError

from medallion_assets.lake import gold_tables, gold_update, releases
from medallion_assets.lake.gold_update import Contents, Update
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.releases import Release
from medallion_resources import duck, sealed_duckdb
from medallion_resources.errors import MedallionError
from medallion_resources.lake_format import GOLD_DATABASE, GOLD_OUTDATED

Connect = Callable[[], AbstractContextManager[duckdb.DuckDBPyConnection]]
# The oldest file format, which every DuckDB since 1.0 opens.
_STORAGE_VERSION = "v1.0.0"
_CONTENTS = f"state/{GOLD_DATABASE}.json"
_BLOCK_BYTES = 256 << 10


def bring_up_to_date(
    lake: Lake, products: Collection[str], connect: Connect = duck.connect, *, purge: bool = False
) -> None:
    """Make the file hold these products' latest releases, unless it does, and nobody has written to it.

    It starts from a copy of the last file, in whose bytes deleted values stay. With `purge`, none does.
    If none of the products has a release, the file goes.
    """
    with lake.lock(GOLD_DATABASE):
        current = releases.current(lake, products)
        label = json.dumps({release.id: release.released_at.isoformat() for release in current})
        is_outdated = lake.store.exists(GOLD_OUTDATED)
        file = lake.store.mirrored(GOLD_DATABASE) if current else None
        is_current = file and _has_label(lake, file, label) and (not purge or _is_new(lake, file))
        if current and not is_current:
            last = None if purge or is_outdated else file
            _replace(lake, releases.by_table(current), label, last, connect)
        # A ledger with no release at all may be a lost one, and the file all that is left.
        if not current and releases.latest(lake):
            _remove(lake)
        if is_outdated:
            lake.store.delete([GOLD_OUTDATED])


def holds(lake: Lake, release: Release) -> bool:
    """By the file's own label."""
    file = lake.store.mirrored(GOLD_DATABASE)
    label = _label_of(file) if file else None
    return label is not None and release.id in json.loads(label)


@contextmanager
def outdating(lake: Lake) -> Iterator[None]:
    """Around a commit that switches all layers: `medallion sql` reads the lake itself until the file has followed."""
    with lake.lock(GOLD_DATABASE):
        lake.store.write(GOLD_OUTDATED, "")
        yield


def _has_label(lake: Lake, file: Path, label: str) -> bool:
    """The note is written before the file is swapped in, so it can only tell that the file is behind."""
    return _contents(lake).label in ("", label) and _label_of(file) == label


def _label_of(file: Path) -> str | None:
    name = f"gold_{uuid.uuid4().hex}"
    try:
        with _label_reader().cursor() as connection:
            if not sealed_duckdb.attach_if_intact(connection, file, name):
                return None
            [(label,)] = connection.execute(f"select {name}.main.medallion_releases()").fetchall()
            connection.execute(f"detach {name}").fetchall()
            return str(label)
    except duckdb.Error:
        _label_reader.cache_clear()  # a damaged file can leave the database unusable
        return None


@cache
def _label_reader() -> duckdb.DuckDBPyConnection:
    return duck.connect(threads=1)


def _replace(lake: Lake, published: Mapping[str, Release], label: str, last: Path | None, connect: Connect) -> None:
    draft = lake.folder / f".{GOLD_DATABASE}.draft"
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    try:
        update = _start_from(lake, published, last, draft) if last else None
        if update is None:
            draft.unlink(missing_ok=True)
            update = gold_update.from_nothing(lake, published)
        with connect() as connection:
            _write(connection, draft, update, label)
    except (duckdb.IOException, OSError) as error:
        cause = duck.explain(error, quote_data=True) if isinstance(error, duckdb.Error) else error
        raise MedallionError(
            f"{GOLD_DATABASE} could not be written: {cause}. Nothing is lost; fix that and repeat the command."
        ) from None
    contents = update.contents
    contents.digest, contents.label = _digest(draft), label
    if contents.is_new:
        contents.bytes_when_new = draft.stat().st_size
    lake.store.write(_CONTENTS, contents.model_dump_json())
    # The log of an analyst's own edits belongs to the old file, and would damage the new one.
    sealed_duckdb.log_of(draft.with_name(GOLD_DATABASE)).unlink(missing_ok=True)
    sealed_duckdb.make_read_only(draft)
    lake.store.swap_in(GOLD_DATABASE, draft)


def _remove(lake: Lake) -> None:
    lake.store.delete([GOLD_DATABASE, _CONTENTS])
    copy = lake.folder / GOLD_DATABASE  # of a lake in a bucket
    copy.unlink(missing_ok=True)
    sealed_duckdb.log_of(copy).unlink(missing_ok=True)


def _start_from(lake: Lake, published: Mapping[str, Release], last: Path, draft: Path) -> Update | None:
    """Copy the last file to the draft. None if it is not as it was written, or if a new one is due."""
    contents = _contents(lake)
    update = gold_update.from_last(lake, published, contents, last.stat().st_size) if contents.digest else None
    if update is None:
        return None
    shutil.copyfile(last, draft)
    return update if _digest(draft) == contents.digest else None


def _is_new(lake: Lake, file: Path) -> bool:
    contents = _contents(lake)
    return contents.is_new and contents.digest == _digest(file)


def _contents(lake: Lake) -> Contents:
    try:
        return Contents.model_validate_json(lake.store.read(_CONTENTS) or "{}")
    except ValidationError:
        return Contents()


def _digest(file: Path) -> str:
    """The seal shows an edit. Only this shows a damaged block, which each copy would otherwise pass on."""
    digest = xxhash.xxh3_128()
    with file.open("rb", buffering=0) as stream:
        while block := stream.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def _write(connection: duckdb.DuckDBPyConnection, file: Path, update: Update, label: str) -> None:
    options = f"storage_version '{_STORAGE_VERSION}', recovery_mode 'no_wal_writes'"
    connection.execute(f"attach {duck.literal(str(file))} as gold ({options}); use gold").fetchall()
    connection.execute(f"create or replace macro medallion_releases() as {duck.literal(label)}").fetchall()
    for view in update.whole:
        gold_tables.write_whole(connection, view)
    for view, patch in update.patched:
        if not gold_tables.apply_patch(connection, view, patch):
            gold_tables.write_whole(connection, view)
    sealed_duckdb.seal(connection, file, "gold")
    connection.execute("use memory; detach gold").fetchall()
