import os
import shutil
import stat
import sys

import pytest

from kerasrl.export.to_saved_model import prune_versions, publish_version
from kerasrl.system import files


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model" / "variables").mkdir(parents=True, mode=0o700)
    (tmp_path / "model" / "variables" / "data").write_bytes(b"weights")
    return tmp_path / "model"


@pytest.fixture
def base(tmp_path):
    return tmp_path / "models" / "agent"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_version_is_above_all_that_a_server_would_count(model, base):
    for name in ("9", "00000123", "999-old", "²"):
        (base / name).mkdir(parents=True)
    assert publish_version(model, base) == base / "124"


def test_a_number_taken_at_the_last_moment_is_skipped(model, base, monkeypatch):
    def lose_the_race(source, target):
        monkeypatch.undo()
        shutil.copytree(model, target)
        files.rename(source, target)

    monkeypatch.setattr(files, "rename", lose_the_race)
    publish_version(model, base)
    assert names(base) == ["1", "2"]


def test_an_unfinished_copy_is_never_a_version(model, base, monkeypatch):
    def fill_the_disk(draft):
        assert not any(name.isdigit() for name in names(base))
        raise OSError("No space left on device")

    monkeypatch.setattr(files, "sync_tree", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        publish_version(model, base)
    assert names(base) == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
def test_another_user_can_read_a_version_whatever_the_umask(model, base):
    umask = os.umask(0o077)
    try:
        publish_version(model, base)
    finally:
        os.umask(umask)
    for path in (base.parent, *base.parent.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644)


@pytest.mark.parametrize(("keep", "kept"), [(0, ["10"]), (2, ["10", "9"]), (5, ["10", "2", "9"])])
def test_pruning_takes_the_lowest_versions_and_abandoned_drafts(base, keep, kept):
    for name in ("2", "9", "10", "notes", ".draft-live", ".draft-dead"):
        (base / name).mkdir(parents=True)
    os.utime(base / ".draft-dead", (0, 0))

    prune_versions(base, keep)

    assert names(base) == [".draft-live", *kept, "notes"]
