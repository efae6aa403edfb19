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
        for short, read in model.contract.inputs.items():
            if read.table in retained and (read.by is None or not model.spec.partition):
                raise ContractError(
                    f"{model.name} reads all of {read.table}, so it would lose what retain_rows removes there. "
                    f"Read {short} with `by: partition`, which keeps the days that are built, or remove retain_rows."
                )
