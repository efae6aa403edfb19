"""`medallion dev` as an operator meets it: real processes, and nobody presses anything."""

import json
import urllib.request

import dagster as dg
import pytest

from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.daemon import dev_server, eventually, is_alive, process_tree
from medallion_assets_tests.orchestration.shop import DAILY, NOTES, ORDERS, note, order, totals


def files_by_day(house):
    return {task.file.partition[0]: task.file.file_path for task in house.iceberg(DAILY).scan().plan_files()}


@pytest.mark.slow
def test_the_daemon_carries_a_late_event_to_its_day_and_follows_a_changed_contract(house):
    shop.orders(house)
    shop.notes(house)
    shop.daily(house)
    house.land(order(1, 1, 10), order(2, 2, 20), order(3, 3, 30))
    house.land(note(1), table="notes")
    house.run()
    files, notes_metadata = files_by_day(house), house.snapshots()[NOTES]

    with dev_server(house.root) as server, shop.instance_of(house) as instance:

        def wait(condition):
            return eventually(condition, explain=server.output)

        def finished_runs():
            runs = instance.get_runs(dg.RunsFilter(job_name="medallion_run"))
            return runs if all(run.is_finished for run in runs) else []

        # Both sensors have looked at the idle lake.
        wait(lambda: shop.check_history(instance, DAILY, "freshness"))
        wait(
            lambda: any(
                s.instigator_name == "new_input" and s.instigator_data.cursor for s in instance.all_instigator_state()
            )
        )
        assert instance.get_runs(dg.RunsFilter(job_name="medallion_run")) == []

        house.land(order(4, 1, 5))
        (run,) = wait(finished_runs)
        assert run.is_success
        assert totals(house) == {1: 15, 2: 20, 3: 30}
        assert [day for day, path in files_by_day(house).items() if path != files[day]] == [min(files)]
        assert house.snapshots()[NOTES] == notes_metadata
        assert shop.key(NOTES) not in run.asset_selection
        assert instance.get_materialized_partitions(shop.key(DAILY)) == {"2026-03-01", run.tags["dagster/partition"]}

        counted = {"sql": "select 1 as id, count(*) as n from t", "inputs": {"t": ORDERS}, "key": ["id"]}
        house.product({"agg_count": counted | {"columns": {"id": "long", "n": "long"}}}, name="counts")
        runs = wait(lambda: len(found := finished_runs()) > 1 and found)
        assert [run.is_success for run in runs] == [True, True], server.output()
        assert house.gold("select n from test_mart.agg_count") == [(4,)]
        query = json.dumps({"query": "{ assetNodes { assetKey { path } } }"}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{server.port}/graphql", query, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            assert b'"agg_count"' in answer.read()

        assert "already running" in house.cli("dev", status=2).stderr
        processes = process_tree(server.pid)

    assert server.returncode == 0
    assert "medallion_run succeeded" in server.output()
    assert "Traceback" not in server.output() + (house.root / ".dagster/dev.log").read_text()
    eventually(lambda: not any(map(is_alive, processes)), seconds=60)
