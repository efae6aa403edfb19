"""What a step did, as Dagster's events: the results that its run needs, then all that Dagster's record still lacks."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dagster as dg

from medallion_assets.contract.days import Day, day_text, is_among
from medallion_assets.layers.steps import Step
from medallion_assets.operations.backfill import sound_days
from medallion_assets.operations.pending_plan import with_followers
from medallion_assets.orchestration import reported
from medallion_assets.orchestration.calendars import Calendar
from medallion_assets.orchestration.dagster_internals import OF_A_RANGE, Origin, planned_assets, version_tags
from medallion_assets.orchestration.record import StepRecord, report_tables
from medallion_assets.orchestration.specs import asset_key
from medallion_assets.orchestration.table_record import TableRecord, evaluation, quarantine_metadata
from medallion_assets.orchestration.table_state import Partition, TableState
from medallion_assets.orchestration.verdicts import Verdict, verdict_of
from medallion_assets.runtime.outcome import Outcome, TableOutcome
from medallion_assets.runtime.workspace import Workspace
from medallion_resources.errors import MedallionError

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.MaterializeResult[Any] | dg.AssetCheckResult


@dataclass(frozen=True)
class Reporter:
    context: dg.AssetExecutionContext
    workspace: Workspace
    calendar: Calendar
    step: Step

    def events(self, outcome: Outcome, asked: Sequence[Day], *, is_rebuild: bool) -> Iterator[Event]:
        context, loaded = self.context, [each.table for each in outcome.tables]
        selected = {*context.selected_asset_keys, *(key.asset_key for key in context.selected_asset_check_keys)}
        origin = self._failing if outcome.blocked else self._origin
        sound = sound_days(self.workspace, outcome) if is_rebuild else {}
        with StepRecord.open(self.workspace, self.calendar, self.step, loaded) as record:
            behind = reported.behind(record.stamps, reported.last_reported(self._home))
            due = [each for each in outcome.tables if _name(each) in behind or asset_key(_name(each)) in selected]
            for each in due:
                table = record.table(context.instance, origin, _name(each))
                table.of_run = self._metadata(outcome, each)
                days = [day for day in asked if not outcome.blocked or is_among(day, sound.get(_name(each), ()))]
                yield from self._materializations(table, days, is_blocked=outcome.blocked)
                yield from self._check_results(table.state, each, is_blocked=outcome.blocked)
                table.report_checks_and_statuses()
            reported.note_reported(self._home, {_name(each): record.stamps[_name(each)] for each in due})

    def report_failure(self) -> None:
        """The steps below will not run, and Dagster would show their tables and checks as failed."""
        below = with_followers(self.calendar.steps, [self.step.name], ())
        planned = {".".join(key.path) for key in planned_assets(self.context.instance, self.context.run)}
        tables = {name for step in below for name in step.written & planned}
        with contextlib.suppress(MedallionError):
            report_tables(self.context.instance, self.workspace, tables | self.step.written, self._failing)
        # Freshness is the run's last step, and will not run either.
        reported.note_reported(self._home, dict.fromkeys(planned, ""))

    @property
    def _home(self) -> Path:
        return Path(self.context.instance.root_directory)

    @property
    def _origin(self) -> Origin:
        return Origin(self.context.run.run_id, self.context.job_name, self.step.name)

    @property
    def _failing(self) -> Origin:
        return replace(self._origin, failing_run=self.context.run.run_id)

    def _materializations(self, table: TableRecord, days: Sequence[Day], *, is_blocked: bool) -> Iterator[Event]:
        """Those of the run's own `days` come last, since the UI shows the latest."""
        state, key = table.state, asset_key(table.state.spec.name)
        own: list[Partition] = [day_text(day) for day in days] if state.spec.partition else [None]
        if key not in self.context.selected_asset_keys or (is_blocked and not state.spec.partition):
            own = []
        table.report_rows(results=set(own))
        if not own:
            return
        for partition in filter(None, own):
            content = state.content(partition)
            rows = {"dagster/partition_row_count": content.rows}
            if is_blocked:
                # The step has no result, and Dagster would fail even these days, which came out the same.
                yield dg.AssetMaterialization(key, None, table.summary | rows, partition, version_tags(content.version))
            else:
                self.context.add_asset_metadata(rows, asset_key=key, partition_key=partition)
        if not is_blocked:
            version = dg.DataVersion(OF_A_RANGE if len(own) > 1 else state.content(own[0]).version)
            yield dg.MaterializeResult(asset_key=key, metadata=table.summary, data_version=version)
        table.note_results()

    def _check_results(self, state: TableState, outcome: TableOutcome, *, is_blocked: bool) -> Iterator[Event]:
        """One for each check, for the run's log. Each partition's own result goes only to the record."""
        key = asset_key(state.spec.name)
        for check in state.spec.checks:
            is_selected = dg.AssetCheckKey(key, check.name) in self.context.selected_asset_check_keys
            if findings := [finding for finding in outcome.findings if finding.check == check.name]:
                partition = max(state.failures.get(check.name) or [state.present], key=str)
                yield evaluation(state, check, verdict_of(state.spec, findings), partition)
            elif is_selected and check.blocking and not is_blocked:
                # The steps below wait for this one's output.
                yield dg.AssetCheckResult(asset_key=key, check_name=check.name, passed=True)
            elif is_selected and check.name not in outcome.unchecked:
                yield evaluation(state, check, Verdict(), state.present)

    def _metadata(self, outcome: Outcome, of_table: TableOutcome) -> dict[str, Any]:
        metadata: dict[str, Any] = {"days_changed": len(of_table.changed_days)} if of_table.table.spec.partition else {}
        if outcome.release:
            metadata["release"] = outcome.release
        if of_table is outcome.tables[0]:
            metadata |= outcome.counts
            if outcome.quarantined:
                counts = [(reason, column, count) for (reason, column), count in outcome.quarantined.most_common()]
                metadata |= quarantine_metadata(of_table.table.spec, counts)
        return metadata


def _name(outcome: TableOutcome) -> str:
    return outcome.table.spec.name
