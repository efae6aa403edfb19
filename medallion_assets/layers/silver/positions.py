"""A change's place in its database's log, as fixed-width text, so that one order serves every connector."""

import polars as pl

from medallion_assets.layers import json_text

# In a position, what follows this tells apart the rows of one change to a key.
SERIAL_MARK = "#"
# The fields of `source` that hold each connector's position. The first one tells the connector.
_POSTGRES = ("lsn",)
_MYSQL = ("file", "pos", "row", "snapshot")
_SQL_SERVER = ("commit_lsn", "change_lsn", "event_serial_no")
_CONNECTORS = (_POSTGRES, _MYSQL, _SQL_SERVER)
_ALL = (*_POSTGRES, *_MYSQL, *_SQL_SERVER)
_SAMPLE_ROWS = 16


def likely_pointers(text: pl.Series, root: str) -> list[str]:
    """Every field that is looked for costs time, so only those of the first records' connector are."""
    sample = text.head(_SAMPLE_ROWS)
    likely = max(_CONNECTORS, key=lambda names: sample.str.contains(f'"{names[0]}"', literal=True).sum())
    # A connector before it would win, so its telling field is needed too.
    earlier = [names[0] for names in _CONNECTORS[: _CONNECTORS.index(likely)]]
    return _pointers(root, ("ts_ms", *earlier, *likely))


def read_places(text: pl.Series, found: pl.DataFrame, root: str) -> pl.DataFrame:
    """`_position` (empty if there is none, null if unreadable), `_source_ts`, and `_in_snapshot`.

    `found` has the likely pointers. Records of another connector are read again, so the guess changes no result.
    """
    names = {pointer: name for pointer, name in zip(_pointers(root, _ALL), _ALL, strict=True) if pointer in found}
    source = found.select(pl.col(pointer).alias(name) for pointer, name in names.items())
    *earlier, likely = [each[0] for each in _CONNECTORS if each[0] in source]
    is_other = source.select(pl.any_horizontal(~_given(likely), *map(_given, earlier))).to_series()
    others = (is_other & found[json_text.VALID]).arg_true()
    places = _places(source)
    if len(others):
        again = json_text.extract(text[others], _pointers(root, _ALL)).drop(json_text.VALID)
        again = _places(again.rename(dict(zip(again.columns, _ALL, strict=True))))
        places = pl.DataFrame([column.scatter(others, again[column.name]) for column in places])
    milliseconds = pl.lit(found[f"{root}/source/ts_ms"]).cast(pl.Int64, strict=False)
    # Some snapshots give 0 for no time.
    moment = pl.when(milliseconds.is_between(1, 10**14)).then(milliseconds) * 1000
    return places.with_columns(_source_ts=moment.cast(pl.Datetime("us", "UTC")))


def _pointers(root: str, names: tuple[str, ...]) -> list[str]:
    return [f"{root}/source/{name}" for name in names]


def _places(source: pl.DataFrame) -> pl.DataFrame:
    forms = {
        _SQL_SERVER: pl.concat_str(
            _log_sequence("commit_lsn"),
            _optional("change_lsn", "/" + _log_sequence("change_lsn")),
            _optional("event_serial_no", SERIAL_MARK + _digits(pl.col("event_serial_no"), 10)),
        ),
        _MYSQL: pl.concat_str(
            _digits(pl.col("file").str.extract(r'(\d+)"$'), 10),
            _digits(pl.col("pos"), 20),
            _optional("row", _digits(pl.col("row"), 10)),
            separator=":",
        ),
        _POSTGRES: _digits(pl.col("lsn"), 20),
    }
    position = pl.repeat("", pl.len())
    for names, form in forms.items():
        if set(names) <= set(source.columns):
            position = pl.when(_given(names[0])).then(form).otherwise(position)
    # Before Debezium 1.4, MySQL's snapshot reads came as creates.
    in_snapshot = pl.repeat(False, pl.len())
    if "snapshot" in source:
        in_snapshot = _given("file") & ~_given("lsn") & pl.col("snapshot").is_in(['"true"', "true", '"last"'])
    return source.select(_position=position, _in_snapshot=in_snapshot.fill_null(False))


def _given(name: str) -> pl.Expr:
    value = pl.col(name)
    return ((value != "null") & (value != '""') & (value != '"NULL"')).fill_null(False)


def _optional(name: str, read: pl.Expr) -> pl.Expr:
    return pl.when(_given(name)).then(read).otherwise(pl.lit(""))


def _digits(text: pl.Expr, width: int) -> pl.Expr:
    return text.str.strip_chars('"').cast(pl.UInt64, strict=False).cast(pl.String).str.pad_start(width, "0")


def _log_sequence(name: str) -> pl.Expr:
    return pl.col(name).str.to_lowercase().str.extract(r'^"([0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4})"$')
