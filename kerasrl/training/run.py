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
from kerasrl.diagnosis.same_game.watch import GameWatch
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
        if saved.run_state:
            self._scheduler.restore(saved.run_state)
            self._judge.restore(saved.run_state, saved.behaviors, folder, store)
        self._diagnosis = Diagnosis(
            settings,
            findings,
            store,
            saved,
            unfinished=unfinished,
            is_opponent=self.registry.self_play.is_opponent,
            history=self._judge.histories.__getitem__,
        )
        self._games = GameWatch(settings, folder, saved, has_rivals=self._diagnosis.has_rivals)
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
            is_deciding=self._games.is_deciding,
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
            games=self._games,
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
        }
        games = self._games.save(self._scheduler.curriculum.lessons)
        return self._games.stamp(self.registry.states()), self._scheduler.save() | games | own

    def _welcome(self, trainer: Trainer) -> None:
        self._reports.add_behavior(trainer)
        lessons = self._scheduler.curriculum.lessons
        if trainer.learner and (change := self._games.add_behavior(trainer, lessons)):
            self._loop.adapt({trainer.name: change})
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
