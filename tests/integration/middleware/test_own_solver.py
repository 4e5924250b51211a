"""The manual's example of a user's solver works, and its likely mistakes are named."""

import json
import re

import pytest

from places import ROOT

PAGE = (ROOT / "docs" / "client.md").read_text()
[EXAMPLE] = re.findall(r"^```py\n(from nican.base.views .*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture
def install(tmp_path, monkeypatch):
    package = tmp_path / "installed" / "mine-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[nican.solvers]\nmine = my_plugin\n")
    (tmp_path / "job.toml").write_text("[mine]\ncount = 4\n")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    return lambda more="": (package.parent / "my_plugin.py").write_text(EXAMPLE + more)


def test_the_example_plans_runs_and_reports(nican, install):
    install()
    assert "4 squares" in nican("plan", "job.toml").stdout
    done = nican("run", "job.toml", "--json", "--out", "out")
    assert json.loads(done.stdout)["squares"] == [0, 1, 4, 9]
    assert nican("report", "out").returncode == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("del show_result, figures", "lacks show_result and figures"),
        ("def run(source, session): pass", "must return a dict"),
    ],
)
def test_a_mistake_is_named(nican, install, mistake, message):
    install(mistake)
    done = nican("run", "job.toml", "--out", "out")
    assert done.returncode and message in done.stderr
    assert "Traceback" not in done.stderr
