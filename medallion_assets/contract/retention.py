"""Where `retain_rows` can be kept without making another table wrong."""

from collections.abc import Iterable, Mapping

from medallion_assets.contract.model_tables import ModelTable
from medallion_assets.contract.source_tables import Source
from medallion_assets.contract.spec import TableSpec
from medallion_resources.errors import ContractError


def check_retention(sources: Iterable[Source], models: Iterable[ModelTable], tables: Mapping[str, TableSpec]) -> None:
    for source in sources:
        if source.contract.retain_rows is not None and not source.contract.partition:
            raise ContractError(
                f"{source.name} has retain_rows, which goes by each row's day. Give it a `partition`, or write "
                "`bronze: {retain_rows: ...}` to forget only the payloads, by their arrival."
            )
    retained = {name for name, spec in tables.items() if spec.storage.retain_rows is not None}
    for name in sorted(retained):
        if not tables[name].partition:
            raise ContractError(f"{name} has retain_rows, which goes by each row's day. Give it a `partition`.")
    for model in models:
        for name, read in model.contract.inputs.items():
            if read.table in retained and (read.by is None or not model.spec.partition):
                _require_days(model, name, tables)


def _require_days(model: ModelTable, name: str, tables: Mapping[str, TableSpec]) -> None:
    remedy = f"Read {name} with `by: partition`, which keeps the days that are built"
    if model.code.is_sql:
        from medallion_assets.contract.plan.sql_plan import sql_plan

        plan = sql_plan(model, {short: tables[table] for short, table in model.short_names.items()})
        if plan.is_daily and plan.reads_by_partition(name):
            return
        remedy = "Give the table a `partition`, and a select in which each day's rows come from nearby days"
    raise ContractError(
        f"{model.name} reads all of {model.short_names[name]}, so it would lose what retain_rows removes there. "
        f"{remedy}, or remove retain_rows."
    )
