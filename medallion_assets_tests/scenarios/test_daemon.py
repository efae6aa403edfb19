"""`medallion dev` as an operator meets it: real processes, and nobody presses anything."""

import json
import os
import signal
import urllib.request
from pathlib import Path

import dagster as dg
import pytest

from medallion_assets.orchestration import worker_state
from medallion_assets_tests.orchestration import shop
from medallion_assets_tests.orchestration.daemon import dev_server, eventually, is_alive, process_tree
from medallion_assets_tests.orchestration.shop import DAILY, NOTES, ORDERS, note, order, totals


def files_by_day(house):
    return {task.file.partition[0]: task.file.file_path for task in house.iceberg(DAILY).scan().plan_files()}


def ask(server, query):
    body = json.dumps({"query": query}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{server.port}/graphql", body, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)["data"]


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

        # The sensor and the worker have looked at the idle lake.
        wait(lambda: shop.check_history(instance, DAILY, "freshness"))
        wait(lambda: "Nothing to do." in worker_state.read(house.root / ".dagster/worker.json").doing)
        assert instance.get_runs(dg.RunsFilter(job_name="medallion_run")) == []

        house.land(order(4, 1, 5))
        (run,) = wait(finished_runs)
        assert run.is_success
        assert totals(house) == {1: 15, 2: 20, 3: 30}
        assert [day for day, path in files_by_day(house).items() if path != files[day]] == [min(files)]
        assert house.snapshots()[NOTES] == notes_metadata
        assert shop.key(NOTES) not in run.asset_selection
        records = instance.fetch_materializations(shop.key(DAILY), limit=1000).records
        built = {record.partition_key for record in records if record.run_id == run.run_id}
        assert built == {"2026-03-01", run.tags["dagster/partition"]}

        counted = {"sql": "select 1 as id, count(*) as n from t", "inputs": {"t": ORDERS}, "key": ["id"]}
        house.product({"agg_count": counted | {"columns": {"id": "long", "n": "long"}}}, name="counts")
        runs = wait(lambda: len(found := finished_runs()) > 1 and found)
        assert [run.is_success for run in runs] == [True, True], server.output()
        assert house.gold("select n from test_mart.agg_count") == [(4,)]
        wait(lambda: "agg_count" in str(ask(server, "{ assetNodes { assetKey { path } } }")))

        assert "already running" in house.cli("dev", status=2).stderr
        processes = process_tree(server.pid)

    assert server.returncode == 0
    assert "medallion_run succeeded" in server.output()
    assert "Traceback" not in server.output() + (house.root / ".dagster/dev.log").read_text()
    eventually(lambda: not any(map(is_alive, processes)), seconds=60)


@pytest.mark.slow
def test_the_workers_runs_can_be_cancelled_and_repeated_in_the_ui_and_a_killed_worker_is_replaced(house):
    shop.orders(house)
    shop.daily(house)
    house.land(order(1, 1, 10))
    house.run()

    with dev_server(house.root) as server, shop.instance_of(house) as instance:

        def wait(condition):
            return eventually(condition, 120, explain=lambda: server.output() + log.read_text())

        def runs(status):
            return instance.get_runs(dg.RunsFilter(job_name="medallion_run", statuses=[dg.DagsterRunStatus[status]]))

        def worker():
            commands = {pid: Path(f"/proc/{pid}/cmdline") for pid in process_tree(server.pid)}
            return next(pid for pid, command in commands.items() if b"cli.worker" in command.read_bytes())

        log = house.root / ".dagster/dev.log"
        with house.workspace().lake.lock(ORDERS):  # so that each run stays at work
            house.land(order(2, 1, 5))
            (killed,) = wait(lambda: runs("STARTED"))
            os.kill(worker(), signal.SIGKILL)
            wait(lambda: runs("FAILURE"))
            (cancelled,) = wait(lambda: runs("STARTED"))
            answer = ask(server, f'mutation {{ terminateRun(runId: "{cancelled.run_id}") {{ __typename }} }}')
            assert answer["terminateRun"]["__typename"] == "TerminateRunSuccess"
            wait(lambda: runs("CANCELED"))
        wait(lambda: runs("SUCCESS"))
        assert totals(house) == {1: 15}
        assert [run.run_id for run in (*runs("FAILURE"), *runs("CANCELED"))] == [killed.run_id, cancelled.run_id]
        assert "is replaced" in server.output()

        again = f'reexecutionParams: {{parentRunId: "{cancelled.run_id}", strategy: ALL_STEPS}}'
        ask(server, f"mutation {{ launchRunReexecution({again}) {{ __typename }} }}")
        wait(lambda: any(run.parent_run_id == cancelled.run_id for run in runs("SUCCESS")))

        (sensor,) = (state for state in instance.all_instigator_state() if state.instigator_name == "new_input")
        instance.update_instigator_state(sensor.with_status(type(sensor.status).STOPPED))
        house.land(order(3, 1, 5))
        wait(lambda: "stopped" in worker_state.read(house.root / ".dagster/worker.json").doing)
        assert totals(house) == {1: 15}
