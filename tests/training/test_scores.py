"""Which episodes count toward a score, and when."""

import itertools

import numpy as np
import pytest

from kerasrl.acting.orders import Delivery
from kerasrl.experience.trajectories import first_beginning
from kerasrl.spaces.specs import TeamKey
from kerasrl.training.scoring import episode_queue
from kerasrl.training.scoring.cohorts import Cohorts
from kerasrl.training.scoring.episode_queue import EpisodeQueue
from tests.training.contests import episodes, lessons
from tests.training.test_scheduler import scheduler_of

A = TeamKey("A", 0)


def delivery(ended=(), playing=(), *, worker=0, context=1, **playing_columns):
    """Each episode's reward is its place in the order of beginnings."""

    def table(places, **columns):
        beginnings = first_beginning(1) + np.array(places, np.int64)
        return episodes(places, contexts=1, beginnings=beginnings, **columns)

    return Delivery(
        worker_id=worker,
        context=context,
        episodes={"A": table(ended)} if ended else {},
        under_way={A: table(playing, **playing_columns)},
        decisions={A: 1},
    )


def released(queue, *args, **kwargs):
    results = queue.add(delivery(*args, **kwargs))
    return results.rewards.tolist() if results else []


def test_a_result_waits_for_every_episode_that_began_before_it():
    queue = EpisodeQueue("A")
    assert released(queue, [3, 0, 2], [1, 4]) == [0]
    assert released(queue, [5], [1, 4]) == []
    assert released(queue, [1], [4]) == [1, 2, 3]
    assert released(queue, [4]) == [4, 5]


def test_a_result_waits_for_other_workers_too():
    queue = EpisodeQueue("A")
    assert released(queue, [], [1], worker=0) == []
    assert released(queue, [0, 2], [4], worker=1) == [0]
    assert released(queue, [1], [5], worker=0) == [1, 2]


def test_what_overtook_an_episode_that_a_reset_cut_off_is_dropped_with_it():
    queue = EpisodeQueue("A")
    assert released(queue, [0, 2, 3], [1]) == [0]
    assert released(queue, [4], [5]) == [4]


def test_a_restarted_worker_is_not_waited_for_with_its_old_episodes():
    queue = EpisodeQueue("A")
    released(queue, [], [0], worker=0)
    assert released(queue, [1], worker=1) == []
    assert queue.add(Delivery(worker_id=0, context=2)).rewards.tolist() == [1]


def test_a_worker_that_has_fallen_silent_is_not_waited_for_for_ever():
    queue = EpisodeQueue("A")
    released(queue, [], [0], worker=0)
    assert released(queue, [1], worker=1) == []
    rounds = range(2 * episode_queue.IDLE_DELIVERIES)
    assert [x for _ in rounds for x in released(queue, worker=1)] == [1]


@pytest.mark.parametrize("how", [{"truncated": True}, {"lengths": episode_queue.PATIENCE + 1}])
def test_an_episode_that_vanishes_or_never_ends_counts_once_as_far_as_it_came(how):
    queue = EpisodeQueue("A")
    assert released(queue, [], [0], **how) == []  # It holds nobody up.
    assert released(queue, [1], [0], **how) == [0, 1]
    assert released(queue, [2], [0], **how) == [2]
    assert released(queue, [0, 3]) == [3]


def test_patience_grows_with_the_longest_episode_that_has_ended():
    queue, long = EpisodeQueue("A"), episode_queue.PATIENCE
    queue.add(Delivery(context=1, episodes={"A": episodes([0], lengths=long)}))
    assert released(queue, [2], [1], lengths=2 * long) == []


def test_the_latest_complete_cohort_is_scored_and_a_small_one_is_filled_up():
    cohorts = Cohorts()
    for end in 2, 4, 5, 6:
        cohorts.close(end, is_trained=end > 2)
    cohorts.add(episodes([9, 9, 1, 2, 6, 30, 40], beginnings=np.arange(7)))

    assert cohorts.take_score(1, at_least=1) is None
    assert cohorts.take_score(5, at_least=2).reward == (1 + 2 + 6) / 3
    assert cohorts.take_score(6, at_least=2) is None
    cohorts.close(7, is_trained=True)
    assert cohorts.take_score(7, at_least=2).reward == (30 + 40) / 2


@pytest.mark.parametrize(("last", "expected"), [([], None), ([8], (1 + 3 + 8) / 3), ([8, 9], 8.5)])
def test_a_last_cohort_that_is_too_small_is_filled_up_with_the_one_before(last, expected):
    cohorts = Cohorts()
    cohorts.close(2, is_trained=True)
    cohorts.close(9, is_trained=True)
    cohorts.add(episodes([1, 3, *last]))
    assert cohorts.take_score(2, at_least=2).reward == 2
    score = cohorts.take_last_score(at_least=2)
    assert (score and score.reward) == expected


def test_a_group_reward_counts_by_those_who_saw_the_end():
    cohorts = Cohorts()
    cohorts.add(episodes([1, 3], group_rewards=[0, 10], in_group=True, ended_group=[False, True]))
    cohorts.close(2, is_trained=True)
    assert cohorts.take_score(2, at_least=1).reward == 2 + 10


class Lottery:
    """A worker in whose game an episode in three is a win of 2 steps, and a loss takes 300."""

    def __init__(self, worker, agents):
        self.worker, self.places = worker, itertools.count()
        self.rng = np.random.default_rng(worker)
        self.playing = [None] * agents

    def play(self, context, exchanges=10):
        ended = []
        for _, agent in itertools.product(range(exchanges), range(len(self.playing))):
            if self.playing[agent] is None:
                wins = self.rng.random() < 1 / 3
                place = first_beginning(context) + next(self.places)
                self.playing[agent] = [2 if wins else 300, wins, context, place]
            self.playing[agent][0] -= 1
            if not self.playing[agent][0]:
                ended.append(self.playing[agent])
                self.playing[agent] = None
        return Delivery(
            worker_id=self.worker,
            context=context,
            episodes={"A": self._table(ended)} if ended else {},
            under_way={A: self._table(list(filter(None, self.playing)))},
            decisions={A: exchanges * len(self.playing)},
        )

    def _table(self, rows):
        _, wins, contexts, beginnings = np.array(rows, np.int64).reshape(-1, 4).T
        return episodes(wins, contexts=contexts, beginnings=beginnings)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "agents"), [(1, 60), (60, 1)])
def test_quick_wins_pass_no_lesson_and_flatter_no_score(workers, agents):
    size = lessons({"threshold": 0.9, "min_lesson_length": 12})
    scheduler, _, _ = scheduler_of(plain=["A"], size=size)
    games, scores = [Lottery(worker, agents) for worker in range(workers)], []
    for number in range(1, 66):
        context = scheduler.context()
        for game in games:
            scheduler.watch(game.play(context))
            scheduler.advance()
            scores += [score.reward for _, score in scheduler.scorer.take_scores()]
        if number % 5 == 0:
            scheduler.scorer.close_cohort("A")

    assert scheduler.curriculum.lessons == {"size": 0}
    assert scores == pytest.approx([1 / 3] * 2, abs=0.15)  # Three standard errors of 90.


def test_the_end_of_training_scores_the_first_episodes_only_if_they_are_the_most():
    def last_scores(ended, playing):
        scheduler, _, _ = scheduler_of(plain=["A"])
        scheduler.context()
        scheduler.watch(delivery(ended, playing))
        scheduler.scorer.close_cohort("A")
        assert not list(scheduler.scorer.take_scores())
        return [score.reward for _, score in scheduler.scorer.take_scores(is_over=True)]

    assert last_scores([0, 1, 2, 4], [3]) == [1]
    assert last_scores([0, 2, 4], [1, 3]) == []


def test_the_few_results_before_a_restart_make_no_score():
    scheduler, _, _ = scheduler_of(plain=["A"])
    scheduler.context()
    scheduler.watch(delivery([0], [1, 2, 3]))
    scheduler.scorer.close_cohort("A")
    scheduler.watch(Delivery(context=scheduler.context()))
    assert not list(scheduler.scorer.take_scores())


def test_a_cohort_that_no_updated_policy_played_in_is_untrained():
    scheduler, _, trainers = scheduler_of(plain=["A"])
    trainers["A"].updates, seen = 0, []
    for _ in range(3):
        seen += [score.is_trained for score in play_round(scheduler, [1])]
        trainers["A"].updates += 1
        scheduler.scorer.close_cohort("A")
    assert seen == [False, True]


@pytest.mark.parametrize(("afterwards", "expected"), [(0, 0), (100, 100), (200, 100)])
def test_an_update_plays_before_it_is_credited_with_the_score_from_before_it(afterwards, expected):
    scheduler, _, trainers = scheduler_of(plain=["A"])
    play_round(scheduler, [100] * 12)
    trainers["A"].updates += 1
    scheduler.scorer.close_cohort("A")
    assert not list(scheduler.scorer.take_scores())

    assert [score.reward for score in play_round(scheduler, [afterwards] * 12)] == [expected]


def play_round(scheduler, rewards):
    """All of its episodes end in it. Returns the scores that are known afterwards."""
    context = scheduler.context()
    results, nobody = episodes(rewards, contexts=context), {A: episodes([])}
    scheduler.watch(Delivery(context=context, episodes={"A": results}, under_way=nobody))
    return [score for _, score in scheduler.scorer.take_scores()]
