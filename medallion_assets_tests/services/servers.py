"""MinIO, PostgreSQL and SeaweedFS, started on loopback for as long as a block lasts."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import boto3
import psycopg2
import requests
from botocore.config import Config

from medallion_assets_tests.services.programs import program

HOST = "127.0.0.1"
KEY = "medallion-tests"
SECRET = secrets.token_hex(16)
# It has what an address would take for its own syntax.
PASSWORD = f"p@ss/w:rd#{secrets.token_hex(8)}"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def closed_port():
    """One that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    @contextlib.contextmanager
    def frozen(self):
        """It takes connections and answers nothing, as behind a broken network."""
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        self.process.send_signal(signal.SIGSTOP)
        stopped = [int(pid) for pid in children.read_text().split()]
        try:
            for pid in stopped:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in (*stopped, self.process.pid):
                os.kill(pid, signal.SIGCONT)


class ObjectStore(Server):
    def client(self, key=KEY, secret=SECRET):
        config = Config(retries={"total_max_attempts": 1}, request_checksum_calculation="when_required")
        return boto3.client(
            "s3", "us-east-1", endpoint_url=self.url, aws_access_key_id=key, aws_secret_access_key=secret, config=config
        )

    def new_bucket(self):
        self.client().create_bucket(Bucket=(name := f"bucket-{secrets.token_hex(4)}"))
        return name


class Database(Server):
    def ask(self, query, database="postgres"):
        login = {"host": HOST, "port": self.port, "user": "medallion", "password": PASSWORD, "dbname": database}
        with contextlib.closing(psycopg2.connect(**login)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(query)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        self.ask(f"create database {(name := f'db_{secrets.token_hex(4)}')}")
        return name


@contextlib.contextmanager
def _running(command, folder, *, stop=signal.SIGKILL, **options):
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, **options
        )
    try:
        yield process
    finally:
        process.send_signal(stop)
        process.wait(60)


def when_ready(server, folder, ask):
    """The server, once it answers. Its log is in the folder."""
    deadline = time.monotonic() + 90
    while True:
        try:
            ask()
        except Exception:
            assert server.process.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.05)
        else:
            return server


@contextlib.contextmanager
def _folder():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextlib.contextmanager
def minio():
    (port,) = free_ports(1)
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_CI_CD": "on"}
    command = [program("minio"), "server", "--address", f"{HOST}:{port}", "data"]
    with _folder() as folder:
        login = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
        with _running(command, folder, env=os.environ | quiet | login) as process:
            server = ObjectStore(process, port)
            yield when_ready(server, folder, server.new_bucket)


def new_postgres_cluster(folder):
    """In its subfolder `data`. Returns the server's program, and the options that start it as the right user."""
    # Debian keeps the server's programs off PATH, and PostgreSQL refuses to run as root.
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = installed[-1] if installed else Path(program("initdb"))
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    (folder / "password").write_text(PASSWORD)
    for path in (folder, folder / "password") if user else ():
        shutil.chown(path, "postgres")
    login = ["--username=medallion", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
    subprocess.run([initdb, "--no-sync", *login, "data"], cwd=folder, check=True, capture_output=True, **user)
    return initdb.with_name("postgres"), user


@contextlib.contextmanager
def postgres():
    (port,) = free_ports(1)
    with _folder() as folder:
        server_program, user = new_postgres_cluster(folder)
        command = [server_program, "-D", "data", "-h", HOST, "-p", port, "-k", "", "-F"]
        with _running(command, folder, stop=signal.SIGQUIT, **user) as process:
            server = Database(process, port)
            yield when_ready(server, folder, lambda: server.ask("select 1"))


@contextlib.contextmanager
def seaweedfs():
    """Its S3 service, and its Iceberg REST catalog."""
    parts = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    ports = dict(zip([*parts, "s3.port.iceberg"], free_ports(len(parts) + 1), strict=True))
    command = [program("weed"), "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", "-s3"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=10MiB"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    login = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with _folder() as folder, _running(command, folder, env=os.environ | login) as process:
        store, catalog = ObjectStore(process, ports["s3.port"]), Server(process, ports["s3.port.iceberg"])
        when_ready(catalog, folder, lambda: requests.get(f"{catalog.url}/v1/config", timeout=5).raise_for_status())
        yield when_ready(store, folder, store.new_bucket), catalog
