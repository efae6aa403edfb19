"""Replay as Dagster jobs. They take the same steps as the command line."""

import re
from collections.abc import Callable
from pathlib import Path

import dagster as dg
from pydantic import Field

from medallion_assets.contract.days import asked_day
from medallion_assets.contract.project import Project, load_project
from medallion_assets.operations.replay.bounds import Bounds
from medallion_assets.operations.replay.decide import reject_replay
from medallion_assets.operations.replay.promote import approve_replay, roll_back_replay
from medallion_assets.operations.replay.sections import headline, sections
from medallion_assets.operations.replay.start import start_replay
from medallion_assets.operations.replay.store import Dossier
from medallion_assets.orchestration.jobs import operation_job, reporting
from medallion_assets.orchestration.resources import workspace_of
from medallion_assets.runtime.workspace import Workspace


class ReplayConfig(dg.Config):
    table: str = Field(description="The table to rebuild. All below it follow.")
    from_day: str | None = Field(None, description="The first day, as YYYY-MM-DD.")
    to_day: str | None = Field(None, description="The last day, as YYYY-MM-DD.")
    region: str | None = Field(None, description="Only rows of this region.")
    offsets: list[str] = Field([], description="Only these Kafka offsets, each as [PARTITION:]FIRST-LAST.")
    splitter: str | None = Field(None, description="Only records that the splitter with this digest read.")
    quarantined: bool = Field(False, description="Only quarantined records that pass now.")
    pending: bool = Field(False, description="Only a Gold table's pending restatements.")
    refresh_sources: bool = Field(False, description="Enrich with the reference files as they are now.")
    expect: str | None = Field(None, description="CSV or Parquet of known-good rows, relative to the project.")
    dry_run: bool = Field(False, description="Stop after the impact manifest.")


class DecisionConfig(dg.Config):
    replay_id: str = Field(description="As the kappa_replay run shows it.")
    by: str = Field(description="Who decides. The name is recorded, not authenticated.")


def replay_definitions(project: Project) -> dg.Definitions:
    root = project.paths.root

    @operation_job("kappa_replay", "Rebuild from Bronze into a candidate, with evidence for review.", ReplayConfig)
    def replay(context: dg.OpExecutionContext) -> None:
        config = ReplayConfig(**context.op_config)
        bounds = Bounds(
            first=asked_day("from_day", config.from_day) if config.from_day else None,
            last=asked_day("to_day", config.to_day) if config.to_day else None,
            **config.model_dump(include={"region", "offsets", "splitter", "quarantined", "pending"}),
        )
        dossier = start_replay(
            _workspace(root, context),
            config.table,
            bounds,
            refresh_sources=config.refresh_sources,
            expect=root / config.expect if config.expect else None,
            dry_run=config.dry_run,
        )
        if dossier.replay.status == "blocked":
            raise dg.Failure(headline(dossier), _metadata(dossier), allow_retries=False)
        context.log.info(headline(dossier))
        context.add_output_metadata(_metadata(dossier))

    approve = _decision_job(project, "approve", "Switch every table to a reviewed candidate.", approve_replay)
    reject = _decision_job(project, "reject", "Discard a candidate.", lambda on, *rest: reject_replay(on.lake, *rest))
    rollback = _decision_job(project, "rollback", "Undo an approved replay. Later data is kept.", roll_back_replay)
    return dg.Definitions(jobs=[replay, approve, reject, rollback])


def _decision_job(
    project: Project, verb: str, description: str, decide: Callable[[Workspace, str, str], Dossier]
) -> dg.JobDefinition:
    @operation_job(f"kappa_replay_{verb}", description, DecisionConfig, op_name=f"{verb}_replay")
    @reporting(project)
    def job(context: dg.OpExecutionContext) -> None:
        config, workspace = DecisionConfig(**context.op_config), _workspace(project.paths.root, context)
        dossier = decide(workspace, config.replay_id, config.by)
        context.log.info(headline(dossier))
        context.add_output_metadata(_metadata(dossier))

    return job


def _workspace(root: Path, context: dg.OpExecutionContext) -> Workspace:
    """A replay follows a fix, so it reads the contracts and code as they are now, not as they were loaded."""
    return workspace_of(load_project(root), context.resources, context.log.info)


def _metadata(dossier: Dossier) -> dict[str, dg.MetadataValue[str]]:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#!~&]", r"\\\g<0>", " ".join(text.split()))

    lines = [plain(headline(dossier))]
    for section in sections(dossier):
        if not section.has_row_data:
            lines += ["", f"### {section.title}", *(f"{plain(note)}\n" for note in section.notes)]
            rows = [section.header, ["---"] * len(section.header), *section.rows] if section.rows else []
            lines += [f"| {' | '.join(map(plain, row))} |" for row in rows]
    metadata = {"id": dg.MetadataValue.text(dossier.replay.id), "evidence": dg.MetadataValue.md("\n".join(lines))}
    return metadata | ({"report": dg.MetadataValue.path(dossier.report)} if dossier.evidence else {})
