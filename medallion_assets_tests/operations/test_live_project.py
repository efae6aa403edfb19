import time

import pytest

from medallion_assets.contract.project import load_project
from medallion_assets.operations import live_project
from medallion_assets.operations.live_project import LiveProject


@pytest.mark.parametrize("edited", ["rates.py", "cleaning.py"])
def test_an_edited_reference_reader_or_its_helper_is_noticed(house, edited):
    files = {
        "rates.py": "from cleaning import clean\n\ndef read(cells):\n    return clean(cells)\n",
        "cleaning.py": "def clean(cells):\n    return cells\n",
        "e.sql": "select id from test_clean.t",
    }
    for name, text in files.items():
        house.write(name, text)
    house.source({"id": "long"})
    rates = {"files": "rates.csv", "reader": "rates:read", "key": "day", "columns": {"day": "date"}}
    table = {"owner": "x", "model": "e.sql", "key": ["id"], "columns": {"id": "long"}, "sources": {"rates": rates}}
    house.write("contracts/enriched/test/e.yaml", table)
    live = LiveProject(load_project(house.root))
    assert not live.refresh()

    house.write(edited, files[edited] + "\nEDITED = True\n")
    assert live.refresh()
    assert "EDITED" in str(live.project.models["test_enriched.e"].readers["rates"].record())


def two_products(house):
    house.source({"id": "long"})
    for name in "ab":
        house.product({name: {"sql": "select id from test_clean.t"}}, name=name)


def edit(house, name):
    time.sleep(0.02)  # a file's times come from a coarse clock
    house.write(f"models/{name}.sql", "select id + 1 as id from test_clean.t")


def test_an_edit_or_a_deletion_during_the_first_load_is_noticed(house):
    two_products(house)
    project = load_project(house.root)
    edit(house, "a")
    live = LiveProject(project)
    assert live.refresh()
    assert "+ 1" in live.project.models["test_mart.a"].code.text
    assert not live.refresh()

    time.sleep(0.02)
    (house.root / "contracts/data-products/b.yaml").unlink()
    live = LiveProject(live.project)
    assert live.refresh()
    assert list(live.project.models) == ["test_mart.a"]


def test_an_edit_of_a_new_model_while_it_is_loaded_is_noticed(house, monkeypatch):
    house.source({"id": "long"})
    live = LiveProject(load_project(house.root))
    two_products(house)
    with monkeypatch.context() as patched:
        patched.setattr(live_project, "check_code", lambda _: edit(house, "a"))
        assert live.refresh()
    assert live.refresh()
    assert "+ 1" in live.project.models["test_mart.a"].code.text
