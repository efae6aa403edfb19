import shutil

import pytest

from medallion_assets_tests.shop import certify, open_shop, order
from medallion_assets_tests.support import Lakehouse


@pytest.fixture(scope="package")
def _built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recover")
    house = open_shop(Lakehouse(folder / "play/shop"))
    house.land(order(1, 1, 1, 10), order(2, 2, 2, 20), "broken")
    house.run()
    certify(house, 1)
    house.land(order(3, 3, 2, 5))
    house.run()
    shutil.copytree(house.root, folder / "kept")
    return folder


@pytest.fixture
def shop(_built):
    """Two releases, of which the first certified day 1. Revenue is 10 and 25."""
    shutil.rmtree(_built / "play")
    house = Lakehouse(shutil.copytree(_built / "kept", _built / "play/shop"))
    house._landed = 2
    return house
