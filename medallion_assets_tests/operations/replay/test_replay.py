import datetime as dt
import json
import shutil
from decimal import Decimal

import polars as pl
import pytest

from medallion_assets.lake import releases
from medallion_assets.operations import query
from medallion_assets.operations.certify import pending_restatements
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.candidate import Candidate
from medallion_assets.operations.replay.decide import expire_abandoned, reject_replay
from medallion_assets.operations.replay.promote import approve_replay, roll_back_replay
from medallion_assets.operations.replay.start import start_replay
from medallion_assets.operations.stale import older_code
from medallion_assets_tests.shop import (
    DAILY,
    EQUALS_SILVER,
    FACT,
    ORDERS,
    certify,
    day,
    money,
    open_shop,
    order,
    revenue,
)
from medallion_assets_tests.support import Killed, change, invoke, killed_at_commit
from medallion_resources import duck
from medallion_resources.errors import ContractError, MedallionError, UsageError

WRONG = money({n: 100 * n for n in range(1, 6)})


def ship_splitter(house, factor, columns=ORDERS):
    house.write(
        "splitters.py",
        f"import polars as pl\ndef split(rows):\n    return rows.with_columns(pl.col('amount') * {factor})",
    )
    house.source(columns, partition="day", split="splitters:split")


@pytest.fixture
def mended(house):
    """Five days were read with a splitter that multiplied by ten, which is now mended."""
    house.product({"fact": FACT, "daily": DAILY | {"checks": {"equals_silver": EQUALS_SILVER}}})
    ship_splitter(house, 10)
    house.land(
        *(
            {"topic": "t", "partition": 0, "offset": n, "key": None, "value": order(n, n, n, 10 * n)}
            for n in range(1, 6)
        )
    )
    house.run()
    ship_splitter(house, 1)
    return house


def start(house, table="t", *, first=None, last=None, bounds=None, **options):
    bounds = Bounds(first=first and day(first), last=last and day(last), **bounds or {})
    return start_replay(house.workspace(), table, bounds, **options)


def approve(house, dossier):
    return approve_replay(house.workspace(), dossier.replay.id, "finance")


def ask(house, add_views, state, sql):
    with duck.connect() as connection:
        add_views(connection, house.workspace(), **state)
        return connection.sql(sql).fetchall()


def test_three_days_are_replayed_beside_live_data_approved_and_rolled_back(mended):
    house = mended
    certify(house, through=4)
    assert older_code(house.workspace()) == {"test_clean.t": 5}
    dossier = start(house, first=2, last=4)

    manifest, evidence = dossier.manifest, dossier.evidence
    assert (manifest.records, manifest.keys) == (3, ["id=2", "id=3", "id=4"])
    assert [str(origin) for origin in manifest.origins] == ["t, partition 0, offsets 2-4", "00001.jsonl, lines 2-4"]
    assert manifest.by_table["test_mart.daily"].days == [day(2), day(3), day(4)]
    daily = next(diff for diff in evidence.tables if diff.table == "test_mart.daily")
    assert (daily.added, daily.removed, daily.changed, daily.columns) == (0, 0, 3, {"revenue": 3})
    assert (daily.totals["revenue"], daily.files_untouched) == (("1500.00", "690.00"), 2)
    assert {check.state for check in evidence.checks} == {"passed"}
    assert dossier.replay.status == "ready"
    assert revenue(house) == WRONG
    total = "select sum(revenue) from test_mart.daily"
    assert ask(house, query.add_replay_views, {"replay_id": dossier.replay.id}, total) == [(690,)]

    house.land(order(10, 6, 6, 60), order(11, 7, 3, 7))
    house.run()
    house.land(order(12, 8, 6, 1))
    approved = approve(house, dossier).replay
    assert revenue(house) == money({1: 100, 2: 20, 3: 37, 4: 40, 5: 500, 6: 60})
    house.run()
    assert revenue(house) == money({1: 100, 2: 20, 3: 37, 4: 40, 5: 500, 6: 61})
    assert older_code(house.workspace()) == {"test_clean.t": 2}
    assert releases.certifications(house.workspace().lake)["marts"].release == approved.releases[0]
    assert ask(house, query.add_release_views, {"release_id": "marts-1"}, total) == [(1500,)]
    trail = """select source_offsets[1], old_snapshot <> new_snapshot, length(code_version), evidence_sha256, decided_by
               from medallion.replay_audit where status = 'approved' and "table" = 'test_clean.t'"""
    assert ask(house, query.add_lake_views, {"all_layers": True}, trail) == [
        ("t, partition 0, offsets 2-4", True, 64, approved.evidence_sha256, "finance")
    ]

    roll_back_replay(house.workspace(), dossier.replay.id, "finance")
    assert revenue(house) == WRONG | money({6: 61})
    assert pending_restatements(house.workspace())["test_mart.daily"] == [day(3)]
    assert len(house.rows("test_clean.t")) == len(house.rows("test_clean.t_history")) == 8
    house.run()


@pytest.mark.parametrize(("bounds", "right"), [({"offsets": ["0:4-9"]}, [4, 5]), ({}, [1, 2, 3, 4, 5])])
def test_other_bounds_pick_their_records(mended, bounds, right):
    approve(mended, start(mended, bounds=bounds))
    assert revenue(mended) == WRONG | money({n: 10 * n for n in right})


def test_a_splitters_digest_and_a_region_narrow_each_other(house):
    columns = ORDERS | {"region": "string"}
    house.product({"daily": DAILY})
    ship_splitter(house, 10, columns)
    house.land(order(1, 1, 1, 1, region="north"), order(2, 2, 2, 1, region="south"))
    house.run()
    digest = house.rows("test_clean.t", "_splitter")[0][0]
    ship_splitter(house, 5, columns)
    house.land(order(3, 3, 3, 1, region="north"))
    house.run()
    ship_splitter(house, 1, columns)
    approve(house, start(house, bounds={"splitter": digest[:8], "region": "north"}))
    assert revenue(house) == money({1: 1, 2: 10, 3: 5})


@pytest.mark.parametrize("kind", ["debezium", "events", "extract"])
def test_quarantined_records_are_redriven_once_the_contract_takes_them(house, kind):
    def contract(limit):
        house.source(ORDERS | {"amount": {"type": "decimal(12,2)", "max": limit}}, partition="day", format=kind)

    contract(10)
    house.product({"daily": DAILY})
    events = [order(1, 1, 1, 5), order(2, 2, 2, 50), order(3, 3, 2, "N/A")]
    house.land(*(events if kind == "debezium" else [event["after"] for event in events]))
    house.run()
    with pytest.raises(UsageError, match="mend it first"):
        start(house, bounds={"quarantined": True})
    contract(100)
    dossier = start(house, bounds={"quarantined": True})
    assert dossier.manifest.by_table["test_mart.daily"].days == [day(2)]
    approve(house, dossier)
    assert revenue(house) == money({1: 5, 2: 50})
    assert house.reasons() == [("wrong_type", "amount")]


def test_a_pending_restatement_is_reviewed_and_approved(house):
    open_shop(house, {"fact": FACT, "daily": DAILY}).land(order(1, 1, 1, 10), order(2, 2, 2, 20))
    house.run()
    certify(house, through=2)
    house.land(order(3, 1, 3, 10, "u"))
    house.run()
    approve(house, start(house, "daily", bounds={"pending": True}))
    assert revenue(house) == money({2: 20, 3: 10})
    assert house.rows("test_mart.fact", "id", "day") == [(1, day(3)), (2, day(2))]
    assert pending_restatements(house.workspace()) == {}


def test_a_type_change_goes_by_replay_and_can_be_undone(house):
    open_shop(house).land(order(1, 1, 1, 10), order(2, "A2", 1, 5))
    house.run()
    house.source(ORDERS | {"id": "string", "day": {"type": "timestamp"}}, partition="day")
    with pytest.raises(ContractError, match=r"medallion replay start test_clean\.t"):
        house.run()
    with pytest.raises(UsageError, match="no bounds"):
        start(house, first=1)
    dossier = start(house)
    assert "id long → id string" in dossier.evidence.tables[0].schema_changes
    assert house.rows("test_clean.t", "id") == [(1,)]

    approve(house, dossier)
    house.land(order(3, "A3", 2, 1), order(4, 4, 2, 1))
    house.run()
    assert house.rows("test_clean.t", "id") == [("1",), ("4",), ("A2",), ("A3",)]
    assert pl.scan_iceberg(house.iceberg("test_clean.t")).filter(id="A2").collect().height == 1
    assert revenue(house) == money({1: 15, 2: 2})

    with pytest.raises(MedallionError, match="old contract back"):
        roll_back_replay(house.workspace(), dossier.replay.id, "finance")
    house.source(ORDERS, partition="day")
    roll_back_replay(house.workspace(), dossier.replay.id, "finance")
    assert house.rows("test_clean.t", "id") == [(1,), (4,)]
    assert revenue(house) == money({1: 10, 2: 1})


def test_a_new_token_key_remakes_every_table_that_has_tokens(house, monkeypatch):
    for table in ("t", "other"):
        house.source({"id": "long", "email": {"type": "string", "pii": "token"}}, table)
        house.land(change("c", 1, {"id": 1, "email": "a@example.com"}), table=table)
    house.run()
    old = house.rows("test_clean.t", "email")
    monkeypatch.setenv("MEDALLION_TOKEN_KEY", "another key, long enough")
    with pytest.raises(UsageError, match="made with the key"):
        house.run()
    approve(house, start(house))
    house.run()
    assert house.rows("test_clean.t", "email") == house.rows("test_clean.other", "email") != old


@pytest.mark.parametrize("lost", ["test_clean.t", "test_clean.t_history", "test_mart.daily"])
def test_a_lost_table_is_rebuilt_in_full(house, lost):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    certify(house, through=1)
    house.catalog().drop_table(lost)
    approve(house, start(house, lost))
    house.land(order(2, 2, 2, 20))
    house.run()
    assert revenue(house) == money({1: 10, 2: 20})


def test_enrichment_keeps_its_snapshots_unless_they_are_refreshed(mended):
    house = mended
    house.write("models/valued.sql", "select id, day, amount * rate as value from t, rates")
    source = {"files": "rates.csv", "key": ["name"], "columns": {"name": "string", "rate": "long"}}
    contract = {"owner": "tests", "model": "models/valued.sql", "inputs": FACT["inputs"], "sources": {"rates": source}}
    columns = {"id": "long", "day": "date", "value": "decimal(18,2)"}
    house.write(
        "contracts/enriched/test/valued.yaml", contract | {"key": ["id"], "partition": "day", "columns": columns}
    )
    house.write("rates.csv", "name,rate\nx,2\n")
    house.run()
    house.write("rates.csv", "name,rate\nx,3\n")
    house.run()

    def values():
        return [int(value) for _, value in house.rows("test_enriched.valued", "id", "value")]

    approve(house, start(house, first=1, last=1))
    assert values() == [20, 400, 600, 800, 1000]
    refreshed = start(house, "valued", first=2, last=2, refresh_sources=True)
    assert refreshed.evidence.references == "refreshed"
    approve(house, refreshed)
    house.catalog().drop_table("test_enriched.valued")
    house.run()
    assert values() == [20, 600, 600, 800, 1000]
    roll_back_replay(house.workspace(), refreshed.replay.id, "finance")
    house.catalog().drop_table("test_enriched.valued")
    house.run()
    assert values() == [20, 400, 600, 800, 1000]


def test_of_overlapping_replays_one_wins_and_a_separate_one_may_follow(mended):
    one, overlapping, separate = (start(mended, first=first, last=last) for first, last in ((1, 2), (2, 3), (5, 5)))
    approve(mended, one)
    with pytest.raises(MedallionError, match="same days"):
        approve(mended, overlapping)
    approve(mended, separate)
    assert revenue(mended) == WRONG | money({1: 10, 2: 20, 5: 50})
    with pytest.raises(MedallionError, match="Roll that one back first"):
        roll_back_replay(mended.workspace(), one.replay.id, "finance")


def test_a_candidate_that_failed_a_check_or_the_known_good_rows_is_refused(mended):
    good = mended.write("good.csv", "id,amount\n1,10.00\n2,21.00\n9,1\n")
    compared = start(mended, first=1, last=2, expect=good)
    comparison = compared.evidence.comparison
    assert (comparison.rows, comparison.different, comparison.missing) == (3, 1, 1)
    mended.product({"fact": FACT, "daily": DAILY | {"checks": {"large": {"sql": "from daily where revenue < 50"}}}})
    for dossier, why in (
        (compared, "differ from good.csv"),
        (start(mended, first=1, last=2), "failed its check large"),
    ):
        with pytest.raises(MedallionError, match=why):
            approve(mended, dossier)
    assert revenue(mended) == WRONG


@pytest.mark.parametrize("what", ["code", "file", "branch", "evidence"])
def test_a_candidate_that_differs_from_the_reviewed_one_is_refused(mended, what):
    before = set((mended.root / "lake/gold").rglob("*.parquet"))
    dossier = start(mended, first=1, last=2)
    if what == "code":
        ship_splitter(mended, 2)
    elif what == "file":
        shutil.copyfile(min(before), min(set((mended.root / "lake/gold").rglob("*.parquet")) - before))
    elif what == "branch":
        mended.iceberg("test_mart.daily").delete(branch=dossier.replay.branch)
    else:
        file = dossier.folder / "evidence.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"tables": []}))
    with pytest.raises(MedallionError, match="review"):
        approve(mended, dossier)
    assert revenue(mended) == WRONG


def test_a_row_that_changes_outside_the_bounds_shows_and_blocks(mended, monkeypatch):
    recompute = Candidate.recompute
    every_record = pl.from_arrow(mended.iceberg("raw_app.t").scan(selected_fields=("_batch", "_ordinal")).to_arrow())
    monkeypatch.setattr(Candidate, "recompute", lambda self, manifest, *_: recompute(self, manifest, every_record))
    dossier = start(mended, first=1, last=1)
    assert [diff.outside_bounds for diff in dossier.evidence.tables] == [4, 4, 0, 4, 4]
    assert dossier.replay.status == "blocked"


def test_wrong_requests_and_a_dry_run_change_nothing(mended):
    before = mended.snapshots()
    with pytest.raises(UsageError, match="earliest day that can be replayed is 2026-03-01"):
        start_replay(mended.workspace(), "t", Bounds(first=dt.date(2020, 1, 1), last=dt.date(2020, 1, 3)))
    with pytest.raises(UsageError, match="no replay"):
        approve_replay(mended.workspace(), "../x", "finance")
    planned = start(mended, first=1, last=1, dry_run=True)
    with pytest.raises(UsageError, match="name"):
        approve_replay(mended.workspace(), planned.replay.id, " ")
    with pytest.raises(MedallionError, match="is planned"):
        approve(mended, planned)
    assert json.loads((planned.folder / "manifest.json").read_text())["keys"] == ["id=1"]
    assert mended.snapshots() == before


def test_rejected_and_abandoned_candidates_lose_their_branches(mended):
    rejected, abandoned = start(mended, first=1, last=1), start(mended, first=2, last=2)
    lake = mended.workspace().lake
    reject_replay(lake, rejected.replay.id)
    assert expire_abandoned(lake) == []
    assert expire_abandoned(lake, dt.datetime.now(dt.UTC) + dt.timedelta(days=31)) == [abandoned.replay.id]
    assert list(mended.iceberg("test_clean.t").refs()) == ["main"]
    with pytest.raises(MedallionError, match="is rejected"):
        approve(mended, rejected)


def test_a_kill_at_any_step_of_promotion_leaves_all_old_or_all_new(mended):
    dossier, seen = start(mended, first=1, last=1), []
    for number in range(1, 100):
        try:
            with killed_at_commit(number, lands=True):
                approve(mended, dossier)
            break
        except Killed:
            workspace = mended.workspace()
            measures = {
                "test_clean.t": "amount",
                "test_clean.t_history": "amount",
                "test_mart.fact": "amount",
                "test_mart.daily": "revenue",
            }
            (total,) = {workspace.table(name).view.read()[column].sum() for name, column in measures.items()}
            assert str(total) in invoke(mended, "sql", "select sum(revenue) from test_mart.daily")
            seen.append(total)
    assert seen == sorted(seen, reverse=True)
    assert set(seen) == {Decimal(1500), Decimal(1410)}
    assert revenue(mended) == WRONG | money({1: 10})


def test_late_data_for_a_day_that_was_certified_during_the_review_stays_pending(mended):
    house, dossier = mended, start(mended, first=1, last=1)
    house.land(order(10, 6, 4, 1))
    house.run()
    certify(house, through=4)
    house.land(order(11, 7, 4, 2), order(12, 3, 5, 3, "u"))
    house.run()
    pending = pending_restatements(house.workspace())
    approve(house, dossier)
    assert revenue(house) == WRONG | money({1: 10, 4: 401, 5: 503})
    assert pending_restatements(house.workspace()) == pending
    assert pending["test_mart.daily"] == [day(3), day(4)]
    assert house.rows("test_mart.fact", "id") == [(n,) for n in range(1, 7)]


def test_a_rollback_leaves_days_that_were_certified_since_as_they_are(mended):
    house = mended
    replay = approve(house, start(house, first=1, last=1)).replay
    house.land(order(10, 6, 4, 1))
    house.run()
    certify(house, through=4)
    house.land(order(11, 7, 4, 2))
    house.run()
    roll_back_replay(house.workspace(), replay.id, "finance")
    assert revenue(house) == WRONG | money({4: 401})
    assert pending_restatements(house.workspace())["test_mart.daily"] == [day(4)]


def test_data_that_arrives_while_the_candidate_is_built_is_not_outside_the_bounds(mended, monkeypatch):
    recompute, workspace = Candidate.recompute, mended.workspace()

    def beside_a_run(*arguments):
        mended.land(order(10, 6, 6, 60))
        mended.run()
        recompute(*arguments)

    monkeypatch.setattr(Candidate, "recompute", beside_a_run)
    dossier = start_replay(workspace, "daily", Bounds(first=day(1), last=day(1)))
    assert dossier.evidence.obstacles == []
    approve(mended, dossier)
    assert revenue(mended) == WRONG | money({6: 60})


def test_a_type_change_reaches_certified_gold_under_a_major_version_and_can_be_undone(house):
    open_shop(house, {"fact": FACT}).land(order(1, 1, 1, 10), order(2, "A2", 1, 5))
    house.run()
    certify(house, through=1)
    columns = ORDERS | {"id": "string"}
    house.source(columns, partition="day")
    house.product({"fact": FACT | {"columns": columns}})
    before = house.snapshots()
    with pytest.raises(ContractError, match="no new major version"):
        start(house)
    assert house.snapshots() == before
    house.product({"fact": FACT | {"columns": columns}}, version="2.0.0")
    replay = approve(house, start(house)).replay
    assert house.gold("select id from test_mart.fact order by id") == [("1",), ("A2",)]
    assert ask(house, query.add_release_views, {"release_id": "marts-1"}, "select id from test_mart.fact") == [(1,)]

    roll_back_replay(open_shop(house, {"fact": FACT}).workspace(), replay.id, "finance")
    house.land(order(3, 3, 2, 1))
    house.run()
    assert house.gold("select id from test_mart.fact order by id") == house.rows("test_mart.fact", "id") == [(1,), (3,)]


def test_a_new_table_of_a_certified_product_is_whole_and_a_lost_one_waits_for_a_replay(house):
    open_shop(house, {"fact": FACT}).land(order(1, 1, 1, 10))
    house.run()
    certify(house, through=1)
    open_shop(house, {"fact": FACT, "daily": DAILY}, version="1.1.0").run()
    assert revenue(house) == money({1: 10})
    house.catalog().drop_table("test_mart.daily")
    with pytest.raises(MedallionError, match=r"is lost.*replay start test_mart\.daily"):
        house.run()
    assert house.gold("select revenue from test_mart.daily") == [(10,)]
