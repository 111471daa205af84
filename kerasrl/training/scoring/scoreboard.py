"""Takes every score of a run to the judge, and at the run's end has the model to ship played."""

import logging
import math
from collections.abc import Callable, Mapping

import attrs

from kerasrl.acting.orders import Pool, TeamOrders
from kerasrl.errors import KerasRLError
from kerasrl.experience.scores import FEWEST_SAMPLES, Score, Tally
from kerasrl.experience.trajectories import first_beginning
from kerasrl.learners.offline import OfflineCloning
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.saving import Saver
from kerasrl.training.scheduling.scheduler import Scheduler
from kerasrl.training.scoring.episode_queue import EpisodeQueue
from kerasrl.training.scoring.evaluations import Evaluations
from kerasrl.training.scoring.judge import Judge, Record
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)

# After training, a model plays for about this share of the steps that it has just trained,
PLAY_SHARE = 0.1
MOST_PLAYED_SAMPLES = 200  # but for no more episodes than this,
LARGEST_PLAY_SHARE = 0.5  # and not at all if FEWEST_SAMPLES would take more than this share.
PLAY_DECISIONS = 256  # in a round


class Scoreboard:
    """Joins the sources of scores to the judge: training, self-play, validation and evaluations.

    Args:
        evaluations: If the run has them, they alone decide the best and the target.
        is_deciding: Whether it is still open if a behavior's game has changed. Its scores wait.
    """

    def __init__(
        self,
        judge: Judge,
        registry: BehaviorRegistry,
        scheduler: Scheduler,
        saver: Saver,
        evaluations: Evaluations | None,
        *,
        is_deciding: Callable[[str], bool],
        should_stop: Callable[[], bool],
    ) -> None:
        self._judge, self._saver, self._evaluations = judge, saver, evaluations
        self._trainers, self._self_play = registry.trainers, registry.self_play
        self._scheduler, self._scorer = scheduler, scheduler.scorer
        self._is_deciding, self._should_stop = is_deciding, should_stop
        self._can_play = True

    def note_summary(self, trainer: Trainer) -> None:
        self._scorer.close_cohort(trainer.name)
        rating = self._rating(trainer)
        if rating and self._scorer.has_played_trained(trainer.name):
            self._consider(trainer, rating)

    def note_epoch(self, trainer: Trainer) -> None:
        """A clone goes by its validation loss, until a game has given it a score."""
        if not self._judge.histories[trainer.name].scores and (record := _validation(trainer)):
            self._consider(trainer, record)

    def take_scores(self, *, is_over: bool = False) -> None:
        """Judges the scores in training that have become known."""
        for name, trainer in self._trainers.items():
            if self._is_deciding(name) and trainer.is_training and not is_over:
                continue
            history, opening = self._judge.histories[name], self._scorer.results[name].opening
            if not (history.start or history.scores) and opening.samples >= FEWEST_SAMPLES:
                history.start = opening.score()
            if not (scored := self._scorer.take_score(trainer, is_over=is_over)):
                continue
            history.add(trainer.step, scored.score)
            if scored.is_trained and not self._rating(trainer):
                self._consider(trainer, Record("training", scored.score, trainer.step))
            if self._scheduler.curriculum.is_complete:
                if not self._evaluations:
                    self._judge.consider_target(trainer)
                self._judge.consider_plateau(trainer)

    def advance(self) -> None:
        """Call between rounds."""
        if self._evaluations and not self._should_stop():
            self._evaluations.advance()

    def start_anew(self, name: str, *, is_new_lesson: bool = False) -> None:
        """Starts the search for the best model anew, and keeps the old best for good."""
        # Evaluations play the last lessons all along, so there a lesson changes no record.
        keeps_record = is_new_lesson and self._evaluations is not None
        if not keeps_record:
            self._saver.keep_best(name)
        self._judge.start_anew(name, keeps_record=keeps_record)
        self._scorer.start_anew(name)
        self._scheduler.curriculum.forget_results()

    def note_editor(self, *, has_stopped: bool) -> None:
        """A run that ends just as the Editor leaves Play mode does not wait for it to play."""
        self._can_play = not has_stopped

    def finish(self, pool: Pool | None) -> None:
        """Takes the last scores, and picks each behavior's model to ship, for the final save."""
        self.take_scores(is_over=True)
        trainers = {name: x for name, x in self._trainers.items() if x.step > x.first_step}
        finals: dict[str, Record] = {}
        if self._evaluations:
            self._evaluations.finish(self._should_stop)
        elif pool and self._can_play and not self._should_stop():
            finals = self._play_off(pool, trainers)
        for name, trainer in trainers.items():
            self._judge.pick(name, trainer.step, finals.get(name) or self._latest(trainer))

    def _consider(self, trainer: Trainer, record: Record) -> None:
        if not self._evaluations and self._judge.is_new_best(trainer.name, record):
            policy = _as_shipped(trainer) if self._scorer.num_agents(trainer.name) else None
            self._judge.winners[trainer.name] = attrs.evolve(record, policy=policy)

    def _rating(self, trainer: Trainer) -> Record | None:
        if trainer.name not in self._self_play.opponents():
            return None
        return Record("rating", self._self_play.leagues[trainer.name].score(), trainer.step)

    def _latest(self, trainer: Trainer) -> Record | None:
        """What training says of the final policy, in the measure that chose the best."""
        best = self._judge.records.get(trainer.name)
        if best and best.source == "evaluation":
            return None
        if not self._judge.histories[trainer.name].scores and (record := _validation(trainer)):
            return record
        score = self._scorer.results[trainer.name].latest_score()
        return self._rating(trainer) or (score and Record("training", score, trainer.step))

    def _play_off(self, pool: Pool, trainers: Mapping[str, Trainer]) -> dict[str, Record]:
        """Plays the final policies, and then each best one that may be better.

        A score in training lags behind the policy, and the highest of many is partly luck.
        """
        judge = self._judge
        wanted = {name: n for name, x in trainers.items() if (n := self._samples_to_play(x))}
        if wanted:
            logger.info("Training is over. Playing the model for its score; Ctrl-C skips that.")
        finals = self._play(pool, {name: _as_shipped(trainers[name]) for name in wanted}, wanted)
        rivals = {
            name: best.policy
            for name, score in finals.items()
            if (best := judge.records.get(name)) and best.policy
            if best.step != trainers[name].step
            if best.score.mean > score.mean or not best.is_reward
        }
        for name, score in self._play(pool, rivals, wanted).items():
            judge.records[name] = Record("play", score, judge.records[name].step)
        records = {name: Record("play", x, trainers[name].step) for name, x in finals.items()}
        for name, record in records.items():
            judge.winners.pop(name, None)
            if (best := judge.records.get(name)) and best.step == record.step:
                del judge.records[name]  # The same weights, now with a better measurement.
            self._consider(trainers[name], record)
        return records

    def _samples_to_play(self, trainer: Trainer) -> int:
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
        samples = math.ceil(PLAY_SHARE * episodes / per_sample)
        return min(max(samples, FEWEST_SAMPLES), MOST_PLAYED_SAMPLES)

    def _play(
        self, pool: Pool, policies: Mapping[str, TeamOrders], wanted: Mapping[str, int]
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
            orders = self._scheduler.orders({}, PLAY_DECISIONS)
            first = first or first_beginning(orders.context)
            teams = {key: policies.get(key.behavior, x) for key, x in orders.teams.items()}
            try:
                deliveries = pool.collect(attrs.evolve(orders, teams=teams))
            except KerasRLError as error:
                logger.warning("The game has ended before the model had its score: %s", error)
                self._can_play = False
                break
            for delivery in deliveries:
                for name, queue in queues.items():
                    left[name] -= sum(
                        n for x, n in delivery.decisions.items() if x.behavior == name
                    )
                    if ended := queue.add(delivery):
                        tallies[name] += Tally.of(
                            ended[ended.beginnings >= first],
                            agents_per_game=self._scorer.agents_per_game(name),
                        )
                self._can_play &= not (delivery.editor_stopped or delivery.new_teams)
        return {name: x.score() for name, x in tallies.items() if x.samples >= FEWEST_SAMPLES}


def _as_shipped(trainer: Trainer) -> TeamOrders:
    latest = trainer.team_orders()
    return TeamOrders(weights=latest.weights, normalizer=latest.normalizer, record=False)


def _validation(trainer: Trainer) -> Record | None:
    loss = trainer.learner.validation_loss if isinstance(trainer.learner, OfflineCloning) else None
    return loss and Record("validation", loss, trainer.step)
