"""The changes that a resume's settings show."""

import attrs
import pytest

from kerasrl.run.same_game.watch import describe_task, has_other_rewards, task_changes
from kerasrl.settings import (
    behavior_from_dict,
    dump_settings,
    load_settings,
    settings_to_dict,
)
from tests.run.contests import lessons
from tests.store.runs import folder_of, state


def settings_of(prize=1, seed=1, **env):
    parameters = {"prize": prize, "size": lessons({"threshold": 1})}
    env_settings = {"env_path": "gym:Walk", "seed": seed, **env}
    return load_settings({"environment_parameters": parameters, "env_settings": env_settings})


@pytest.mark.parametrize("is_in_save", [True, False])
@pytest.mark.parametrize(
    ("changes", "lesson", "expected"),
    [
        ({"seed": 2, "num_envs": 4}, 1, []),
        ({"prize": -1}, 1, ["environment_parameters.prize was 1.0, now -1.0"]),
        ({}, 0, ["environment_parameters.size was 1.0, now 0.0"]),
        ({"env_kwargs": {"wind": 2}}, 1, ["env_settings.env_kwargs.wind was absent, now 2"]),
        ({"env_args": ["--fast"]}, 1, []),
        ({"env_path": "gym:Run"}, 1, ["env_settings.env_path was gym:Walk, now gym:Run"]),
    ],
)
def test_what_changes_the_task_is_listed(tmp_path, is_in_save, changes, lesson, expected):
    run_state = {"curriculum": {"lessons": {"prize": {"number": 0}, "size": {"number": 1}}}}
    with folder_of(tmp_path) as folder:
        if is_in_save:
            run_state["task"] = describe_task(settings_of(), {"prize": 0, "size": 1})
        else:
            (folder.path / "configuration.yaml").write_text(dump_settings(settings_of()))
        task = describe_task(settings_of(**changes), {"prize": 0, "size": lesson})
        assert list(task_changes(run_state, folder, task).values()) == expected


def test_an_object_passed_from_python_is_the_same_at_another_address():
    objects = object(), object()
    one, other = (settings_of(env_kwargs={"map": each}) for each in objects)
    assert describe_task(one, {}) == describe_task(other, {})


@pytest.mark.parametrize(
    ("signals", "is_other"),
    [
        ({"rnd": {"gamma": 0.9, "learning_rate": 1e-3}}, False),
        ({"rnd": {"strength": 0.5}}, True),
        ({"rnd": {}, "extrinsic": {}}, True),
    ],
)
def test_other_payments_are_another_task_and_other_rates_are_not(signals, is_other):
    then, now = (behavior_from_dict({"reward_signals": x}) for x in ({"rnd": {}}, signals))
    saved = attrs.evolve(state(1), settings=settings_to_dict(then))
    assert has_other_rewards(saved, now) == is_other
