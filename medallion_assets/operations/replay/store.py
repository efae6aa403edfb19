"""Finding and keeping replays."""

import contextlib
import datetime as dt
import hashlib
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from medallion_assets.lake import ledger
from medallion_assets.lake.lake import Lake
from medallion_assets.lake.ledger_table import Entry
from medallion_assets.operations.replay.model import Evidence, Manifest, Replay
from medallion_resources.errors import MedallionError, UsageError

KIND = "replay"


@dataclass(frozen=True)
class Dossier:
    """All that there is to read about one replay."""

    replay: Replay
    manifest: Manifest
    evidence: Evidence | None
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "report.html"


def new_id() -> str:
    return f"{dt.datetime.now(dt.UTC):%Y%m%d}-{secrets.token_hex(3)}"


def folder_of(lake: Lake, replay_id: str) -> Path:
    return lake.folder / "replays" / replay_id


def entry_of(replay: Replay, actor: str | None = None) -> Entry:
    return Entry(kind=KIND, subject=replay.id, detail=replay.model_dump(mode="json"), actor=actor)


def all_replays(lake: Lake) -> list[Replay]:
    return sorted((Replay(**entry.detail) for entry in ledger.latest(lake, KIND).values()), key=lambda r: r.started_at)


def planned(manifest: Manifest, at: dt.datetime) -> Replay:
    return Replay(id=manifest.id, table=manifest.table, bounds=str(manifest.bounds), status="planned", started_at=at)


def find(lake: Lake, replay_id: str) -> Dossier:
    folder, entry = folder_of(lake, replay_id), ledger.latest(lake, KIND).get(replay_id)
    manifest_file, evidence_file = folder / "manifest.json", folder / "evidence.json"
    if entry is None and not (re.fullmatch(r"[0-9a-f-]{1,40}", replay_id) and manifest_file.exists()):
        raise UsageError(f"There is no replay {replay_id}. `medallion replay list` shows them.")
    try:
        manifest = Manifest.model_validate_json(manifest_file.read_bytes())
        evidence = Evidence.model_validate_json(evidence_file.read_bytes()) if evidence_file.exists() else None
    except (OSError, ValidationError):
        raise MedallionError(
            f"The files of replay {replay_id} in {folder} are gone or damaged. Start it again."
        ) from None
    written = dt.datetime.fromtimestamp(manifest_file.stat().st_mtime, dt.UTC)
    return Dossier(Replay(**entry.detail) if entry else planned(manifest, written), manifest, evidence, folder)


def seal(lake: Lake, replay: Replay) -> str:
    """A digest of what the reviewer saw, and of the branches: their heads, and each data file that they brought."""
    digest = hashlib.sha256()
    for name in ("manifest.json", "evidence.json", "records.parquet"):
        file = folder_of(lake, replay.id) / name
        digest.update(file.read_bytes() if file.exists() else b"")
    for name in sorted(replay.tables):
        stored = lake.load(name)
        head = stored.snapshot_by_name(replay.branch) if stored else None
        digest.update(f"{name} {head.snapshot_id if head else None}".encode())
        if stored and head:
            entries = [
                entry for manifest in head.manifests(stored.io) for entry in manifest.fetch_manifest_entry(stored.io)
            ]
            since = replay.tables[name].old_sequence
            for path in sorted(entry.data_file.file_path for entry in entries if (entry.sequence_number or 0) > since):
                with contextlib.suppress(FileNotFoundError), stored.io.new_input(path).open() as stream:
                    while block := stream.read(1 << 20):
                        digest.update(block)
    return digest.hexdigest()
