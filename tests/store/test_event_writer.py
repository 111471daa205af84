import logging
import types
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from kerasrl.store.events import TensorBoardWriter
from kerasrl.system.statistics import Summary


def write(folder, points, *, resumed_step=None):
    writer = TensorBoardWriter(folder, hyperparameters="beta: 1", resumed_step=resumed_step)
    for step, value in points.items():
        writer.write(Summary("A", step, 0.0, True, {"x": value}))
    return writer


def curve(folder):
    events = plugin_event_accumulator.EventAccumulator(str(folder)).Reload().Tensors("x")
    return [(event.step, event.tensor_proto.float_val[0]) for event in events]


@pytest.mark.parametrize("values", [[1, 2, 2, 9], [5], [1, np.nextafter(1, 2)]])
def test_tensorboard_reads_scalars_histograms_and_text(tmp_path, values):
    writer = write(tmp_path, {})
    writer.write(Summary("A", 2**40, 0.0, True, {"a/b": 1.5}, {"a/b": np.array(values)}))
    writer.close()

    events = event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("a/b")] == [(2**40, 1.5)]
    histogram = events.Histograms("a/b_hist")[0].histogram_value
    assert (histogram.min, histogram.max) == (min(values), max(values))
    assert sum(histogram.bucket) == histogram.num == len(values)
    assert len(histogram.bucket) == len(histogram.bucket_limit)
    assert events.Tensors("Hyperparameters")[0].tensor_proto.string_val == [b"    beta: 1"]


def test_a_resume_from_an_earlier_step_leaves_one_curve(tmp_path):
    write(tmp_path, {10: 1, 20: 1, 30: 1, 40: 1}).close()
    write(tmp_path, {30: 2}, resumed_step=20).close()
    assert curve(tmp_path) == [(10, 1), (20, 1), (30, 2)]


@pytest.mark.parametrize(
    ("system", "name", "is_advised"),
    [("win32", "Zoë", True), ("win32", "Zoe", False), ("linux", "Zoë", False)],
)
def test_a_path_that_tensorboard_cannot_read_gets_another_command(
    system, name, is_advised, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("kerasrl.system.tensorboard.sys", types.SimpleNamespace(platform=system))
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    with caplog.at_level(logging.INFO, "kerasrl"):
        write(Path("results"), {}).close()
    assert ("python -m kerasrl.system.tensorboard" in caplog.text) == is_advised


def test_a_disk_that_fills_in_mid_record_loses_nothing(tmp_path, caplog, monkeypatch):
    writer = write(tmp_path, {10: 1})
    (path,) = tmp_path.iterdir()
    room = path.stat().st_size + 7

    def fill_up(descriptor):
        with path.open("r+b") as file:
            file.truncate(room)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fill_up)
        writer.write(Summary("A", 20, 0.0, True, {"x": 2}))
        writer.write(Summary("A", 30, 0.0, True, {"x": 3}))
    writer.close()

    assert caplog.text.count("No space left") == 1
    assert curve(tmp_path) == [(10, 1), (20, 2), (30, 3)]
