import os

import pytest

from kerasrl.export.runtimes import find_model
from kerasrl.system import files
from kerasrl.system.files import newest_model, write_model
from tests.locks import held_open


def models(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "A v1.2").mkdir()
    path = tmp_path / "A v1.2.onnx"
    path.write_bytes(b"old")
    os.utime(path, (0, 0))
    return path


def test_the_new_model_goes_beside_a_held_one_until_that_is_free(model, tmp_path, caplog):
    with held_open(model):
        write_model(model, b"first")
        write_model(model, b"second")
    assert models(tmp_path) == {"A v1.2.onnx": b"old", "A v1.2.new.onnx": b"second"}
    assert "beside it, as A v1.2.new.onnx" in caplog.text
    for found in (newest_model(model), find_model(tmp_path), find_model(tmp_path / "A v1.2")):
        assert found.read_bytes() == b"second"

    write_model(model, b"third")
    assert models(tmp_path) == {"A v1.2.onnx": b"third"}


def test_the_one_beside_may_be_held_too(model, tmp_path):
    with held_open(model):
        write_model(model, b"first")
        with held_open(tmp_path / "A v1.2.new.onnx"):
            write_model(model, b"second")
    assert (tmp_path / "A v1.2.new2.onnx").read_bytes() == b"second"


def test_a_behavior_with_that_name_keeps_its_model(model, tmp_path):
    (tmp_path / "A v1.2.new").mkdir()
    (tmp_path / "A v1.2.new.onnx").write_bytes(b"another's")
    with held_open(model):
        write_model(model, b"first")
    write_model(model, b"second")
    assert models(tmp_path) == {"A v1.2.onnx": b"second", "A v1.2.new.onnx": b"another's"}


def test_a_folder_that_cannot_be_written_stays_an_error(model, monkeypatch):
    def refuse(*_):
        raise PermissionError("read-only")

    monkeypatch.setattr(files, "rename", refuse)
    with pytest.raises(PermissionError):
        write_model(model, b"new")
