"""A task of the `learn` table, and one run of it, through kerasrl's commands alone."""

import json
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import yaml

from tests.player.launch import player_executable

from . import progress
from .processes import ROOT, RunError, Usage, free_ports, measure

TASKS = Path(__file__).with_name("tasks.yaml")
AS_CONFIGURED = "config"

_COPIES = 8
_SCORING_SEED = 1000
_SUMMARY_LOG = [{"import_path": "benchmarking.programs.summary_log:SummaryLog"}]


@attrs.frozen(kw_only=True)
class Task:
    """A row of `tasks.yaml`.

    Attributes:
        game: A game of the stand-in player, which acts as Unity's package 2.
        game_args: More flags for the player while it trains.
        env: A Python environment, of which eight copies train unless there is a `config`.
        config: A configuration, from the repository's root. It may name the environment.
        set: Settings, as `--set` takes them.
        trainer: What `--trainer` gets, or `config` for the configuration's own learner.
        demos: How many episodes of the game's expert are first recorded, into `<game>.demo`.
        target: The score that the exported model should reach.
        random: The score of random play.
        goal: The mean over `window` training episodes whose first step is reported. It is the
            target unless given, and null where the training score says nothing, as in self-play.
        last_lesson: Episodes count for the goal once the game's parameter has this value.
        episodes: How many the exported model plays for its score.
        sample: Whether the model draws its actions, as it does in Unity.
        scorer: A module that is run with the model and `episodes`, and prints the score.
    """

    name: str
    group: str
    steps: int
    game: str | None = None
    game_args: Sequence[str | float] = ()
    env: str | None = None
    config: str | None = None
    set: Mapping[str, Any] = attrs.Factory(dict)
    trainer: str = "auto"
    demos: int = 0
    target: float | None = None
    random: float | None = None
    goal: float | None = attrs.Factory(lambda self: self.target, takes_self=True)
    window: int = 16
    last_lesson: float | None = None
    episodes: int = 10
    sample: bool = True
    scorer: str | None = None

    @property
    def training_goal(self) -> progress.Goal | None:
        if self.goal is None:
            return None
        return progress.Goal(self.goal, self.window, self.last_lesson)


def load_tasks(path: Path = TASKS) -> dict[str, Task]:
    """Reads a file of groups, each of which maps names to rows."""
    tasks = {}
    for group, rows in yaml.safe_load(path.read_text(encoding="utf-8")).items():
        for name, row in rows.items():
            try:
                tasks[name] = Task(name=name, group=group, **row)
            except TypeError as error:
                raise RunError(f"{path}, {group}.{name}: {error}") from None
    return tasks


@attrs.frozen(kw_only=True)
class Run:
    """One seed of a task, in a folder of its own.

    Attributes:
        checkout: The folder that holds the package `kerasrl`.
        assignments: `KEY=VALUE`, which win over the task's settings.
        stop: Ends the run early, with a `RunError`.
    """

    task: Task
    seed: int
    folder: Path
    checkout: Path
    assignments: Sequence[str] = ()
    stop: threading.Event = attrs.Factory(threading.Event)

    def measure(self) -> dict[str, Any]:
        """Trains in an emptied folder, scores the final model, and returns the figures."""
        task = self.task
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        if task.demos:
            recording = ["--record", f"{task.game}.demo", "--episodes", task.demos]
            self._call("record", *self._player(), *recording)
        usage = self._call("train", *self._training_command())

        status = json.loads((self._results / "run_logs/training_status.json").read_bytes())
        (final,) = (x["final_checkpoint"] for x in status.values() if "final_checkpoint" in x)
        steps = final["steps"]
        events = self._read_progress()
        reached = task.training_goal and progress.reach(events, task.training_goal)
        return {
            "score": self._score(self.folder / final["file_path"]),
            "steps": steps,
            "goal_steps": reached and reached.decisions,
            "goal_seconds": reached and round(reached.time - usage.launched, 1),
            "cpu_ms": round(1000 * usage.cpu_seconds / steps, 3),
            "seconds": round(usage.seconds, 1),
            "megabytes": round(usage.megabytes),
            "rate": progress.steady_rate(events) if events else None,
            "curve": progress.learning_curve(events),
        }

    def drop_checkpoints(self) -> None:
        """Frees the disk, and leaves the models, logs and TensorBoard's files."""
        for checkpoint in list(self._results.glob("*/*/checkpoint.json")):
            shutil.rmtree(checkpoint.parent)

    @property
    def _results(self) -> Path:
        return self.folder / "results" / "run"

    def _player(self) -> list[object]:
        launcher = player_executable(self.folder, "scripts.benchmarking.programs.player")
        return [launcher, "--game", self.task.game, "--package-2"]

    def _training_command(self) -> list[object]:
        task = self.task
        command: list[object] = [sys.executable, "-m", "kerasrl", "train"]
        command += [ROOT / task.config] if task.config else []
        command += ["--run-id", "run", "--seed", self.seed, "--max-steps", task.steps]
        command += ["--trainer", task.trainer] if task.trainer != AS_CONFIGURED else []
        settings = {"stats_writers": _SUMMARY_LOG, **task.set}
        if task.env:
            command += ["--env", task.env]
            settings = settings if task.config else {"env_settings.num_areas": _COPIES} | settings
        own = (f"{key}={json.dumps(value)}" for key, value in settings.items())
        command += [f"--set={assignment}" for assignment in (*own, *self.assignments)]
        if task.game:
            launcher, *flags = self._player()
            command += ["--base-port", free_ports(1), "--env", launcher, "--env-args", *flags]
            command += [*task.game_args, "--score", self.folder / progress.LOG]
        return command

    def _read_progress(self) -> list[progress.Event]:
        """The player's own count if there is one, and otherwise the trainer's summaries."""
        if (log := self.folder / progress.LOG).exists():
            return progress.read_events(log)
        summaries = self.folder / "summaries.jsonl"
        return progress.read_summaries(summaries) if summaries.exists() else []

    def _score(self, model: Path) -> float:
        task, log = self.task, self.folder / "score.log"
        flags = ["--episodes", task.episodes, "--seed", _SCORING_SEED]
        flags += ["--sample"] if task.sample else []
        if task.scorer:
            self._call("score", sys.executable, "-m", task.scorer, model, task.episodes)
        elif task.game:
            # With several areas, the first episodes to end would be the short ones.
            self._call("score", *self._player(), "--onnx", model, "--areas", 1, *flags)
        else:
            flags += ["--config", self._results / "configuration.yaml", "--num-areas", 10, "--json"]
            self._call("score", sys.executable, "-m", "kerasrl", "evaluate", model, *flags)
            output = log.read_text(encoding="utf-8")
            start = ("\n" + output).index("\n{")  # Warnings may come before and after.
            return float(json.JSONDecoder().raw_decode(output, start)[0]["mean_reward"])
        return float(log.read_text(encoding="utf-8").split()[-1])

    def _call(self, name: str, *command: object) -> Usage:
        words, log = [str(word) for word in command], self.folder / f"{name}.log"
        usage = measure(words, log, checkout=self.checkout, until=self.stop.is_set)
        if self.stop.is_set():
            raise RunError("it was stopped")
        return usage
