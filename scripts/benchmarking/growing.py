"""Measures what a grown scene keeps of a run on Balance, and the steps that this saves.

    python scripts/benchmark.py grow results/ours results/mlagents

Give runs of tests/player/configs/Balance.yaml, by either trainer. A score is the player's own
count for an exported model, with sampled actions: the run's, and then one made in the grown scene
before any update. In the scene Target a new reading is of use. There each run trains on, and so
does an untrained network, until the goal. Prints a line of JSON for each figure.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from tests.player.launch import CONFIGS, player_executable

from . import flags
from .driving import Game, only_behavior, read_config
from .goals import LONG, Goal, reaching, tenths
from .trials import Figures, Trial, open_trial

SCENES = ("MoreReadings", "MoreSensors", "MoreActions")
GOAL = Goal(75, LONG, 20)
ENOUGH = 77  # A run ends here, by when the player's own count has met the goal.


def open_game(scene: str, trial: Trial) -> Game:
    game = Game(scene, trial.folder)
    player_executable(trial.folder, "tests.player.grown")  # In place of the usual launcher.
    return game


def train(scene: str, run: Path | None, steps: int, trial: Trial, *game_flags: str) -> Path:
    config = read_config(CONFIGS / "Balance.yaml")
    only_behavior(config).update(max_steps=steps, init_path=run and str(run), target_reward=ENOUGH)
    game = open_game(scene, trial)
    config["env_settings"] = game.env_settings("--behavior", "Balance", *game_flags)
    return trial.train(config, run_id=scene).model


def kept(run: Path, trial: Trial) -> Figures:
    models = {"Balance": run / "Balance.onnx"} | {x: train(x, run, 1, trial) for x in SCENES}
    # With several areas, the first episodes to end would be the short ones.
    return {
        scene: open_game(scene, trial).score(model, GOAL.model_episodes, "--areas", "1")
        for scene, model in models.items()
    }


def learned(run: Path | None, steps: int, trial: Trial) -> Figures:
    log = trial.folder / "score.jsonl"
    train("Target", run, steps, trial, "--score", str(log))
    rows = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    reached = reaching(rows, GOAL)
    return {
        "goal_steps": reached and reached["decisions"],
        "steps": rows[-1]["decisions"],
        "tenths": tenths(rows),
    }


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--max-steps", type=int, default=300_000, help="in Target; 0 skips it")
    flags.add_seeds(parser)
    args = parser.parse_args(argv)
    runs = [run.resolve() for run in args.runs]
    for run in runs:
        with open_trial(args.seeds[0]) as trial:
            figures = kept(run, trial)
        print(json.dumps({"from": run.name} | figures), flush=True)
    for seed in args.seeds if args.max_steps else ():
        for run in [*runs, None]:
            with open_trial(seed) as trial:
                figures = learned(run, args.max_steps, trial)
            print(json.dumps({"from": run and run.name, "seed": seed} | figures), flush=True)
    return 0
