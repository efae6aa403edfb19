"""What the contract of every table has."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from medallion_assets.contract.columns import Column, Reference
from medallion_assets.contract.fields import Duration, Name, Names, Section, Severity, Zone


class Check(Section):
    sql: str
    """A select that returns the offending rows."""
    severity: Severity = "block"
    by: Literal["partition"] | None = None
    """Show the query only the days being written, of every table that has days."""
    description: str | None = None
    sees_engine_columns: ClassVar[bool] = True
    is_implied_by_key: ClassVar[bool] = False
    is_row_by_row: ClassVar[bool] = False  # if not known to be, its query's tree may still show it

    def locating(self) -> "Check | None":
        """A query for the table's own rows behind a failure, where this one gives only their values."""
        return None


class Storage(Section):
    codec: Literal["zstd", "snappy", "gzip", "uncompressed"] | None = None
    keep_snapshots: Duration | None = None
    """How long old snapshots stay readable."""
    fresh_within: Duration | None = None
    """How far the table may lag behind its input."""
    retain_rows: Duration | None = None
    """How long a day's rows are kept. `medallion maintain` removes older ones for good."""


class Schedule(Section):
    cron: str = Field(pattern=r"^(@[a-z]+|\S+( +\S+){4})$")
    """Five fields, such as 0 6 * * *."""
    timezone: Zone = "UTC"


class Owned(Section):
    domain: Name
    """The first part of the tables' namespaces."""
    owner: str = Field(min_length=1)
    """A team name or an email address."""
    tags: dict[str, str] = Field({})
    """Shown on the assets in Dagster."""
    schedule: Schedule | None = None
    """Run at these times, in place of running on arrival."""
    job: Name | None = None
    """The name of a Dagster job that brings these tables up to date. Contracts may share one."""


class TableContract(Storage):
    description: str | None = None
    key: Names = Field(min_length=1)
    """The columns that identify a row."""
    partition: str | None = None
    """The date or time column that gives each row its day."""
    region: str | None = None
    """The column that names each row's region. Partitions are then region by local day."""
    zones: SkipJsonSchema[dict[str, Zone]] = Field({})  # by region; filled in from contracts/regions.yaml
    sort_by: Names = Field([])
    """The order of the rows within each data file. By default, the key's."""
    on_erase: Literal["delete", "unlink"] = "delete"
    """With unlink, an erased person's rows stay, with the subject and personal columns blanked."""
    columns: Mapping[str, Column]
    checks: dict[Name, Check] = Field({})

    @property
    def lists_columns(self) -> bool:
        """False while they are still to be derived from a model."""
        return True

    @property
    def references(self) -> dict[str, Reference]:
        return {name: column.references for name, column in self.columns.items() if column.references}

    def is_required(self, name: str) -> bool:
        return name in self.key or name == self.region or self.columns[name].required

    @model_validator(mode="after")
    def _names_are_columns(self) -> Self:
        if not self.lists_columns:
            return self
        known = f"the columns are {', '.join(self.columns)}"
        if len({name.lower() for name in self.columns}) < len(self.columns):
            raise ValueError("two columns differ only in case, which SQL cannot tell apart; rename one")
        if len(set(self.key)) < len(self.key):
            raise ValueError("key names a column twice; name each once")
        for name in self.key:
            if name not in self.columns:
                raise ValueError(f"key names {name!r}, which is not a column; {known}")
            if self.columns[name].parsed_type.is_nested:
                raise ValueError(f"key column {name!r} is a list or struct; lift the field out with `path`")
        if self.partition is not None:
            column = self.columns.get(self.partition)
            if column is None:
                raise ValueError(f"partition names {self.partition!r}, which is not a column; {known}")
            if not column.parsed_type.has_day or column.pii:
                raise ValueError(
                    f"partition column {self.partition!r} must be a date, timestamp or timestamptz without `pii`"
                )
        for name in self.sort_by:
            if name not in self.columns or self.columns[name].parsed_type.is_nested:
                raise ValueError(f"sort_by names {name!r}, which is not a column of single values; {known}")
        old_names = [column.renamed_from for column in self.columns.values() if column.renamed_from]
        for old in old_names:
            if old in self.columns or old_names.count(old) > 1:
                raise ValueError(
                    f"renamed_from names {old!r}, which is still in use; give each old name to one column only"
                )
        return self

    @model_validator(mode="after")
    def _local_days_can_be_told(self) -> Self:
        if not self.lists_columns:
            return self
        types = {name: column.type for name, column in self.columns.items() if not column.pii}
        if self.region is not None:
            if types.get(self.region) != "string":
                raise ValueError(f"region names {self.region!r}, which must be a string column without `pii`")
            if types.get(self.partition or "") != "date":
                raise ValueError(
                    "with `region`, `partition` must name a date column; to work one out from a time, "
                    "add business_day: {type: date, local_day_of: <the timestamptz column>}"
                )
        for name, column in self.columns.items():
            if column.local_day_of is None:
                continue
            if self.region is None:
                raise ValueError(f"{name} has `local_day_of`, so the table needs a `region`; name that column")
            if column.type != "date" or types.get(column.local_day_of) != "timestamptz":
                raise ValueError(f"{name} must be a date, and its `local_day_of` a timestamptz column without `pii`")
        return self
