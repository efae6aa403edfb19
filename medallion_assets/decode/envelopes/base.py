"""The interface of an envelope: what stands around a row in a record."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from medallion_assets.contract.source import SourceContract
from medallion_assets.decode.envelopes.epochs import EpochEnd
from medallion_assets.decode.envelopes.messages import Keys, groups, open_messages
from medallion_assets.decode.values.hints import Hint
from medallion_assets.decode.values.schemas import hint_for

SplitFunction = Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class Envelope(ABC):
    """The defaults are those of a record that is just a row."""

    contract: SourceContract
    resets: Sequence[EpochEnd] = ()

    carried: ClassVar[list[str]]  # the columns of its own that Silver is given
    row_path: ClassVar[tuple[str, ...]] = ()  # where in a message's value the row is
    old_row_path: ClassVar[tuple[str, ...] | None] = None  # and the row as it was before
    message_keys: ClassVar[Keys] = "none"  # those that are needed
    comes_in_order: ClassVar[bool] = False  # whether each change arrives once, and in the order of its position
    has_row: ClassVar[pl.Expr] = pl.lit(True)
    has_key: ClassVar[pl.Expr] = pl.lit(True)

    def read(self, records: pl.DataFrame) -> tuple[pl.DataFrame, set[str]]:
        """A typed row for each record, and the fields that the contract lacks.

        `_control` is set on those that change nothing, and `_reason` and `_column` on those that are refused.
        """
        messages = open_messages(records, self.contract, keys=self.message_keys)
        parts, unknown = [], set[str]()
        for (root, encoding, schema), group in groups(messages, "_root", "_encoding", "_schema").items():
            rows, extra = self._read_messages(group, root, hint_for(encoding, schema))
            parts.append(rows.drop("_text", "_key", "_schema", "_key_schema"))
            unknown |= extra
        return pl.concat(parts), unknown

    @abstractmethod
    def _read_messages(self, messages: pl.DataFrame, root: str, hint: Hint) -> tuple[pl.DataFrame, set[str]]:
        """Those that have their values at one root, under one schema."""

    def source_time(self, rows: pl.DataFrame) -> dt.datetime | None:
        """How far the source has come, if its records tell."""
        return None

    def unknown_connectors(self, rows: pl.DataFrame) -> set[str]:
        return set()

    def clues(self, rows: pl.DataFrame) -> set[str]:
        """Facts about these records that matter only together with those about others."""
        return set()

    def is_left_out(self, name: str) -> pl.Expr:
        """Whether a record omits this column's value, since it is unchanged."""
        return pl.lit(False)

    def with_split(self, given: pl.DataFrame, made: pl.DataFrame, run_split: SplitFunction) -> pl.DataFrame:
        """The rows with the columns that the contract's split function made of them."""
        return given.with_columns(made)

    def set_aside(self, rows: pl.DataFrame, key_text: pl.Expr) -> tuple[pl.LazyFrame, pl.DataFrame]:
        """The rows that are applied, and one for each record that is refused."""
        return rows.lazy().filter(pl.col("_reason").is_null()), rows.filter(pl.col("_reason").is_not_null())
