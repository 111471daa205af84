"""The training loop: builds a run's parts, then collects, learns, scores and saves in rounds."""

import contextlib
import logging
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from kerasrl.data.game_change import GameChange
from kerasrl.envs.kinds import find_kind
from kerasrl.errors import EnvError, KerasRLError
from kerasrl.evaluation.evaluator import Evaluator
from kerasrl.rollout.requests import Pool, Rollout, RolloutRequest
from kerasrl.run.behaviors import BehaviorRegistry
from kerasrl.run.diagnosis.findings import Findings
from kerasrl.run.diagnosis.watch import Diagnosis
from kerasrl.run.reports import Reports, Timers
from kerasrl.run.same_game.watch import GameWatch
from kerasrl.run.saving import Saver
from kerasrl.run.scheduler import Scheduler
from kerasrl.run.scores.best import BestTracker
from kerasrl.run.scores.scoreboard import Evaluations, Scoreboard
from kerasrl.run.trainer import Trainer
from kerasrl.settings import RunSettings
from kerasrl.store.checkpoint import BehaviorState
from kerasrl.store.open_run import OpenRun
from kerasrl.store.saves import CheckpointStore, SavedRun
from kerasrl.system.background import Executor
from kerasrl.system.machine import describe_lack_of_memory, explaining_lack_of_memory
from kerasrl.system.statistics import StatsWriter
from kerasrl.system.stopping import StopRequest

logger = logging.getLogger(__name__)

MAX_DECISIONS = 2048
"""The longest round. It is counted, never timed, so that a seed fixes the run."""

SHORTEST_SUMMARY = 0.1
"""A share of `summary_freq`. A summary sooner after a resume would hold only short episodes."""


class Run:
    """Trains every behavior, one round after another. Call `train` once.

    Args:
        unfinished: Saved behaviors with steps left to train, which may not appear at once.
    """

    def __init__(
        self,
        settings: RunSettings,
        folder: OpenRun,
        store: CheckpointStore,
        saved: SavedRun,
        *,
        unfinished: Collection[str] = (),
        stop: StopRequest,
        findings: Findings,
        timers: Timers,
        writers: Sequence[StatsWriter],
        evaluator: Evaluator | None = None,
    ) -> None:
        self._settings, self._stop, self._timers, self._saved = settings, stop, timers, saved
        self._unfinished, self._is_waiting = unfinished, False
        self._learning = Executor("learning")
        game = settings.env_settings
        self._reports = Reports(folder, settings, timers, writers)
        self.registry = BehaviorRegistry(
            settings,
            folder,
            saved.behaviors,
            should_stop=stop.is_set,
            on_new_trainer=self._add_trainer,
        )
        self._stated_changes: dict[str, GameChange] = {}
        is_one_game = find_kind(game.env_path).has_named_agents
        games = game.num_envs * game.num_areas if is_one_game else None
        self._scheduler = Scheduler(settings.environment_parameters, self.registry, games)
        self._tracker = BestTracker()
        if saved.run_state:
            self._scheduler.restore(saved.run_state)
            self._tracker.restore(saved.run_state, saved.behaviors, folder, store)
        self._diagnosis = Diagnosis(
            settings,
            findings,
            store,
            saved,
            unfinished=unfinished,
            is_opponent=self.registry.self_play.is_opponent,
            history=self._tracker.histories.__getitem__,
        )
        self._games = GameWatch(settings, folder, saved, has_rivals=self._diagnosis.has_rivals)
        self._saver = Saver(
            folder,
            store,
            self._reports.status,
            self._tracker,
            self.capture,
            autosave_seconds=settings.checkpoint_settings.autosave_seconds,
            on_saved=self._write_status,
        )
        evaluations = None
        if evaluator:
            evaluations = Evaluations(
                evaluator, self.registry, self._tracker, self._saver, self._reports
            )
        self._scoreboard = Scoreboard(
            self._tracker,
            self.registry,
            self._scheduler,
            self._saver,
            evaluations,
            is_deciding=self._games.is_deciding,
            should_stop=stop.is_set,
        )

    @explaining_lack_of_memory()
    def train(self, pool: Pool | None) -> None:
        """Runs until every behavior is done or a stop is requested. Saves however it ends."""
        self._scheduler.curriculum.announce_all()
        try:
            self._play_rounds(pool)
            self.registry.warn_of_misspelt_behaviors()
            self._scoreboard.finish(pool)
        except BaseException as error:  # The user's code may call sys.exit.
            if describe_lack_of_memory(error):
                traceback.clear_frames(error.__traceback__)  # They hold the failed update's arrays.
                for trainer in self.registry.trainers.values():
                    trainer.free_memory()
            is_second_ctrl_c = isinstance(error, KeyboardInterrupt) and self._stop.is_set()
            if self._has_advanced() and not is_second_ctrl_c:
                self._rescue(pool)
            raise
        else:
            self._finish(pool)
        finally:
            self._reports.close()
            self._diagnosis.close()

    def capture(self) -> tuple[dict[str, BehaviorState], dict[str, Any]]:
        """Returns all that a resume needs: each behavior's state, and the run's own."""
        own = {
            "resumes": self._saved.resumes,
            "configured": list(self._settings.behaviors),
        }
        games = self._games.save(self._scheduler.curriculum.lessons)
        return self._games.stamp(self.registry.states()), self._scheduler.save() | games | own

    def _play_rounds(self, pool: Pool | None) -> None:
        """Returns once every behavior is done, or a stop is requested."""
        trainers = self.registry.trainers
        with contextlib.closing(self._learning):
            while not self._is_finished() and not self._stop.is_set():
                for rollout in self._collect(pool) if pool else ():
                    self._take(rollout)
                for trainer in trainers.values():
                    is_offline = trainer.is_training and not trainer.wants_experience
                    if is_offline and not self._stop.is_set():
                        self._learn(trainer)
                        self._scoreboard.note_epoch(trainer)
                        self._score_and_save()
                self._scoreboard.advance()
                if self._has_advanced():
                    self._saver.save_if_due()
        for trainer in trainers.values():
            with self._timers.timed("learning"):
                trainer.catch_up()
            trainer.raise_if_diverged()

    def _adapt(self, changes: Mapping[str, GameChange]) -> None:
        """Tells each part of the run that these behaviors' games have changed."""
        for name, change in changes.items():
            self._scoreboard.start_anew(name, is_new_lesson=change.cause == "lesson")
            self.registry.trainers[name].adapt(change)
            self._diagnosis.adapt(name)

    def _collect(self, pool: Pool) -> Sequence[Rollout]:
        request = self._request()
        try:
            with self._learning_meanwhile():
                return pool.collect(request)
        except EnvError:
            # A scheduler or a shutdown signals the games too, and their end is then no failure.
            if self._stop.is_set():
                return ()
            raise

    @contextlib.contextmanager
    def _learning_meanwhile(self) -> Iterator[None]:
        """Runs updates during a collect. Nothing else touches a trainer, so a seed fixes them."""
        trainers = [x for x in self.registry.trainers.values() if x.learns_during_play]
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

    def _request(self) -> RolloutRequest:
        threaded, workers = self._settings.is_threaded, self._settings.env_settings.num_envs
        budgets = {
            name: trainer.step_budget(workers, threaded=threaded)
            for name, trainer in self.registry.trainers.items()
            if trainer.wants_experience
        }
        decisions = max([MAX_DECISIONS, *budgets.values()]) if threaded else MAX_DECISIONS
        for trainer in self.registry.trainers.values():
            if self._settings.checkpoint_settings.inference:
                decisions = min(decisions, trainer.play_budget(workers))
            elif not trainer.is_training:  # Of two summaries in a round, one would be empty.
                decisions = min(decisions, trainer.settings.summary_freq)
        return self._scheduler.request(budgets, self._scheduler.limit_collect(decisions))

    def _take(self, rollout: Rollout) -> None:
        for activity, seconds in rollout.seconds.items():
            self._timers.add(activity, seconds / self._settings.env_settings.num_envs)
        if rollout.new_teams:
            self._diagnosis.meet(rollout)
            with self._timers.timed("starting"):
                self.registry.add_teams(rollout.new_teams)
            # Only here, so that a resume which is refused, or is finished, changes nothing.
            self._adapt(self._stated_changes)
            self._stated_changes.clear()
        rollout = self._scheduler.watch(self.registry.screen(rollout))
        self._score_and_save()  # Before learning changes the policies that earned these results.
        self._diagnosis.look(rollout)
        for name, trainer in self.registry.trainers.items():
            if not trainer.is_training:
                played = (n for key, n in rollout.decisions.items() if key.behavior == name)
                trainer.count_play(sum(played))
                self._pass_milestones(trainer)
            elif name in rollout.trajectories:
                with self._timers.timed("learning"):
                    trainer.take_experience(
                        rollout.trajectories[name], rollout.policy_versions[name]
                    )
                self._adapt(self._games.look(name, rollout))
                self._learn(trainer)
        self._score_and_save()
        if lessons := self._scheduler.advance():
            self._adapt(self._games.pass_lesson())
            with self._timers.timed("saving"):
                self._saver.keep_passed(self._learners(), lessons[0])
        self._scoreboard.note_editor(has_stopped=rollout.editor_stopped)
        if rollout.editor_stopped:
            self.registry.expect_another_game()
            if self._has_advanced():
                self._saver.save_numbered(self._learners())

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
                self.registry.warn_of_misspelt_behaviors()
                self._scheduler.add_to_summary(trainer)
                if self._reports.summarize(trainer, step).is_training:
                    self._scoreboard.note_summary(trainer)

    def _score_and_save(self) -> None:
        """Takes new scores, and saves once for all the bests and checkpoints that are due."""
        self._scoreboard.take_scores()
        if not self._is_finished():  # Or the final save comes next.
            with self._timers.timed("saving"):
                self._saver.save_if_asked()

    def _is_finished(self) -> bool:
        """Whether all training is done. Of absent behaviors, only saved ones are waited for."""
        trainers = self.registry.trainers
        if not self._learners() or any(trainer.is_training for trainer in trainers.values()):
            return False
        absent = sorted({*self._unfinished} - trainers.keys())
        if absent and not self._is_waiting:
            self._is_waiting = True
            logger.info(
                "Waiting for %s to appear and train on. If that will not happen, press Ctrl-C.",
                ", ".join(f"'{name}'" for name in absent),
            )
        return not absent

    def _learners(self) -> list[str]:
        return [name for name, trainer in self.registry.trainers.items() if trainer.learner]

    def _has_advanced(self) -> bool:
        return any(x.step > x.first_step for x in self.registry.trainers.values())

    def _add_trainer(self, trainer: Trainer) -> None:
        self._reports.add_behavior(trainer)
        lessons = self._scheduler.curriculum.lessons
        if trainer.learner and (change := self._games.add_behavior(trainer, lessons)):
            self._stated_changes[trainer.name] = change
        self._diagnosis.add_learner(trainer, trainer.policy.spec, trainer.demonstrations.loaded)

    def _write_status(self) -> None:
        self._scheduler.add_to_status(self._reports.status)
        self._reports.write_files()

    def _finish(self, pool: Pool | None) -> None:
        with self._timers.timed("finishing"):
            self._saver.finish(self._learners(), meanwhile=pool.close if pool else lambda: None)

    def _rescue(self, pool: Pool | None) -> None:
        """Saves after a failure, which stays the error that the run ends with."""
        try:
            self._finish(pool)
        except KerasRLError as error:
            logger.error("%s", error)
        except Exception as error:
            if not describe_lack_of_memory(error):
                raise
            logger.error("Too little RAM is left for a last save. Earlier ones are whole.")
        else:
            logger.info("The run cannot go on. It is saved, and --resume goes on from here.")
