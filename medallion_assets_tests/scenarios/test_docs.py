import os
import re
import subprocess

import pytest

from medallion_assets_tests.support import CHECKOUT, MEDALLION

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    blocks = re.findall(r"```(sh|text)\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.DOTALL)
    script = "\n".join(text for kind, text in blocks if kind == "sh")
    path = f"{MEDALLION.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    shown = [text for kind, text in blocks if kind == "text"]
    assert len(shown) == 3
    assert re.search(".*".join(map(re.escape, shown)), done.stdout, re.DOTALL), done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_of_the_project(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
