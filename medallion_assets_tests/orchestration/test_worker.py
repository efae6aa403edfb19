"""The worker's own loop, with no process and no Dagster run."""

import sys
import threading
import time
from unittest import mock

import pytest

from medallion_assets.orchestration import services, worker
from medallion_resources.paths import ProjectPaths


@pytest.mark.skipif(sys.platform != "linux", reason="only inotify tells when a file is closed")
def test_a_file_that_is_begun_during_a_run_is_not_read_until_it_is_closed(house, monkeypatch):
    file = house.write("landing/app/t/a.csv", "")
    seen = []

    def look_and_run():
        seen.append(file.read_text())
        if len(seen) == 2:
            stream = file.open("w")
            stream.write("half")
            stream.flush()
            time.sleep(0.2)
            threading.Timer(0.3, lambda: (stream.write(" and half"), stream.close())).start()
        return len(seen) > 1

    warm = worker.Worker(ProjectPaths(house.root), mock.Mock(get_runs=lambda _: []))
    monkeypatch.setattr(warm, "_look_and_run", look_and_run)
    monkeypatch.setattr(warm, "_follow_orders", lambda: None)
    monkeypatch.setattr(worker, "_has_edited_module", lambda _: len(seen) == 3)
    warm.serve(time.time())
    assert seen == ["", "", "half and half"]


def test_a_storage_that_does_not_answer_cancels_no_run(house):
    warm = worker.Worker(ProjectPaths(house.root), mock.Mock(**{"get_run_by_id.side_effect": ConnectionError}))
    warm._run_id = "at work"
    assert not warm._is_cancelled()


def test_a_worker_that_cannot_be_started_is_told_of_and_tried_again(tmp_path, monkeypatch):
    running = services.Services(3000, mock.Mock(), tmp_path / "dev.log")
    full = OSError("No space left on device")
    last = mock.Mock(wait=lambda: running._stopping.set() or 0)
    spawn = mock.Mock(side_effect=[mock.Mock(wait=lambda: -9), full, full, last])
    monkeypatch.setattr(running, "_spawn", spawn)
    monkeypatch.setattr(services, "_RESTART_SECONDS", 0)
    running._replace_workers("worker")
    assert spawn.call_count == 4
    death, refusal = running.worker_troubles
    assert "status -9" in death
    assert "No space left on device" in refusal
