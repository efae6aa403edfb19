import io
from pathlib import Path

from medallion_assets_tests.shop import DAILY, EQUALS_SILVER, open_shop, order
from medallion_assets_tests.support import invoke


def test_a_run_with_nothing_new_commits_nothing_and_reads_no_data_or_landing_file(house, monkeypatch):
    open_shop(house, {"daily": DAILY | {"checks": {"equals_silver": EQUALS_SILVER}}})
    house.source({"id": "long", "order": {"type": "long", "references": "test_clean.t.id"}}, "files", format="extract")
    house.source({"id": "long"}, "clicks", format="events")
    house.write("models/seen.sql", "select id from clicks")
    seen = {"model": "models/seen.sql", "inputs": {"clicks": "test_clean.clicks"}, "columns": {"id": "long"}}
    house.write("contracts/enriched/test/seen.yaml", seen | {"owner": "tests", "key": ["id"]})
    house.land(order(1, 1, 1, 10), order(2, 2, 2, 20), "broken")
    house.land("id,order", "1,1", table="files", name="all.csv")
    house.land({"id": 1}, table="clicks")
    invoke(house, "run")
    before = house.snapshots()

    # Polars and DuckDB open files out of Python's sight, so any read of these must fail instead.
    data_files = list(house.root.glob("lake/**/*.parquet"))
    assert len(data_files) >= 10
    for path in data_files:
        path.write_bytes(b"not to be read")
    opened, really_open = [], io.open
    monkeypatch.setattr(
        io, "open", lambda file, *more, **named: opened.append(file) or really_open(file, *more, **named)
    )

    def landing_files_opened():
        return {Path(file).name for file in opened if str(file).startswith(str(house.root / "landing"))}

    invoke(house, "run")
    house.run()  # every step, whatever its receipt says
    assert house.snapshots() == before
    assert landing_files_opened() == set()

    # A new file is seen to be opened, and the old ones beside it still are not.
    house.land("", table="clicks", name="blank.jsonl")
    opened.clear()
    invoke(house, "run")
    assert landing_files_opened() == {"blank.jsonl"}
