"""Operations on a small lakehouse in a seeded order, and a comparison of Dagster's record with the lake after each.

The lake is read with pyiceberg, and Dagster by the calls that its UI makes.
"""

import asyncio
import datetime as dt
import json
import random
import shutil
import time
from collections import Counter

import dagster as dg
from dagster._core.loader import LoadingContextForTest

from medallion_assets.contract.project import load_project
from medallion_assets.orchestration.calendars import calendars
from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.shop import DAILY, ORDERS, key
from medallion_assets_tests.support import change, invoke

TODAY = dt.datetime.now(dt.UTC).date()
# The first ones are too old to get an event while they have no rows.
DAYS = [str(TODAY - dt.timedelta(ago)) for ago in range(40, -1, -1)]
USED = [DAYS[2], *DAYS[-6:-2]]
PRICED, SHOPS, TOTAL = "test_enriched.priced", "test_clean.shops", "test_mart.total"
PRICED_SQL = "select id, day, amount * rate * {} as price from t left join rates using (currency) where {}"


class Story:
    def __init__(self, house, seed, **settings):
        self.house, self.random = house, random.Random(seed)
        self.position = self.orders = self.extracts = 0
        house.write("medallion.yaml", {"first_day": DAYS[0], **settings})
        self.declare_orders()
        house.source({"id": "long"}, table="shops", format="extract", mode="full")
        house.write("reference/rates.csv", "currency,rate\nEUR,1\n")
        self.declare_priced()
        self.declare_gold()
        self.land(*(self.order(day) for day in USED), self.order(USED[1], currency="XXX"), self.order(USED[2], -1))
        self.deliver_shops(20)
        self.command("run")

    def declare_orders(self, **options):
        columns = {
            "id": "long",
            "day": "date",
            "amount": "long",
            "currency": "string",
            "customer": {"type": "long", "subject": "customer"},
        }
        checks = shop.SMALL_AMOUNTS | {"no_refunds": {"sql": "from t where amount < 0", "severity": "warn"}}
        self.house.source(columns, partition="day", checks=checks, on_erase="delete", **options)

    def declare_priced(self, factor=1, condition="true"):
        self.house.write("models/priced.sql", PRICED_SQL.format(factor, condition))
        rates = {"files": "reference/*.csv", "key": ["currency"], "columns": {"currency": "string", "rate": "long"}}
        contract = {
            "owner": "tests",
            "model": "models/priced.sql",
            "inputs": {"t": {"table": ORDERS, "by": "partition"}},
            "sources": {"rates": rates | {"fills": ["price"]}},
            "key": ["id"],
            "partition": "day",
            "columns": {"id": "long", "day": "date", "price": "long"},
        }
        self.house.write("contracts/enriched/test/priced.yaml", contract)

    def declare_gold(self, total="sum(price)"):
        daily = {"sql": f"select day, ({total})::bigint as total from {PRICED} group by day", "partition": "day"}
        self.house.product({"agg_daily": daily | {"key": ["day"]}, "total": {"sql": f"from {SHOPS} select id"}})

    def order(self, day=None, amount=None, currency="EUR", number=None):
        self.position += 1
        self.orders += number is None
        row = {"id": number or self.orders, "day": day or self.random.choice(USED), "currency": currency}
        row |= {"amount": amount or self.random.randint(1, 99), "customer": number or self.orders}
        return change("u" if number else "c", self.position, row, ts_ms=time.time_ns() // 10**6)

    def land(self, *records):
        self.house.land(*records)

    def deliver_shops(self, count):
        self.extracts += 1
        rows = "".join(f"{number}\n" for number in range(count))
        self.house.write(f"landing/app/shops/{self.extracts:03}.csv", f"id\n{rows}")

    def command(self, *arguments, status=0):
        printed = invoke(self.house, *arguments, status=status)
        self.compare()
        return printed

    def job(self, name, partition=None, config=None, success=True):
        """With none of the job's tags, as the UI launches it."""
        with shop.instance_of(self.house) as instance:
            job = shop.definitions_of(self.house).resolve_job_def(name)
            config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}, **(config or {})}
            job = job._copy(run_tags={})
            assert job.execute_in_process(config, instance, partition, raise_on_error=False).success == success
        self.compare(freshness=success)

    def new_orders(self):
        self.land(self.order(), self.order(currency="XXX"), self.order(amount="many"), self.order("2999-01-01"))
        self.command("run")

    def block_and_correct(self):
        # Not on the oldest day, whose rows `retain_rows` may keep out.
        self.land(self.order(self.random.choice(USED[1:]), 5000))
        self.command("run", status=1)
        self.land(self.order(number=self.orders))
        self.command("run")

    def block_in_the_ui(self):
        self.land(self.order(self.random.choice(USED[1:]), 5000))
        self.job("medallion_run", DAYS[-1], success=False)
        self.land(self.order(number=self.orders))
        self.job("medallion_run")

    def break_the_model(self):
        self.declare_gold("error('no')::bigint + sum(price)")
        self.command("run", status=1)
        self.declare_gold()
        self.command("run")

    def backfill(self):
        self.command("backfill", PRICED, "--from", DAYS[-5], "--to", DAYS[-1], "--downstream")
        self.command("backfill", SHOPS, "--from", DAYS[-5], "--to", DAYS[-4])

    def publish_in_the_ui(self):
        self.land(self.order(DAYS[-1]))
        self.job("medallion_daily_publish", DAYS[-1])
        assert ("certification",) in self.house.rows("medallion.ledger", "kind")

    def certify(self):
        self.command("certify", "--through", DAYS[-5], "--by", "finance")

    def wait_and_confirm(self):
        self.deliver_shops(2)
        self.command("run", status=1)
        self.command("confirm", SHOPS, "--by", "ops")
        self.command("run")
        self.deliver_shops(20)
        self.command("run")

    def reset(self):
        self.command("reset", ORDERS, "--by", "ops")
        self.land(self.order())
        self.command("run")

    def replay(self, day):
        invoke(self.house, "replay", "start", PRICED, "--from", day, "--to", day)
        return self.ready_replay()

    def ready_replay(self):
        replays = json.loads(invoke(self.house, "replay", "list", "--format", "json"))
        [replay] = [each["id"] for each in replays if each["status"] == "ready"]
        return replay

    def replay_and_roll_back(self):
        # The rows that have no price go, and with them their day's warning.
        self.declare_priced(condition="rate is not null")
        replay = self.replay(self.random.choice(USED[1:3]))
        self.command("replay", "approve", replay, "--by", "finance")
        self.declare_priced()
        self.command("replay", "rollback", replay, "--by", "finance")

    def replay_in_the_ui(self):
        self.declare_priced(condition="id % 2 = 0")
        decision = {"replay_id": self.replay(self.random.choice(USED[1:])), "by": "finance"}
        self.job("kappa_replay_approve", config={"ops": {"approve_replay": {"config": decision}}})
        self.declare_priced()

    def approve_a_plan(self):
        self.declare_gold("sum(price) + 1")
        invoke(self.house, "plan")
        self.command("replay", "approve", self.ready_replay(), "--by", "finance")

    def erase(self):
        self.command("erase", "customer", self.random.randint(1, len(USED) + 2), "--by", "privacy", "--yes")

    def remove_old_rows(self):
        self.declare_orders(retain_rows="20d")
        self.command("maintain")

    def lose_the_catalog(self):
        (self.house.root / "lake/catalog.db").unlink()
        self.command("recover")

    def lose_dagster_s_storage(self):
        shutil.rmtree(self.house.root / ".dagster")
        self.command("run")

    def wipe_an_asset(self):
        with shop.instance_of(self.house) as instance:
            instance.wipe_assets([key(self.random.choice([ORDERS, TOTAL, DAILY]))])
            sensor = shop.definitions_of(self.house).resolve_sensor_def("freshness_watch")
            with dg.build_sensor_context(instance) as context:
                for event in sensor.evaluate_tick(context).asset_events:
                    instance.report_runless_asset_event(event)
        self.compare()

    OPERATIONS = (
        new_orders, block_and_correct, block_in_the_ui, break_the_model, backfill, publish_in_the_ui, certify,
        wait_and_confirm, reset, replay_and_roll_back, replay_in_the_ui, approve_a_plan, erase, remove_old_rows,
        lose_the_catalog, lose_dagster_s_storage, wipe_an_asset,
    )  # fmt: skip

    def tell(self):
        for operation in self.random.sample(self.OPERATIONS, len(self.OPERATIONS)):
            print(operation.__name__)
            operation(self)

    def compare(self, freshness=True):
        project = load_project(self.house.root)
        [calendar] = calendars(project)
        statuses = {each["table"]: each for each in json.loads(invoke(self.house, "status", "--format", "json"))}
        with shop.instance_of(self.house) as instance:
            for name, spec in project.tables.items():
                rows = self.house.rows(name)
                has_error = name == DAILY and any(each["error"] for each in statuses.values())
                shown = Shown(instance, spec, calendar.partitions)
                failing = self._failing_days(spec, rows, statuses[name])
                shown.compare_counts(rows)
                shown.compare_checks(failing, freshness)
                stopped = {day for check in spec.checks if check.blocking for day in failing[check.name]}
                shown.compare_statuses(stopped | ({shown.present} if has_error else set()))

    def _failing_days(self, spec, rows, status):
        """Warnings are worked out from the rows. What is blocked was never stored, so `status` has to say."""
        failing = {check.name: set() for check in spec.checks}
        for found in status["failing_checks"]:
            failing[found["check"]].add(_shown_day(spec, found["day"]))
        expected = {}
        if spec.name == PRICED:
            expected["reference_values"] = {_shown_day(spec, row["day"]) for row in rows if row["price"] is None}
        if spec.name == ORDERS and not failing["small_amounts"]:
            expected["no_refunds"] = {_shown_day(spec, row["day"]) for row in rows if row["amount"] < 0}
        assert {check: failing[check] for check in expected} == expected
        return failing


def _shown_day(spec, day):
    if not spec.partition:
        return None
    return str(day) if str(day) in DAYS else DAYS[-1]


class Shown:
    def __init__(self, instance, spec, partitions):
        self.instance, self.spec, self.partitions, self.key = instance, spec, partitions, key(spec.name)
        self.present = DAYS[-1] if spec.partition else None
        self.newest_first = instance.fetch_materializations(self.key, limit=10_000).records
        self.events = {record.partition_key: record.asset_materialization for record in reversed(self.newest_first)}

    def compare_counts(self, rows):
        name = self.spec.name
        assert self.newest_first[0].asset_materialization.metadata["dagster/row_count"].value == len(rows), name
        if self.spec.partition:
            stored = Counter(str(row[self.spec.partition])[:10] for row in rows)
            shown = {day: event.metadata["dagster/partition_row_count"].value for day, event in self.events.items()}
            assert shown.keys() >= set(DAYS[-31:]), name
            assert {day: shown.get(day, 0) for day in DAYS} == {day: stored[day] for day in DAYS}, name

    def compare_checks(self, failing, freshness):
        storage, loading = self.instance.event_log_storage, LoadingContextForTest(self.instance)
        for check, days in (failing | ({"freshness": set()} if freshness and self.spec.fresh_within else {})).items():
            check_key = dg.AssetCheckKey(self.key, check)
            newest = storage.get_latest_asset_check_execution_by_key([check_key])[check_key]
            assert asyncio.run(newest.targets_latest_materialization(loading)), check_key
            assert newest.status.name == ("FAILED" if days else "SUCCEEDED"), check_key
            if self.spec.partition and check != "freshness":
                found = storage.get_asset_check_partition_info([check_key])
                shown = {each.partition_key: each.latest_execution_status.name for each in found if each.is_current}
                shown.pop(None, None)
                assert shown == dict.fromkeys(self.events, "SUCCEEDED") | dict.fromkeys(days, "FAILED"), check_key

    def compare_statuses(self, failed):
        if self.spec.partition:
            shown = self.instance.get_status_by_partition(self.key, DAYS, self.partitions)
            expected = {day: "FAILED" if day in failed else "MATERIALIZED" for day in DAYS}
            assert {day: status and status.name for day, status in shown.items()} == expected, self.spec.name
        else:
            planned = self.instance.get_latest_planned_materialization_info(self.key)
            is_open = planned is not None and planned.storage_id > self.newest_first[0].storage_id
            assert is_open == bool(failed), self.spec.name
