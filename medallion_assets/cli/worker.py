"""The process in which `medallion dev` takes in new input. It is no command."""

import os
import time

from medallion_assets.cli.memory import keep_freed_memory, starting_up
from medallion_resources.paths import ProjectPaths

if __name__ == "__main__":
    started_at = time.time()
    keep_freed_memory()
    with starting_up():
        from medallion_assets.orchestration.worker import work

    work(ProjectPaths.find(), started_at)
    # Its successor need not wait for libraries to tidy up.
    os._exit(0)
