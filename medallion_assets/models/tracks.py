"""GPS tracks: which points are jumps, and how far the others lie apart."""

from collections.abc import Sequence

import polars as pl

from medallion_resources.errors import ContractError

_EARTH_RADIUS_KM = 6371.0088
_TRUSTED_RUN = 5  # points in a row with no jump between them
_ROUNDS = 8  # each one uncovers the wild points that others hid
_POINT = ["_seconds", "_phi", "_lambda"]


def flag_jumps(
    points: pl.LazyFrame,
    track: str | Sequence[str],
    *,
    time: str = "event_time",
    latitude: str = "latitude",
    longitude: str = "longitude",
    max_km_h: float = 300,
) -> pl.LazyFrame:
    """The points that have a time and a place, each track's in order of time, with `is_jump` and `step_km`.

    Where a step is faster than `max_km_h`, the side that the rest of the track contradicts is flagged. `step_km` is the
    great-circle distance from the last unflagged point, or 0 where there is none or it could not have been driven.
    """
    if not max_km_h > 0:
        raise ContractError(f"flag_jumps was given max_km_h={max_km_h}. Give a speed above 0.")
    given = points.filter(pl.col(time).is_not_null(), pl.col(latitude).is_finite(), pl.col(longitude).is_finite())
    # Tracks go by a hash, since sorting by long tokens would take most of the time.
    rows = (
        given.with_columns(_track=pl.struct(track).hash())
        .sort("_track", time, latitude, longitude)
        .with_columns(
            _seconds=pl.col(time).dt.epoch("us") / 1e6,
            _phi=pl.col(latitude).cast(pl.Float64).radians(),
            _lambda=pl.col(longitude).cast(pl.Float64).radians(),
        )
        .collect()
    )
    every = _with_steps(rows.select("_track", *_POINT).with_row_index("_place"), max_km_h)
    steps, jumps = every["step_km"], pl.repeat(False, rows.height, eager=True)
    left = every.filter(pl.col("_track").is_in(every.filter("_too_fast")["_track"].unique().implode()))
    for _ in range(_ROUNDS):
        if not left["_too_fast"].any() or (wild := _wild_runs(left, max_km_h)).is_empty():
            break
        jumps.scatter(wild, True)
        left = _with_steps(left.filter(~pl.col("_place").is_in(wild.implode())), max_km_h)
    if left["_too_fast"].any():
        wild = _wild_ends(left)
        jumps.scatter(wild, True)
        left = _with_steps(left.filter(~pl.col("_place").is_in(wild.implode())), max_km_h)
    steps.scatter(left["_place"], left["step_km"])
    return rows.drop("_track", *_POINT).with_columns(is_jump=jumps, step_km=steps.set(jumps, 0.0)).lazy()


def _km(one: Sequence[pl.Expr], other: Sequence[pl.Expr]) -> pl.Expr:
    (_, phi, lam), (_, phi2, lam2) = one, other
    haversine = ((phi2 - phi) / 2).sin() ** 2 + phi.cos() * phi2.cos() * ((lam2 - lam) / 2).sin() ** 2
    return 2 * _EARTH_RADIUS_KM * haversine.clip(0, 1).sqrt().arcsin()


def _hours(one: Sequence[pl.Expr], other: Sequence[pl.Expr]) -> pl.Expr:
    # Within a second, a receiver's jitter would pass for speed.
    return (other[0] - one[0]).abs().clip(lower_bound=1) / 3600


def _km_h(one: Sequence[pl.Expr], other: Sequence[pl.Expr]) -> pl.Expr:
    return _km(one, other) / _hours(one, other)


def _point(back: int = 0, prefix: str = "") -> list[pl.Expr]:
    """Of the row that lies so far back. Null beyond the track."""
    if not back:
        return [pl.col(prefix + name) for name in _POINT]
    same_track = pl.col("_track") == pl.col("_track").shift(back)
    return [pl.when(same_track).then(pl.col(prefix + name).shift(back)) for name in _POINT]


def _with_steps(points: pl.DataFrame, max_km_h: float) -> pl.DataFrame:
    return (
        points.lazy()
        .with_columns(step_km=_km(_point(1), _point()))
        .with_columns(_too_fast=(pl.col("step_km") > max_km_h * _hours(_point(1), _point())).fill_null(False))
        .with_columns(step_km=pl.when(~pl.col("_too_fast")).then("step_km").fill_null(0.0))
        .collect()
    )


def _wild_runs(points: pl.DataFrame, max_km_h: float) -> pl.Series:
    """Jumps cut a track into runs. A run is wild if it cannot be joined to the trusted ones around it."""
    begins = pl.col("_too_fast") | pl.col("_track").ne_missing(pl.col("_track").shift())
    points = points.with_columns(_run=begins.cum_sum())
    size = pl.col("_size")
    is_detour = (
        (_km_h(_point(1, "last"), _point(-1, "first")) <= max_km_h) & (size < size.shift(1)) & (size < size.shift(-1))
    ).fill_null(False)
    is_longest = pl.int_range(pl.len()).over("_track") == size.arg_max().over("_track")
    before = [pl.when("_trusted").then(value).forward_fill().over("_track") for value in _point(0, "last")]
    after = [pl.when("_trusted").then(value).backward_fill().over("_track") for value in _point(0, "first")]
    wild = (
        points.lazy()
        .group_by("_run", maintain_order=True)
        .agg(
            pl.col("_track").first(),
            pl.col(_POINT).first().name.prefix("first"),
            pl.col(_POINT).last().name.prefix("last"),
            _size=pl.len(),
        )
        .with_columns(_trusted=is_longest | ((size >= _TRUSTED_RUN) & ~is_detour))
        .with_columns(_km_h=pl.max_horizontal(_km_h(before, _point(0, "first")), _km_h(_point(0, "last"), after)))
        .filter(~pl.col("_trusted"), pl.col("_km_h") > max_km_h)
        .collect()
    )
    return points.filter(pl.col("_run").is_in(wild["_run"].implode()))["_place"]


def _wild_ends(points: pl.DataFrame) -> pl.Series:
    """Of the two ends of a jump between trusted runs, the one without which the track is slower."""
    first_is_wild = (_km_h(_point(2), _point()) < _km_h(_point(1), _point(-1))).fill_null(False)
    ends = points.with_columns(_wild=pl.when(first_is_wild).then(pl.col("_place").shift()).otherwise("_place"))
    return ends.filter("_too_fast")["_wild"]
