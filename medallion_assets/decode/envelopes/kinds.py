"""The envelopes, by the names that contract/formats.py knows them by."""

from collections.abc import Sequence

from medallion_assets.contract.source import SourceContract
from medallion_assets.decode.envelopes.base import Envelope
from medallion_assets.decode.envelopes.database import DatabaseChanges
from medallion_assets.decode.envelopes.debezium import Debezium
from medallion_assets.decode.envelopes.epochs import EpochEnd
from medallion_assets.decode.envelopes.plain_rows import ExtractRows, PlainRows

_ENVELOPES: dict[str, type[Envelope]] = {
    "debezium": Debezium,
    "database": DatabaseChanges,
    "plain": PlainRows,
    "extract": ExtractRows,
}


def envelope_of(contract: SourceContract, resets: Sequence[EpochEnd] = ()) -> Envelope:
    return _ENVELOPES[contract.kind.envelope](contract, resets)
