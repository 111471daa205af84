"""Which episodes count toward a score, and when."""

import itertools

import numpy as np
import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.data.trajectories import first_beginning
from kerasrl.rollout.requests import Rollout
from kerasrl.run.scores import training
from kerasrl.run.scores.training import EpisodeQueue, ScoreWindows
from tests.run.contests import episodes, lessons
from tests.run.test_scheduler import scheduler_of

A = TeamKey("A", 0)


def rollout(ended=(), playing=(), *, worker=0, context=1, **playing_columns):
    """Each episode's reward is its place in the order of beginnings."""

    def table(places, **columns):
        beginnings = first_beginning(1) + np.array(places, np.int64)
        return episodes(places, contexts=1, beginnings=beginnings, **columns)

    return Rollout(
        worker_id=worker,
        context=context,
        episodes={"A": table(ended)} if ended else {},
        under_way={A: table(playing, **playing_columns)},
        decisions={A: 1},
    )


def released(queue, *args, **kwargs):
    results = queue.add(rollout(*args, **kwargs))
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
    assert queue.add(Rollout(worker_id=0, context=2)).rewards.tolist() == [1]


def test_a_worker_that_has_fallen_silent_is_not_waited_for_for_ever():
    queue = EpisodeQueue("A")
    released(queue, [], [0], worker=0)
    assert released(queue, [1], worker=1) == []
    rounds = range(2 * training.IDLE_ROUNDS)
    assert [x for _ in rounds for x in released(queue, worker=1)] == [1]


@pytest.mark.parametrize("how", [{"truncated": True}, {"lengths": training.PATIENCE + 1}])
def test_an_episode_that_vanishes_or_never_ends_counts_once_as_far_as_it_came(how):
    queue = EpisodeQueue("A")
    assert released(queue, [], [0], **how) == []  # It holds nobody up.
    assert released(queue, [1], [0], **how) == [0, 1]
    assert released(queue, [2], [0], **how) == [2]
    assert released(queue, [0, 3]) == [3]


def test_patience_grows_with_the_longest_episode_that_has_ended():
    queue, long = EpisodeQueue("A"), training.PATIENCE
    queue.add(Rollout(context=1, episodes={"A": episodes([0], lengths=long)}))
    assert released(queue, [2], [1], lengths=2 * long) == []


def test_the_latest_complete_window_is_scored_and_a_small_one_is_filled_up_to_20():
    windows = ScoreWindows()
    for end in 20, 40, 50, 60:
        windows.close(end, is_trained=end > 20)
    windows.add(episodes(np.repeat([9, 9, 1, 2, 6, 30, 40], 10)))

    assert windows.take_score(10, episodes=1) is None
    score, is_trained = windows.take_score(50, episodes=1)
    assert (score.mean, score.episodes, is_trained) == ((1 + 2 + 6) / 3, 30, True)
    assert windows.take_score(60, episodes=1) is None
    windows.close(70, is_trained=True)
    assert windows.take_score(70, episodes=1).score.mean == (30 + 40) / 2


@pytest.mark.parametrize(
    ("since", "expected"),
    [([0] * 7 + [1], 0.125), ([1] * 6 + [0] * 2, 0.9), ([1] * 8, 0.9), ([0], 0.9), ([], 0.9)],
    ids=["collapse", "bad luck", "good luck", "one episode", "none"],
)
def test_a_policy_that_has_collapsed_since_does_not_get_its_windows_score(since, expected):
    windows, earned = ScoreWindows(), episodes([1] * 90 + [0] * 10)
    windows.close(100, is_trained=True)
    windows.note_ended(episodes(since))
    windows.add(earned)

    assert windows.take_score(100, episodes=8).score.mean == expected


def scores_of(scheduler, **options):
    scored = scheduler.scorer.take_score(scheduler._registry.trainers["A"], **options)
    return [scored.score.mean] if scored else []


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
        return Rollout(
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
            scores += scores_of(scheduler)
        if number % 5 == 0:
            scheduler.scorer.close_window("A")

    assert scheduler.curriculum.lessons == {"size": 0}
    assert scores == pytest.approx([1 / 3] * 2, abs=0.15)  # Three standard errors of 90.


def test_the_end_of_training_scores_the_first_episodes_only_if_they_are_the_most():
    def last_scores(ended, playing):
        scheduler, _, _ = scheduler_of(plain=["A"])
        scheduler.context()
        scheduler.watch(rollout(ended, playing))
        scheduler.scorer.close_window("A")
        assert not scores_of(scheduler)
        return scores_of(scheduler, is_over=True)

    assert last_scores([*range(21), 22], [21]) == [10]
    assert last_scores([*range(21), *range(22, 50)], [21]) == []


def test_the_few_results_before_a_restart_make_no_score():
    scheduler, _, _ = scheduler_of(plain=["A"])
    scheduler.context()
    scheduler.watch(rollout([*range(20)], [*range(20, 50)]))
    scheduler.scorer.close_window("A")
    scheduler.watch(Rollout(context=scheduler.context()))
    assert not scores_of(scheduler)


def test_a_window_that_no_updated_policy_played_in_is_untrained():
    scheduler, _, trainers = scheduler_of(plain=["A"])
    trainers["A"].updates, seen = 0, []
    for _ in range(3):
        seen += [score.is_trained for score in play_round(scheduler, [1] * 20)]
        trainers["A"].updates += 1
        scheduler.scorer.close_window("A")
    assert seen == [False, True]


@pytest.mark.parametrize(("afterwards", "expected"), [(0, 0), (100, 100), (200, 100)])
def test_an_update_plays_before_it_is_credited_with_the_score_from_before_it(afterwards, expected):
    scheduler, _, trainers = scheduler_of(plain=["A"])
    play_round(scheduler, [100] * 20)
    trainers["A"].updates += 1
    scheduler.scorer.close_window("A")
    assert not scores_of(scheduler)

    assert [x.score.mean for x in play_round(scheduler, [afterwards] * 20)] == [expected]


@pytest.mark.parametrize(("explored", "expected"), [([False, True], 1), ([True, True], 0)])
def test_exploring_episodes_count_only_for_a_learner_that_plays_no_others(explored, expected):
    scheduler, _, trainers = scheduler_of(plain=["A"])
    play_round(scheduler, [0] * 5, explored=True)  # A warm-up.
    play_round(scheduler, [1, -1] * 20, explored=explored * 20)
    scheduler.scorer.close_window("A")
    assert scores_of(scheduler) == [expected]
    assert np.mean(trainers["A"].rewards[5:]) == expected


def test_episodes_that_began_before_a_change_of_the_game_make_no_score():
    scheduler, _, _ = scheduler_of(plain=["A"])
    scheduler.context()
    scheduler.scorer.start_anew("A")
    scheduler.watch(rollout([*range(20)]))
    play_round(scheduler, [-1] * 20)
    scheduler.scorer.close_window("A")
    assert scores_of(scheduler) == [-1]


def play_round(scheduler, rewards, **columns):
    """All of its episodes end in it. Returns the scores that are known afterwards."""
    context = scheduler.context()
    results, nobody = episodes(rewards, contexts=context, **columns), {A: episodes([])}
    scheduler.watch(Rollout(context=context, episodes={"A": results}, under_way=nobody))
    return list(filter(None, [scheduler.scorer.take_score(scheduler._registry.trainers["A"])]))
