"""Job and policy files as people save them."""

import tomllib
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nican.base.config import parse_toml, validate
from nican.base.files import read_text
from nican.base.units import GIB, MIB
from nican.errors import InputError
from nican.protocol.policy_file import load_policy, policy_names
from nican.runs.job_file import open_job
from places import ROOT

CLEAN = 'policy = "dsqf"\n\n[memory]\nheadroom_mib = 150.0\n'


def policy_from(tmp_path, content):
    (tmp_path / "p.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_policy(str(tmp_path / "p.toml"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.upper(),
        CLEAN.replace("150.0", "1.5D+02"),
        CLEAN.replace("150.0", "150.d0 # café"),
    ],
)
def test_a_file_as_saved_means_the_same(tmp_path, text):
    assert policy_from(tmp_path, text) == policy_from(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("headroom", "hedroom"), "line 4.*Did you mean 'headroom_mib'"),
        ("headroom_mib = 1", "Did you mean 'memory.headroom_mib'"),
        (CLEAN.replace("150.0", "-1"), "line 4.*greater than"),
        (CLEAN.replace("150.0", "nan"), "line 4"),
        (CLEAN.replace("150.0", "150,0"), "line 4"),
        (CLEAN.replace("dsqf", "dsqx"), "line 1.*no policy 'dsqx'"),
        (CLEAN + "Headroom_MiB = 2\n", "twice"),
        ("".join(f"[nodes.n{n}]\n" for n in range(5000)), "nodes: .* limit of 4,096 entries"),
        ("a = " + "[" * 5000, "nests"),
        ("#" * (17 * 2**20), "limit of 16 MiB"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        policy_from(tmp_path, content)


@given(st.floats(1e-30, 1e30), st.sampled_from("dD"), st.text("12d.# '", max_size=9))
def test_fortran_exponents_are_read_and_text_is_left_alone(number, letter, text):
    written = f"{number:.17e}".replace("e", letter)
    assert parse_toml(f'a = [{written}]\nb = "{text}" # 1d0') == {"a": [number], "b": text}


def test_deploy_has_a_file_for_each_policy():
    files = (ROOT / "deploy" / "policies").glob("*.toml")
    chosen = {path.stem: load_policy(str(path)).policy for path in files}
    assert chosen == {name: name for name in policy_names() if name != "smallest-first"}


def test_set_changes_nested_keys_in_any_letter_case(tmp_path):
    (tmp_path / "job.toml").write_text("[TDWP]\ngrid = { L_max = 4 }\n")
    settings = ["GRID.l_max=6", "tdwp.surface=leps-h3", "fmo.basis=6-31g", "e=[1d0, 2]"]
    assert open_job(tmp_path / "job.toml", settings).source.table == {
        "GRID": {"l_max": 6},
        "surface": "leps-h3",
        "e": [1.0, 2],
    }


@pytest.mark.parametrize(
    ("setting", "same_in_a_file"),
    [
        ("initial.j=2", "initial = { j = 2 }\ngrid = { k_max = 1 }"),
        ("Initial.J=2", "initial = { J = 2 }\ngrid = { k_max = 1 }"),
        ("grid.K_max=2", "initial = { J = 1 }\ngrid = { k_max = 1, K_max = 2 }"),
        ("grid.K_MAX=2", "initial = { J = 1 }\ngrid = { k_max = 1, K_MAX = 2 }"),
        ('"grid" . k_max = 3 # why', "initial = { J = 1 }\ngrid = { k_max = 3 }"),
    ],
)
def test_set_means_what_the_same_key_means_in_the_file(tmp_path, setting, same_in_a_file):
    from nican_tdwp.model.job import Job

    def meaning(lines, settings):
        atoms = ", ".join(f'{name} = {{ element = "H" }}' for name in "XYN")
        common = f'[tdwp]\nsurface = "leps-h3"\nenergies_ev = [1]\natoms = {{ {atoms} }}\n'
        (tmp_path / "job.toml").write_text(common + lines)
        try:
            return validate(Job, open_job(tmp_path / "job.toml", settings).source.table, "")
        except InputError as error:
            assert "ambiguous" in str(error)
            return None

    by_set = meaning("initial = { J = 1 }\ngrid = { k_max = 1 }", [setting])
    assert by_set == meaning(same_in_a_file, [])
    assert (by_set is None) == (setting in ("initial.j=2", "grid.K_MAX=2"))


@given(st.lists(st.text("aB. =1", min_size=1).filter(str.strip), min_size=1, max_size=3))
def test_set_reads_quoted_keys_as_toml_does(tmp_path_factory, keys):
    path = tmp_path_factory.getbasetemp() / "empty.toml"
    path.write_text("[fmo]")
    line = ".".join(f'"{key}"' for key in keys) + "=[1, 'x=y']"
    assert open_job(path, [line]).source.table == tomllib.loads(line)


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "0 top tables"), ("[fno]", "Did you mean 'fmo'"), ("a = 1", "outside a table")],
)
def test_a_job_needs_one_known_table(tmp_path, text, words):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        open_job(tmp_path / "job.toml")


def test_a_short_file_takes_little_memory_whatever_its_limit(tmp_path):
    (tmp_path / "short").write_text("text")
    tracemalloc.start()
    text = read_text(tmp_path / "short", 16 * GIB)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text == "text" and peak < 8 * MIB
