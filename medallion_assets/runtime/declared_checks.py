"""The checks that a contract declares: references, and its own SQL."""

import contextlib
import hashlib
import math
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import duckdb
import polars as pl

from medallion_assets.contract.columns import Reference
from medallion_assets.contract.days import Day, date_of, in_order, region_of
from medallion_assets.contract.fields import is_reserved
from medallion_assets.contract.links import named_in
from medallion_assets.contract.spec import TableSpec
from medallion_assets.contract.table import Check, TableContract
from medallion_assets.lake.audit_log import AuditLog
from medallion_assets.lake.diff import changed_values
from medallion_assets.lake.progress import Mark, Progress
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View
from medallion_assets.runtime import sql, tasks
from medallion_assets.runtime.audit import Audit
from medallion_assets.runtime.check_privacy import without_private_values
from medallion_resources import duck
from medallion_resources.errors import ContractError

QUERY_FAILED = "the query failed"
_local = threading.local()
_DAYS_TRIED_ALONE = 100


@dataclass(frozen=True)
class State:
    """A table as a step sees it: as committed, or a candidate on top of that."""

    table: Table
    candidate: tuple[View, Progress] | None = None
    was_held: bool = False  # its readers last saw rows that it held back, and those were not stored

    @property
    def view(self) -> View:
        return self.candidate[0] if self.candidate else self.table.view

    @property
    def progress(self) -> Progress:
        return self.candidate[1] if self.candidate else self.table.progress()

    @property
    def mark(self) -> Mark:
        return Mark(uuid=self.table.uuid, version=self.progress.version)

    def days_changed(self, since: Mark | None) -> set[Day] | None:
        """None if any day may have."""
        if since is None or since.uuid != self.table.uuid or since.version > self.progress.version:
            return None
        return self.progress.days_changed_since(since.version)

    def changed_values(self, since: Mark, columns: list[str], max_rows: float = math.inf) -> pl.DataFrame | None:
        return None if self.was_held else changed_values(self.table, self.view, since, columns, max_rows)


@dataclass(frozen=True)
class CheckQuery:
    """A check over whole tables."""

    table: str
    name: str
    check: Check
    tables: Collection[str]  # that it may read
    short_names: Mapping[str, str]
    column: str = ""  # of a reference, since all of a table's have one name

    @property
    def id(self) -> str:
        return f"{self.table} {self.name} {self.column}"


def checks_are_due(log: AuditLog, contract: TableContract, read: Mapping[str, State]) -> bool:
    """Whether the checks have changed, or last blocked, or have not seen these tables as they are now."""
    definition = _definition(contract)
    unseen = bool(definition) and any(log.seen.get(name) != state.mark for name, state in read.items())
    return log.definition != definition or unseen or any(finding.blocking for finding in log.findings)


def _definition(contract: TableContract) -> str:
    if not (contract.references or contract.checks):
        return ""
    return hashlib.sha256(repr((contract.references, contract.checks)).encode()).hexdigest()


def run_declared_checks(
    audit: Audit,
    contract: TableContract,
    states: Mapping[str, State],
    short_names: Mapping[str, str],
    asked_days: Collection[Day] = (),
    still_passes: Callable[[CheckQuery], bool] = lambda _: False,
) -> None:
    """Run them wherever the table, a table that they read, or the checks themselves have changed.

    `still_passes` may spare a run over whole tables.
    """
    definition = _definition(contract)
    if not definition:
        audit.passed_basis = AuditLog()
        return
    seen = audit.before.seen if audit.before.definition == definition else {}
    own = states[audit.spec.name]
    own_days = own.days_changed(seen.get(audit.spec.name))
    own_days = None if own_days is None else own_days | audit.spec.own_days(asked_days)

    for check, severity in (("references", "warn"), ("required_references", "block")):
        parents = {name: each for name, each in contract.references.items() if each.severity == severity}
        days = own_days
        for name, reference in parents.items():
            parent = states[reference.table]
            since = seen.get(reference.table)
            more: set[Day] | None = set()
            if days is not None and since != parent.mark:
                more = tasks.one(
                    audit.lake, _days_referring_to_changes, own.view, name, parent, reference.column, since
                )
            days = None if days is None or more is None else days | more
        if parents and days != set():
            audit.ran(check, days=days)
            for name, reference in parents.items():
                query = _reference_query(audit.spec, check, name, states[reference.table].table.spec, reference)
                if query and (days is None or not audit.spec.partition) and still_passes(query):
                    continue
                rows = own.view if days is None else own.view.on_days(days)
                tasks.one(audit.lake, _check_parents, audit, check, rows, name, states[reference.table].view, reference)

    specs = {name: state.table.spec for name, state in states.items()}
    for name, declared in contract.checks.items():
        read = {audit.spec.name, *short_names.values(), *named_in(declared.sql, specs)}
        days = own_days
        for other in read - {audit.spec.name}:
            more = states[other].days_changed(seen.get(other))
            whole = more is None or (bool(more) and not specs[other].partition)
            days = None if days is None or whole else days | audit.spec.own_days(more or ())
        if declared.is_implied_by_key and "unique_key" not in audit.blocked_by:
            audit.ran(name)
        elif days != set():
            scope = days if declared.by and audit.spec.partition else None
            views = {}
            for table in read:
                view = states[table].view
                views[table] = view.on_days(scope) if scope and specs[table].partition else view
            audit.ran(name, days=scope)
            names = {**short_names, audit.spec.short_name: audit.spec.name}
            if scope or not still_passes(_query_of(audit.spec, name, declared, names, specs)):
                tasks.one(audit.lake, _run_query, audit, name, declared, views, names)

    audit.passed_basis = AuditLog(definition=definition, seen={name: state.mark for name, state in states.items()})


def _query_of(
    own: TableSpec, name: str, check: Check, short_names: Mapping[str, str], specs: Mapping[str, TableSpec]
) -> CheckQuery:
    """With only the tables that its text could mean."""
    used = {}
    if check.sees_engine_columns:
        used = {short: table for short, table in short_names.items() if short.lower() in check.sql.lower()}
    return CheckQuery(own.name, name, check, {*used.values(), *named_in(check.sql, specs)}, used)


def _reference_query(
    child: TableSpec, check: str, column: str, parent: TableSpec, reference: Reference
) -> CheckQuery | None:
    """None where the types differ, since SQL might then compare them otherwise."""
    if child.by_name[column].type != parent.by_name[reference.column].type:
        return None
    ours, theirs = f"child.{duck.identifier(column)}", f"parent.{duck.identifier(reference.column)}"
    shown = ", ".join(f"child.{duck.identifier(name)}" for name in dict.fromkeys([*child.key, column]))
    select = (
        f"select {shown} from {duck.qualified(child.name)} as child "
        f"anti join {duck.qualified(parent.name)} as parent on {ours} = {theirs} where {ours} is not null"
    )
    return CheckQuery(child.name, check, Check(sql=select), {child.name, parent.name}, {}, column)


def _run_query(
    audit: Audit, name: str, check: Check, views: Mapping[str, View], short_names: Mapping[str, str]
) -> None:
    try:
        offenders = _offenders(audit.spec, name, check, views, short_names)
    except duckdb.Error as error:
        audit.fail(name, f"{QUERY_FAILED}: {duck.explain(error)}")
    else:
        # A description may state the rule or its breach, so it is only quoted.
        about = f' "{check.description.rstrip(".")}"' if check.description else ""
        if offenders.height:
            # The first answer stands, whatever a closer look finds.
            with contextlib.suppress(duckdb.Error, pl.exceptions.PolarsError):
                located = _located(audit.spec, name, check, views, short_names, offenders)
                offenders = located if located.height else offenders
        audit.offend(name, f"rows fail the check{about}", offenders)


def _offenders(
    spec: TableSpec, name: str, check: Check, views: Mapping[str, View], short_names: Mapping[str, str]
) -> pl.DataFrame:
    rows = query_check(name, check, views, short_names)
    return without_private_values(rows, spec, check.sql, {each: view.spec for each, view in views.items()}, short_names)


def _located(
    spec: TableSpec,
    name: str,
    check: Check,
    views: Mapping[str, View],
    short_names: Mapping[str, str],
    found: pl.DataFrame,
) -> pl.DataFrame:
    """What a failed check has found, with keys or days if its query gives none and they can be had."""
    if locating := check.locating():
        return _offenders(spec, name, locating, views, short_names)
    if not (check.by and spec.partition) or spec.partition in found.columns:
        return found
    days = {day for view in views.values() if view.spec.partition for day in spec.own_days(view.by_day())}
    if len(days) > _DAYS_TRIED_ALONE:
        return found
    parts = []
    for day in in_order(days):
        of_day = {table: view.on_days([day]) if view.spec.partition else view for table, view in views.items()}
        rows = _offenders(spec, name, check, of_day, short_names).with_columns(_day=pl.lit(date_of(day), pl.Date))
        parts.append(rows.with_columns(_in_region=pl.lit(region_of(day), pl.String)) if spec.region else rows)
    return pl.concat(parts) if parts else found


def _check_parents(audit: Audit, check: str, rows: View, column: str, parent: View, reference: Reference) -> None:
    spec = rows.spec
    referring = rows.scan().select(*spec.key, *spec.day_columns, _value=pl.col(column)).drop_nulls("_value")
    values = referring.select(pl.col("_value").unique().alias(reference.column)).collect()
    known = parent.matching(values).select(_value=pl.col(reference.column).cast(spec.schema[column]))
    orphans = referring.join(known, on="_value", how="anti").collect()
    audit.offend(check, f"{column} is not in {reference.to}", orphans, [column])


def query_check(
    name: str,
    check: Check,
    views: Mapping[str, View],
    short_names: Mapping[str, str],
    frames: Mapping[str, pl.DataFrame] = {},
) -> pl.DataFrame:
    """`frames` take the place of those tables' rows, and may have fewer columns."""
    with duck.connect() if check.sees_engine_columns else _reused_connection() as connection:
        if problem := duck.not_one_select(connection, check.sql):
            raise ContractError(f"the check {name} {problem}")
        if check.sees_engine_columns:
            shown = set(views)
        else:
            shown, short_names = named_in(check.sql, {table: view.spec for table, view in views.items()}), {}
        for table in shown:
            sql.add_view(connection, table, _rows_seen(connection, check, views[table], frames.get(table)))
        sql.add_views(connection, {}, short_names)
        rows = duck.bound(connection, check.sql)
        # Polars has no type for an interval, such as the delay that a check shows.
        casts = ["::varchar" if "INTERVAL" in str(kind) else "" for kind in rows.types]
        if any(casts):
            names = map(duck.identifier, rows.columns)
            rows = rows.project(", ".join(f"#{n + 1}{casts[n]} as {name}" for n, name in enumerate(names)))
        with duck.whole_errors():
            return sql.to_frame(rows.to_arrow_table())


def _reused_connection() -> duckdb.DuckDBPyConnection:
    """A database takes 20 ms to start, and a dbt project may have hundreds of tests."""
    if not hasattr(_local, "database"):
        _local.database = duck.connect()
        _local.database.execute("set enable_external_file_cache = false").fetchall()
    connection: duckdb.DuckDBPyConnection = _local.database.cursor()
    return connection.begin()  # never committed, so its views go with it


def columns_seen(check: Check, spec: TableSpec) -> list[str]:
    """As in a warehouse, a dbt test sees only those of the engine's columns that it names."""
    if check.sees_engine_columns:
        return list(spec.by_name)
    return [name for name in spec.model_columns if not is_reserved(name) or name in check.sql]


def _rows_seen(connection: duckdb.DuckDBPyConnection, check: Check, view: View, frame: pl.DataFrame | None) -> str:
    spec = view.spec
    if frame is None:
        view.open_in(connection)
        return f"select {', '.join(map(duck.identifier, columns_seen(check, spec)))} from ({view.sql()})"
    connection.register(registered := f"rows of {spec.name}", frame.to_arrow())
    typed = []
    for name in frame.columns:
        typed.append(f"{duck.identifier(name)}::{spec.by_name[name].type.duckdb} as {duck.identifier(name)}")
    return f"select {', '.join(typed)} from {duck.identifier(registered)}"


def _days_referring_to_changes(
    child: View, column: str, parent: State, parent_column: str, since: Mark | None
) -> set[Day] | None:
    values = parent.changed_values(since, [parent_column]) if since else None
    if values is None:
        return None
    return child.spec.days_in(child.matching(values.rename({parent_column: column})))
