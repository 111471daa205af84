"""The loop of a run: send orders, take deliveries, learn, report and save."""

import contextlib
import logging
import traceback
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from kerasrl.acting.orders import Delivery, Orders, Pool
from kerasrl.checkpoints.checkpoint import BehaviorState
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.store import CheckpointStore, SavedRun
from kerasrl.diagnosis.findings import Findings
from kerasrl.diagnosis.watch import Diagnosis
from kerasrl.errors import EnvError, KerasRLError
from kerasrl.evaluation.evaluator import Evaluator
from kerasrl.out_of_memory import describe_lack_of_memory, explaining_lack_of_memory
from kerasrl.reporting.summaries import StatsWriter
from kerasrl.reporting.timers import Timers
from kerasrl.settings import RunSettings
from kerasrl.training.background import WAIT_SECONDS
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.reports import Reports
from kerasrl.training.saving import Saver
from kerasrl.training.scheduling.scheduler import Scheduler
from kerasrl.training.scoring.evaluations import Evaluations
from kerasrl.training.scoring.judge import Judge, Score
from kerasrl.training.scoring.task import (
    describe_task,
    has_other_rewards,
    task_changes,
    trains_on_other_task,
)
from kerasrl.training.stopping import StopRequest
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)

MAX_DECISIONS = 2048
"""A collect's length is counted, never timed, so that a seed fixes the run."""


class Run:
    """One process's share of a run.

    Args:
        unfinished: Saved behaviors with steps left to train, which may not appear at once.
    """

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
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
        self._settings = settings
        self._stop = stop
        self._timers = timers
        self._resumes = saved.resumes
        given = settings.checkpoint_settings
        self._began_from = given.initialize_from or saved.run_state.get("initialize_from")
        self._unfinished = set(unfinished)
        self._is_waiting = self._has_new_task = False
        self._learning_thread = ThreadPoolExecutor(1, "kerasrl-learning")
        self._saved = saved.behaviors
        self._judge = Judge(by_evaluation=evaluator is not None)
        self._reports = Reports(folder, settings, timers, writers)
        self.registry = BehaviorRegistry(
            settings,
            folder,
            saved.behaviors,
            should_stop=stop.is_set,
            on_new_trainer=self._welcome,
            began_from=self._began_from,
            handovers=saved.handovers,
        )
        self._scheduler = Scheduler(settings.environment_parameters, self.registry)
        self._diagnosis = Diagnosis(
            settings,
            findings,
            store,
            saved,
            unfinished=unfinished,
            is_opponent=self.registry.self_play.is_opponent,
        )
        if saved.run_state:
            self._scheduler.restore(saved.run_state)
            self._judge.restore(saved.run_state, folder, store)
            if changes := task_changes(saved.run_state, folder, self._task()):
                self._has_new_task = trains_on_other_task(saved.run_state, folder, self._task())
                self._start_anew()
                outcome = (
                    "" if given.inference else ", so the search for the best model starts anew"
                )
                logger.info("The task has changed%s:\n%s", outcome, "\n".join(changes))
        self._saver = Saver(
            folder,
            store,
            self._reports.status,
            self._judge,
            self.capture,
            autosave_seconds=given.autosave_seconds,
            on_saved=self._write_status,
        )
        self._evaluations = evaluator and Evaluations(
            evaluator, self.registry, self._judge, self._saver, self._reports
        )
        if given.initialize_from:
            # --resume drops that flag, so without a save it would start from random weights.
            self._saver.hasten_autosave()

    @explaining_lack_of_memory()
    def train(self, pool: Pool | None) -> None:
        """Runs until every behavior is done or a stop is requested. Saves however it ends."""
        self._scheduler.curriculum.announce_all()
        try:
            while not self._is_finished() and not self._stop.is_set():
                for delivery in self._collect(pool) if pool else ():
                    self._take(delivery)
                for trainer in self.registry.trainers.values():
                    is_offline = trainer.is_training and not trainer.wants_experience
                    if is_offline and not self._stop.is_set():
                        self._learn(trainer)
                        self._judge_and_save()
                if self._evaluations and not self._stop.is_set():
                    self._evaluations.advance()
                if self._has_advanced():
                    self._saver.save_if_due()
            for trainer in self.registry.trainers.values():
                with self._timers.timed("learning"):
                    trainer.catch_up()
                trainer.raise_if_diverged()
        except BaseException as error:  # The user's code may call sys.exit.
            if describe_lack_of_memory(error):
                self._make_room_to_save(error)
            is_second_ctrl_c = isinstance(error, KeyboardInterrupt) and self._stop.is_set()
            if self._has_advanced() and not is_second_ctrl_c:
                self._rescue(pool)
            raise
        else:
            self.registry.warn_of_misspelt_behaviors()
            self._take_scores(is_over=True)
            if self._evaluations:
                self._evaluations.finish(self._stop.is_set)
            self._finish(pool)
        finally:
            self._learning_thread.shutdown()
            self._reports.close()
            self._diagnosis.close()

    def capture(self) -> tuple[dict[str, BehaviorState], dict[str, Any]]:
        """Everything that a resume needs."""
        own = {
            "resumes": self._resumes,
            "initialize_from": self._began_from,
            "configured": list(self._settings.behaviors),
            "task": self._task(),
        }
        return self.registry.states(), self._scheduler.save() | self._diagnosis.save() | own

    def _task(self) -> dict[str, Any]:
        return describe_task(self._settings, self._scheduler.curriculum.lessons)

    def _welcome(self, trainer: Trainer) -> None:
        self._reports.add_behavior(trainer)
        if self._has_new_task:
            trainer.outdate_experience()
        saved = self._saved.get(trainer.name)
        if saved and trainer.learner and has_other_rewards(saved, trainer.settings):
            self._start_anew(trainer.name)
            logger.info("With other reward_signals, the search for the best model starts anew.")
        self._diagnosis.add_learner(trainer, trainer.policy.spec, trainer.demonstrations.loaded)

    def _start_anew(self, behavior: str | None = None) -> None:
        self._judge.start_anew(behavior)
        self._diagnosis.start_anew(behavior)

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
        trainers = [x for x in self.registry.trainers.values() if x.learns_during_play]
        jobs = [self._learning_thread.submit(trainer.learn) for trainer in trainers]
        try:
            yield
        finally:
            # For all of them: the save after one's error must not catch another in mid-update.
            while not all(job.done() for job in jobs):
                with self._timers.timed("learning"):
                    wait(jobs, WAIT_SECONDS)
            for job in jobs:
                job.result()

    def _orders(self) -> Orders:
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
        return Orders(
            plans=dict(self.registry.plans),
            teams=self.registry.team_orders(),
            parameters=self._scheduler.curriculum.values,
            step_budgets=budgets,
            max_decisions=self._scheduler.limit_collect(decisions),
            resets=self._scheduler.resets,
            context=self._scheduler.context(),
        )

    def _take(self, delivery: Delivery) -> None:
        for activity, seconds in delivery.seconds.items():
            self._timers.add(activity, seconds / self._settings.env_settings.num_envs)
        if delivery.new_teams:
            self._diagnosis.meet(delivery)
            with self._timers.timed("starting"):
                self.registry.add_teams(delivery.new_teams)
        delivery = self._scheduler.watch(delivery)
        self._judge_and_save()  # Before learning changes the policies that earned these results.
        self._diagnosis.look(delivery)
        for name, trainer in self.registry.trainers.items():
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
        self._judge_and_save()
        if self._scheduler.advance():
            self._judge.note_new_lesson()
            self._diagnosis.start_anew(None)
            for trainer in self.registry.trainers.values():
                trainer.outdate_experience()
        if delivery.editor_stopped:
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
            if is_summary:
                self._summarize(trainer, step)

    def _summarize(self, trainer: Trainer, step: int) -> None:
        self.registry.warn_of_misspelt_behaviors()
        self._scheduler.add_to_summary(trainer)
        if self._reports.summarize(trainer, step).is_training:
            self._scheduler.scorer.close_cohort(trainer.name)
            if self._scheduler.scorer.is_rated(trainer.name):
                self._consider(trainer, self._scheduler.scorer.rating(trainer.name))

    def _judge_and_save(self) -> None:
        """One save serves every behavior and every interval that a delivery has passed."""
        self._take_scores()
        if not self._is_finished():  # Or the final save comes next.
            with self._timers.timed("saving"):
                self._saver.save_if_asked()

    def _take_scores(self, *, is_over: bool = False) -> None:
        for trainer, score in self._scheduler.scorer.take_scores(is_over=is_over):
            self._consider(trainer, score)
            self._diagnosis.add_score(trainer.name, score.reward)

    def _consider(self, trainer: Trainer, score: Score) -> None:
        self._judge.consider(
            trainer,
            score,
            by_rating=self._scheduler.scorer.is_rated(trainer.name),
            is_last_lesson=self._scheduler.curriculum.is_complete,
        )

    def _learners(self) -> list[str]:
        return [name for name, trainer in self.registry.trainers.items() if trainer.learner]

    def _is_finished(self) -> bool:
        """Behaviors that have never appeared are not waited for, unless no other one learns."""
        trainers = self.registry.trainers
        if not self._learners() or any(trainer.is_training for trainer in trainers.values()):
            return False
        absent = sorted(self._unfinished - trainers.keys())
        if absent and not self._is_waiting:
            self._is_waiting = True
            logger.info(
                "Waiting for %s to appear and train on. If that will not happen, press Ctrl-C.",
                ", ".join(f"'{name}'" for name in absent),
            )
        return not absent

    def _has_advanced(self) -> bool:
        return any(trainer.step > trainer.first_step for trainer in self.registry.trainers.values())

    def _write_status(self) -> None:
        self._scheduler.add_to_status(self._reports.status)
        self._reports.write_files()

    def _finish(self, pool: Pool | None) -> None:
        with self._timers.timed("finishing"):
            self._saver.finish(self._learners(), meanwhile=pool.close if pool else lambda: None)

    def _make_room_to_save(self, error: BaseException) -> None:
        traceback.clear_frames(error.__traceback__)  # They hold the failed update's arrays.
        for trainer in self.registry.trainers.values():
            trainer.free_memory()

    def _rescue(self, pool: Pool | None) -> None:
        """Saves after a failure, which stays the error that the run ends with."""
        try:
            self._finish(pool)
        except KerasRLError as error:
            logger.error("%s", error)
        except Exception as error:
            if not describe_lack_of_memory(error):
                raise
            logger.error("Too little memory is left for a last save. Earlier ones are whole.")
        else:
            logger.info("The run cannot go on. It is saved, and --resume goes on from here.")
