"""What impure code is told."""

from enum import StrEnum

from medallion_resources.errors import ContractError


class Impurity(StrEnum):
    CLOCK = "reads the clock"
    RANDOMNESS = "uses randomness"
    ENVIRONMENT = "reads the environment"
    FILE = "uses a file"
    NETWORK = "uses the network"
    PROGRAM = "runs another program"
    UNCHECKABLE = "runs code that cannot be checked"


_INSTEAD = {
    Impurity.CLOCK: "Take the time from a column, such as the event's own. ",
    Impurity.RANDOMNESS: "Derive the value from the row, such as by a SHA-256 of its key. ",
}


class ImpureCodeError(ContractError):
    def __init__(self, reference: str, impurity: Impurity, evidence: str) -> None:
        super().__init__(
            f"{reference} {impurity} ({evidence}), so its rows could not be made again. {_INSTEAD.get(impurity, '')}"
            "Outside data belongs in enrichment: declare it under `sources` in an enriched contract, "
            "which records the snapshot that each row read."
        )
