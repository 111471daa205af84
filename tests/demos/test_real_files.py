"""Recordings made in Unity, against what ML-Agents reads from them."""

import json

import numpy as np
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.demos import load_demonstrations
from kerasrl.demos.recordings import read_recordings
from kerasrl.demos.summary import summarize_demonstrations
from kerasrl.errors import DemoError


@pytest.mark.slow
def test_every_file_agrees_with_what_ml_agents_reads(real):
    expectations = json.loads((real / "demos" / "expected.json").read_text(encoding="utf-8"))
    accepted = {name: facts for name, facts in expectations.items() if facts["accepted"]}
    assert len(accepted) >= 12
    for name, facts in accepted.items():
        path = str(real / "demos" / name)
        summary, [recording] = summarize_demonstrations(path), read_recordings(path)
        rows = recording.rows

        for key in ("behavior_name", "observation_shapes", "num_records", "num_done"):
            assert getattr(summary, key) == facts[key], name
        for key, value in facts["action_spec"].items():
            assert getattr(summary, key) == value, name
        assert summary.reward_sum == pytest.approx(facts["reward_sum"]), name
        action_sum = rows.continuous_actions.sum(dtype=float) + rows.discrete_actions.sum()
        assert action_sum == pytest.approx(facts["action_sum"]), name
        is_png = [sensor.dtype == "uint8" for sensor in recording.spec.sensors]
        assert is_png == facts["observation_is_png"], name
        if facts["first_observation_sum"] is not None:
            sums = [column[0].sum(dtype=float) for column in rows.observations]
            total = np.sum(sums / np.where(is_png, 255, 1))
            assert total == pytest.approx(facts["first_observation_sum"]), name
        usable = summary.num_transitions - summary.num_left_out
        assert load_demonstrations(path).trajectories.num_steps == usable, name


@pytest.mark.parametrize(
    ("name", "cause"), [("tank_no_steps_v2.demo", "is empty"), ("test_v0.8.demo", "too old")]
)
def test_unusable_files_say_why(real, name, cause):
    with pytest.raises(DemoError, match=cause):
        load_demonstrations(str(real / "demos" / name))


def test_an_empty_vector_sensor_is_kept_only_for_a_game_that_has_it(real):
    path = str(real / "demos" / "testdcvis.demo")
    camera, actions = SensorSpec("", (84, 84, 3), "uint8"), ActionSpec(0, (3, 3, 3, 2))
    assert load_demonstrations(path).spec == BehaviorSpec((camera,), actions)

    live = BehaviorSpec((camera, SensorSpec("", (0,))), actions)
    rows = load_demonstrations(path, expected=live).trajectories.rows
    assert [column.shape for column in rows.observations] == [(38, 84, 84, 3), (38, 0)]


@pytest.mark.parametrize(("name", "wrong"), [("test.demo", "same"), ("Expert3DBall.demo", "next")])
def test_the_paired_action_is_the_one_that_tilts_the_platform(real, name, wrong):
    def correlation(pairing):
        table = load_demonstrations(str(real / "demos" / name), pairing=pairing).trajectories
        steps = np.flatnonzero(table.is_step)
        tilt = table.rows.observations[0][:, 0]
        pushes = table.rows.continuous_actions[steps, 0]
        return np.corrcoef(pushes, tilt[steps + 1] - tilt[steps])[0, 1]

    assert correlation("auto") > 0.95
    assert correlation(wrong) < 0.7


def test_a_grid_from_package_3_is_not_scrambled(real):
    table = load_demonstrations(str(real / "demos" / "ant_grid_v3.demo")).trajectories
    # A cell holds one kind of tile at most.
    assert table.rows.observations[2].sum(axis=-1).max() == 1
