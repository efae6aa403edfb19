"""A real `medallion dev`, on a free loopback port."""

import contextlib
import socket
import subprocess
import time
from pathlib import Path

from medallion_assets_tests.support import MEDALLION


def eventually(condition, seconds=240, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"it never happened\n{explain()}"
        time.sleep(0.2)
    return found


def process_tree(pid):
    """This process and its descendants, by /proc."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
    tree = [pid]
    for parent in tree:
        tree += [child for child, its_parent in parents.items() if its_parent == parent]
    return tree


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextlib.contextmanager
def dev_server(root):
    """Yields the process, with its `port`, and `output()` for all that it has printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = Path(root) / "dev.log"
    with log.open("w") as stream:
        process = subprocess.Popen([MEDALLION, "dev", "--port", str(port)], cwd=root, stdout=stream, stderr=stream)
    process.port, process.output = port, log.read_text
    try:
        eventually(lambda: "is ready" in log.read_text() or process.poll() is not None, explain=log.read_text)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        tree = process_tree(process.pid)
        process.terminate()
        process.wait(120)
        # Dagster's code server ends a moment later, and may write to the project until then.
        eventually(lambda: not any(map(is_alive, tree)), 120)
