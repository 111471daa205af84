import attrs
import pytest

from kerasrl.run.same_game.watch import (
    describe_task,
    has_other_rewards,
    task_changes,
    trains_on_other_task,
)
from kerasrl.settings import (
    BehaviorSettings,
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
        assert [line.strip() for line in task_changes(run_state, folder, task)] == expected
        assert trains_on_other_task(run_state, folder, task) == bool(expected)


@pytest.mark.parametrize("before", [{}, {"evaluation": {"sample": True}}])
def test_another_evaluation_leaves_experience_fresh(tmp_path, before):
    then, now = (
        describe_task(load_settings({"env_settings": {"env_path": "gym:Walk"}} | section), {})
        for section in (before, {"evaluation": {"sample": False}})
    )
    with folder_of(tmp_path) as folder:
        assert task_changes({"task": then}, folder, now)
        assert not trains_on_other_task({"task": then}, folder, now)


def test_an_object_passed_from_python_is_the_same_at_another_address():
    objects = object(), object()
    one, other = (settings_of(env_kwargs={"map": each}) for each in objects)
    assert describe_task(one, {}) == describe_task(other, {})


def test_other_reward_signals_are_another_task_and_other_limits_are_not():
    saved = attrs.evolve(state(1), settings=settings_to_dict(BehaviorSettings()))
    curious = behavior_from_dict({"reward_signals": {"extrinsic": {}, "rnd": {}}})
    assert has_other_rewards(saved, curious)
    assert not has_other_rewards(saved, BehaviorSettings(max_steps=7))
