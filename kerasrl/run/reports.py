"""Tells the console, TensorBoard and the user's writers how a run goes, and where its time went."""

import contextlib
import inspect
import logging
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np
import yaml

from kerasrl.envs.kinds import find_kind
from kerasrl.errors import ConfigError
from kerasrl.settings import EnvSettings, RunSettings, dump_settings, settings_to_dict
from kerasrl.store.events import TensorBoardWriter
from kerasrl.store.folder import RunFolder
from kerasrl.store.status import TrainingStatus, write_report
from kerasrl.system.console import ProgressBar
from kerasrl.system.files import write_atomically
from kerasrl.system.plugins import user_code
from kerasrl.system.statistics import StatsWriter, Summary
from kerasrl.system.stopping import StopRequest
from kerasrl.version import __version__

if TYPE_CHECKING:  # The game starts before TensorFlow is imported.
    from kerasrl.export.trained_policy import TrainedPolicy
    from kerasrl.models.networks import KerasNetworks
    from kerasrl.run.trainer import Trainer

logger = logging.getLogger(__name__)

_MAX_GAUGES = 50_000
_ADVICE = {
    "game": "Try more --num-envs or --num-areas.",
    "acting": "Try smaller observations or a smaller network.",
    "learning": "Try a smaller network, fewer passes over the data, or threaded: true.",
    "saving": "Try a larger checkpoint_interval or a faster disk.",
}

Callback = Callable[[Summary], object] | Callable[[Summary, "TrainedPolicy"], object]


class Reports:
    """Writes summaries to the console, TensorBoard and users' writers, and keeps the status files.

    No file is written before there is something to report. So a start that fails leaves a new
    run's folder free, and a resumed run's files as they were. With --inference only curves are
    written, and only into a folder that holds no run.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        timers: "Timers",
        writers: Sequence[StatsWriter],
    ) -> None:
        self.status = TrainingStatus(folder.logs)
        self._folder = folder
        self._settings = settings
        self._timers = timers
        timers.advice["game"] = _advice_on_a_slow_game(settings.env_settings)
        self._writers = [timers, *writers]
        self._boards: dict[str, TensorBoardWriter] = {}
        self._without_board: list[Trainer] = []
        self._evaluated: dict[str, Mapping[str, float]] = {}
        self._writes_curves = not folder.is_read_only or _is_free(folder)
        self._bar = ProgressBar()
        self._started = time.monotonic()

    def add_behavior(self, trainer: "Trainer") -> None:
        algorithm = trainer.settings.algorithm
        if algorithm.learns_during_play or algorithm.is_offline:  # Threads would gain it nothing.
            remedy = "a smaller network" if algorithm.is_offline else "a larger steps_per_update"
            self._timers.advice["learning"] = f"Try smaller observations, or {remedy}."
        if self._writes_curves:
            self._without_board.append(trainer)

    def summarize(self, trainer: "Trainer", step: int) -> Summary:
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
        """Reports an evaluation to TensorBoard, at the policy's own step.

        Other writers, whose steps only rise, get it with the next summary.
        """
        self._begin_files()
        self._evaluated[behavior] = scalars
        seconds = time.monotonic() - self._started
        self._boards[behavior].write(Summary(behavior, step, seconds, True, scalars))

    def show_progress(self, trainer: "Trainer") -> None:
        self._begin_files()
        if trainer.learner:
            max_steps = trainer.settings.max_steps
            self._bar.update(trainer.name, min(trainer.step, max_steps), max_steps)

    def write_files(self) -> None:
        """Writes the configuration and timers. The long status file is left to the publisher."""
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


class Timers:
    """Records seconds by activity and, as a StatsWriter, the range of every statistic.

    Attributes:
        advice: What to try, by the activity that takes longest.
    """

    def __init__(self) -> None:
        self.advice = dict(_ADVICE)
        self._start_time = time.time()
        self._started = time.perf_counter()
        self._seconds = defaultdict[str, float](float)
        self._counts = Counter[str]()
        self._gauges: dict[str, dict[str, float]] = {}

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.add(name, time.perf_counter() - started)

    def add(self, name: str, seconds: float) -> None:
        self._seconds[name] += float(seconds)
        self._counts[name] += 1

    def write(self, summary: Summary) -> None:
        values = {**summary.scalars, "Step": summary.step, "Is Training": int(summary.is_training)}
        for tag, value in values.items():
            name = f"{summary.behavior}.{tag.replace('/', '.').replace(' ', '')}"
            self._set_gauge(f"{name}.mean", value)
            self._set_gauge(f"{name}.sum", summary.sums.get(tag, value))

    def close(self) -> None:
        """Does nothing: `save` writes the file."""

    def save(self, logs: Path) -> None:
        """Writes `timers.json`, in ML-Agents' format. A failure is only a warning."""
        elapsed = time.perf_counter() - self._started
        report = {
            "name": "root",
            "gauges": self._gauges,
            "metadata": {
                "timer_format_version": "0.1.0",
                "start_time_seconds": str(int(self._start_time)),
                "end_time_seconds": str(int(time.time())),
                "python_version": sys.version,
                "command_line_arguments": " ".join(sys.argv),
                "kerasrl_version": __version__,
                "numpy_version": np.__version__,
            },
            "total": elapsed,
            "count": 1,
            "self": max(0.0, elapsed - sum(self._seconds.values())),
            "children": {
                name: {"total": total, "count": self._counts[name], "self": total}
                for name, total in self._seconds.items()
            },
        }
        write_report(logs / "timers.json", report)

    def table(self) -> str:
        """Returns each activity's share of the run, and what to try about the largest."""
        timed = sum(self._seconds.values())
        # Activities that ran side by side can add up to more than the clock shows.
        whole = max(time.perf_counter() - self._started, timed, 1e-9)
        rows = sorted((row for row in self._seconds.items() if row[1] > 0), key=lambda x: -x[1])
        if whole - timed >= 0.005 * whole:
            rows.append(("other", whole - timed))
        lines = ["Where the time went:"]
        lines += [f"  {name:<10}{total:>10.1f} s{total / whole:>6.0%}" for name, total in rows]
        if bottleneck := next((name for name, _ in rows if name in _ADVICE), None):
            subject = "the game" if bottleneck == "game" else bottleneck
            lines.append(f"The bottleneck is {subject}. {self.advice[bottleneck]}")
        return "\n".join(lines)

    def _set_gauge(self, name: str, value: float) -> None:
        if name in self._gauges or len(self._gauges) < _MAX_GAUGES:
            old = self._gauges.get(name, {"min": value, "max": value, "count": 0})
            self._gauges[name] = {
                "value": value,
                "min": min(old["min"], value),
                "max": max(old["max"], value),
                "count": old["count"] + 1,
            }


class CallbackWriter:
    """Gives a callback each summary, and the behavior's policy if it needs a second argument.

    Nothing learns while a summary is written, so the policy is the trainer's own, not a copy.
    """

    def __init__(self, callback: Callback, stop: StopRequest) -> None:
        self._callback: Callable[..., object] = callback
        self._stop = stop
        # A second argument with a default, as in `lambda summary, run=run: …`, is not ours to give.
        self._wants_policy = not _takes(callback, 1)
        if self._wants_policy and not _takes(callback, 2):
            raise ConfigError(
                f"callback is {callback!r}. Give one function that takes (summary) or "
                "(summary, policy)."
            )
        self._networks: dict[str, KerasNetworks] = {}

    def expect_summary(self, trainer: "Trainer") -> None:
        if not self._wants_policy:
            return
        from kerasrl.models.networks import KerasNetworks

        if trainer.name not in self._networks:
            networks = KerasNetworks(trainer.policy, trainer.settings, trainer.variables)
            self._networks[trainer.name] = networks

    def write(self, summary: Summary) -> None:
        more = [self._policy(summary.behavior)] if self._wants_policy else []
        with user_code("The callback", may_exit=True):
            answer = self._callback(summary, *more)
        # A lambda returns whatever its one call does, such as the count of characters written.
        if answer is True or answer is np.True_:
            self._stop.set()

    def close(self) -> None:
        """Does nothing: a function has nothing to close."""

    def _policy(self, behavior: str) -> "TrainedPolicy":
        from kerasrl.export.trained_policy import TrainedPolicy

        networks = self._networks[behavior]
        return TrainedPolicy(networks, lambda: networks)


def _takes(function: Callback, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions tell no signature.
        pass
    return True


def _is_free(folder: RunFolder) -> bool:
    is_writable = folder.output == folder.path
    return is_writable and not folder.is_resumed and not folder.holds_a_run()


def _advice_on_a_slow_game(game: EnvSettings) -> str:
    """Returns what to try. Unity ignores --num-areas without a TrainingAreaReplicator."""
    if game.uses_editor:
        return "Copy the training area in the scene, raise --time-scale, or train in a build."
    if find_kind(game.env_path).exports_for_unity:
        return "Try more --num-envs or training areas, --no-graphics or a higher --time-scale."
    return _ADVICE["game"]
