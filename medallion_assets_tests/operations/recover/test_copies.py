import os
import re
import shutil

import fastavro
import pytest

from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.start import start_replay
from medallion_assets_tests.operations.recover.support import assert_goes_on, files, states
from medallion_assets_tests.support import Lakehouse, invoke

WRITERS = [
    ["run"],
    ["maintain"],
    ["erase", "customer", "1", "--by", "tests", "--yes"],
    ["replay", "start", "t"],
    ["reset", "t"],
    ["backfill", "daily", "--from", "2026-03-01", "--to", "2026-03-01"],
    ["recover", "--rebuild", "t"],
]


def copy_of(shop, **options):
    copy = Lakehouse(shutil.copytree(shop.root, shop.root.with_name("the copy"), **options))
    copy._landed = 2
    return copy


def tables_of(house):
    return {path: content for path, content in files(house.root / "lake").items() if "locks" not in path.parts}


@pytest.mark.parametrize("copying", [shutil.copy2, os.link])
def test_a_copy_is_refused_then_adopted_and_never_touches_the_original(shop, copying):
    runs = shop.write(".dagster/history/runs.db", "")
    original, before = tables_of(shop), states(shop)
    copy = copy_of(shop, copy_function=copying)
    if copying is shutil.copy2:
        columns = {"id": {"type": "long", "subject": "customer"}, "day": "date", "amount": "decimal(12,2)"}
        contract = (copy.root / "contracts/sources/app/t.yaml").read_bytes()
        copy.source(columns, partition="day")
        as_copied = files(copy.root / "lake/silver")
        for command in WRITERS:
            assert "medallion recover" in invoke(copy, *command, status=1), command
        assert files(copy.root / "lake/silver") == as_copied
        copy.write("contracts/sources/app/t.yaml", contract)

    assert f"copied from {shop.root}/lake" in invoke(copy, "recover")
    assert states(copy) == before
    assert_goes_on(copy)
    invoke(copy, "maintain")
    assert tables_of(shop) == original
    assert runs.stat().st_nlink == 1
    shutil.rmtree(shop.root)
    invoke(copy, "verify")


def test_a_moved_project_keeps_its_snapshots_releases_and_open_replay(shop):
    replay = start_replay(shop.workspace(), "t", Bounds()).replay
    before, old_place = states(shop), shop.root
    shop.root = shop.root.rename(shop.root.with_name("moved"))
    assert "medallion recover" in invoke(shop, "run", status=1)
    invoke(shop, "recover")
    assert states(shop) == before
    query = "select sum(revenue) from test_mart.daily"
    assert invoke(shop, "sql", "--release", "marts-1", "--format", "csv", query).split()[-1] == "30.00"
    invoke(shop, "replay", "approve", replay.id, "--by", "tests")
    assert_goes_on(shop)
    assert not old_place.exists()

    # Other engines go by the field ids and the lengths.
    table = shop.iceberg("raw_app.t")
    manifest = table.snapshots()[0].manifests(table.io)[0]
    path = shop.root / manifest.manifest_path.removeprefix(f"file://{shop.root}/")
    assert path.stat().st_size == manifest.manifest_length
    with path.open("rb") as stream:
        header = fastavro.reader(stream).metadata
    assert '"field-id": 100' in header["avro.schema"]
    assert "partition-spec" in header


def test_a_copy_that_also_lost_its_catalog_is_adopted(shop):
    original, before = tables_of(shop), states(shop)
    copy = copy_of(shop, ignore=shutil.ignore_patterns("*.db"))
    invoke(copy, "recover")
    assert states(copy) == before
    assert_goes_on(copy)
    assert tables_of(shop) == original


def test_a_copy_whose_lake_is_a_link_to_the_original_is_not_adopted(shop):
    original = tables_of(shop)
    copy = copy_of(shop, ignore=shutil.ignore_patterns("lake"))
    (copy.root / "lake").symlink_to(shop.root / "lake")
    assert "one folder, by a link" in invoke(copy, "recover", status=1)
    assert tables_of(shop) == original


def test_a_moved_project_can_give_up_a_damaged_table_that_bronze_gives_again(shop):
    for manifest in shop.root.glob("lake/silver/test_clean/t/metadata/*.avro"):
        manifest.unlink()
    shop.root = shop.root.rename(shop.root.with_name("moved"))
    assert "delete this lake's silver/test_clean/t " in invoke(shop, "recover", status=1)
    shutil.rmtree(shop.root / "lake/silver/test_clean/t")
    assert "`medallion recover --rebuild test_clean.t`" in invoke(shop, "recover", status=1)
    replay = re.search(r"replay approve (\S+)", invoke(shop, "recover", "--rebuild", "test_clean.t"))[1]
    invoke(shop, "replay", "approve", replay, "--by", "tests")
    assert_goes_on(shop)


def test_a_copy_that_lacks_a_manifest_is_not_filled_up_from_the_original(shop):
    copy = copy_of(shop, ignore=shutil.ignore_patterns("*-m1.avro"))
    assert "did not come with this lake" in invoke(copy, "recover", status=1)
    assert copy.catalog().list_namespaces()
