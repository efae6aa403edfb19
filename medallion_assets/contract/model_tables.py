"""The tables that models build, and the products that release them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from medallion_assets.contract.code import Code, Recipe
from medallion_assets.contract.product import Input, ModelContract, ProductContract
from medallion_assets.contract.spec import CheckSpec, TableSpec, contract_columns, declared_checks, engine_column
from medallion_assets.contract.table import Owned

# Raised only when the same inputs and model would give other rows.
MODEL_ENGINE = 1


@dataclass(frozen=True)
class ModelTable:
    name: str
    contract: ModelContract
    code: Code
    path: Path
    owned: Owned  # the contract that holds it

    @property
    def day_inputs(self) -> dict[str, Input]:
        return {name: read for name, read in self.contract.inputs.items() if read.by == "partition"}

    @property
    def stamp(self) -> str:
        """The column that says when a row last changed. It gives way to the contract's own."""
        return "_updated_at" if "updated_at" in map(str.lower, self.contract.columns) else "updated_at"

    @cached_property
    def recipe(self) -> Recipe:
        contract = self.contract.model_dump(
            mode="json",
            include={"model": True, "inputs": True, "key": True, "partition": True, "columns": {"__all__": {"type"}}},
            exclude_defaults=True,
        )
        return Recipe.of({"engine": MODEL_ENGINE, "contract": contract, "model": self.code.record()})

    @cached_property
    def rules_digest(self) -> str:
        rules = self.contract.model_dump(
            mode="json", include={"columns": {"__all__": {"required", "values", "min", "max"}}}
        )
        return Recipe.of(rules).digest

    @cached_property
    def spec(self) -> TableSpec:
        contract = self.contract
        return TableSpec(
            self.name,
            "gold",
            (*contract_columns(contract), engine_column(self.stamp, "timestamptz", "When the row last changed.")),
            contract.description or f"Built by {contract.model}, one row for each {', '.join(contract.key)}.",
            key=tuple(contract.key),
            partition=contract.partition,
            storage=contract,
            checks=(*self._model_checks(), *declared_checks(contract)),
        )

    def _model_checks(self) -> list[CheckSpec]:
        has_limit = self.contract.max_row_change is not None
        return [
            CheckSpec(
                "schema",
                True,
                "The model's rows have the contract's columns, types and rules, on the days being built.",
            ),
            CheckSpec("unique_key", True, "No two rows share a key."),
            CheckSpec("row_count", has_limit, "The row count is near the previous release's."),
        ]


@dataclass(frozen=True)
class Product:
    name: str
    contract: ProductContract
    path: Path
    tables: tuple[ModelTable, ...]  # each after those that it reads
