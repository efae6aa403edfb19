"""The steps that can share a run. A run is for a day or for a region's day, so connected tables share their kind."""

from collections.abc import Sequence
from typing import NamedTuple

from medallion_assets.contract.project import Project
from medallion_assets.layers.steps import Backlog, Step
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError


class StepGroup(NamedTuple):
    regions: tuple[str, ...]
    steps: tuple[Step, ...]


def step_groups(project: Project, steps: Sequence[Step]) -> list[StepGroup]:
    """Of the steps that go by days alone, and of those that have regions or are connected to one that has."""
    regional = {spec.name for spec in project.tables.values() if spec.region}
    zones = next((spec.zones for spec in project.tables.values() if spec.region), {})
    linked = [step.upstream | step.written for step in steps]
    while more := {name for names in linked if not names.isdisjoint(regional) for name in names} - regional:
        regional |= more
    found = [
        StepGroup((), tuple(step for step in steps if step.tables[0].name not in regional)),
        StepGroup(tuple(zones), tuple(step for step in steps if step.tables[0].name in regional)),
    ]
    return [group for group in found if group.steps]


def groups_in_use(workspace: Workspace, groups: Sequence[StepGroup]) -> list[StepGroup]:
    """Beside one that has input, a lakehouse that has never had any is left unbuilt, as the sensor leaves it."""
    backlog = Backlog(workspace)

    def is_in_use(group: StepGroup) -> bool:
        try:
            is_built = any(backlog.table(spec.name).snapshot for step in group.steps for spec in step.tables)
            return is_built or any(step.reasons_to_run(backlog) for step in group.steps)
        except (MedallionError, OSError):
            return True  # its run will say what is wrong

    return [group for group in groups if len(groups) == 1 or is_in_use(group)] or list(groups)
