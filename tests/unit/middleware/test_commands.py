"""How a [commands] job is read, and what counts as done."""

import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nican.base import submitted
from nican.base.config import read_toml
from nican.errors import InputError
from nican.solver import Source
from nican_commands import records
from nican_commands.loading import load
from nican_commands.placeholders import fill
from places import STORED


def commands(folder, **table):
    batch = load(Source(folder / "job.toml", table))
    return [batch.command(item, batch.job.cores) for item in batch.inputs]


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_value_stays_one_argument(tmp_path_factory, value):
    folder = tmp_path_factory.getbasetemp()
    [command] = commands(folder, command="echo --x={value} {}", values=[value])
    assert command.arguments == ["echo", f"--x={value}", value]


def test_only_placeholders_are_filled_in():
    assert fill("{print $1} ${HOME} {{a}} {A}", {"a": "{a}{b}"}) == "{print $1} ${HOME} {a} {a}{b}"


def test_every_file_runs_with_every_row_of_a_spreadsheets_csv(tmp_path):
    for name in ("b.xyz", "-a [1].xyz"):
        (tmp_path / name).touch()
    (tmp_path / "v.csv").write_bytes(b'\xef\xbb\xbfBasis,n,\r\n"6-31g(d,p)", 1,\r\nsto-3g,2,\r\n,')
    found = commands(tmp_path, command="echo {stem} {basis} {n}", files="*.xyz", values="v.csv")
    assert [shlex.join(command.arguments[1:]) for command in found] == [
        "'-a [1]' '6-31g(d,p)' 1",
        "'-a [1]' sto-3g 2",
        "b '6-31g(d,p)' 1",
        "b sto-3g 2",
    ]


@pytest.mark.parametrize(
    ("program", "ranks", "threads"), [("env", None, "8"), ("mpiexec", None, "1"), ("env", 4, "2")]
)
def test_ranks_divide_the_cores(tmp_path, program, ranks, threads):
    (tmp_path / program).touch(0o755)
    [command] = commands(tmp_path, command=f"./{program}", cores=8, ranks=ranks)
    assert command.environment["OMP_NUM_THREADS"] == threads


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"command": "cat {file} > out"}, "'>' needs a shell"),
        ({"command": "cat {file} 2>&1"}, "needs a shell"),
        ({"command": "cat '{file}"}, "Close each quote"),
        ({"command": ["sh", "-c", "cat {file}"]}, "as code"),
        ({"command": ["env", "/bin/bash", "-eo", "pipefail", "-lc", "cat {}"]}, "as code"),
        ({"command": "cat {fiel}"}, "Did you mean 'file'"),
        ({"command": "cat"}, "the same command"),
        ({"command": "no-such-program {}"}, "no program"),
        ({"command": "./a.txt {}"}, "chmod"),
        ({"files": "*.xyz"}, "nothing matches"),
        ({"stdout": "all.out"}, "would both write"),
        ({"stdout": "{name}"}, "the job's inputs"),
        ({"stdout": "{stem}-new.txt"}, "the job's inputs"),
        ({"values": [1, 2, 1]}, r"values\[3\] repeats values\[1\]"),
        ({"values": []}, "empty"),
        ({"values": [{"a": 1}, {"b": 1}]}, "the same keys"),
        ({"values": [{"stem": 1}]}, "itself fills in"),
        ({"values": [{"a": 1, "memory_mib": "much"}]}, "Give a number"),
        ({"values": [[1]]}, "cannot be one argument"),
        ({"ranks": 2}, "cores = 2"),
    ],
)
def test_a_job_that_would_go_wrong_is_refused(tmp_path, table, words):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=words):
        commands(tmp_path, **{"command": "cat {}", "files": "*.txt", **table})


def test_the_list_stays_as_it_was_submitted(tmp_path):
    (tmp_path / "a.in").touch()
    with submitted.recording() as inputs:
        before = commands(tmp_path, command="gzip {}", files="*.in")
    (tmp_path / "a.in").rename(tmp_path / "b.in")
    with submitted.replaying(inputs):
        assert commands(tmp_path, command="gzip {}", files="*.in") == before


def record(command, **changes):
    fields = {"key": "k", "tries": 1, "exit_code": 0, "failure": "", "seconds": 1, "node": "n"}
    stamps = [records.stamp(path) for path in command.reads]
    return records.Record(peak_bytes=0, inputs=stamps, **(fields | changes))


def test_a_task_is_done_until_its_input_changes_or_its_output_goes(tmp_path):
    source = tmp_path / "a.in"
    source.write_text("one")
    [command] = commands(tmp_path, command="cat {}", files="a.in", stdout="a.out")
    done = record(command)
    assert not records.still_holds(done, command)
    command.stdout.touch()
    os.utime(source, (0, 0))
    assert records.still_holds(done, command)
    source.write_text("two")
    assert not records.still_holds(done, command)


def test_a_line_cut_short_loses_no_other_record(tmp_path):
    [command] = commands(tmp_path, command="true")
    with records.open_for(tmp_path, 0) as file:
        records.append(file, record(command, failure="first try"))
        file.write(b'\n{"format":1,"key":"k","tri')
        records.append(file, record(command, tries=2))
    assert records.read(tmp_path) == {"k": record(command, tries=2)}


def test_version_1_of_the_records_says_what_is_done():
    folder = STORED / "commands-1"
    batch = load(Source(folder / "job.toml", read_toml(folder / "job.toml")["commands"]))
    stored = records.read(folder)
    assert len(batch.inputs) == 2
    for item in batch.inputs:
        assert records.still_holds(stored[item.key], batch.command(item, 1))
