"""The shortcuts for Iceberg's own files give what pyiceberg gives."""

from pyiceberg.table.metadata import TableMetadataUtil

from medallion_assets.lake.manifest_reader import live_entries, manifests_in
from medallion_assets_tests.support import change


def fields(record):
    return [record[place] for place in range(len(record))]


def test_metadata_and_manifests_are_what_pyiceberg_reads_from_their_files(house):
    house.source({"id": "long", "day": "date"}, partition="day")
    for lsn in (1, 2):
        house.land(change("u", lsn, {"id": 1, "day": f"2026-03-0{lsn}"}))
        house.run()

    lake = house.workspace().lake
    for name in house.snapshots():
        table = lake.load(name)
        with table.io.new_input(table.metadata_location).open() as file:
            assert table.metadata == TableMetadataUtil.parse_raw(file.read().decode())
        for snapshot in table.snapshots():
            manifests = manifests_in(snapshot.manifest_list, table.io)
            assert list(map(fields, manifests)) == list(map(fields, snapshot.manifests(table.io)))
            for manifest in manifests:
                ours, theirs = live_entries(manifest, table.io), manifest.fetch_manifest_entry(table.io)
                assert [(*fields(each)[:-1], fields(each.data_file)) for each in ours] == [
                    (*fields(each)[:-1], fields(each.data_file)) for each in theirs
                ]
