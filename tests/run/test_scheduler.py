from types import SimpleNamespace

import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.rollout.requests import Rollout
from kerasrl.run.scheduler import Scheduler
from kerasrl.system.statistics import Statistic
from tests.run.contests import StandIn, episodes, lessons, parameters, self_play_of

A0, A1, B1 = TeamKey("A", 0), TeamKey("A", 1), TeamKey("B", 1)
HITS = [Statistic("Hits", 1)] * 20


def scheduler_of(*keys, size=1, plain=(), config_names=None, **settings):
    """`keys` have self-play, and the `plain` behaviors do not."""
    self_play, trainers = self_play_of(*keys, **settings)
    trainers |= {name: StandIn(name) for name in plain}
    registry = SimpleNamespace(
        trainers=trainers,
        self_play=self_play,
        config_name=lambda name: (config_names or {}).get(name, name),
    )
    return Scheduler(parameters(size=size), registry), self_play, trainers


def deliver(scheduler, *, context=None, steps=None, **contents):
    """Returns the behaviors that get to learn from it."""
    tables = {name: SimpleNamespace(num_steps=count) for name, count in (steps or {}).items()}
    rollout = Rollout(context=context or scheduler.context(), trajectories=tables, **contents)
    learners = list(scheduler.watch(rollout).trajectories)
    scheduler.advance()
    return learners


def finish(scheduler, rewards, *, behavior="A", began=None, **columns):
    results = episodes(rewards, contexts=began or scheduler.context(), **columns)
    deliver(scheduler, episodes={behavior: results})


def summary_of(scheduler, trainer):
    scheduler.add_to_summary(trainer)
    return trainer.statistics.summarize(trainer.name, 0, 0.0, True).scalars


def test_elo_follows_the_sign_of_the_last_reward_in_games_that_were_decided():
    scheduler, self_play, trainers = scheduler_of(A0, A1, swap_steps=1)
    deliver(scheduler, decisions={A0: 2, A1: 2})
    finish(scheduler, [1], truncated=True)
    finish(scheduler, [1], ended_group=False)
    finish(scheduler, [-1], teams=1)
    finish(scheduler, [0])  # a draw between equals
    assert summary_of(scheduler, trainers["A"])["Self-play/ELO"] == 1200

    finish(scheduler, [-5], last_rewards=0.01)
    assert summary_of(scheduler, trainers["A"])["Self-play/ELO"] == 1200.5
    # With a lead of 1, the expected result is 1 / (1 + 10 ** (-1 / 400)) = 0.501439.
    finish(scheduler, [5], last_rewards=-3)
    league = self_play.leagues["A"]
    ratings = league.rating.elo, league.snapshots[0].rating.elo
    assert ratings == pytest.approx((1200.5 - 0.501439, 1199.5 + 0.501439), abs=1e-6)
    assert trainers["A"].rewards == [1, 1, 0, -5, 5]  # all but the opponent's


def test_where_every_game_ends_on_a_time_cost_the_returns_are_rated_and_shown():
    scheduler, _, trainers = scheduler_of(A0, B1)
    context = scheduler.context()
    columns = {"last_rewards": -0.001, "last_exchanges": [1, 2, 3, 4], "contexts": context}
    columns["truncated"] = [False, False, True, True]
    ended = {"A": episodes([1, 1, 1, 0], **columns), "B": episodes([0] * 4, teams=1, **columns)}
    deliver(scheduler, context=context, episodes=ended)
    summary = summary_of(scheduler, trainers["A"])
    assert summary["Self-play/ELO"] == pytest.approx(1200 + 3 / 2, abs=0.01)
    assert [summary[f"Self-play/{x}"] for x in ("Won", "Drawn", "Lost")] == [0.75, 0.25, 0]
    assert summary["Environment/Time Limit Reached"] == 0.5


def test_a_game_is_rated_against_the_opponent_that_began_it():
    scheduler, self_play, _ = scheduler_of(A0, A1, swap_steps=1)
    against_itself = scheduler.context()
    deliver(scheduler, decisions={A0: 2, A1: 2})
    finish(scheduler, [1], began=against_itself)
    assert self_play.leagues["A"].rating.elo == 1200


def test_different_behaviors_trade_their_points():
    scheduler, self_play, trainers = scheduler_of(A0, B1)
    finish(scheduler, [1])
    finish(scheduler, [-1], behavior="B", teams=1)
    assert [league.rating.elo for league in self_play.leagues.values()] == [1200.5, 1199.5]
    assert trainers["B"].rewards == []


@pytest.mark.parametrize("second", [A1, B1])
def test_a_rollout_from_before_a_team_change_trains_nobody_and_shortens_no_turn(second):
    scheduler, self_play, trainers = scheduler_of(A0, second, plain=["C"], team_change=100)
    before = scheduler.context()
    assert deliver(scheduler, steps={"A": 101}) == ["A"]
    assert (self_play.learning_team, scheduler.resets) == (1, 1)

    results = {"A": episodes([1], contexts=before)}
    results.setdefault(second.behavior, episodes([-1], teams=1, contexts=before))
    late = {"decisions": {A0: 500, second: 500}, "entropies": {second: 9.0}, "episodes": results}
    assert deliver(scheduler, context=before, steps={"A": 500, "C": 500}, **late) == ["C"]
    assert (self_play.learning_team, scheduler.resets) == (1, 1)
    assert self_play.leagues["A"].opponent_steps == 0
    assert "Policy/Entropy" not in summary_of(scheduler, trainers[second.behavior])
    # The game was the learner's when it was played, so its result stands.
    assert [reward for trainer in trainers.values() for reward in trainer.rewards] == [1]


def test_an_episode_from_an_earlier_lesson_is_reported_but_passes_no_later_one():
    scheduler, _, trainers = scheduler_of(
        plain=["A"], size=lessons({"threshold": 0}, {"threshold": 0})
    )
    easy = scheduler.context()
    finish(scheduler, [1] * 20)
    finish(scheduler, [2] * 20, began=easy)
    assert summary_of(scheduler, trainers["A"])["Environment/Lesson Number/size"] == 1
    finish(scheduler, [3] * 20)
    assert scheduler.curriculum.is_complete
    assert trainers["A"].rewards == [1] * 20 + [2] * 20 + [3] * 20


def test_a_statistic_from_an_earlier_lesson_passes_no_later_one():
    criteria = {"measure": "statistic", "statistic": "Hits", "threshold": 0}
    scheduler, _, _ = scheduler_of(plain=["A"], size=lessons(criteria, criteria))
    easy = scheduler.context()
    for _ in range(2):
        deliver(scheduler, context=easy, statistics=HITS)
    assert scheduler.curriculum.lessons == {"size": 1}

    # In a later round too, it may come from an episode that began in the first lesson.
    old = episodes([0], contexts=easy)
    deliver(scheduler, under_way={A0: old}, statistics=HITS)
    deliver(scheduler, under_way={A0: old[:0]}, episodes={"A": old}, statistics=HITS)
    assert scheduler.curriculum.lessons == {"size": 1}
    deliver(scheduler, statistics=HITS)
    assert scheduler.curriculum.is_complete


def test_only_a_lesson_with_require_reset_resets():
    quarter = {"measure": "progress", "threshold": 0.25}
    half = {"measure": "progress", "threshold": 0.5, "require_reset": True}
    scheduler, _, trainers = scheduler_of(plain=["A"], size=lessons(quarter, half))
    seen = []
    for trainers["A"].step in (250, 251, 500, 501):
        seen.append((bool(scheduler.advance()), scheduler.resets, scheduler.limit_collect(2048)))
    assert seen == [(False, 0, 256), (True, 0, 256), (False, 0, 256), (True, 1, 2048)]


def test_lessons_measure_the_learning_team_and_its_rating():
    size = lessons({"threshold": 0}, {"measure": "elo", "threshold": 1200.4})
    scheduler, _, _ = scheduler_of(A0, A1, size=size, swap_steps=1)
    finish(scheduler, [1] * 20, teams=1)
    assert scheduler.curriculum.lessons == {"size": 0}
    finish(scheduler, [1] * 20)
    deliver(scheduler, decisions={A0: 2, A1: 2})
    assert scheduler.curriculum.lessons == {"size": 1}
    finish(scheduler, [1])
    assert scheduler.curriculum.lessons == {"size": 2}


@pytest.mark.parametrize("name", ["CartPole-v1", "MyPole"])
def test_a_gymnasium_behavior_answers_to_both_its_names(name, caplog):
    size = lessons({"threshold": 0}, behavior=name)
    names = {"CartPole-v1": "MyPole"}
    scheduler, _, trainers = scheduler_of(plain=names, config_names=names, size=size)
    summary_of(scheduler, trainers["CartPole-v1"])
    finish(scheduler, [1] * 20, behavior="CartPole-v1")
    assert scheduler.curriculum.is_complete
    assert "completion_criteria" not in caplog.text


@pytest.mark.parametrize(
    ("criteria", "warning"),
    [
        ({"behavior": "Typo"}, "the behavior 'Typo', but the environment has shown only 'A'"),
        ({"measure": "elo"}, "the ELO of 'A', which is rated only"),
        ({"measure": "statistic", "statistic": "Hits"}, "the statistic 'Hits', which the"),
    ],
)
def test_a_lesson_that_cannot_end_warns_once(criteria, warning, caplog):
    scheduler, _, trainers = scheduler_of(plain=["A"], size=lessons(criteria, criteria))
    summary_of(scheduler, trainers["A"])
    assert "statistic" not in caplog.text  # No episode has ended, so none can be expected.
    for _ in range(3):
        finish(scheduler, [1])
        summary_of(scheduler, trainers["A"])
    assert scheduler.curriculum.lessons == {"size": 0}
    assert caplog.text.count("completion_criteria") == caplog.text.count(warning) == 1
