import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nican.base import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_value_is_computed_once_for_each_key(folder):
    assert cache.kept(cache.path_of("kind", "water", 1), lambda: "first") == "first"
    assert cache.kept(cache.path_of("kind", "water", 1), lambda: "second") == "first"
    assert cache.kept(cache.path_of("kind", "water", 2), lambda: "third") == "third"


@given(st.data())
def test_a_damaged_entry_never_gives_another_value(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "damaged" / "entry"
    cache.save(path, np.arange(40.0))
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        content[place] ^= data.draw(st.integers(1, 255))
    else:
        del content[place:]
    path.write_bytes(content)
    assert np.array_equal(cache.kept(path, lambda: np.arange(40.0)), np.arange(40.0))


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.touch()
    assert cache.kept(cache.path_of("kind", 1), lambda: 5) == 5
    assert not cache.make_room(cache.path_of("kind", 1), size=1, seconds=60)
    assert cache.as_file("kind", "surface.f", b"      end").read_bytes() == b"      end"


def test_a_damaged_file_is_written_again(folder):
    path = cache.as_file("kind", "surface.so", b"whole")
    path.write_bytes(b"whale")
    assert cache.as_file("kind", "surface.so", b"whole") == path
    assert path.read_bytes() == b"whole"


def test_a_full_folder_loses_the_entry_that_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(cache, "FOLDER_BYTES", 2500)
    paths = [cache.path_of("kind", number) for number in range(3)]
    for age, path in zip((100, 200), paths, strict=False):
        cache.save(path, bytes(1000))
        os.utime(path, (age, age))
    cache.load(paths[0])
    cache.save(paths[2], bytes(1000))
    assert [path.exists() for path in paths] == [True, False, True]
