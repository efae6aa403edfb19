"""Where a replay's records came from."""

import polars as pl

from medallion_assets.operations.replay.model import Origin

COLUMNS = ["_batch", "_ordinal", "_file", "_line", "_topic", "_partition", "_offset"]
_MAX_RUNS = 100


def origins_of(table: str, records: pl.LazyFrame, *, with_runs: bool) -> list[Origin]:
    """A wrapped line has both a file and Kafka coordinates, and is listed under each."""
    origins = []
    for group, place in ((["_topic", "_partition"], "_offset"), (["_file"], "_line")):
        at = pl.col(place).unique().sort()
        runs = {
            "starts": at.filter((at.diff() != 1).fill_null(True)),
            "ends": at.filter((at.diff(-1) != -1).fill_null(True)),
        }
        summary = (
            records.drop_nulls([group[0], place])
            .group_by(group)
            .agg(records=pl.len(), first=pl.col(place).min(), last=pl.col(place).max(), **(runs if with_runs else {}))
            .sort(group)
        )
        for row in summary.collect().iter_rows(named=True):
            found = list(zip(row.pop("starts", []), row.pop("ends", []), strict=True))
            named = {name.removeprefix("_"): value for name, value in row.items()}
            origins.append(Origin(table=table, runs=found if len(found) <= _MAX_RUNS else [], **named))
    return origins
