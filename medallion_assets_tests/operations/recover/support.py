from medallion_assets_tests.shop import money, order, revenue


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def states(house):
    """Each table's identity, snapshots and refs."""
    tables = {name: house.iceberg(name).metadata for name in house.snapshots()}
    return {name: (t.table_uuid, [s.snapshot_id for s in t.snapshots], t.refs) for name, t in tables.items()}


def assert_goes_on(house):
    """New input is taken once, and the certified day is still held."""
    house.land(order(4, 4, 2, 1), order(5, 5, 1, 100))
    house.run()
    assert revenue(house) == money({1: 10, 2: 26})
    assert len(house.rows("raw_app.t")) == 6
