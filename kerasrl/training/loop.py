"""The rounds of a run: send orders, take deliveries, learn, report and save."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from kerasrl.acting.orders import Delivery, Orders, Pool
from kerasrl.background import Executor
from kerasrl.diagnosis.same_game.watch import GameWatch
from kerasrl.diagnosis.watch import Diagnosis
from kerasrl.errors import EnvError
from kerasrl.experience.game_change import GameChange
from kerasrl.reporting.timers import Timers
from kerasrl.settings import RunSettings
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.reports import Reports
from kerasrl.training.saving import Saver
from kerasrl.training.scheduling.scheduler import Scheduler
from kerasrl.training.scoring.scoreboard import Scoreboard
from kerasrl.training.stopping import StopRequest
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)

MAX_DECISIONS = 2048
"""A collect's length is counted, never timed, so that a seed fixes the run."""

SHORTEST_SUMMARY = 0.1
"""Of `summary_freq`. A summary that is due sooner after a resume would hold only short episodes."""


@attrs.define(kw_only=True, slots=False)
class Loop:
    """Trains every behavior, one round after another.

    Args:
        unfinished: Saved behaviors with steps left to train, which may not appear at once.
    """

    _settings: RunSettings
    _registry: BehaviorRegistry
    _scheduler: Scheduler
    _scoreboard: Scoreboard
    _saver: Saver
    _reports: Reports
    _diagnosis: Diagnosis
    _games: GameWatch
    _timers: Timers
    _stop: StopRequest
    _unfinished: Collection[str]
    _is_waiting: bool = attrs.field(default=False, init=False)
    _learning: Executor = attrs.field(factory=lambda: Executor("learning"), init=False)

    @property
    def learners(self) -> list[str]:
        return [name for name, trainer in self._registry.trainers.items() if trainer.learner]

    @property
    def has_advanced(self) -> bool:
        return any(x.step > x.first_step for x in self._registry.trainers.values())

    def run(self, pool: Pool | None) -> None:
        """Returns once every behavior is done, or a stop is requested."""
        trainers = self._registry.trainers
        with contextlib.closing(self._learning):
            while not self._is_finished() and not self._stop.is_set():
                for delivery in self._collect(pool) if pool else ():
                    self._take(delivery)
                for trainer in trainers.values():
                    is_offline = trainer.is_training and not trainer.wants_experience
                    if is_offline and not self._stop.is_set():
                        self._learn(trainer)
                        self._scoreboard.note_epoch(trainer)
                        self._judge_and_save()
                self._scoreboard.advance()
                if self.has_advanced:
                    self._saver.save_if_due()
        for trainer in trainers.values():
            with self._timers.timed("learning"):
                trainer.catch_up()
            trainer.raise_if_diverged()

    def adapt(self, changes: Mapping[str, GameChange]) -> None:
        """Tells each part of the run that these behaviors' games have changed."""
        for name, change in changes.items():
            self._scoreboard.start_anew(name, is_new_lesson=change.cause == "lesson")
            self._registry.trainers[name].adapt(change)
            self._diagnosis.adapt(name)

    def _collect(self, pool: Pool) -> Sequence[Delivery]:
        orders = self._orders()
        try:
            with self._learning_meanwhile():
                return pool.collect(orders)
        except EnvError:
            # A scheduler or a shutdown signals the games too, and their end is then no failure.
            if self._stop.is_set():
                return ()
            raise

    @contextlib.contextmanager
    def _learning_meanwhile(self) -> Iterator[None]:
        """Nothing else touches a trainer during a collect, so a seed still fixes the run."""
        trainers = [x for x in self._registry.trainers.values() if x.learns_during_play]
        jobs = [self._learning.submit(trainer.learn) for trainer in trainers]
        try:
            yield
        finally:
            # For all of them: the save after one's error must not catch another in mid-update.
            if jobs:
                with self._timers.timed("learning"):
                    self._learning.wait()
            for job in jobs:
                job.result()

    def _orders(self) -> Orders:
        threaded, workers = self._settings.is_threaded, self._settings.env_settings.num_envs
        budgets = {
            name: trainer.step_budget(workers, threaded=threaded)
            for name, trainer in self._registry.trainers.items()
            if trainer.wants_experience
        }
        decisions = max([MAX_DECISIONS, *budgets.values()]) if threaded else MAX_DECISIONS
        for trainer in self._registry.trainers.values():
            if self._settings.checkpoint_settings.inference:
                decisions = min(decisions, trainer.play_budget(workers))
            elif not trainer.is_training:  # Of two summaries in a round, one would be empty.
                decisions = min(decisions, trainer.settings.summary_freq)
        return self._scheduler.orders(budgets, self._scheduler.limit_collect(decisions))

    def _take(self, delivery: Delivery) -> None:
        for activity, seconds in delivery.seconds.items():
            self._timers.add(activity, seconds / self._settings.env_settings.num_envs)
        if delivery.new_teams:
            self._diagnosis.meet(delivery)
            with self._timers.timed("starting"):
                self._registry.add_teams(delivery.new_teams)
        delivery = self._scheduler.watch(self._registry.screen(delivery))
        self._judge_and_save()  # Before learning changes the policies that earned these results.
        self._diagnosis.look(delivery)
        for name, trainer in self._registry.trainers.items():
            if not trainer.is_training:
                played = (n for key, n in delivery.decisions.items() if key.behavior == name)
                trainer.count_play(sum(played))
                self._pass_milestones(trainer)
            elif name in delivery.trajectories:
                with self._timers.timed("learning"):
                    trainer.take_experience(
                        delivery.trajectories[name], delivery.policy_versions[name]
                    )
                self.adapt(self._games.look(name, delivery))
                self._learn(trainer)
        self._judge_and_save()
        if lessons := self._scheduler.advance():
            self._pass_lessons(lessons)
        self._scoreboard.note_editor(has_stopped=delivery.editor_stopped)
        if delivery.editor_stopped:
            self._registry.expect_another_game()
            if self.has_advanced:
                self._saver.save_numbered(self.learners)

    def _pass_lessons(self, lessons: Sequence[str]) -> None:
        self.adapt(self._games.pass_lesson())
        if self.learners:
            with self._timers.timed("saving"):
                self._saver.keep_present(self.learners, lessons[0])

    def _learn(self, trainer: Trainer) -> None:
        if not trainer.settings.algorithm.learns_during_play:
            with self._timers.timed("learning"):
                trainer.learn()
        self._pass_milestones(trainer)
        self._reports.show_progress(trainer)
        trainer.raise_if_diverged()

    def _pass_milestones(self, trainer: Trainer) -> None:
        trainer.report_late_steps()
        for step, is_summary, is_checkpoint in trainer.milestones():
            if is_checkpoint:
                self._saver.ask_for_checkpoint(trainer.name, step)
            least = SHORTEST_SUMMARY * trainer.settings.summary_freq
            if is_summary and step - trainer.first_step >= least:
                self._summarize(trainer, step)

    def _summarize(self, trainer: Trainer, step: int) -> None:
        self._registry.warn_of_misspelt_behaviors()
        self._scheduler.add_to_summary(trainer)
        if self._reports.summarize(trainer, step).is_training:
            self._scoreboard.note_summary(trainer)

    def _judge_and_save(self) -> None:
        """One save serves every behavior and every interval that a delivery has passed."""
        self._scoreboard.take_scores()
        if not self._is_finished():  # Or the final save comes next.
            with self._timers.timed("saving"):
                self._saver.save_if_asked()

    def _is_finished(self) -> bool:
        """Behaviors that have never appeared are not waited for, unless no other one learns."""
        trainers = self._registry.trainers
        if not self.learners or any(trainer.is_training for trainer in trainers.values()):
            return False
        absent = sorted({*self._unfinished} - trainers.keys())
        if absent and not self._is_waiting:
            self._is_waiting = True
            logger.info(
                "Waiting for %s to appear and train on. If that will not happen, press Ctrl-C.",
                ", ".join(f"'{name}'" for name in absent),
            )
        return not absent
