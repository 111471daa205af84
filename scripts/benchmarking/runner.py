"""Does one run, in a fresh folder, and returns its figures."""

import json
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tests.player.launch import player_executable

from . import progress
from .peers import python_of
from .plan import CEILING, OURS, TENSORFLOW, Job
from .processes import Usage, free_ports, measure
from .workloads import CENSUS, INTAKE, PLAYER, WORKLOADS, GymWorkload, PlayerWorkload

_PROGRAMS = "benchmarking.programs"
_TIMED_ENV = f"{_PROGRAMS}.timed_env:Timed-v0"
_TIMEOUT_SECONDS = 900
# It leaves at once, so that the time is that of the import and not of the interpreter's cleanup.
_IMPORT_TENSORFLOW = "import os, tensorflow; os._exit(0)"

Command = list[str | Path]


class Runner(NamedTuple):
    """`folder` keeps each run's log and models until that run is done again."""

    folder: Path
    peers: Path
    scale: float

    def run(self, job: Job) -> dict[str, Any]:
        place = self.folder / f"{job.workload}.{job.side}.{job.seed}"
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
        if job.side == TENSORFLOW:
            usage = _measure([sys.executable, "-c", _IMPORT_TENSORFLOW], place / "run.log")
            return {"seconds": usage.seconds}
        workload = WORKLOADS[job.workload]
        if isinstance(workload, GymWorkload):
            return _figures(job, self._gym_command(job, workload, place), place)
        return self._run_player(job, workload, place)

    def _run_player(self, job: Job, workload: PlayerWorkload, place: Path) -> dict[str, Any]:
        player = player_executable(place, f"scripts.{_PROGRAMS}.player")
        game = ["--game", workload.game]
        settings = workload.settings(self.scale)
        if "gail" in settings["behaviors"][workload.game].get("reward_signals", {}):
            record = ["--record", f"{workload.game}.demo", "--episodes", "20"]
            _measure([player, *game, *record], place / "record.log")

        command = self._trainer_command(job, settings, place)
        command += ["--env", player, "--num-envs", str(workload.workers)]
        command += ["--base-port", str(free_ports(workload.workers))]
        command += ["--env-args", *game, *workload.player_args]
        if job.workload not in INTAKE:  # There the trainer keeps the log.
            command += ["--score-folder", place]
        figures = _figures(job, command, place)

        if job.workload in PLAYER and job.side != CEILING:
            model = place / "results" / "ppo" / f"{workload.game}.onnx"
            play = ["--onnx", str(model), "--sample", "--episodes", str(workload.episodes)]
            _measure([player, *game, *play], log := place / "model.log")
            figures["model_score"] = float(log.read_text(encoding="utf-8").split()[-1])
        return figures

    def _gym_command(self, job: Job, workload: GymWorkload, place: Path) -> Command:
        if job.side in (OURS, CEILING):
            settings = workload.settings(self.scale)
            settings["env_settings"]["env_kwargs"] = {"env_id": workload.env_id}
            return [*self._trainer_command(job, settings, place), "--env", f"gym:{_TIMED_ENV}"]
        given = workload.peer_settings(self.scale) | {"library": job.side, "seed": job.seed}
        return [python_of(job.side, self.peers), "-m", f"{_PROGRAMS}.baselines", json.dumps(given)]

    def _trainer_command(self, job: Job, settings: Mapping[str, Any], place: Path) -> Command:
        """All of these take the arguments of `mlagents-learn`."""
        start = {
            OURS: ["-m", "kerasrl", "train"],
            "mlagents": ["-m", "mlagents.trainers.learn"],
            CEILING: ["-m", f"{_PROGRAMS}.ceiling"],
        }[job.side]
        if job.workload in INTAKE:
            start = ["-m", f"{_PROGRAMS}.intake"]
        config = place / "config.yaml"
        config.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
        return [python_of(job.side, self.peers), *start, config, "--seed", str(job.seed)]


def _figures(job: Job, command: Command, place: Path) -> dict[str, Any]:
    usage = _measure(command, place / "run.log")
    events = progress.merge(map(progress.read_events, place.glob("progress*.jsonl")))
    goal = None if job.side == CEILING else WORKLOADS[job.workload].goal
    figures = progress.describe(events, launched=usage.launched, goal=goal)
    if job.workload in CENSUS:
        figures["waiting"] = progress.waiting_share(events)
    return figures | {"seconds": usage.seconds, "megabytes": usage.megabytes}


def _measure(command: Command, log: Path) -> Usage:
    return measure(command, log, timeout=_TIMEOUT_SECONDS)
