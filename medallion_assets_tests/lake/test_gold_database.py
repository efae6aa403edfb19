import json
import stat

import duckdb
import pytest

from medallion_assets_tests.shop import money, open_shop, order, revenue
from medallion_assets_tests.support import invoke


@pytest.mark.parametrize("is_checkpointed", [True, False])
def test_an_edit_is_not_served_and_the_next_run_undoes_it(house, is_checkpointed):
    open_shop(house).land(order(1, 1, 1, 10))
    house.run()
    file = house.root / "lake/gold.duckdb"
    assert not file.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    written = file.stat().st_ino, file.stat().st_mtime_ns
    house.run()
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == written

    file.chmod(0o644)  # root needs not even this
    with duckdb.connect(file) as connection:
        if not is_checkpointed:
            connection.execute("pragma disable_checkpoint_on_shutdown").fetchall()
        connection.execute("delete from test_mart.daily").fetchall()
    assert house.gold("from test_mart.daily") == []
    assert json.loads(invoke(house, "sql", "--format", "json", "select count(*) n from test_mart.daily")) == [{"n": 1}]
    house.run()
    assert revenue(house) == money({1: 10})
