"""What differs between a table's rows and those that its Bronze records add up to.

Bronze is the only memory of the last snapshot, so an erasure has nothing else to reach. Both sides go to scratch files,
and DuckDB joins them within a memory limit.
"""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl
import polars_hash as plh

from medallion_assets.contract.source import ROW_KEY
from medallion_assets.decode import json_text
from medallion_assets.lake.view import View
from medallion_assets.layers.bronze.feeds.database.plans import Plan
from medallion_assets.layers.bronze.feeds.database.records import AFTER, BEFORE, json_object
from medallion_assets.runtime.parallel import map_ordered
from medallion_resources import duck
from medallion_resources.databases.base import OP

_MEMORY_BYTES = 500 << 20
_SPILL_BYTES = 1 << 40
_PART_ROWS = 100_000
_PART_STORED_BYTES = 4 << 20
_FRAME_BYTES = 16 << 20
_ROW = json_text.pointer(AFTER)

# A key's last record says whether it is there. An update that moves a row ends its old key.
_KNOWN = """
with recent as (from stored where place > (select coalesce(max(place), -1) from stored where op = 't')),
versions as (
    select key, place, hash from recent where op in ('c', 'r', 'u')
    union all select old_key, place, null from recent where op in ('d', 'u') and old_key is not null
)
select key, last.hash from (select key, arg_max({'hash': hash}, place) as last from versions group by key)
where last.hash is not null
"""
_OF_KEYS = """
select present.place, known.key as old_key, known.key is not null as is_known
from present full join known using (key) where present.hash is distinct from known.hash
"""
# In a bag, the nth of some equal rows stands for the nth that is known.
_OF_A_BAG = """
select present.place, known.key as old_key, false as is_known
from (select place, hash, row_number() over (partition by hash order by place) as nth from present) present
full join (select key, hash, row_number() over (partition by hash order by key) as nth from known) known
using (hash, nth)
where present.place is null or known.key is null
"""


class RepeatedKeyError(Exception):
    """Several of the table's rows have one key."""


def differences(plan: Plan, stored: View, present: Iterable[pl.DataFrame], folder: Path) -> Iterator[pl.DataFrame]:
    """The changes that make the stored records add up to the present ones. Deletes come first."""
    read = functools.partial(_fingerprints, plan)
    known = (
        part.scan().select("payload", "_batch", "_ordinal") for part in stored.in_parts(_PART_ROWS, _PART_STORED_BYTES)
    )
    place = pl.col("_batch") * 2**36 + pl.col("_ordinal")
    _write(map_ordered(lambda part: read(part.collect(), place), known), folder / "stored", plan)
    _write(map_ordered(functools.partial(_with_rows, plan), _numbered(present)), folder / "present", plan)
    with duck.connect() as connection:
        duck.limit_memory(connection, _MEMORY_BYTES, folder / "spilled", _SPILL_BYTES)
        for name in ("stored", "present"):
            files = ", ".join(duck.literal(str(file)) for file in sorted((folder / name).iterdir()))
            connection.execute(f"create view {name} as from read_parquet([{files}])").fetchall()
        repeats = "select key from present group by key having count(*) > 1 limit 1"
        if plan.key and not plan.has_unique_key and connection.execute(repeats).fetchall():
            raise RepeatedKeyError
        differing = _OF_KEYS if plan.key else _OF_A_BAG
        connection.execute(f"create view known as {_KNOWN}; create temp table differing as {differing}").fetchall()
        deletes = f"select 'd' as {OP}, old_key as {BEFORE}, null::text as record from differing where place is null"
        others = (
            f"select if(is_known, 'u', 'c') as {OP}, null::text as {BEFORE}, record "
            "from present join differing using (place)"
        )
        ((row_bytes,),) = connection.execute("select coalesce(avg(size), 1) from present").fetchall()
        for select in (deletes, others):
            for part in duck.streamed(connection, select, int(min(_PART_ROWS, 1 + _FRAME_BYTES / row_bytes))):
                if part.num_rows:
                    yield _as_changes(pl.DataFrame(part))


def _as_changes(differing: pl.DataFrame) -> pl.DataFrame:
    rows = json_text.extract(differing["record"], [_ROW], verbatim=[_ROW])[_ROW]
    return differing.select(OP, BEFORE, rows.alias(AFTER))


def _numbered(present: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    count = 0
    for records in present:
        yield records.with_columns(place=pl.int_range(pl.len(), dtype=pl.Int64) + count)
        count += records.height


def _with_rows(plan: Plan, records: pl.DataFrame) -> pl.DataFrame:
    """An erased person's row is no create any more, and so counts as absent."""
    line = records["payload"].cast(pl.String)
    found = _fingerprints(plan, records, pl.col("place")).with_columns(record=line, size=line.str.len_bytes())
    return found.filter(op="c")


def _fingerprints(plan: Plan, records: pl.DataFrame, place: pl.Expr) -> pl.DataFrame:
    """Each record's `op`, `key`, `old_key` and `place`, and a `hash` of its values. An absent value counts as null."""
    key = plan.key or [ROW_KEY]
    after = {name: json_text.pointer(AFTER, name) for name in (*key, *sorted(plan.columns))}
    before = {name: json_text.pointer(BEFORE, name) for name in key}
    pointers = ["/op", *after.values(), *before.values()]
    found = json_text.extract(records["payload"].cast(pl.String), pointers, exact=pointers[1:])
    values = json_object({name: pl.lit(found[after[name]]) for name in sorted(plan.columns)})
    has_old_key = pl.any_horizontal(pl.lit(found[at]).is_not_null() for at in before.values())
    return records.select(
        op=found["/op"].str.strip_chars('"'),
        key=json_object({name: pl.lit(found[after[name]]) for name in key}),
        old_key=pl.when(has_old_key).then(json_object({name: pl.lit(found[before[name]]) for name in key})),
        hash=plh.NonCryptographicHashingNameSpace(values).xxh3_128().cast(pl.Binary),
        place=place,
    )


def _write(parts: Iterable[pl.DataFrame], folder: Path, plan: Plan) -> None:
    folder.mkdir()
    for number, part in enumerate(parts, 1):
        part.write_parquet(folder / f"{number}.parquet", compression="lz4", statistics=False)
    if not any(folder.iterdir()):
        nothing = pl.DataFrame(schema={"payload": pl.Binary, "place": pl.Int64})
        _with_rows(plan, nothing).write_parquet(folder / "0.parquet")
