"""A Dask scheduler and its workers, each a process on loopback; and a relay that counts this process's traffic."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
from distributed import Client

from medallion_assets_tests.services.servers import HOST, free_ports
from medallion_assets_tests.support import CHECKOUT

TOKEN_KEY = "the key that the workers have too"
SMALL_CHUNK_BYTES = 1 << 20
# Workers run this first. It makes a modest file count as large, and ends the worker after a write, if asked to.
_PRELOAD = f"""
import os, pathlib, signal
from medallion_assets.lake.parquet import ParquetWriter
from medallion_assets.decode.files import lines
from medallion_assets.layers.bronze.feeds.landing import file_reader

file_reader.CHUNK_BYTES = lines.CHUNK_BYTES = {SMALL_CHUNK_BYTES}
write = ParquetWriter.write

def write_and_die(self, *arguments):
    for file in write(self, *arguments):
        try:
            os.rename(f"kill.{{self.spec.name}}", f"killed.{{self.spec.name}}")
        except FileNotFoundError:
            yield file
        else:
            pathlib.Path(f"killed.{{self.spec.name}}").write_text(file.file_path)
            os.kill(os.getpid(), signal.SIGKILL)

def dask_setup(worker):
    ParquetWriter.write = write_and_die
"""
# Dask watches itself many times a second, which would take a quarter of a core from the tests.
_UNWATCHED = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class DaskCluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers = Path(folder), []
        (self.port,) = free_ports(1)
        self.address = f"tcp://{HOST}:{self.port}"
        (self.folder / "preload.py").write_text(_PRELOAD)
        self.scheduler = self._start("scheduler", "--port", self.port)

    def with_workers(self, count, *, preload="preload.py"):
        """Starts those that are missing."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        options = ["--no-nanny", "--nthreads", 1, "--memory-limit", 0, "--local-directory", self.folder]
        while len(self.workers) < count:
            self.workers.append(self._start("worker", self.address, *options, "--preload", preload))
        with Client(self.address, timeout=120, set_as_default=False) as client:
            deadline = time.monotonic() + 120
            while len(client.nthreads()) != count:
                assert time.monotonic() < deadline, self.log()
                time.sleep(0.1)
        return self

    def kill_after_a_write_to(self, table):
        """Returns the file in which the worker will name what it had just written."""
        (self.folder / f"kill.{table}").touch()
        return self.folder / f"killed.{table}"

    def tasks_run(self):
        """By each worker."""
        with Client(self.address, timeout=120, set_as_default=False) as client:
            return list(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    def log(self):
        return (self.folder / "log").read_text()

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", HOST]
        command += ["--no-dashboard", "--dashboard-address", f"{HOST}:0"]
        # They have neither the project's folder nor the catalog's password.
        variables = {name: value for name, value in os.environ.items() if name != "CATALOG_PASSWORD"}
        variables |= {"MEDALLION_TOKEN_KEY": TOKEN_KEY, "PYTHONPATH": f"{CHECKOUT}{os.pathsep}{CHECKOUT / 'resources'}"}
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=variables | _UNWATCHED,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process


class Relay(contextlib.ExitStack):
    """Stands before a port of ours. It keeps what this process sends and receives, and counts the others' bytes."""

    def __init__(self, port):
        super().__init__()
        self.ours, self.others = [], []
        self._listener = self.enter_context(socket.create_server((HOST, 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                near, peer = self._listener.accept()
                # By both ends, since connections to different ports may share a local one.
                own = {(each.laddr, each.raddr) for each in psutil.Process().net_connections("tcp4")}
                is_ours = (peer, (HOST, self.port)) in own
                far = self.enter_context(socket.create_connection((HOST, port)))
                for ends in ((self.enter_context(near), far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=(*ends, is_ours), daemon=True).start()

    def _pass_on(self, source, goal, is_ours):
        with contextlib.suppress(OSError):
            while block := source.recv(1 << 20):
                self.ours.append(block) if is_ours else self.others.append(len(block))
                goal.sendall(block)
            goal.shutdown(socket.SHUT_WR)
