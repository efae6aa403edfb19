import datetime as dt
from pathlib import Path

import dagster as dg
from dagster._core.events import StepMaterializationData

from medallion_assets.orchestration import run_history
from medallion_assets.orchestration.instance import open_instance
from medallion_assets.orchestration.lakehouse import build_definitions
from medallion_assets.orchestration.specs import asset_key
from medallion_assets_tests.operations.maintain.support import NOW, feed, live_files, row, sales


def test_the_scheduled_job_maintains_the_lake_and_bounds_only_its_own_history(house, monkeypatch):
    sales(house)
    feed(house, row(1, 1))
    feed(house, row(2, 1))
    project = house.workspace().project
    definitions = build_definitions(project)
    schedule = definitions.resolve_schedule_def("maintenance")
    assert schedule.default_status is dg.DefaultScheduleStatus.RUNNING
    monkeypatch.setattr(run_history, "MOST_RUNS", 2)
    monkeypatch.setattr(run_history, "_FEWEST_RUNS", 1)

    with open_instance(project.paths) as instance:

        def past(job, day=None, status=dg.DagsterRunStatus.SUCCESS):
            run_id = instance.add_run(dg.DagsterRun(job, status=status)).run_id
            built = dg.AssetMaterialization(asset_key("test_clean.t"), partition=day or "2019-01-02")
            event = dg.DagsterEvent("ASSET_MATERIALIZATION", job, event_specific_data=StepMaterializationData(built))
            instance.report_dagster_event(event, run_id)
            return run_id

        kept = [past("medallion_run", "2019-01-01"), past("medallion_run", status=dg.DagsterRunStatus.STARTED)]
        kept += [past("their_job") for _ in range(3)]
        gone, older, newest = (past("medallion_run") for _ in range(3))
        result = definitions.resolve_job_def(schedule.job_name).execute_in_process(instance=instance)
        assert len(live_files(house, "raw_app.t")) == 1
        assert set(instance.get_run_ids()) == {*kept, older, newest, result.run_id}
        assert not Path(instance.event_log_storage.path_for_shard(gone)).exists()
        assert run_history.prune_runs(instance, project, now=NOW + dt.timedelta(31)) == 1
        assert set(instance.get_run_ids()) == {*kept, newest, result.run_id}
