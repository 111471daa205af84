import math

import pytest

from kerasrl.store.events import TensorBoardWriter, read_curves
from kerasrl.system.statistics import Summary
from tests.run.event_files import REWARD, write_events


@pytest.mark.parametrize("resumed_at", [None, 20])
def test_a_resume_replaces_what_it_went_back_over_and_its_pause_is_no_time(tmp_path, resumed_at):
    write_events(tmp_path, 100, [(10, 1, 1), (20, 2, 2), (30, 3, 3), (40, 4, 4), (50, 5, 5)])
    write_events(tmp_path, 9000, [(30, 5, 7), (40, 10, 8)], resumed_at=resumed_at)
    assert read_curves(tmp_path) == {REWARD: [(10, 1, 1), (20, 2, 2), (30, 7, 7), (40, 12, 8)]}


def test_a_torn_end_and_values_that_are_not_finite_are_left_out(tmp_path):
    path = write_events(tmp_path, 100, [(10, 1, 1), (20, 2, math.nan), (30, 3, 3), (40, 4, 4)])
    path.write_bytes(path.read_bytes()[:-5])
    (tmp_path / "events.out.tfevents.9.junk").write_bytes(b"version https://git-lfs")
    assert read_curves(tmp_path) == {REWARD: [(10, 1, 1), (30, 3, 3)]}


def test_our_own_files_are_read_with_a_late_evaluation_in_its_place(tmp_path):
    for resumed_step, summaries in [
        (None, [(10, "a"), (20, "a"), (30, "a")]),
        (20, [(30, "b"), (15, "b")]),
    ]:
        writer = TensorBoardWriter(tmp_path, hyperparameters="", resumed_step=resumed_step)
        for step, tag in summaries:
            writer.write(Summary("A", step, 0.0, True, {tag: 1.0}))
    steps = {tag: [x.step for x in points] for tag, points in read_curves(tmp_path).items()}
    assert steps == {"a": [10, 20], "b": [15, 30]}
