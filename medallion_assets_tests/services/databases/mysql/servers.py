"""MariaDB and MySQL on loopback, with a binlog of rows and otherwise their own defaults."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pymysql

from medallion_assets_tests.services.programs import program
from medallion_assets_tests.services.servers import HOST, PASSWORD, free_ports, when_ready

ENGINES = ("mariadb", "mysql")
_SMALL = ["--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=2", "--performance-schema=OFF"]
_OPTIONS = {
    "mariadb": ["--innodb-log-file-size=8M", "--log-slave-updates"],
    "mysql": ["--innodb-redo-log-capacity=8M", "--mysqlx=OFF", "--sync-binlog=0", "--innodb-doublewrite=OFF"],
}


def _program(engine):
    if engine == "mariadb":
        # Debian keeps it where only root's PATH has it.
        return shutil.which("mariadbd", path="/usr/sbin") or program("mariadbd")
    # MariaDB answers to the name mysqld too.
    is_mariadb = Path(program("mysqld")).resolve().name == "mariadbd"
    return program("MySQL's own mysqld" if is_mariadb else "mysqld")


class Server:
    def __init__(self, engine, folder, options=(), server_id=1):
        self.engine, self.folder, self.options, self.server_id = engine, folder, list(options), server_id
        self.data = folder / "data"
        (self.port,) = free_ports(1)
        self.process = None

    def _command(self):
        server = _program(self.engine)
        user = ["--user=root"] if os.geteuid() == 0 else []
        return [server, "--no-defaults", f"--datadir={self.data}", *user, *_SMALL, *_OPTIONS[self.engine]]

    def install(self):
        server, *options = self._command()
        if self.engine == "mariadb":
            command = [program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal"]
            command.append("--skip-test-db")
        else:
            command = [server, *options, "--initialize-insecure"]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder)

    def start(self):
        command = [*self._command(), f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.folder}/socket"]
        command += ["--log-bin=binlog", "--binlog-format=ROW", f"--server-id={self.server_id}", *self.options]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        when_ready(self, self.folder, lambda: self.sql("select 1"))

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(60)

    def connect(self, database=None):
        return pymysql.connect(
            unix_socket=str(self.folder / "socket"),
            user="root",
            database=database,
            autocommit=True,
            ssl_disabled=True,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
            init_command="set time_zone = '+00:00'",
        )

    def sql(self, statements, database=None):
        """The rows of the last statement."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(statements)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def new_database(self, rights="replication slave, replication client"):
        return Shop(self, f"shop_{secrets.token_hex(4)}").created(rights)

    def catch_up(self, primary):
        wait = "master_gtid_wait" if self.engine == "mariadb" else "wait_for_executed_gtid_set"
        ((position,),) = primary.sql(f"select @@global.gtid_{'binlog_pos' if self.engine == 'mariadb' else 'executed'}")
        assert self.sql(f"select {wait}('{position}', 60)") == [(0,)]

    def rotate(self):
        self.sql("flush binary logs")

    def purge(self):
        """Leaves only a new file. MariaDB keeps the one before until InnoDB has written all of it."""
        self.rotate()
        deadline = time.monotonic() + 30
        while len(files := self.sql("show binary logs")) > 1:
            assert time.monotonic() < deadline
            self.sql(f"flush no_write_to_binlog engine logs; purge binary logs to '{files[-1][0]}'")
            time.sleep(0.05)


class Shop:
    """A database, and a user of the same name who has only the rights that the docs ask for."""

    def __init__(self, server, name):
        self.server, self.name = server, name

    def created(self, rights):
        user = f"{self.name}@'%'"
        self.server.sql(
            f"create database {self.name} character set utf8mb4; create user {user} identified by '{PASSWORD}'"
        )
        self.server.sql(f"grant select on {self.name}.* to {user}; grant {rights} on *.* to {user}")
        return self

    @property
    def url(self):
        return f"{self.server.engine}://{self.name}:{quote(PASSWORD, safe='')}@{HOST}:{self.server.port}/{self.name}"

    def connect(self):
        return self.server.connect(self.name)

    def sql(self, statements):
        return self.server.sql(statements, self.name)


@contextlib.contextmanager
def running(engine, *options):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(engine, Path(folder), options)
        server.install()
        try:
            server.start()
            yield server
        finally:
            server.kill()


@contextlib.contextmanager
def replica_of(primary):
    """Made from a copy of the primary's files, without its binlog."""
    primary.sql("create user if not exists replica identified by 'r'; grant replication slave on *.* to replica")
    login = f"master_host = '{HOST}', master_port = {primary.port}, master_user = 'replica', master_password = 'r'"
    if primary.engine == "mariadb":
        ((position,),) = primary.sql("select @@gtid_binlog_pos")
        follow = f"set global gtid_slave_pos = '{position}'; change master to {login}, master_use_gtid = slave_pos"
    else:
        login = login.replace("master_", "source_")
        follow = f"change replication source to {login}, source_auto_position = 1, source_ssl = 1"
    with tempfile.TemporaryDirectory() as folder:
        replica = Server(primary.engine, Path(folder), server_id=2)
        primary.stop()
        shutil.copytree(primary.data, replica.data, ignore=shutil.ignore_patterns("auto.cnf", "binlog.*"))
        primary.start()
        try:
            replica.start()
            replica.sql(f"{follow}; start replica")
            yield replica
        finally:
            replica.kill()
