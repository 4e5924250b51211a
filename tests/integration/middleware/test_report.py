"""The report, in a real browser where there is one."""

import json
import os
import shutil
import subprocess
import tomllib
from html.parser import HTMLParser

import pytest

from places import EXAMPLES

NAME = "<script>document.write('ran')<"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        if self.tags:
            self.text[self.tags[-1]] = self.text.get(self.tags[-1], "") + data


@pytest.fixture
def report(nican, tmp_path):
    """Of three waters, in a file and residues named as markup and as a formula."""
    atoms = [line.split() for line in (EXAMPLES / "water3.xyz").read_text().splitlines()[2:]]
    columns = "id type_symbol label_atom_id label_alt_id label_comp_id label_asym_id label_seq_id"
    lines = ["data_w", "loop_"]
    lines += [f"_atom_site.{c}" for c in f"{columns} auth_seq_id Cartn_x Cartn_y Cartn_z".split()]
    for i, (element, *position) in enumerate(atoms):
        residue = ("<script>", "=1+1", "$\\x$")[i // 3]
        number = i // 3 + 1
        lines.append(
            f"{i + 1} {element} {element}{i} . '{residue}' A . {number} {' '.join(position)}"
        )
    (tmp_path / f"{NAME}.cif").write_text("\n".join(lines))
    done = nican("run", f"{NAME}.cif", "--set", "basis=sto-3g", "--out", "out", "--ranks", 1)
    assert done.returncode == 0, done.stderr
    done = nican("report", "out", "--figures", "PDF")
    assert done.returncode == 0, done.stderr
    return tmp_path / "out" / "report.html"


def test_the_page_is_whole_and_its_job_reproduces_the_run(report, nican, tmp_path):
    page = Page(report.read_text())
    assert len(page.sources) >= 3 and all(s.startswith("data:image/") for s in page.sources)
    saved = [path.read_bytes()[:4] for path in report.parent.glob("report-*.pdf")]
    assert saved == [b"%PDF"] * len(page.sources)
    assert "script" not in page.tags and "<script>" in page.text["td"]
    cells = (tmp_path / "out" / "pairs.csv").read_text().replace("\n", ",").split(",")
    assert any("=1+1" in cell for cell in cells)
    assert not any(cell.lstrip('"').startswith("=") for cell in cells)
    assert tomllib.loads(page.text["pre"])["fmo"]["basis"] == "sto-3g"
    (tmp_path / "again.toml").write_text(page.text["pre"])
    first = json.loads((tmp_path / "out" / "result.json").read_text())
    again = json.loads(nican("run", "again.toml", "--json", "--ranks", 1).stdout)
    assert again["energies"] == pytest.approx(first["energies"], abs=1e-8, rel=0)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_names_as_text(report, tmp_path):
    quiet = "disable-gpu no-first-run disable-background-networking disable-component-update"
    flags = [f"--{flag}" for flag in f"headless dump-dom disable-sync disable-quic {quiet}".split()]
    flags += [f"--user-data-dir={tmp_path}/browser", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run(["chromium", *flags, report.as_uri()], capture_output=True, text=True)
    page = Page(shown.stdout)
    assert page.text["h1"].strip() == f"{NAME}.cif" and "script" not in page.tags
    assert page.tags.count("img") >= 3
