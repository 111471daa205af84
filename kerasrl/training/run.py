"""One process's share of a run: puts its parts together, and saves however training ends."""

import logging
import traceback
from collections.abc import Collection, Sequence
from typing import Any

from kerasrl.acting.orders import Pool
from kerasrl.checkpoints.checkpoint import BehaviorState
from kerasrl.checkpoints.open_run import OpenRun
from kerasrl.checkpoints.store import CheckpointStore, SavedRun
from kerasrl.diagnosis.findings import Findings
from kerasrl.diagnosis.watch import Diagnosis
from kerasrl.envs.kinds import find_kind
from kerasrl.errors import KerasRLError
from kerasrl.evaluation.evaluator import Evaluator
from kerasrl.out_of_memory import describe_lack_of_memory, explaining_lack_of_memory
from kerasrl.reporting.summaries import StatsWriter
from kerasrl.reporting.timers import Timers
from kerasrl.settings import RunSettings
from kerasrl.training.loop import Loop
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.reports import Reports
from kerasrl.training.saving import Saver
from kerasrl.training.scheduling.scheduler import Scheduler
from kerasrl.training.scoring.evaluations import Evaluations
from kerasrl.training.scoring.judge import Judge
from kerasrl.training.scoring.scoreboard import Scoreboard
from kerasrl.training.scoring.task import (
    describe_task,
    has_other_rewards,
    task_changes,
    trains_on_other_task,
)
from kerasrl.training.stopping import StopRequest
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Run:
    """Call `train` once.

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
        given, game = settings.checkpoint_settings, settings.env_settings
        self._reports = Reports(folder, settings, timers, writers)
        self.registry = BehaviorRegistry(
            settings,
            folder,
            saved.behaviors,
            should_stop=stop.is_set,
            on_new_trainer=self._welcome,
        )
        is_one_game = find_kind(game.env_path).has_named_agents
        games = game.num_envs * game.num_areas if is_one_game else None
        self._scheduler = Scheduler(settings.environment_parameters, self.registry, games)
        self._judge = Judge()
        self._has_new_task, self._task_changes = False, []
        if saved.run_state:
            self._scheduler.restore(saved.run_state)
            self._judge.restore(saved.run_state, saved.behaviors, folder, store)
            self._task_changes = task_changes(saved.run_state, folder, self._task())
            self._has_new_task = trains_on_other_task(saved.run_state, folder, self._task())
            if self._task_changes:
                logger.info("The task has changed:\n%s", "\n".join(self._task_changes))
        self._diagnosis = Diagnosis(
            settings,
            findings,
            store,
            saved,
            unfinished=unfinished,
            is_opponent=self.registry.self_play.is_opponent,
        )
        self._saver = Saver(
            folder,
            store,
            self._reports.status,
            self._judge,
            self.capture,
            autosave_seconds=given.autosave_seconds,
            on_saved=self._write_status,
        )
        self._scoreboard = Scoreboard(
            self._judge,
            self.registry,
            self._scheduler,
            self._saver,
            evaluator
            and Evaluations(evaluator, self.registry, self._judge, self._saver, self._reports),
            is_deciding=lambda name: False,
            should_stop=stop.is_set,
        )
        self._loop = Loop(
            settings=settings,
            registry=self.registry,
            scheduler=self._scheduler,
            scoreboard=self._scoreboard,
            saver=self._saver,
            reports=self._reports,
            diagnosis=self._diagnosis,
            timers=timers,
            stop=stop,
            unfinished=unfinished,
        )

    @explaining_lack_of_memory()
    def train(self, pool: Pool | None) -> None:
        """Runs until every behavior is done or a stop is requested. Saves however it ends."""
        self._scheduler.curriculum.announce_all()
        try:
            self._loop.run(pool)
            self.registry.warn_of_misspelt_behaviors()
            self._scoreboard.finish(pool)
        except BaseException as error:  # The user's code may call sys.exit.
            if describe_lack_of_memory(error):
                self._make_room_to_save(error)
            is_second_ctrl_c = isinstance(error, KeyboardInterrupt) and self._stop.is_set()
            if self._loop.has_advanced and not is_second_ctrl_c:
                self._rescue(pool)
            raise
        else:
            self._finish(pool)
        finally:
            self._reports.close()
            self._diagnosis.close()

    def capture(self) -> tuple[dict[str, BehaviorState], dict[str, Any]]:
        """Everything that a resume needs."""
        own = {
            "resumes": self._saved.resumes,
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
        saved = self._saved.behaviors.get(trainer.name) if trainer.learner else None
        if saved and (self._task_changes or has_other_rewards(saved, trainer.settings)):
            logger.info("The search for the best model starts anew.")
            self._scoreboard.start_anew(trainer.name)
            self._diagnosis.start_anew(trainer.name)
        self._diagnosis.add_learner(trainer, trainer.policy.spec, trainer.demonstrations.loaded)

    def _write_status(self) -> None:
        self._scheduler.add_to_status(self._reports.status)
        self._reports.write_files()

    def _finish(self, pool: Pool | None) -> None:
        with self._timers.timed("finishing"):
            self._saver.finish(self._loop.learners, meanwhile=pool.close if pool else lambda: None)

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
