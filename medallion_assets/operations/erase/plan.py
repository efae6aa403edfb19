"""What an erasure would change. Nothing is written here."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from medallion_assets.contract.source_tables import Source
from medallion_assets.layers.bronze.feeds import feeds_of
from medallion_assets.layers.bronze.rename_files import landing_files
from medallion_assets.layers.enriched.erasure import snapshots_with
from medallion_assets.layers.suppression import subjects
from medallion_assets.layers.suppression.screen import ERASED, Screen
from medallion_assets.layers.suppression.subjects import Subjects
from medallion_assets.operations.erase.bronze import touched_records
from medallion_assets.operations.erase.identify import Identity, identify, spellings
from medallion_assets.operations.erase.models import with_inherited_marks
from medallion_assets.operations.erase.ownership import Owned, in_clear, owned_rows, rows_naming
from medallion_assets.operations.replay import store
from medallion_assets.operations.replay.model import Replay
from medallion_assets.operations.replay.scope import Scope
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.token_key import TokenKey

ALWAYS = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


@dataclass(frozen=True)
class Plan:
    workspace: Workspace
    values: dict[str, set[str]]
    people: Subjects
    shared: int
    unknown: list[str]  # the ids that no person's own row has
    owned: dict[str, Owned]  # by source
    touched: dict[str, pl.DataFrame]
    snapshots: dict[str, pl.DataFrame]  # what is left of each reference snapshot that changes
    models: set[str]  # those that hold the person, whatever their inputs do

    @property
    def sources(self) -> list[Source]:
        """Those that hold the person."""
        everyone = self.workspace.project.sources
        return [each for each in everyone if self.touched[each.name].height or self.owned[each.name].records.height]

    @cached_property
    def scope(self) -> Scope:
        return Scope.below(self.workspace.project, {*(source.name for source in self.sources), *self.models})

    @property
    def since(self) -> dt.datetime | None:
        """When the first of the person's data reached the lake."""
        if self.snapshots or (self.models and not self.sources):
            return ALWAYS
        times = [rows.select(pl.col("_ingested_at").min()).item() for rows in self.touched.values()]
        return min(filter(None, [*times, *(each.since for each in self.owned.values())]), default=None)

    def records(self, *, erased: bool) -> dict[str, int]:
        """By Bronze table: how many become stubs, or else stay without the person."""
        wanted = (pl.col("_encoding") == ERASED) == erased
        counts = {source.bronze.name: self.touched[source.name].filter(wanted).height for source in self.sources}
        return {name: count for name, count in counts.items() if count}

    @property
    def open_replays(self) -> list[Replay]:
        return [each for each in store.open_replays(self.workspace.lake) if each.tables.keys() & self.scope.names]

    @property
    def landing_files(self) -> list[str]:
        return [file for each in self.sources for file in landing_files(self.workspace, each, self.touched[each.name])]

    @property
    def unreachable(self) -> list[str]:
        """Where the person may still be, outside the lake. It names no file, since a file's name may be personal."""
        workspace, lake = self.workspace, self.workspace.lake
        places: list[str] = []
        for source in self.sources:
            touched = self.touched[source.name]
            places += filter(None, (feed.place_of(touched) for feed in feeds_of(workspace, source)))
            # A landing file's lines may name their topic too.
            places += [f"the Kafka topic {topic}" for topic in touched["_topic"].drop_nulls().unique().sort()]
        for model in workspace.project.enriched if self.snapshots else ():
            marked = (each for each in model.sources.values() if any(c.subject for c in each.columns.values()))
            places += [f"the reference files {pattern}" for each in marked for pattern in each.files]
        if lake.store.may_keep_deleted():
            places.append("earlier versions of objects, which the bucket may keep")
        places.append("backups, exports and other copies of gold.duckdb")
        places.append("Dagster's run history, where a failed check may show the key of a row")
        return list(dict.fromkeys(places))


def plan_erasure(
    workspace: Workspace, kind: str, ids: Sequence[str], key: TokenKey, known: Sequence[Mapping[str, list[str]]] = ()
) -> Plan:
    """`known` is what earlier attempts found out. With no ids, it is all that there is to erase."""
    project, lake = workspace.project, workspace.lake
    spelled = spellings(project, kind, ids) if ids else {}
    identity = identify(workspace, kind, set().union(*spelled.values()), key) if ids else Identity({}, 0, set())
    unknown = [each for each, texts in spelled.items() if texts <= identity.unknown]
    values = identity.values
    for name, found in (each for earlier in known for each in earlier.items()):
        values.setdefault(name, set()).update(found)
    owned = owned_rows(workspace, values, key)
    people = in_clear(values, key)
    touched = {}
    for source in project.sources:
        touched[source.name] = touched_records(lake, Screen(source, people), owned[source.name].records)
    snapshots, models = snapshots_with(workspace, people)
    for name, model in project.models.items():
        marks = [mark for mark in subjects.subject_marks(with_inherited_marks(project, model)) if mark[1] == kind]
        if marks and rows_naming(workspace.table(name).view, people, marks, []).height:
            models.add(name)
    return Plan(workspace, values, people, identity.shared, unknown, owned, touched, snapshots, models)
