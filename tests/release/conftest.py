import logging
import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _empty_folder(monkeypatch, tmp_path):
    """The commands write into the working directory, and give the logger a handler."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("kerasrl")
    for attribute, value in (("handlers", []), ("propagate", True), ("level", logger.level)):
        monkeypatch.setattr(logger, attribute, value)


@pytest.fixture
def project(monkeypatch, tmp_path):
    unpack("project", tmp_path, monkeypatch)


def unpack(name, folder, monkeypatch):
    """Makes `folder` a user's project, as a release left it."""
    shutil.copytree(Path(__file__).with_name(name), folder, dirs_exist_ok=True)
    with tarfile.open(folder / "runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.syspath_prepend(folder)
