import importlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kerasrl.system import backend, machine

START = """
from kerasrl.system.backend import start_tensorflow
start_tensorflow("cuda:7")
start_tensorflow("cuda:7")
import keras, tensorflow as tf
tf.function(lambda x: x * x, jit_compile=True, autograph=False)(tf.ones(2))
print(keras.backend.backend(), keras.layers.Dense(1).dtype, keras.config.image_data_format())
"""


def run_python(code, folder, **variables):
    environment = {name: os.environ[name] for name in os.environ if not name.startswith("TF_")}
    environment |= {"PYTHONPATH": str(Path(backend.__file__).parents[2]), **variables}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_start_is_quiet_overrides_keras_json_and_warns_of_a_missing_gpu(tmp_path):
    config = {"backend": "jax", "floatx": "float16", "image_data_format": "channels_first"}
    (tmp_path / "keras.json").write_text(json.dumps(config), encoding="utf-8")
    result = run_python(START, tmp_path, KERAS_HOME=str(tmp_path), KERAS_BACKEND="torch")
    assert result.stdout.split() == ["tensorflow", "float32", "channels_last"]
    (warning,) = result.stderr.splitlines()
    assert "no device 'cuda:7'" in warning


@pytest.mark.slow
def test_a_failed_import_shows_what_was_held_back(tmp_path):
    broken = (
        "import os; os.write(2, b'E0000 00:00 a library is missing'); raise ImportError('no luck')"
    )
    (tmp_path / "keras.py").write_text(broken, encoding="utf-8")
    result = run_python(START, tmp_path)
    assert "a library is missing" in result.stderr
    assert "ImportError: no luck" in result.stderr


@pytest.mark.parametrize(
    ("processor", "given", "expected"),
    [("x86_64", None, "1"), ("x86_64", "0", "0"), ("aarch64", None, None)],
)
def test_onednn_is_chosen_on_x86_unless_the_user_has_chosen(
    processor, given, expected, monkeypatch
):
    monkeypatch.setattr("platform.machine", lambda: processor)
    monkeypatch.setattr(os, "environ", {"TF_ENABLE_ONEDNN_OPTS": given} if given else {})
    backend.prefer_onednn()
    assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected


def test_what_other_threads_write_during_the_import_is_kept(capfd):
    with backend._native_logs_dropped():
        os.write(2, b"I0000 00:00:17.5 16 port.cc:153] oneDNN is on\n[WARNING] Press Play\n")
    assert capfd.readouterr().err == "[WARNING] Press Play\n"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_cpu_count_keeps_to_the_containers_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert machine.cpu_count() == cores


def test_a_package_is_hidden_only_from_the_thread_that_imports_tensorflow(monkeypatch):
    """Ray's thread for logs died of finding IPython in `sys.modules`, and then not importable."""
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with backend._hiding({"colorsys"}), ThreadPoolExecutor(1) as other:
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("colorsys")
        assert "colorsys" not in sys.modules
        assert other.submit(importlib.import_module, "colorsys").result().rgb_to_hsv
