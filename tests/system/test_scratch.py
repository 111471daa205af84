import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kerasrl.system import files
from kerasrl.system.files import scratch_folder
from tests.player.launch import ROOT


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(files, "suits_tensorflow", lambda *_, **__: True)
    return tmp_path


@pytest.mark.parametrize("name", ["Zoë", "学习", "[old]", "x" * 120])
def test_a_temporary_folder_that_tensorflow_cannot_use_is_avoided(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    with scratch_folder() as folder:
        assert name not in folder.parts
        (folder / "file").touch()
    assert not folder.parent.exists()


def test_a_folder_in_use_and_other_programs_files_stay(temporary):
    (temporary / "kerasrl-notes" / "files").mkdir(parents=True)
    with scratch_folder() as first, scratch_folder() as second:
        assert first.is_dir()
        assert first != second
    assert [path.name for path in temporary.iterdir()] == ["kerasrl-notes"]


@pytest.mark.slow
def test_what_a_killed_process_left_goes_at_the_next_use(temporary):
    program = (
        "import os, sys, tempfile; from kerasrl.system import files\n"
        "tempfile.tempdir, files.suits_tensorflow = sys.argv[1], lambda *_, **__: True\n"
        "with files.scratch_folder() as folder: (folder / 'model').touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, temporary], cwd=ROOT, check=True)
    assert len(list(Path(temporary).rglob("model"))) == 1
    with scratch_folder():
        pass
    assert not list(temporary.iterdir())
