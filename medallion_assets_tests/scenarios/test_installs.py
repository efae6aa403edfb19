"""The product as someone gets it who has no checkout."""

import subprocess
import sys
import zipfile

import pytest

from medallion_assets_tests.support import CHECKOUT, MEDALLION

pytestmark = pytest.mark.services
UV = MEDALLION.with_name("uv")


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_demo_outside_the_checkout(tmp_path, origin):
    package = f"git+file://{CHECKOUT}"
    if origin == "wheel":
        call(UV, "build", "--wheel", "--out-dir", tmp_path, cwd=CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(package) as wheel:
            tops = {name.partition("/")[0] for name in wheel.namelist() if ".dist-info" not in name}
        assert tops == {"medallion_assets", "medallion_resources"}
    call(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    call(
        UV,
        "pip",
        "install",
        "--python",
        "env/bin/python",
        "--constraint",
        CHECKOUT / "constraints.txt",
        package,
        cwd=tmp_path,
    )

    medallion = tmp_path / "env/bin/medallion"
    assert "agg_daily_revenue" in call(medallion, "demo", "--project", "shop", cwd=tmp_path)
    assert "7 Gold tables" in call(medallion, "catalog", "--project", "shop", cwd=tmp_path)
    call(medallion, "init", "mine", cwd=tmp_path)
    assert (tmp_path / "mine/landing/shop/orders/changes-0001.jsonl").exists()
