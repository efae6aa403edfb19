"""A project on disk with real Iceberg tables, driven below Dagster and read back without the product's code."""

import contextlib
import functools
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from unittest import mock

import duckdb
import pytest
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from medallion_assets.cli import main
from medallion_assets.contract.project import load_project
from medallion_assets.lake import gold_update, removal
from medallion_assets.layers.derived import replacing
from medallion_assets.layers.gold import rechecks
from medallion_assets.layers.silver import rewrite
from medallion_assets.layers.steps import steps_of
from medallion_assets.operations.preflight import preflight
from medallion_assets.runtime.workspace import Workspace

CHECKOUT = Path(__file__).parents[1]
MEDALLION = Path(sys.executable).with_name("medallion")


def reference_file(name):
    """A third-party file that is not part of the project. The test is skipped where it is absent."""
    path = CHECKOUT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the third-party reference data {name} is not beside the checkout")
    return path


def copy_contracts(root, names):
    """Files and folders of the shipped contracts."""
    for name in names:
        shipped, copy = CHECKOUT / "contracts" / name, root / "contracts" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if shipped.is_dir() else shutil.copyfile)(shipped, copy)


def change(op, lsn, after=None, *, before=None, ts_ms=None, **source):
    """A Debezium event of PostgreSQL. Its commit time rises with its position, unless given."""
    source = {"connector": "postgresql", "lsn": lsn, "ts_ms": ts_ms or 1_790_000_000_000 + (lsn or 0), **source}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1_790_000_000_000}


def as_line(record):
    if isinstance(record, bytes):
        return record
    return (record if isinstance(record, str) else json.dumps(record)).encode()


class Ran(dict):
    """The outcome of each step that ran, under the name of each of its tables."""

    def findings(self, table):
        return next(each.findings for each in self[table].tables if each.table.spec.name == table)

    def failing(self, table):
        return {finding.check for finding in self.findings(table)}

    def waits(self, table):
        return [finding.reason for finding in self.findings(table) if finding.reason]

    def changed_days(self, table):
        return {str(day) for each in self[table].tables if each.table.spec.name == table for day in each.changed_days}


@functools.lru_cache(maxsize=4)
def _catalog(file):
    return SqlCatalog("medallion", uri=f"sqlite:///{file}")


@functools.cache
def _analyst():
    """One DuckDB for all tests, since it takes longer to start than to query."""
    return duckdb.connect()


class Lakehouse:
    """The source is `app` and the domain `test`, so `t` gives raw_app.t, test_clean.t and test_quarantine.t."""

    def __init__(self, root):
        self.root = Path(root)
        self._landed = 0

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content, sort_keys=False)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def source(self, columns, table="t", **options):
        defaults = {"domain": "test", "owner": "tests", "format": "debezium", "key": [next(iter(columns))]}
        self.write(f"contracts/sources/app/{table}.yaml", defaults | options | {"columns": columns})

    def product(self, tables, name="marts", **options):
        """A table's `sql` is written to a model file."""
        described = {}
        for table, contract in tables.items():
            described[table] = {key: value for key, value in contract.items() if key != "sql"}
            if "sql" in contract:
                described[table]["model"] = f"models/{table}.sql"
                self.write(f"models/{table}.sql", contract["sql"])
        defaults = {"domain": "test", "owner": "tests", "version": "1.0.0"}
        self.write(f"contracts/data-products/{name}.yaml", defaults | options | {"tables": described})

    def land(self, *records, table="t", name=None):
        self._landed += 1
        name = name or f"{self._landed:05}.jsonl"
        return self.write(f"landing/app/{table}/{name}", b"".join(as_line(record) + b"\n" for record in records))

    def workspace(self):
        return Workspace.of(load_project(self.root))

    def run(self, rebuild=None, *, may_block=False):
        """Every step in order, without those below a blocked one."""
        workspace = self.workspace()
        preflight(workspace)
        ran, stopped = Ran(), set()
        for step in steps_of(workspace.project):
            names = [spec.name for spec in step.tables]
            if stopped.isdisjoint(step.upstream):
                ran |= dict.fromkeys(names, step.run(workspace, rebuild))
            if names[0] not in ran or ran[names[0]].blocked:
                stopped |= set(names)
        assert may_block or not stopped, [ran.findings(name) for name in stopped & ran.keys()]
        return ran

    def cli(self, *arguments, status=0, **options):
        done = subprocess.run(
            [MEDALLION, *map(str, arguments)], cwd=self.root, capture_output=True, text=True, timeout=300, **options
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def catalog(self):
        """pyiceberg's own. It is kept for the queries that it has compiled, but opens the file anew."""
        file = self.root / "lake/catalog.db"
        if not file.exists():
            _catalog.cache_clear()
        _catalog(file).engine.dispose()
        return _catalog(file)

    def iceberg(self, table):
        return self.catalog().load_table(table)

    def rows(self, table, *columns):
        """As pyiceberg reads them, sorted: tuples of the given columns, or else dictionaries of all."""
        rows = self.iceberg(table).scan().to_arrow().to_pylist()
        if not columns:
            return rows
        return sorted(
            (tuple(row[name] for name in columns) for row in rows), key=lambda row: [(v is None, v) for v in row]
        )

    def reasons(self, table="t"):
        """The reason and column of each quarantined record, in order of arrival."""
        return [row[2:] for row in self.rows(f"test_quarantine.{table}", "_batch", "_ordinal", "reason", "column")]

    def gold(self, query):
        name = f"gold_{uuid.uuid4().hex}"
        with _analyst().cursor() as connection:
            file = str(self.root / "lake/gold.duckdb").replace("'", "''")
            connection.execute(f"attach '{file}' as {name} (read_only); use {name}").fetchall()
            try:
                return connection.sql(query).fetchall()
            finally:
                connection.execute(f"use memory; detach {name}").fetchall()

    def snapshots(self):
        """Every table's metadata file, which changes with any commit."""
        catalog = self.catalog()
        names = [name for namespace in catalog.list_namespaces() for name in catalog.list_tables(namespace)]
        return {".".join(name): catalog.load_table(name).metadata_location for name in names}


def built_once(build):
    """For a function that fills an empty house. Later calls with the same arguments get a copy of what the first made.

    Iceberg's paths are absolute, so the house moves to the folder where that was built.
    """
    built = {}

    @functools.wraps(build)
    def copied(house, *arguments, **named):
        if any(house.root.iterdir()):
            return build(house, *arguments, **named)
        key = repr((arguments, named, [each for each in os.environ.items() if each[0].startswith("MEDALLION_")]))
        if key in built and built[key].is_restorable():
            built[key].restore(house)
        else:
            house.root = house.root.with_name(f"{build.__name__}-{uuid.uuid4().hex}") / "project"
            house.root.mkdir(parents=True)
            build(house, *arguments, **named)
            built[key] = _Copy(house)
        return house

    return copied


class _Copy:
    """Landing files stay where they are, since a run would take their copies for changed files."""

    def __init__(self, house):
        self.root, self.landed = house.root, house._landed
        self.landing = {path: path.stat().st_ctime_ns for path in self.root.glob("landing/**/*") if path.is_file()}
        self.kept = shutil.copytree(self.root, self.root.with_name("kept"), ignore=self._landing_files)

    def is_restorable(self):
        return all(path.exists() and path.stat().st_ctime_ns == changed for path, changed in self.landing.items())

    def restore(self, house):
        for path in sorted(self.root.rglob("*"), reverse=True):
            if path.is_symlink() or (path.is_file() and path not in self.landing):
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
        shutil.copytree(self.kept, self.root, dirs_exist_ok=True)
        house.root, house._landed = self.root, self.landed

    def _landing_files(self, folder, names):
        return [name for name in names if Path(folder, name) in self.landing]


class Killed(BaseException):
    """Stands for the end of the process, so no handler for errors takes it."""


@contextlib.contextmanager
def killed_at_commit(number, *, lands):
    """Die at that catalog commit: just before it, or once it has landed."""
    commit, count = SqlCatalog.commit_table, itertools.count(1)

    def dying(*arguments, **named):
        is_last = next(count) == number
        if is_last and not lands:
            raise Killed
        done = commit(*arguments, **named)
        if is_last:
            raise Killed
        return done

    with mock.patch.object(SqlCatalog, "commit_table", dying):
        yield


def invoke(house, *arguments, status=0):
    """A command in this process, which spares its imports. Returns what it printed, errors included."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["medallion", *map(str, arguments), "--project", str(house.root)]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == status, printed.getvalue()
    return printed.getvalue()


@contextlib.contextmanager
def marking_deletes():
    """Files of a few rows get position deletes, as those of thousands do. Gold is checked and copied by the change."""
    with (
        mock.patch.multiple(removal, MIN_MARKED_ROWS=0, MAX_DELETED_SHARE=0.7),
        mock.patch.object(rewrite, "_SMALL_FILE_ROWS", 2),
        mock.patch.multiple(replacing, MIN_PATCHED_DAY_ROWS=1, _MAX_MERGED_ROWS=2),
        mock.patch.multiple(gold_update, SMALL_TABLE_ROWS=0, _MAX_WASTE=2),
        mock.patch.object(rechecks, "MIN_ROWS", 0),
    ):
        yield
