"""What a new user sees in Dagster's UI on a fresh demo. The tests share one demo and one server, and go in order."""

import datetime as dt
import json
import re

import dagster as dg
import pytest
from playwright.sync_api import expect

from medallion_assets_tests.operations.replay.support import start
from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.daemon import dev_server, eventually
from medallion_assets_tests.services.programs import browser, program
from medallion_assets_tests.support import Lakehouse, invoke

pytestmark = pytest.mark.services

TIMEOUT_MS = 45_000
TODAY = dt.datetime.now(dt.UTC).date()
GUILTY_DAY, REPLAYED_DAY = (str(TODAY - dt.timedelta(ago)) for ago in (3, 2))
ENRICHED, FACT = "commerce_enriched.orders", "commerce_mart.fact_orders"
ORDERS_PATH = (
    'key:"*/orders" or key:"commerce_mart/fact_orders" or key:"*/agg_daily_revenue" or key:"*/revenue_dashboard"'
)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    program("chromium")
    house = Lakehouse(tmp_path_factory.mktemp("demo"))
    invoke(house, "demo")
    return house


@pytest.fixture(scope="module")
def instance(demo):
    with shop.instance_of(demo) as opened:
        yield opened


@pytest.fixture(scope="module")
def window(demo):
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        dev_server(demo.root) as server,
        browser(f"http://127.0.0.1:{server.port}", viewport={"width": 1700, "height": 1100}) as opened,
    ):
        opened.set_default_timeout(TIMEOUT_MS)
        yield opened


@pytest.fixture
def page(window, tmp_path):
    opened = window.new_page()
    opened.keep = lambda name: opened.screenshot(path=tmp_path / f"{name}.png")  # for people to look at
    yield opened
    opened.keep("last")
    opened.close()


def visit(page, table, query=""):
    page.goto(f"/assets/{table.replace('.', '/')}?{query}")


def shows(page, *texts):
    for text in texts:
        expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def ask(page, query):
    """What the UI's own server answers."""
    return page.request.post("/graphql", data={"query": query}).json()["data"]


def troubles(page):
    """Of every table: its partitions that are not materialized, and each check that has not succeeded."""
    nodes = ask(
        page,
        """{assetNodes {assetKey {path} isMaterializable staleStatus
            partitionStats {numPartitions numMaterialized numFailed}
            assetChecksOrError {... on AssetChecks {checks {name executionForLatestMaterialization {status}}}}}}""",
    )["assetNodes"]
    found = set()
    for node in (node for node in nodes if node["isMaterializable"]):
        name, stats = ".".join(node["assetKey"]["path"]), node["partitionStats"]
        if node["staleStatus"] != "FRESH":
            found.add((name, node["staleStatus"]))
        if stats and stats["numMaterialized"] != stats["numPartitions"]:
            found.add((name, f"{stats['numFailed']} failed, {stats['numMaterialized']} materialized"))
        for check in node["assetChecksOrError"]["checks"]:
            status = (check["executionForLatestMaterialization"] or {}).get("status")
            if status != "SUCCEEDED":
                found.add((name, f"{check['name']} {status}"))
    return found


def sync_statuses(page, table):
    """Of its partitions."""
    query = f"{{assetNodes(assetKeys: [{{path: {json.dumps(table.split('.'))}}}]) {{staleStatusByPartition}}}}"
    return set(ask(page, query)["assetNodes"][0]["staleStatusByPartition"])


WARNING = {(ENRICHED, "reference_values FAILED")}  # one generated order is in a currency that has no rate


def settles_on(page, expected, beside=()):
    """`beside` names checks whose results may be either."""

    def found():
        return {(table, trouble) for table, trouble in troubles(page) if trouble.split()[0] not in beside}

    eventually(lambda: found() == expected, 60, explain=found)


def sees_the_warning(page):
    visit(page, ENRICHED, "view=checks&checkDetail=reference_values")
    shows(page, re.compile(r"Warning: the reference has no value for total_eur\. Found in 1 row: order_id=\d+"))
    # Once in the list, and once in the pane beside it.
    expect(page.get_by_text("Failed", exact=True)).to_have_count(2)


def test_every_table_of_a_fresh_demo_is_healthy(page, demo):
    assert troubles(page) == WARNING

    page.set_viewport_size({"width": 2900, "height": 1200})  # a smaller node shows only its colour
    page.goto("/asset-groups")
    shows(page, "bronze")
    page.keyboard.press("Alt+e")
    page.locator(".CodeMirror").first.click()
    page.keyboard.insert_text(ORDERS_PATH)
    page.keyboard.press("Enter")
    expect(page.get_by_text("100% filled")).to_have_count(6)
    page.keep("graph")
    visit(page, "commerce_mart.dim_product")
    shows(page, "Row count", str(len(demo.rows("commerce_mart.dim_product"))))
    expect(page.get_by_role("tab", name="Partitions")).to_have_count(0)
    page.keep("table-without-days")


def test_a_check_with_a_warning_on_an_earlier_day_has_one_verdict(page):
    sees_the_warning(page)
    page.keep("warning")


def test_a_replayed_day_has_its_new_count_and_a_warning_on_another_day_outlasts_the_rollback(page, demo):
    def count_shown(rows):
        visit(page, ENRICHED, f"view=partitions&partition={REPLAYED_DAY}")
        expect(page.get_by_role("row", name=f"dagster/partition_row_count {rows}", exact=True)).to_be_visible()

    def rows_stored():
        return demo.rows(ENRICHED, "order_date").count((dt.date.fromisoformat(REPLAYED_DAY),))

    def warning_stands():
        [status] = [
            each for each in json.loads(invoke(demo, "status", "--format", "json")) if each["table"] == ENRICHED
        ]
        assert [found["check"] for found in status["failing_checks"]] == ["reference_values"]
        settles_on(page, WARNING, beside=["quarantine_rate"])

    # A late order with a status that the contract lacks goes to quarantine, and a replay brings it in.
    before, contract = rows_stored(), demo.root / "contracts/sources/shop/orders.yaml"
    land_orders(demo, "held.jsonl", {"status": "held"})
    eventually(lambda: ("value_not_allowed", '["9000"]') in demo.rows("commerce_quarantine.orders", "reason", "key"))
    text = contract.read_text()
    contract.write_text(text.replace("cancelled", "cancelled, held"))
    replay = start(demo, "commerce_clean.orders", bounds={"quarantined": True}).replay.id
    invoke(demo, "replay", "approve", replay, "--by", "finance")

    assert rows_stored() == before + 1
    count_shown(before + 1)
    visit(page, FACT, f"view=partitions&partition={REPLAYED_DAY}")
    shows(page, replay)
    page.keep("replayed-day")
    assert sync_statuses(page, FACT) == {"FRESH"}
    warning_stands()

    contract.write_text(text)
    invoke(demo, "replay", "rollback", replay, "--by", "finance")

    count_shown(before)
    warning_stands()
    sees_the_warning(page)
    page.keep("warning-after-rollback")


def land_orders(demo, name, *changes, first=9000):
    """Copies of a generated change, each for a new order."""
    event = json.loads((demo.root / "landing/shop/orders/generated-000008.jsonl").read_text().splitlines()[0])
    day, lines = (dt.date.fromisoformat(REPLAYED_DAY) - dt.date(1970, 1, 1)).days, []
    for number, values in enumerate(changes, first):
        row = event["value"]["after"] | {"order_id": number, "order_date": day, "currency": "eur"} | values
        source = event["value"]["source"] | {"lsn": 10**9 + number}
        value = event["value"] | {"after": row, "source": source, "op": "c"}
        lines.append(json.dumps(event | {"key": {"order_id": number}, "value": value}) + "\n")
    demo.write(f"{name}.draft", "".join(lines)).rename(demo.root / "landing/shop/orders" / name)


def test_bad_records_are_counted_by_reason_and_column_with_the_way_on(page, demo, instance):
    land_orders(demo, "bad.jsonl", {"total_amount": "lots"}, {"total_amount": "more"}, {"status": "lost"}, first=9100)
    counts = "2 wrong_type in total_amount, 1 value_not_allowed in status"
    history = lambda: shop.check_history(instance, "commerce_clean.orders", "quarantine_rate")  # noqa: E731
    eventually(lambda: counts in (history()[0].description or "") and is_idle(instance))

    visit(page, "commerce_clean.orders", "view=checks&checkDetail=quarantine_rate")
    shows(page, counts, "medallion quarantine commerce_clean.orders")
    page.keep("quarantine-check")
    visit(page, "commerce_quarantine.orders", f"view=partitions&partition={TODAY}")
    shows(page, "medallion quarantine commerce_clean.orders")
    expect(page.get_by_role("row", name=re.compile(r"^wrong_type total_amount 2 The value is not"))).to_be_visible()
    page.keep("quarantine-table")


def is_idle(instance):
    return all(run.is_finished for run in instance.get_runs(limit=5))


def test_a_model_that_is_wrong_for_one_day_fails_that_day_and_says_why(page, demo, instance):
    model = demo.root / "contracts/models/fact_orders.sql"
    right = model.read_text()
    [(order, _), *_] = [row for row in demo.rows(FACT, "order_id", "order_date") if str(row[1]) == GUILTY_DAY]
    wrong = f"orders.total_amount + if(orders.order_date = '{GUILTY_DAY}', 1, 0) as total_amount,"
    model.write_text(right.replace("orders.total_amount,", wrong))
    try:
        [run, *_] = eventually(lambda: instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])))
        # The sensor would try again and again, and the checks would be in progress meanwhile.
        switch_sensor(page, "stop")
        blocked = {(FACT, "amounts_equal_silver FAILED"), (FACT, "1 failed, 7 materialized")}
        settles_on(page, WARNING | blocked, beside=["quarantine_rate", "freshness"])

        visit(page, FACT, "view=checks&checkDetail=amounts_equal_silver")
        shows(page, "Blocked: rows fail the check", f"order_id={order}", "Fix the model or its input")
        page.keep("blocked-check")
        page.get_by_role("tab", name="Partitions").last.click()
        shows(page, "Failed (1)", "Passed (7)", "Missing (0)", "Execution Failed (0)")
        page.get_by_text(GUILTY_DAY, exact=True).filter(visible=True).last.click()
        shows(page, f"order_id={order}")
        page.keep("blocked-check-partitions")
        visit(page, FACT, "view=partitions")
        shows(page, "Failed (1)", "Materialized (7)")
        page.keep("blocked-table-partitions")
        page.goto(f"/runs/{run.run_id}")
        shows(page, f"Blocked by {FACT} amounts_equal_silver")
        page.keep("blocked-run")
    finally:
        model.write_text(right)


def switch_sensor(page, verb):
    sensors = ask(page, "{repositoriesOrError {... on RepositoryConnection {nodes {sensors {name sensorState {id}}}}}}")
    [state] = [each for each in sensors["repositoriesOrError"]["nodes"][0]["sensors"] if each["name"] == "new_input"]
    ask(page, f'mutation {{{verb}Sensor(id: "{state["sensorState"]["id"]}") {{__typename}}}}')


def test_materialize_all_in_the_publish_job_certifies_the_complete_days(page, demo, instance):
    assert ("certification",) not in demo.rows("medallion.ledger", "kind")
    page.goto("/locations/medallion/jobs/medallion_daily_publish")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    page.keep("publish-dialog")
    dialog.get_by_role("button", name=re.compile("^Launch")).click()

    [run] = eventually(
        lambda: [run for run in instance.get_runs(dg.RunsFilter(job_name="medallion_daily_publish")) if run.is_finished]
    )
    assert run.is_success
    assert ("certification",) in demo.rows("medallion.ledger", "kind")
    page.goto(f"/runs/{run.run_id}?logs=certified")
    shows(page, "orders-analytics is certified through")
    page.keep("publish-run")
    settles_on(page, WARNING, beside=["quarantine_rate"])
