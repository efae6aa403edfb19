import dataclasses

from medallion_assets.cli.console import (
    Format,
    FormatOption,
    ProjectOption,
    counted,
    open_workspace,
    print_json,
    print_table,
    say,
)
from medallion_assets.cli.summary import describe_findings


def status(project: ProjectOption = None, output: FormatOption = Format.TABLE) -> None:
    """Show each table's rows, last update, pending input, quarantined records and failing checks."""
    from medallion_assets.operations.status import lake_status

    tables = lake_status(open_workspace(project))
    if output is Format.JSON:
        print_json(
            [dataclasses.asdict(t) | {"failing_checks": [f.model_dump() for f in t.failing_checks]} for t in tables]
        )
        return
    print_table(
        ["table", "rows", "last update (UTC)", "pending", "quarantined", "failing checks"],
        [
            (
                table.table,
                f"{table.rows:,}",
                f"{table.last_update:%Y-%m-%d %H:%M:%S}" if table.last_update else "never",
                counted(table.pending, table.pending_unit.removesuffix("s")) if table.pending else "",
                "" if table.quarantined is None else f"{table.quarantined:,}",
                ", ".join(dict.fromkeys(f.check + ("" if f.blocking else " (warning)") for f in table.failing_checks)),
            )
            for table in tables
            if table.layer != "quarantine"
        ],
        right=[1, 4],
    )
    details = [line for table in tables for line in describe_findings(table.table, table.failing_checks)]
    details += [f"{table.table} stopped: {table.error}" for table in tables if table.error]
    if details:
        say("", *details)
