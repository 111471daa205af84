"""The best model, the target and the model to ship, in a game whose pay is known."""

import contextlib
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

from kerasrl.data.scores import Score
from kerasrl.rollout.requests import Rollout
from kerasrl.run.scores.best import BestTracker, Record, meets_target
from kerasrl.run.scores.scoreboard import Scoreboard
from kerasrl.settings import BehaviorSettings
from kerasrl.store.saves import CheckpointStore
from tests.run.contests import episodes, lessons
from tests.run.test_scheduler import A0, scheduler_of
from tests.store.runs import folder_of, state


class Run:
    """One behavior, whose policy number n earns `pay[n]` when it is played after training."""

    def __init__(self, pay=None, *, size=1, **settings):
        self.scheduler, _, trainers = scheduler_of(plain=["A"], size=size)
        self.trainer, self.tracker, self.pay, self.kept = trainers["A"], BestTracker(), pay, []
        self.trainer.settings = BehaviorSettings(**settings)
        self.is_deciding = self.editor_stops = False
        self.autosaves = 0
        registry = self.scheduler._registry
        registry.plans, registry.team_request = {}, lambda: {A0: self.trainer.team_request()}
        self.board = Scoreboard(
            self.tracker,
            registry,
            self.scheduler,
            SimpleNamespace(keep_best=self.kept.append, save_if_due=self._autosave),
            None,
            is_deciding=lambda name: self.is_deciding,
            should_stop=lambda: False,
        )

    def train(self, *summaries):
        """Each summary is a new policy, 1000 steps later. Returns the number of the best."""
        for rewards in summaries:
            self.trainer.version += 1
            self.trainer.step += 1000
            self.scheduler.watch(self._rollout(rewards, self.scheduler.context()))
            self.board.note_summary(self.trainer)
            self.board.take_scores()
            self.tracker.note_save(has_worked=True)
        best = self.tracker.records.get("A")
        return best and best.step // 1000

    def collect(self, request):
        rewards = [self.pay[request.teams[A0].weights.version]] * 10
        return [self._rollout(rewards, request.context, editor_stopped=self.editor_stops)]

    def ship(self):
        self.board.finish(self if self.pay else None)
        record = Record.from_json(self.tracker.picks["A"]["record"], 0)
        return record.step // 1000, record.source, pytest.approx(record.score.mean)

    def _autosave(self):
        self.autosaves += 1
        self.tracker.note_save(has_worked=True)

    def _rollout(self, rewards, context, **rest):
        ended, nobody = {"A": episodes(rewards, contexts=context)}, {A0: episodes([])}
        return Rollout(context=context, episodes=ended, under_way=nobody, **rest)


def sure(*means):
    return [[mean] * 20 for mean in means]


def test_a_tie_goes_to_the_later_policy():
    assert Run().train(*sure(-1, 2, 1, 2, 0)) == 4


def test_two_lucky_episodes_make_no_best_and_reach_no_target():
    run, coins = Run(target_reward=0.95), np.random.default_rng(0).random((200, 2)) < 0.5
    assert run.train([1, 1]) is None
    run.train(*coins)
    assert run.trainer.reward_at_target is None
    run.train(*sure(1, 1))
    assert run.trainer.reward_at_target == 1


def test_twenty_wins_in_a_row_reach_no_target_in_a_game_that_was_often_lost():
    run = Run(target_reward=0.95)
    run.train([1] * 16 + [0] * 4, *sure(1))
    assert run.trainer.reward_at_target is None
    run.train(*sure(1))
    assert run.trainer.reward_at_target == 1


def test_scores_that_differ_only_by_rounding_tie():
    assert Run().train(*sure(sum([0.1] * 3) / 3, 0.1)) == 2
    assert meets_target(0.7 * 3 / 3, 0.7)
    assert not meets_target(0.6999, 0.7)


def test_of_two_close_scores_the_surer_is_the_best():
    # 0.6 less an error of 0.11, against 0.55 less 0.02.
    assert Run().train([1] * 330 + [0] * 270, [1] * 12 + [0] * 8) == 1


def test_the_target_is_reached_only_in_the_last_lesson():
    run = Run(target_reward=2, size=lessons({"threshold": 9}))
    run.train(*sure(2))
    assert run.trainer.reward_at_target is None


def test_a_new_task_keeps_the_old_best_and_starts_the_search_anew():
    run = Run()
    run.train(*sure(9))
    run.board.start_anew("A")
    assert (run.train(*sure(1)), run.kept) == (2, ["A"])
    assert [score.mean for score in run.tracker.histories["A"].scores] == [1]


def test_no_best_is_replaced_while_the_game_may_have_changed():
    run = Run()
    run.train(*sure(1))
    run.is_deciding = True
    assert run.train(*sure(9)) == 1


@pytest.mark.parametrize(
    ("pay", "expected"),
    [
        pytest.param({2: 4, 3: 5}, (3, "play", 5), id="the best was lucky"),
        pytest.param({2: 8, 3: 5}, (2, "play", 8), id="the best is better"),
        pytest.param({3: 12}, (3, "play", 12), id="the final has improved"),
        pytest.param(None, (2, "training", 9), id="no game is left to play in"),
    ],
)
def test_the_model_to_ship_has_the_score_of_its_own_play(pay, expected):
    run = Run(pay)
    run.train(*sure(1, 9, 5))
    assert run.ship() == expected


def test_autosaves_go_on_while_a_ruined_final_policy_plays_and_do_not_make_it_the_best():
    run = Run({1: 8, 2: 0})
    run.train(*sure(8))
    run.trainer.version, run.trainer.step = 2, 2000
    run.tracker.winners["A"] = Record("training", Score(9, 0, 20, 20), 2000)
    assert run.ship() == (1, "play", 8)
    assert run.autosaves


@pytest.mark.parametrize(("steps", "played"), [(0, 100), (9000, 200), (49_000, 500), (10**6, 2000)])
def test_the_final_model_plays_for_a_share_of_the_steps_that_it_trained(steps, played):
    run = Run({1: 1})
    run.trainer.step = steps  # And 1000 more, in episodes of one step.
    run.train(*sure(1))
    run.ship()
    assert run.tracker.winners["A"].score.episodes == played


def test_an_editor_that_stops_is_not_waited_for():
    run = Run({2: 3})
    run.train(*sure(1, 2))
    run.editor_stops = True
    assert run.ship() == (2, "training", 2)


def test_a_best_that_leads_by_no_more_than_luck_yields_to_the_final_model():
    run = Run()
    assert run.train([1] * 12 + [0] * 8, *[[1, 0] * 10] * 9) == 1
    assert run.ship() == (10, "training", 0.5)


@pytest.mark.parametrize(("final", "is_final"), [([1, 0], True), ([0, 0], False)])
def test_an_earlier_releases_best_of_unknown_margin_must_beat_the_finals_spread(final, is_final):
    run = Run()
    run.tracker.records["A"] = Record.from_json({"reward": 1.0}, 0)
    run.train(final * 10)
    assert run.ship()[0] == is_final


def test_twenty_lucky_wins_are_not_shipped_over_a_final_model_that_mostly_wins():
    run = Run()
    assert run.train(*sure(1), *[[1] * 17 + [0] * 3] * 9) == 1
    assert run.ship() == (10, "training", 0.85)


def record(mean, source="training"):
    return Record(source, Score(mean, 0, 20, 20), 1)


def test_a_policy_that_could_not_be_saved_sets_no_record():
    tracker = BestTracker()
    tracker.winners["A"] = record(9)
    tracker.note_save(has_worked=False)
    assert tracker.is_new_best("A", record(1))


@pytest.mark.parametrize(
    ("source", "mean", "is_best"),
    [("validation", 4, True), ("validation", 6, False), ("rating", 0, True), ("play", 0, True)],
)
def test_a_lower_loss_is_better_and_another_measure_starts_anew(source, mean, is_best):
    tracker = BestTracker()
    tracker.records["A"] = record(5, "validation")
    assert tracker.is_new_best("A", record(mean, source)) == is_best


@contextlib.contextmanager
def resuming(path, tracker):
    with folder_of(path) as folder:
        yield (store := CheckpointStore(folder))
        saved = store.resume()
        tracker.restore(saved.run_state, saved.behaviors, folder, store)


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_resume_takes_the_record_from_the_best_checkpoint(tmp_path, has_changed):
    tracker, resumed = BestTracker(), BestTracker()
    tracker.winners["A"] = record(5)
    with resuming(tmp_path, resumed) as store:
        store.save({"A": tracker.stamp("A", state(1, reward=0.5))}, tracker.save(), best=["A"])
        if has_changed:
            tracker.start_anew("A")
            store.save({"A": state(2)}, tracker.save())
    assert resumed.records == ({} if has_changed else {"A": record(5)})


def test_a_kill_after_an_evaluation_does_not_part_the_best_from_its_record(tmp_path):
    tracker, resumed = BestTracker(), BestTracker()
    tracker.start_anew("A")
    with resuming(tmp_path, resumed) as store:
        store.save({"A": state(1)}, tracker.save(), held="A")
        store.make_held_best(tracker.stored("A", record(5, "evaluation")))
    assert resumed.records == {"A": record(5, "evaluation")}


@pytest.mark.parametrize(
    ("updates", "standing", "is_beaten"), [(1, {"A": 5}, False), (0, {"A": 5}, True), (1, {}, True)]
)
def test_the_best_of_an_earlier_release_stands_if_it_did_there(
    tmp_path, updates, standing, is_beaten
):
    tracker = BestTracker()
    best = attrs.evolve(state(1, reward=5), counters={"learner": {"updates": updates}})
    with resuming(tmp_path, tracker) as store:
        store.save({"A": best}, {"best_rewards": standing}, best=["A"])
    assert tracker.is_new_best("A", record(4)) == is_beaten
