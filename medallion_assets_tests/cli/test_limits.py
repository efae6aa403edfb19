"""Ctrl-C, a full disk, and text that a terminal would obey."""

import io
import json
import resource
import signal
import subprocess
import time
from contextlib import redirect_stdout

import duckdb
import psutil
import pytest

from medallion_assets.cli import rows
from medallion_assets_tests.shop import open_shop, order
from medallion_assets_tests.support import MEDALLION

ENDLESS = "with recursive counted(n) as (select 1 union all select n + 1 from counted) select max(n) from counted"


@pytest.mark.slow
def test_ctrl_c_ends_a_query_with_no_end_in_a_sentence(house):
    open_shop(house)
    with subprocess.Popen(
        [MEDALLION, "sql", ENDLESS],
        cwd=house.root,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            process = psutil.Process(command.pid)
            while command.poll() is None and sum(process.cpu_times()[:2]) < 3:
                time.sleep(0.1)
            command.send_signal(signal.SIGINT)
            _, said = command.communicate(timeout=60)
        finally:
            command.kill()
    assert (command.returncode, said) == (130, "Interrupted. Nothing is lost; repeat the command to finish it.\n")


@pytest.mark.slow
def test_a_run_with_no_room_for_dagsters_history_ends_in_a_sentence(house):
    open_shop(house).cli("run")
    house.land(order(1, 1, 1, 10))
    room = (100 << 10, 100 << 10)
    full = house.cli("run", status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, room))
    assert "Free some disk space" in full.stderr
    house.cli("run")
    assert house.rows("test_clean.t", "id") == [(1,)]


def test_a_terminal_gets_no_escape_code_and_a_file_gets_the_value():
    def printed(printer, *, is_terminal):
        out = io.StringIO()
        out.isatty = lambda: is_terminal
        with redirect_stdout(out):
            printer(duckdb.connect().sql("select chr(27) || '[2J' || chr(155) as \"a\x1b\""))
        return out.getvalue()

    assert printed(rows.print_as_csv, is_terminal=True) == "a\\x1b\n\\x1b[2J\\x9b\n"
    assert printed(rows.print_as_csv, is_terminal=False) == "a\x1b\n\x1b[2J\x9b\n"
    text = printed(rows.print_as_json, is_terminal=True)
    assert text.isascii()
    assert json.loads(text) == [{"a\x1b": "\x1b[2J\x9b"}]
