"""The loop of a run: send orders, take deliveries, learn, report and save."""

import logging
from collections.abc import Sequence
from typing import Any

from kerasrl.acting.orders import Delivery, Orders, Pool
from kerasrl.checkpoints.checkpoint import BehaviorState
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.store import CheckpointStore, SavedRun
from kerasrl.errors import KerasRLError
from kerasrl.reporting.summaries import StatsWriter
from kerasrl.reporting.timers import Timers
from kerasrl.settings import RunSettings
from kerasrl.training.coach import Coach
from kerasrl.training.reports import Reports
from kerasrl.training.roster import Roster
from kerasrl.training.saving import Saver
from kerasrl.training.stopping import StopRequest
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)

MAX_DECISIONS = 2048
"""A collect's length is counted, never timed, so that a seed fixes the run."""


class Run:
    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        store: CheckpointStore,
        saved: SavedRun,
        *,
        stop: StopRequest,
        timers: Timers,
        writers: Sequence[StatsWriter],
    ) -> None:
        self._settings = settings
        self._stop = stop
        self._timers = timers
        self._resumes = saved.run_state.get("resumes", -1) + 1
        self._reports = Reports(folder, settings, timers, writers)
        self.roster = Roster(
            settings,
            folder,
            saved.behaviors,
            should_stop=stop.is_set,
            on_new_trainer=self._reports.add_behavior,
        )
        self._coach = Coach(settings.environment_parameters, self.roster)
        if saved.run_state:
            self._coach.restore(saved.run_state)
        self._saver = Saver(
            folder,
            store,
            self._reports.status,
            self.capture,
            best_rewards=saved.run_state.get("best_rewards", {}),
            autosave_seconds=settings.checkpoint_settings.autosave_seconds,
            on_saved=self._write_status,
        )

    def train(self, pool: Pool | None) -> None:
        """Runs until every behavior is done or a stop is requested. Saves however it ends."""
        self._coach.curriculum.announce_all()
        try:
            while not self._is_finished() and not self._stop.is_set():
                for delivery in pool.collect(self._orders()) if pool else ():
                    self._take(delivery)
                for trainer in self.roster.trainers.values():
                    if trainer.is_training and not trainer.wants_experience:
                        self._learn(trainer)
                self._saver.save_if_due()
        except Exception:
            try:
                self._finish(pool)
            except KerasRLError as error:
                logger.error("%s", error)
            raise
        self._finish(pool)

    def capture(self) -> tuple[dict[str, BehaviorState], dict[str, Any]]:
        """Everything that a resume needs."""
        return self.roster.states(), self._coach.save() | {"resumes": self._resumes}

    def _orders(self) -> Orders:
        threaded, workers = self._settings.is_threaded, self._settings.env_settings.num_envs
        budgets = {
            name: trainer.step_budget(workers, threaded=threaded)
            for name, trainer in self.roster.trainers.items()
            if trainer.wants_experience
        }
        decisions = max([MAX_DECISIONS, *budgets.values()]) if threaded else MAX_DECISIONS
        return Orders(
            plans=dict(self.roster.plans),
            teams=self.roster.team_orders(),
            parameters=self._coach.curriculum.values,
            step_budgets=budgets,
            max_decisions=self._coach.limit_collect(decisions),
            resets=self._coach.resets,
            context=self._coach.context(),
        )

    def _take(self, delivery: Delivery) -> None:
        for activity, seconds in delivery.seconds.items():
            self._timers.add(activity, seconds / self._settings.env_settings.num_envs)
        if delivery.new_teams:
            with self._timers.timed("starting"):
                self.roster.add_teams(delivery.new_teams)
        self._coach.watch(delivery)
        for name, trainer in self.roster.trainers.items():
            if not trainer.is_training:
                played = (n for key, n in delivery.decisions.items() if key.behavior == name)
                trainer.count_play(sum(played))
                self._pass_milestones(trainer)
            elif name in delivery.trajectories:
                with self._timers.timed("learning"):
                    trainer.take_experience(
                        delivery.trajectories[name], delivery.policy_versions[name]
                    )
                self._learn(trainer)
        if self._coach.advance():
            self._saver.forget_best()
        if delivery.editor_stopped and (learners := self._learners()):
            self._saver.save_numbered(learners)

    def _learn(self, trainer: Trainer) -> None:
        with self._timers.timed("learning"):
            trainer.learn()
        self._pass_milestones(trainer)
        self._reports.show_progress(trainer)

    def _pass_milestones(self, trainer: Trainer) -> None:
        for step, is_summary, is_checkpoint in trainer.milestones():
            reward = None
            if is_summary:
                self._coach.add_to_summary(trainer)
                reward = self._reports.summarize(trainer, step)
            if reward is not None and self._coach.curriculum.is_complete:
                trainer.stop_at_target()
            with self._timers.timed("saving"):
                self._saver.save_milestone(
                    trainer.name, step, numbered=is_checkpoint, reward=reward
                )

    def _learners(self) -> list[str]:
        return [name for name, trainer in self.roster.trainers.items() if trainer.learner]

    def _is_finished(self) -> bool:
        """Behaviors that have not appeared are not waited for, unless no other one learns."""
        learners = self._learners()
        return bool(learners) and not any(self.roster.trainers[x].is_training for x in learners)

    def _write_status(self) -> None:
        self._coach.add_to_status(self._reports.status)
        self._reports.write_files()

    def _finish(self, pool: Pool | None) -> None:
        try:
            with self._timers.timed("saving"):
                self._saver.finish(self._learners(), meanwhile=pool.close if pool else lambda: None)
        finally:
            self._reports.close()
