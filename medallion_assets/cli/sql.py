import contextlib
import datetime as dt
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from medallion_assets.cli.console import ProjectOption, complain, open_workspace, say
from medallion_resources.errors import DeniedError, MedallionError, UsageError
from medallion_resources.paths import ProjectPaths

if TYPE_CHECKING:
    import duckdb

    from medallion_assets.contract.spec import TableSpec
    from medallion_assets.runtime.workspace import Workspace
    from medallion_resources.store import Store


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="A DuckDB query, such as 'show all tables'.")],
    output: Annotated[
        RowFormat,
        typer.Option(
            "--format",
            help="JSON is an array of objects. CSV puts ' before a text that a spreadsheet would run as a formula.",
        ),
    ] = RowFormat.TABLE,
    file_name: Annotated[
        str | None, typer.Option("--output", metavar="FILE", help="Write the rows to a .parquet, .csv or .xlsx file.")
    ] = None,
    all_layers: Annotated[
        bool, typer.Option("--all-layers", help="Read every layer and the ledger, not only Gold.")
    ] = False,
    as_of: Annotated[
        dt.datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"], metavar="DATE", help="Silver and Gold as they were known at the end of that day."
        ),
    ] = None,
    release: Annotated[str | None, typer.Option(metavar="ID", help="Gold as an earlier release had it.")] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="ID", help="Every layer, as a replay's candidate has it.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Query Gold. `describe TABLE` lists a table's columns with their descriptions."""
    import duckdb

    from medallion_assets.cli import describe, rows
    from medallion_resources import duck

    if sum(choice is not None for choice in (as_of, release, replay)) > 1:
        raise UsageError("--as-of, --release and --replay each name one state of the lake. Give only one.")
    file = None if file_name is None else _file_to_write(file_name, output, project)
    workspace, shown = None, None
    needs_lake = all_layers or release is not None or replay is not None
    with duck.connect() as connection:
        try:
            if not _is_one_query(connection, query):
                raise UsageError("The lake is read-only here. Give one query, such as a select.")
            if as_of:
                from medallion_assets.operations.as_of import add_views_as_of

                workspace = open_workspace(project)
                shown = add_views_as_of(connection, workspace, as_of.date(), query)
            elif needs_lake or not _use_gold_database(connection, _store_of(ProjectPaths.find(project))):
                from medallion_assets.operations.query import add_lake_views, add_release_views, add_replay_views

                workspace = open_workspace(project)
                if release is not None:
                    views = add_release_views(connection, workspace, release)
                elif replay is not None:
                    views = add_replay_views(connection, workspace, replay)
                else:
                    views = add_lake_views(connection, workspace, all_layers=all_layers)
                shown = [view.spec for view in views.values()]
            query, name = describe.with_described_name(connection, query)
            descriptions = _descriptions(connection, workspace) if name else {}
            printers = {"table": rows.print_as_table, "csv": rows.print_as_csv, "json": rows.print_as_json}
            with duck.whole_errors():
                result = connection.sql(query)
                if name and "null" in result.columns:
                    result = describe.with_required(result, name, _released(project) if shown is None else shown)
                if name:
                    result = describe.with_descriptions(result, name, descriptions)
                if file_name and file:
                    _write(result, file_name, file)
                else:
                    printers[output](result)
        except duckdb.Error as error:
            hint = ""
            if isinstance(error, duckdb.CatalogException) and not (all_layers or as_of or release or replay):
                hint = (
                    " Only released Gold tables are in view: "
                    "`medallion run` releases them, and --all-layers adds the rest."
                )
            raise UsageError(f"The query failed: {duck.explain(error, quote_data=True)}{hint}") from None


def _file_to_write(name: str, output: RowFormat, project: Path | None) -> Path:
    from medallion_assets.cli.export import WRITERS
    from medallion_assets.cli.output_file import output_file

    file = output_file(name, WRITERS)
    if output is not RowFormat.TABLE and Path(name).suffix.lower() != f".{output}":
        raise UsageError(f"--format {output} does not fit {name}, whose extension gives the format. Remove --format.")
    paths = ProjectPaths.find(project)
    lake_folders = (paths.lake, Path(_store_of(paths).location))
    if any(file.is_relative_to(folder.resolve()) for folder in lake_folders):
        raise UsageError(f"{name} is within the lake, which is read-only here. Give --output a file outside it.")
    return file


def _write(result: "duckdb.DuckDBPyRelation", name: str, file: Path) -> None:
    from medallion_assets.cli.export import WRITERS
    from medallion_assets.cli.output_file import writing

    with writing(file) as draft:
        notes = WRITERS[Path(name).suffix.lower()](result, draft)
    say(f"Wrote {name}.")
    for note in notes:
        complain(note)


def _descriptions(connection: "duckdb.DuckDBPyConnection", workspace: "Workspace | None") -> dict[str, str]:
    """With no workspace, gold.duckdb is what answers, and it has them as comments."""
    from medallion_assets.cli import describe

    if workspace is None:
        return describe.from_comments(connection)
    from medallion_assets.lake.ledger_table import LEDGER

    return describe.from_specs([*workspace.project.tables.values(), LEDGER])


def _released(project: Path | None) -> list["TableSpec"]:
    """Empty for a reader who can open only gold.duckdb."""
    from medallion_assets.operations.query import lake_views

    try:
        return [view.spec for view in lake_views(open_workspace(project), all_layers=False).values()]
    except (MedallionError, OSError):
        return []


def _is_one_query(connection: "duckdb.DuckDBPyConnection", query: str) -> bool:
    import duckdb

    kinds = [statement.type for statement in connection.extract_statements(query)]
    if kinds == [duckdb.StatementType.EXPLAIN]:
        return _explains_a_query(connection, query)
    if kinds != [duckdb.StatementType.MULTI]:
        return kinds == [duckdb.StatementType.SELECT]
    # Any statement with a pivot that finds its own columns is of that kind. Only a query can be a subquery.
    try:
        connection.extract_statements(f"from ({query.rstrip().rstrip(';')}\n)")
    except duckdb.ParserException:
        return False
    return True


def _explains_a_query(connection: "duckdb.DuckDBPyConnection", query: str) -> bool:
    """`explain analyze` runs its statement, which starts at the first word from which the rest can be parsed."""
    import duckdb

    for start, _ in duckdb.tokenize(query)[1:]:
        with contextlib.suppress(duckdb.ParserException):
            return _is_one_query(connection, query.encode()[start:].decode(errors="replace"))
    return False


def _store_of(paths: ProjectPaths) -> "Store":
    from medallion_resources.store import LocalStore

    # Importing the settings' model takes as long as most queries.
    if not paths.settings.is_file() or b"warehouse" not in paths.settings.read_bytes():
        return LocalStore(paths.lake)
    from medallion_assets.contract.settings import read_settings

    return read_settings(paths).store_of(paths)


def _use_gold_database(connection: "duckdb.DuckDBPyConnection", store: "Store") -> bool:
    """False if the file is missing, was edited, or is open for writing. The lake itself answers then."""
    from medallion_resources import sealed_duckdb
    from medallion_resources.lake_format import GOLD_DATABASE, GOLD_OUTDATED, check_format

    check_format(store)
    # Amazon denies the question about a missing object to those who may not list the whole bucket.
    with contextlib.suppress(DeniedError):
        if store.exists(GOLD_OUTDATED):
            return False
    file = store.mirrored(GOLD_DATABASE)
    if file is None or not sealed_duckdb.attach_if_intact(connection, file, "gold"):
        return False
    connection.execute("use gold").fetchall()
    return True
