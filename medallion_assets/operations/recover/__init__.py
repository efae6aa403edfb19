"""Getting a lake back to work after a loss. No file of a table is changed or deleted here."""

from dataclasses import dataclass, field

from medallion_assets.lake import custody
from medallion_assets.lake.ledger_table import LEDGER
from medallion_assets.layers.enriched.sync import sync_enriched
from medallion_assets.layers.gold.sync import refresh_gold_database
from medallion_assets.layers.workspace import Workspace
from medallion_assets.operations.preflight import check_code
from medallion_assets.operations.recover import catalog
from medallion_assets.operations.recover.damage import find_damage
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.scope import Scope
from medallion_assets.operations.replay.start import start_replay
from medallion_resources.errors import MedallionError, UsageError
from medallion_resources.lake_format import GOLD_DATABASE

__all__ = ["Recovery", "rebuild", "recover"]
_LOCK = "recovery"


@dataclass
class Recovery:
    """In sentences."""

    found: list[str] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # each with its mend

    @property
    def lines(self) -> list[str]:
        return [*self.found, *self.mended, *self.left] or ["Nothing is lost or damaged."]


def recover(workspace: Workspace, *, dry_run: bool = False) -> Recovery:
    """Mend what needs no decision. Repeating it finishes a recovery that was cut short."""
    lake, wanted = workspace.lake, {LEDGER.name, *workspace.project.tables}
    needs = catalog.plan(lake.warehouse, wanted)
    done = Recovery(needs.causes)
    if needs.causes and dry_run:
        done.left.append("`medallion recover` mends that.")
        return done
    if needs.causes:
        with lake.lock(_LOCK):
            if (needs := catalog.plan(lake.warehouse, wanted)).causes:
                catalog.carry_out(lake.warehouse, needs)
                done.mended += [f"Registered {table}." for table in sorted(needs.tables)]
    custody.require(lake.warehouse)
    damage = find_damage(workspace)
    done.left += [f"{table} {each.why}. {_mend(workspace, table)}" for table, each in damage.items()]
    if not dry_run and damage.keys().isdisjoint([LEDGER.name, *workspace.project.product_of]):
        before = _gold_database_stamp(workspace)
        refresh_gold_database(workspace)
        if _gold_database_stamp(workspace) != before:
            done.mended.append(f"Wrote {GOLD_DATABASE} from the latest releases.")
    return done


def rebuild(workspace: Workspace, table: str) -> Recovery:
    """Start the replay that makes a damaged table anew. Those of its tables that cannot be read leave the catalog."""
    project, lake = workspace.project, workspace.lake
    spec = project.find_table(table)
    custody.require(lake.warehouse)
    if catalog.plan(lake.warehouse, ()).causes:
        raise MedallionError("The catalog needs mending first. Use `medallion recover`.")
    check_code(workspace)
    with lake.lock(_LOCK):
        damage = find_damage(workspace)
        if spec.name not in damage:
            raise UsageError(f"{spec.name} is not damaged. To build it anew anyway, use `medallion replay start`.")
        if lasting := [name for name in damage if not _is_derived(workspace, name)]:
            raise MedallionError(f"{lasting[0]} {damage[lasting[0]].why}. {_mend(workspace, lasting[0])}")
        root = project.source_of[spec.name].name if spec.name in project.source_of else spec.name
        # The replay takes along the lost sources that its tables read, and so all that lies below those.
        read = project.tables_above(Scope.below(project, [root]).names)
        needed = read | Scope.below(project, [root, *(read & damage.keys())]).names
        for name in sorted(needed & damage.keys() & lake.warehouse.metadata_locations().keys()):
            if damage[name].is_unreadable:
                lake.warehouse.catalog.drop_table(name)
        for model in project.enriched:
            # It takes along no enriched table, but the ledger's pins make one again as it was.
            if (
                model.name != root
                and model.name in needed
                and project.tables_above([model.name]) & damage.keys() == {model.name}
            ):
                sync_enriched(workspace, model)
    replay = start_replay(workspace, root, Bounds()).replay
    show = f"`medallion replay show {replay.id}`"
    if replay.status != "ready":
        return Recovery(left=[f"The rebuild of {root} cannot be approved. {show} says why."])
    approve = f"`medallion replay approve {replay.id} --by NAME`"
    return Recovery(mended=[f"Rebuilt {root} as a candidate. Review it with {show}, and publish it with {approve}."])


def _gold_database_stamp(workspace: Workspace) -> int | None:
    file = workspace.lake.store.mirrored(GOLD_DATABASE)
    return file.stat().st_mtime_ns if file and file.exists() else None


def _is_derived(workspace: Workspace, table: str) -> bool:
    return table != LEDGER.name and workspace.project.tables[table].layer != "bronze"


def _mend(workspace: Workspace, table: str) -> str:
    if _is_derived(workspace, table):
        return f"Restore its files from a backup, or rebuild it with `medallion recover --rebuild {table}`."
    return "Nothing in the lake can give it again. Restore its files from a backup, and recover again."
