import json

import numpy as np

from kerasrl.store.status import TrainingStatus


def test_status_is_strict_json_and_outlives_a_resume(tmp_path):
    path = tmp_path / "training_status.json"
    path.write_text("[damaged")
    for name, key, value in [("wind", "lesson_num", np.int64(2)), ("A", "elo", float("nan"))]:
        status = TrainingStatus(tmp_path)
        status.set(name, key, value)
        status.write()

    written = json.loads(path.read_bytes())
    assert written.pop("metadata")["stats_format_version"] == "0.3.0"
    assert written == {"wind": {"lesson_num": 2}, "A": {"elo": None}}


def test_a_status_that_cannot_be_written_warns_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    status = TrainingStatus(tmp_path / "file")
    status.write()
    status.write()
    assert caplog.text.count("Could not write") == 1
