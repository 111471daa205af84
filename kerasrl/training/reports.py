"""Everyone who is told how a run is going."""

import logging
import time
from collections.abc import Mapping, Sequence

import attrs
import yaml

from kerasrl.checkpoints.folder import RunFolder
from kerasrl.envs.kinds import find_kind
from kerasrl.files import write_atomically
from kerasrl.reporting.console import ProgressBar
from kerasrl.reporting.status import TrainingStatus
from kerasrl.reporting.summaries import StatsWriter, Summary
from kerasrl.reporting.tensorboard import TensorBoardWriter
from kerasrl.reporting.timers import Timers
from kerasrl.settings import EnvSettings, RunSettings, dump_settings, settings_to_dict
from kerasrl.training.callback import CallbackWriter
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Reports:
    """The console, TensorBoard, users' writers and the status files.

    No file is written before there is something to report. So a start that fails leaves a new
    run's folder free, and a resumed run's files as they were. With --inference only curves are
    written, and only into a folder that holds no run.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        timers: Timers,
        writers: Sequence[StatsWriter],
    ) -> None:
        self.status = TrainingStatus(folder.logs)
        self._folder = folder
        self._settings = settings
        self._timers = timers
        timers.advice["game"] = (
            _advice_on_a_slow_game(settings.env_settings) or timers.advice["game"]
        )
        self._writers = [timers, *writers]
        self._boards: dict[str, TensorBoardWriter] = {}
        self._without_board: list[Trainer] = []
        self._evaluated: dict[str, Mapping[str, float]] = {}
        self._writes_curves = not folder.is_read_only or _is_free(folder)
        self._bar = ProgressBar()
        self._started = time.monotonic()

    def add_behavior(self, trainer: Trainer) -> None:
        algorithm = trainer.settings.algorithm
        if algorithm.learns_during_play or algorithm.is_offline:  # Threads would gain it nothing.
            self._timers.advice["learning"] = "Try a smaller network, or smaller observations."
        if self._writes_curves:
            self._without_board.append(trainer)

    def summarize(self, trainer: Trainer, step: int) -> Summary:
        self._begin_files()
        evaluated = self._evaluated.pop(trainer.name, {})
        for writer in self._writers:
            if isinstance(writer, CallbackWriter):
                trainer.catch_up()  # It may stop the run, at a step that the clock must not choose.
                writer.expect_summary(trainer)

        def write(summary: Summary) -> None:
            if board := self._boards.get(trainer.name):
                board.write(summary)
            for writer in self._writers:
                writer.write(attrs.evolve(summary, scalars={**summary.scalars, **evaluated}))

        return trainer.summarize(step, time.monotonic() - self._started, write)

    def add_evaluation(self, behavior: str, step: int, scalars: Mapping[str, float]) -> None:
        """TensorBoard has it at its own step.

        Other writers, whose steps only rise, get it with the next summary.
        """
        self._begin_files()
        self._evaluated[behavior] = scalars
        seconds = time.monotonic() - self._started
        self._boards[behavior].write(Summary(behavior, step, seconds, True, scalars))

    def show_progress(self, trainer: Trainer) -> None:
        self._begin_files()
        if trainer.learner:
            max_steps = trainer.settings.max_steps
            self._bar.update(trainer.name, min(trainer.step, max_steps), max_steps)

    def write_files(self) -> None:
        """All but the status file, whose length grows with the run. The publisher writes that."""
        self._begin_files()
        if self._boards and not self._folder.is_read_only:
            self._timers.save(self._folder.logs)

    def close(self) -> None:
        self._bar.close()
        for board in self._boards.values():
            board.close()
        if self._boards and not self._folder.is_read_only:
            self.write_files()
            self.status.write()

    def _begin_files(self) -> None:
        if self._without_board and not self._boards and not self._folder.is_read_only:
            self._write_configuration()
        while self._without_board:
            trainer = self._without_board.pop(0)
            self._boards[trainer.name] = TensorBoardWriter(
                self._folder.behavior(trainer.name),
                hyperparameters=yaml.safe_dump(settings_to_dict(trainer.settings), sort_keys=False),
                resumed_step=trainer.first_step if self._folder.is_resumed else None,
            )

    def _write_configuration(self) -> None:
        path = self._folder.configuration
        try:
            write_atomically(path, dump_settings(self._settings))
        except OSError as error:
            logger.warning("Could not write %s: %s.", path, error.strerror or error)


def _is_free(folder: RunFolder) -> bool:
    is_writable = folder.output == folder.path
    return is_writable and not folder.is_resumed and not folder.holds_a_run()


def _advice_on_a_slow_game(game: EnvSettings) -> str | None:
    """For Unity, which ignores --num-areas in a scene that has no TrainingAreaReplicator."""
    if game.uses_editor:
        return "Copy the training area in the scene, raise --time-scale, or train in a build."
    if find_kind(game.env_path).exports_for_unity:
        return "Try more --num-envs or training areas, --no-graphics or a higher --time-scale."
    return None
