import attrs
import pytest

from kerasrl.checkpoints.store import CheckpointStore
from kerasrl.settings import (
    BehaviorSettings,
    behavior_from_dict,
    dump_settings,
    load_settings,
    settings_to_dict,
)
from kerasrl.training.scoring.judge import Judge, Score, best_score
from kerasrl.training.scoring.task import (
    describe_task,
    has_other_rewards,
    task_changes,
    trains_on_other_task,
)
from tests.checkpoints.runs import folder_of, state
from tests.training.contests import StandIn, lessons


def wins(judge, *, by_rating=False, is_saved=True, **score):
    judge.consider(StandIn("A"), Score(**score), by_rating=by_rating, is_last_lesson=True)
    has_won = "A" in judge.winners
    judge.note_save(has_worked=is_saved)
    return has_won


def test_the_best_is_trained_and_a_tie_goes_to_the_later():
    judge = Judge()
    assert not wins(judge, reward=9, is_trained=False)
    assert [wins(judge, reward=x) for x in (-1, 2, 1, 2)] == [True, True, False, True]


def test_a_policy_that_could_not_be_saved_sets_no_record():
    judge = Judge()
    assert wins(judge, reward=9, is_saved=False)
    assert wins(judge, reward=1)


def test_self_play_goes_by_rating_alone():
    judge = Judge()
    assert wins(judge, reward=5000)  # Before self_play was added.
    assert wins(judge, rating=1200, by_rating=True)
    assert not wins(judge, reward=9000, by_rating=True)
    assert not wins(judge, rating=1199, by_rating=True)
    assert wins(judge, reward=-1)  # After it was removed.


@pytest.mark.parametrize(("changed", "expected"), [(None, True), ("A", True), ("B", False)])
def test_a_new_task_starts_the_search_anew(changed, expected):
    judge = Judge()
    wins(judge, reward=9)
    judge.start_anew(changed)
    assert wins(judge, reward=1) == expected


@pytest.mark.parametrize(
    ("reward", "is_last_lesson", "expected"), [(2, True, 2), (1.9, True, None), (2, False, None)]
)
def test_the_target_is_reached_only_in_the_last_lesson(reward, is_last_lesson, expected):
    trainer = StandIn("A")
    trainer.settings = BehaviorSettings(target_reward=2)
    Judge().consider(trainer, Score(reward=reward), by_rating=False, is_last_lesson=is_last_lesson)
    assert trainer.reward_at_target == expected


@pytest.mark.parametrize("measure", ["reward", "rating"])
def test_a_resume_keeps_the_record(tmp_path, measure):
    judge, resumed, by_rating = Judge(), Judge(), measure == "rating"
    judge.winners["A"] = Score(**{measure: 5})
    with folder_of(tmp_path) as folder:
        store = CheckpointStore(folder)
        store.save({"A": judge.stamp("A", state(1, reward=0.5))}, judge.save(), best=["A"])
        resumed.restore(store.resume().run_state, folder, store)
        assert getattr(best_score(folder, store, "A"), measure) == 5
    assert [wins(resumed, by_rating=by_rating, **{measure: x}) for x in (4, 5)] == [False, True]


@pytest.mark.parametrize(("updates", "is_beaten"), [(0, True), (1, False)])
def test_a_best_without_a_score_stands_by_its_summary_if_it_had_learned(
    tmp_path, updates, is_beaten
):
    judge = Judge()
    best = attrs.evolve(state(1, reward=5), counters={"learner": {"updates": updates}})
    with folder_of(tmp_path) as folder:
        store = CheckpointStore(folder)
        store.save({"A": best}, {}, best=["A"])
        judge.restore({"best_rewards": {"A": 5}}, folder, store)
    assert wins(judge, reward=4) == is_beaten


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
