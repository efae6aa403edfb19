"""The one way to open, publish or discard writes to several tables.

Iceberg commits one table at a time, so one commit has to decide for all. It is either the last table's, whose progress
says how much of the others counts; or the ledger's, which makes each table's pending tag its main. Whoever opens a
table after that finishes the move, so no reader sees some tables old and some new.
"""

import contextlib
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from pyiceberg.table.update import TableUpdate

from medallion_assets.contract.model_tables import Product
from medallion_assets.contract.spec import TableSpec
from medallion_assets.lake import gold_database, ledger, refs, releases
from medallion_assets.lake.lake import Lake, Overlay
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.lake.progress import Progress
from medallion_assets.lake.releases import Release
from medallion_assets.lake.table import Table
from medallion_assets.lake.view import View


class Write(NamedTuple):
    """A table's next state."""

    table: str
    view: View
    progress: Progress
    same_rows: bool = False  # whether only the files change


class Change:
    """For the holder of the tables' lock. Under a `Branch`, all that it commits or records goes to that branch."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.tables: dict[str, Table] = {}  # as they were opened, and then as they were committed
        self._pending_tag = f"{refs.PENDING}{uuid.uuid4().hex[:12]}"
        self._staged: list[str] = []

    @classmethod
    @contextlib.contextmanager
    def open(cls, lake: Lake, specs: Iterable[TableSpec], anew: Collection[str] = ()) -> Iterator["Change"]:
        """Files that are written and not committed are discarded at the end."""
        change = cls(lake)
        with contextlib.ExitStack() as stack:
            for spec in specs:
                change.tables[spec.name] = stack.enter_context(lake.writing(spec, anew=spec.name in anew))
            yield change

    def commit_in_order(self, writes: Sequence[Write]) -> None:
        """The last commit decides. After a crash, a rerun must remove what the others hold beyond its progress."""
        for name, view, progress, same_rows in writes:
            self.tables[name] = self.tables[name].commit(view, progress, same_rows=same_rows)

    def commit_in_place(self, write: Write, product: Product | None) -> None:
        """One table, with no model run. A product's table changes only by a release, so the last one is repeated."""
        previous = releases.latest(self.lake).get(product.name) if product else None
        if product and previous and write.table in previous.tables:
            self.stage(write, releases.next_id(product, previous))
            self.publish([previous.repeated_with(self.tables).entry])
        else:
            self.commit_in_order([write])

    def stage(self, write: Write, release_id: str) -> None:
        """Commit a snapshot that no reader sees until `publish`."""
        name, view, progress, same_rows = write
        tags = () if self.lake.overlay else (self._pending_tag, f"{refs.RELEASE}{release_id}")
        self.tables[name] = self.tables[name].commit(view, progress, tags=tags, same_rows=same_rows)
        self._staged.append(name)

    def stage_snapshot(self, name: str, snapshot_id: int, tags: Sequence[TableUpdate]) -> None:
        """The same for a snapshot that a branch has committed."""
        self.lake.set_refs(name, *tags, refs.tag(self._pending_tag, snapshot_id))
        self._staged.append(name)

    def publish(self, entries: Sequence[Entry]) -> None:
        """Record the entries, and with that one commit make all that is staged current."""
        ledger.record_all(self.lake, entries, dict.fromkeys(self._staged, self._pending_tag))
        for name in self._staged:
            self.lake.load(name)  # moves its main


@dataclass
class Branch:
    """A change that takes several steps, or waits for a review. The usual steps build it, when given its `lake`."""

    production: Lake
    name: str
    tables: Collection[str]
    entries: list[Entry] = field(default_factory=list)  # what the ledger takes when it is published
    frozen: Mapping[str, Table] = field(default_factory=dict)  # other tables, to be read in these states

    @cached_property
    def lake(self) -> Lake:
        return replace(self.production, overlay=Overlay(self.name, self.tables, self.entries, self.frozen))

    def open(self, snapshots: Mapping[str, int | None]) -> None:
        """Start each table from its snapshot, or empty if it has none."""
        self.discard()
        for name in sorted(self.tables):
            if snapshot_id := snapshots.get(name):
                self.production.set_refs(name, refs.branch(self.name, snapshot_id))

    def discard(self) -> None:
        for name in self.tables:
            stored = self.production.load(name)
            if stored and self.name in stored.metadata.refs:
                self.production.set_refs(name, refs.drop(self.name))
        self.production.store.clear(f"state/{self.name}")

    def publish(
        self, reissued: Sequence[Release], decisions: Sequence[Entry], actor: str | None, tag_old_as: str | None = None
    ) -> None:
        """Make each head its table's main. The `reissued` releases take the place of the last ones."""
        lake, change = self.production, Change(self.production)
        entries = list(self.entries)
        tags: dict[str, list[str]] = defaultdict(list)
        for release in reissued:
            entries += releases.entries_of_reissue(lake, release, actor)
            for name in release.tables:
                tags[name] += [f"{refs.RELEASE}{release.id}", f"{refs.CERTIFIED}{release.id}"]
        for name in sorted(self.tables):
            stored = lake.load(name)
            if stored is None or self.name not in stored.metadata.refs:
                continue
            head, main = stored.metadata.refs[self.name].snapshot_id, stored.metadata.current_snapshot_id
            updates = [refs.tag(tag, head) for tag in tags[name]]
            if tag_old_as and main:
                updates.append(refs.tag(tag_old_as, main))
            if head != main:
                change.stage_snapshot(name, head, updates)
            elif updates:
                lake.set_refs(name, *updates)
        with gold_database.outdating(lake):
            change.publish([*entries, *decisions])
