"""Trying out contracts, so that all their problems are told at once."""

from collections.abc import Callable, Iterable
from pathlib import Path

from medallion_assets.contract.project import Project
from medallion_assets.runtime.blame import blamed_table, blaming
from medallion_resources.errors import ContractError

Trial = tuple[Path, Callable[[], None]]  # a contract, and something to try with it


def try_all(project: Project, trials: Iterable[Trial], ignored: tuple[type[ContractError], ...] = ()) -> None:
    problems, at_fault = [], None
    for path, trial in trials:
        try:
            trial()
        except ignored:
            continue
        except ContractError as error:
            problems.append(f"{project.label(path)}: {error}")
            at_fault = at_fault or blamed_table(error)
    if problems:
        with blaming(at_fault):
            raise ContractError("\n".join(dict.fromkeys(problems)))
