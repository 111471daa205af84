import errno
import os
import sys
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.system import files


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("3DBall v1.2", "3DBall v1.2"),
        ("[red] Läufer", "[red] Läufer"),
        ("../x", "%2E.%2Fx"),
        ("a\\b:c", "a%5Cb%3Ac"),
        ("end.", "end%2E"),
        ("CON", "%43ON"),
        ("nul.onnx", "%6Eul.onnx"),
        ("Console", "Console"),
        ("", "%"),
    ],
)
def test_only_what_some_system_refuses_is_escaped(name, safe):
    assert files.safe_name(name) == safe


@given(st.text("a.:/\\% \n\0é", min_size=1, max_size=20) | st.text(min_size=1, max_size=20))
def test_a_safe_name_is_one_component_that_no_other_name_shares(name):
    safe = files.safe_name(name)
    assert PureWindowsPath(safe).parts == (safe,)
    assert safe == safe.strip(". ")
    assert unquote(safe) == name


def test_long_names_are_cut_but_stay_apart():
    first, second = (files.safe_name("é" * 200 + end) for end in "ab")
    assert first != second
    assert first.startswith("é" * 50)
    assert len(first.encode()) <= 120


def test_a_path_typed_on_windows_is_found_under_home(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert files.user_path("~\\demos\\a.demo") == tmp_path / "demos" / "a.demo"


@pytest.mark.skipif(sys.platform == "win32", reason="a backslash always separates there")
def test_a_backslash_stays_in_the_name_of_a_file_that_exists(tmp_path):
    (tmp_path / "a\\b").touch()
    assert files.user_path(f"{tmp_path}/a\\b") == tmp_path / "a\\b"


def test_a_write_that_fails_leaves_the_old_content_and_no_draft(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "status.json"
    files.write_atomically(path, "é\n")
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        files.write_atomically(path, b"new")
    assert path.read_bytes() == b"\xc3\xa9\n"
    assert list(tmp_path.iterdir()) == [path]


def lock(monkeypatch, owner, name, times):
    """Makes a function refuse its first calls, as Windows does for a file that is open."""
    function, refusals = getattr(owner, name), [PermissionError("in use")] * times

    def locked(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return function(*arguments, **options)

    monkeypatch.setattr(files, "_RETRY_DELAYS_SECONDS", (0, 0, 0))
    monkeypatch.setattr(owner, name, locked)


def test_a_brief_lock_is_waited_out(tmp_path, monkeypatch):
    lock(monkeypatch, os, "replace", 3)
    lock(monkeypatch, Path, "unlink", 3)
    files.write_atomically(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new"
    files.remove(tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_a_lasting_lock_is_an_error(tmp_path, monkeypatch):
    lock(monkeypatch, os, "replace", 4)
    with pytest.raises(PermissionError, match="in use"):
        files.write_atomically(tmp_path / "a", b"new")


def test_remove_takes_a_whole_folder_and_accepts_a_missing_one(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    files.remove(tmp_path / "a")
    files.remove(tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_remove_takes_a_link_and_spares_the_folder_behind_it(tmp_path):
    (tmp_path / "archive" / "model").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "archive")
    files.remove(tmp_path / "link")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["archive", "model"]
