"""PostgreSQL on loopback, with a logical log, which can be killed and started again."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg2

from medallion_assets_tests.services.servers import HOST, PASSWORD, free_ports, new_postgres_cluster, when_ready


class Server:
    def __init__(self, folder, settings):
        self.folder, self.settings = folder, {"wal_level": "logical", "max_replication_slots": 50} | settings
        (self.port,) = free_ports(1)
        self._program, self._user = new_postgres_cluster(folder)
        self.process = None

    def start(self):
        command = [self._program, "-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-F"]
        command += [f"--{name}={value}" for name, value in self.settings.items()]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, **self._user)
        when_ready(self, self.folder, lambda: self.sql("select 1"))

    def kill(self):
        """As in a crash: nothing is written, and the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def connect(self, database="postgres", user="medallion"):
        connection = psycopg2.connect(host=HOST, port=self.port, user=user, password=PASSWORD, dbname=database)
        connection.autocommit = True
        return connection

    def sql(self, statements, *login):
        """One transaction. The rows of the last statement."""
        with contextlib.closing(self.connect(*login)) as connection, connection.cursor() as cursor:
            cursor.execute(statements)
            return cursor.fetchall() if cursor.description else []

    def new_database(self, rights="replication"):
        name = f"shop_{secrets.token_hex(4)}"
        self.sql(f"create role {name} login {rights} password '{PASSWORD}'")
        self.sql(f"create database {name} owner {name}")
        return Shop(self, name)

    def put(self, name, content):
        """A file that only the server may read."""
        (path := self.folder / "data" / name).write_bytes(content)
        path.chmod(0o600)
        if os.geteuid() == 0:
            shutil.chown(path, "postgres")


class Shop:
    """A database, and its owner of the same name, who is no superuser."""

    schema = "public"

    def __init__(self, server, name):
        self.server, self.name = server, name

    @property
    def url(self):
        return self.url_of(self.name)

    def url_of(self, user):
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@{HOST}:{self.server.port}/{self.name}"

    def connect(self):
        return self.server.connect(self.name, self.name)

    def sql(self, statements):
        return self.server.sql(statements, self.name, self.name)

    def as_superuser(self, statements):
        return self.server.sql(statements, self.name)


@contextlib.contextmanager
def running(**settings):
    with tempfile.TemporaryDirectory(dir=os.environ.get("PYTEST_DEBUG_TEMPROOT")) as folder:
        server = Server(Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.kill()
