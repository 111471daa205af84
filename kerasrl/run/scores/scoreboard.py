"""Gathers a run's scores, schedules its evaluations, and picks the model to ship."""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import attrs

from kerasrl.data.scores import FEWEST_SAMPLES, Score, Tally
from kerasrl.data.trajectories import first_beginning
from kerasrl.errors import KerasRLError
from kerasrl.evaluation.episodes import EvaluationRun
from kerasrl.evaluation.evaluator import EvaluationJob, Evaluator
from kerasrl.learners.bc.learner import OfflineCloning
from kerasrl.rollout.requests import Pool, TeamRequest
from kerasrl.run.behaviors import BehaviorRegistry
from kerasrl.run.reports import Reports
from kerasrl.run.saving import Saver
from kerasrl.run.scheduler import Scheduler
from kerasrl.run.scores.best import BestTracker, Record
from kerasrl.run.scores.training import EpisodeQueue
from kerasrl.run.trainer import Trainer
from kerasrl.system.background import wait_for

logger = logging.getLogger(__name__)

PLAY_LIMITS = (0.1, 200), (0.01, 2000)
"""How long a model plays after training: the longer of these, each a share of the steps just
trained, up to a count of samples. So short episodes give a narrow margin at little cost."""
LARGEST_PLAY_SHARE = 0.5  # It does not play at all if FEWEST_SAMPLES would take more than this.
PLAY_DECISIONS = 256  # in a round


class Scoreboard:
    """Gives the tracker every score: of training, self-play, validation and evaluations.

    Args:
        evaluations: If the run has them, they alone decide the best and the target.
        is_deciding: Whether it is still open if a behavior's game has changed. Its scores wait.
    """

    def __init__(
        self,
        tracker: BestTracker,
        registry: BehaviorRegistry,
        scheduler: Scheduler,
        saver: Saver,
        evaluations: "Evaluations | None",
        *,
        is_deciding: Callable[[str], bool],
        should_stop: Callable[[], bool],
    ) -> None:
        self._tracker, self._saver, self._evaluations = tracker, saver, evaluations
        self._trainers, self._self_play = registry.trainers, registry.self_play
        self._scheduler, self._scorer = scheduler, scheduler.scorer
        self._is_deciding, self._should_stop = is_deciding, should_stop
        self._can_play = True

    def note_summary(self, trainer: Trainer) -> None:
        self._scorer.close_window(trainer.name)
        rating = self._rating(trainer)
        if rating and self._scorer.has_played_trained(trainer.name):
            self._consider(trainer, rating)

    def note_epoch(self, trainer: Trainer) -> None:
        """Considers a clone by its validation loss, until a game has given it a score."""
        if not self._tracker.histories[trainer.name].scores and (record := _validation(trainer)):
            self._consider(trainer, record)

    def take_scores(self, *, is_over: bool = False) -> None:
        """Considers the scores in training that have become known."""
        for name, trainer in self._trainers.items():
            if self._is_deciding(name) and trainer.is_training and not is_over:
                continue
            history, opening = self._tracker.histories[name], self._scorer.results[name].opening
            if not (history.start or history.scores) and opening.samples >= FEWEST_SAMPLES:
                history.start = opening.score()
            if not (scored := self._scorer.take_score(trainer, is_over=is_over)):
                continue
            history.add(trainer.step, scored.score)
            if scored.is_trained and not self._rating(trainer):
                self._consider(trainer, Record("training", scored.score, trainer.step))
            if self._scheduler.curriculum.is_complete:
                if not self._evaluations:
                    self._tracker.consider_target(trainer)
                self._tracker.consider_plateau(trainer)

    def advance(self) -> None:
        """Moves the evaluations on. Call it between rounds."""
        if self._evaluations and not self._should_stop():
            self._evaluations.advance()

    def start_anew(self, name: str, *, is_new_lesson: bool = False) -> None:
        """Starts the search for the best model anew, and keeps the old best for good."""
        # Evaluations play the last lessons all along, so there a lesson changes no record.
        keeps_record = is_new_lesson and self._evaluations is not None
        if not keeps_record:
            self._saver.keep_best(name)
        self._tracker.start_anew(name, keeps_record=keeps_record)
        self._scorer.start_anew(name)
        self._scheduler.curriculum.forget_results()

    def note_editor(self, *, has_stopped: bool) -> None:
        """Notes whether the Editor has left Play mode, so that the run's end never waits for it."""
        self._can_play = not has_stopped

    def finish(self, pool: Pool | None) -> None:
        """Takes the last scores, and picks each behavior's model to ship, for the final save."""
        self.take_scores(is_over=True)
        trainers = {name: x for name, x in self._trainers.items() if x.step > x.first_step}
        finals: dict[str, Record] = {}
        if self._evaluations:
            self._evaluations.finish(self._should_stop)
        elif pool and self._can_play and not self._should_stop():
            finals = self._play_finals(pool, trainers)
        for name, trainer in trainers.items():
            self._tracker.pick(name, trainer.step, finals.get(name) or self._latest(trainer))

    def _consider(self, trainer: Trainer, record: Record) -> None:
        if not self._evaluations and self._tracker.is_new_best(trainer.name, record):
            policy = _as_shipped(trainer) if self._scorer.has_played(trainer.name) else None
            self._tracker.winners[trainer.name] = attrs.evolve(record, policy=policy)

    def _rating(self, trainer: Trainer) -> Record | None:
        if trainer.name not in self._self_play.opponents():
            return None
        return Record("rating", self._self_play.leagues[trainer.name].score(), trainer.step)

    def _latest(self, trainer: Trainer) -> Record | None:
        """Returns what training says of the final policy, in the measure that chose the best."""
        best = self._tracker.records.get(trainer.name)
        if best and best.source == "evaluation":
            return None
        if not self._tracker.histories[trainer.name].scores and (record := _validation(trainer)):
            return record
        score = self._scorer.results[trainer.name].latest_score()
        return self._rating(trainer) or (score and Record("training", score, trainer.step))

    def _play_finals(self, pool: Pool, trainers: Mapping[str, Trainer]) -> dict[str, Record]:
        """Returns the final policies' scores in play. Also plays each best that may be better.

        A score in training lags behind the policy, and the highest of many is partly luck.
        """
        tracker = self._tracker
        wanted = {name: n for name, x in trainers.items() if (n := self._samples_to_play(x))}
        if wanted:
            logger.info("Training is over. Playing the model for its score; Ctrl-C skips that.")
        # The last update may have ruined a winner, so no autosave may make it the best meanwhile.
        unproven = {name: tracker.winners.pop(name) for name in wanted.keys() & tracker.winners}
        finals = self._play(pool, {name: _as_shipped(trainers[name]) for name in wanted}, wanted)
        rivals = {
            name: best.policy
            for name, score in finals.items()
            if (best := tracker.records.get(name)) and best.policy
            if best.step != trainers[name].step
            if best.score.mean > score.mean or not best.is_reward
        }
        for name, score in self._play(pool, rivals, wanted).items():
            tracker.records[name] = Record("play", score, tracker.records[name].step)
        tracker.winners |= {name: unproven[name] for name in unproven.keys() - finals}
        records = {name: Record("play", x, trainers[name].step) for name, x in finals.items()}
        for name, record in records.items():
            if (best := tracker.records.get(name)) and best.step == record.step:
                del tracker.records[name]  # The same weights, now with a better measurement.
            self._consider(trainers[name], record)
        return records

    def _samples_to_play(self, trainer: Trainer) -> int:
        """Returns 0 for a policy that is untrained or rated, or whose episodes take too long."""
        results = self._scorer.results[trainer.name]
        score = results.latest_score()
        if not score or not trainer.updates or self._rating(trainer):
            return 0
        episodes = (trainer.step - trainer.first_step) / max(results.latest_length(), 1)
        per_sample = score.episodes / score.samples
        # Each agent first ends the episode that it is in, and is in another when the last one ends.
        fewest = FEWEST_SAMPLES * per_sample + self._scorer.num_agents(trainer.name)
        if fewest > LARGEST_PLAY_SHARE * episodes:
            return 0
        counts = (min(math.ceil(x * episodes / per_sample), most) for x, most in PLAY_LIMITS)
        return max(FEWEST_SAMPLES, *counts)

    def _play(
        self, pool: Pool, policies: Mapping[str, TeamRequest], wanted: Mapping[str, int]
    ) -> dict[str, Score]:
        """Scores frozen policies in training's own games, by the episodes that begin from now on.

        A policy has no score if the games end or change before it has enough of them.
        """
        queues = {name: EpisodeQueue(name) for name in policies}
        tallies = {name: Tally() for name in policies}
        left = {
            name: self._trainers[name].step - self._trainers[name].first_step for name in queues
        }
        first = 0
        while any(x.samples < wanted[name] and left[name] > 0 for name, x in tallies.items()):
            if self._should_stop() or not self._can_play:
                break
            request = self._scheduler.request({}, PLAY_DECISIONS)
            first = first or first_beginning(request.context)
            teams = {key: policies.get(key.behavior, x) for key, x in request.teams.items()}
            try:
                rollouts = pool.collect(attrs.evolve(request, teams=teams))
            except KerasRLError as error:
                logger.warning("The game has ended before the model had its score: %s", error)
                self._can_play = False
                break
            for rollout in rollouts:
                for name, queue in queues.items():
                    left[name] -= sum(n for x, n in rollout.decisions.items() if x.behavior == name)
                    if ended := queue.add(rollout):
                        tallies[name] += Tally.of(
                            ended[ended.beginnings >= first],
                            agents_per_game=self._scorer.agents_per_game(name),
                        )
                self._can_play &= not (rollout.editor_stopped or rollout.new_teams)
            self._saver.save_if_due()
        return {name: x.score() for name, x in tallies.items() if x.samples >= FEWEST_SAMPLES}


class _UnderWay(NamedTuple):
    trainer: Trainer
    step: int
    may_be_best: bool
    future: Future[EvaluationRun]


class Evaluations:
    """Runs the `evaluation` section, one policy at a time, while training goes on.

    A policy is saved as its evaluation starts. So if it turns out the best, the best checkpoint
    holds the very weights that were played, however far training has come since.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        registry: BehaviorRegistry,
        tracker: BestTracker,
        saver: Saver,
        reports: Reports,
    ) -> None:
        self._evaluator = evaluator
        self._registry = registry
        self._tracker = tracker
        self._saver = saver
        self._reports = reports
        self._under_way: _UnderWay | None = None
        self._steps: dict[str, int] = {}  # Of each behavior's latest, the longest ago first.
        self._last_failure = ""
        self._has_warned_of_cuts = False

    def advance(self) -> None:
        """Takes a result that has come, and starts what is due. Call it between rounds."""
        if self._under_way and self._under_way.future.done():
            self._conclude(self._under_way)
        if not self._under_way:
            interval = self._evaluator.settings.interval
            for trainer in self._unevaluated():
                is_due = trainer.step // interval > self._last_step(trainer) // interval
                if is_due or not trainer.is_training:
                    return self._start(trainer)

    def finish(self, should_stop: Callable[[], bool]) -> None:
        """Waits until each behavior's last policy is evaluated, unless the run is told to stop."""
        if self._under_way and not should_stop():
            if self._unevaluated():
                self._saver.save_unnumbered()  # The wait may be long.
            logger.info("Training is over. Waiting for the last evaluation; Ctrl-C skips it.")
        while self._under_way and not should_stop():
            if wait_for([self._under_way.future], should_stop=should_stop):
                self.advance()
        if self._under_way and self._under_way.future.done():
            self._conclude(self._under_way)

    def _unevaluated(self) -> list[Trainer]:
        """Returns the trainers that have learned since their evaluation, longest waiting first."""
        turns = {name: turn for turn, name in enumerate(self._steps)}
        trainers = sorted(self._registry.trainers.values(), key=lambda x: turns.get(x.name, -1))
        return [x for x in trainers if x.step > self._last_step(x) and not x.has_reached_target]

    def _last_step(self, trainer: Trainer) -> int:
        return self._steps.get(trainer.name, trainer.first_step)

    def _start(self, trainer: Trainer) -> None:
        name, trainers, self_play = trainer.name, self._registry.trainers, self._registry.self_play
        level = self._tracker.level_to_match(name, "evaluation")
        if trainer.is_training and (target := trainer.settings.target_reward) is not None:
            level = min(level, target)
        job = EvaluationJob(
            name,
            plans={other: x.plan() for other, x in trainers.items()},
            policies={other: x.team_request() for other, x in trainers.items()},
            sides=self_play.teams_of(name),
            rivals=set(self_play.leagues),
            level=level,
        )
        self._steps.pop(name, None)
        self._steps[name] = trainer.step
        future = self._evaluator.submit(job)
        is_saved = self._saver.save_unnumbered(held=name)
        self._under_way = _UnderWay(trainer, trainer.step, is_saved and trainer.updates > 0, future)

    def _conclude(self, evaluation: _UnderWay) -> None:
        self._under_way = None
        trainer, step = evaluation.trainer, evaluation.step
        if error := evaluation.future.exception():
            return self._report_failure(evaluation, error)
        played = evaluation.future.result()
        reward, length = played.score(), float(played.episodes().lengths.mean())
        tracker, record = self._tracker, Record("evaluation", reward, step)
        is_best = (
            evaluation.may_be_best
            and tracker.is_new_best(trainer.name, record)
            and self._saver.make_held_best(trainer.name, tracker.stored(trainer.name, record))
        )
        if is_best:
            tracker.records[trainer.name] = record
        logger.info(
            "%s. Evaluation of step %d: mean reward %.3f%s, mean length %.1f, over %d episodes.%s",
            trainer.name,
            step,
            reward.mean,
            " (95% interval {:.3f} to {:.3f})".format(*reward.interval) if reward.interval else "",
            length,
            len(played),
            " The best so far." if is_best else "",
        )
        scalars = {f"Evaluation/{tag}": x for tag, x in played.game_statistics().items()} | {
            "Evaluation/Mean Reward": reward.mean,
            "Evaluation/Standard Error": reward.error,
            "Evaluation/Episode Length": length,
        }
        self._reports.add_evaluation(trainer.name, step, scalars)
        tracker.consider_target(trainer, reward)
        self._last_failure = ""
        if played.cut and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            logger.warning(
                "%d of these episodes had not ended after evaluation.max_episode_steps, and count "
                "as far as they had come. If they need longer, raise that.",
                played.cut,
            )

    def _report_failure(self, evaluation: _UnderWay, error: BaseException) -> None:
        cause = "The cause is the same as before." if str(error) == self._last_failure else error
        self._last_failure = str(error)
        logger.error(
            "The evaluation of '%s' at step %d failed. Training goes on, but only an evaluation "
            "can find a best model or reach target_reward. The next starts its game anew.\n%s",
            evaluation.trainer.name,
            evaluation.step,
            cause,
            exc_info=None if isinstance(error, KerasRLError) else error,
        )


def _as_shipped(trainer: Trainer) -> TeamRequest:
    latest = trainer.team_request()
    return TeamRequest(weights=latest.weights, normalizer=latest.normalizer, record=False)


def _validation(trainer: Trainer) -> Record | None:
    loss = trainer.learner.validation_loss if isinstance(trainer.learner, OfflineCloning) else None
    return loss and Record("validation", loss, trainer.step)
