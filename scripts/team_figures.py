"""Reproduces the figures in docs/teams.md. From the repository's root:

    python -m scripts.team_figures rescue duel --seeds 1 2 3

Each run prints one line of JSON, and its progress to standard error.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import yaml

import kerasrl
from kerasrl.experience import teams
from kerasrl.experience.trajectories import Trajectories
from kerasrl.reporting.summaries import Summary
from tests.player.launch import CONFIGS, ROOT, player_executable

EPISODES = 500
WINDOW = 300  # episodes in a running mean of the training score

Figures = dict[str, Any]


def train_on_player(
    config: str, folder: Path, seed: int, **changes: str
) -> tuple[Figures, list[Summary]]:
    """Scores are the player's own count, so they do not depend on the trainer's bookkeeping."""
    settings = yaml.safe_load((CONFIGS / f"{config}.yaml").read_text(encoding="utf-8"))
    (game,) = settings["behaviors"]
    settings["behaviors"][game] |= changes
    player, log = player_executable(folder), folder / "score.jsonl"
    settings["env_settings"] = {"env_args": ["--game", game, "--score", str(log)]}
    summaries: list[Summary] = []
    run = kerasrl.train(settings, player, seed=seed, results_dir=folder, callback=summaries.append)

    play = [str(player), "--game", game, "--onnx", str(run.behaviors[game].onnx), "--sample"]
    printed = subprocess.check_output([*play, "--episodes", str(EPISODES)], text=True)
    rows = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    scores = [row["score"] for row in rows if "score" in row]
    running = np.convolve(scores, np.ones(WINDOW) / WINDOW, "valid").round(2)
    peak, lowest = running.max(), running[running.argmax() :].min()
    return {"model": float(printed), "peak": peak, "lowest_after_peak": lowest}, summaries


def rescue(folder: Path, seed: int, *, trainer_type: str = "poca", **patches: Any) -> Figures:
    with mock.patch.multiple(teams, **patches) if patches else contextlib.nullcontext():
        return train_on_player("Rescue", folder, seed, trainer_type=trainer_type)[0]


def stay_with_the_dead(
    trajectories: Trajectories, teammates: np.ndarray, follow: Any = teams.follow_survivors
) -> tuple[np.ndarray, np.ndarray]:
    """Bootstraps an agent that died from its own last observation, as ML-Agents does."""
    _, goes_on = follow(trajectories, teammates)
    return trajectories.next_rows, goes_on


def rewards_as_reported(trajectories: Trajectories, teammates: np.ndarray) -> np.ndarray:
    """Leaves an agent that died with the group reward in its own record, as ML-Agents does."""
    rows = trajectories.rows
    of_teammates = np.where(teammates == teams.NOBODY, 0, rows.rewards[teammates])
    return rows.rewards + of_teammates.sum(axis=1) + rows.group_rewards


def duel(folder: Path, seed: int) -> Figures:
    figures, summaries = train_on_player("Duel", folder, seed)
    ratings = [round(summary.scalars["Self-play/ELO"]) for summary in summaries]
    return {"model": figures["model"], "elo": ratings}


def trek(folder: Path, seed: int) -> Figures:
    figures, summaries = train_on_player("Trek-curriculum", folder, seed)
    lessons = {each.step: each.scalars["Environment/Lesson Number/size"] for each in summaries}
    return {"model": figures["model"], "lessons": lessons}


def train_on_pettingzoo(config: str, folder: Path, seed: int) -> Any:
    path = ROOT / "config" / "pettingzoo" / f"{config}.yaml"
    return kerasrl.load_policy(kerasrl.train(path, seed=seed, results_dir=folder).path)


def simple_spread(folder: Path, seed: int) -> Figures:
    """One agent's mean return, and the standard error of that mean, from the same 200 starts."""
    from mpe2 import simple_spread_v4

    policy = train_on_pettingzoo("simple_spread", folder, seed)
    game, rng = simple_spread_v4.parallel_env(), np.random.default_rng(0)

    def play(act: Callable[[Any], Any]) -> list[float]:
        returns = np.zeros(200)
        for episode in range(len(returns)):
            observations, _ = game.reset(seed=episode)
            while game.agents:
                observations, rewards, *_ = game.step(act(observations))
                returns[episode] += np.mean(list(rewards.values()))
        return [returns.mean().round(1), (returns.std() / len(returns) ** 0.5).round(1)]

    return {
        "model": play(partial(policy.act_many, sample=True)),
        "random": play(lambda agents: {agent: rng.integers(5) for agent in agents}),
    }


def tictactoe(folder: Path, seed: int) -> Figures:
    """1,000 games from each seat against uniformly random legal moves."""
    from pettingzoo.classic import tictactoe_v3

    policy = train_on_pettingzoo("tictactoe", folder, seed)
    game, rng = tictactoe_v3.raw_env(), np.random.default_rng(0)

    def play(seat: str, sample: bool) -> str:
        game.reset()
        while not any(game.terminations.values()):
            observation = game.observe(game.agent_selection)
            if game.agent_selection == seat:
                game.step(policy.act(observation, sample=sample))
            else:
                game.step(rng.choice(np.flatnonzero(observation["action_mask"])))
        return {1: "won", 0: "drawn", -1: "lost"}[game.rewards[seat]]

    return {
        f"{seat}, {manner}": Counter(play(seat, manner == "sampled") for _ in range(1000))
        for manner in ("sampled", "likeliest")
        for seat in game.possible_agents
    }


MEASUREMENTS: dict[str, Callable[[Path, int], Figures]] = {
    "rescue": rescue,
    "rescue-ppo": partial(rescue, trainer_type="ppo"),
    "rescue-own-observation": partial(rescue, follow_survivors=stay_with_the_dead),
    "rescue-own-reward": partial(rescue, team_rewards=rewards_as_reported),
    "duel": duel,
    "trek": trek,
    "simple-spread": simple_spread,
    "tictactoe": tictactoe,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Reproduces the figures in docs/teams.md.")
    parser.add_argument("names", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
                figures = MEASUREMENTS[name](Path(folder), seed)
            print(json.dumps({"name": name, "seed": seed} | figures), flush=True)


if __name__ == "__main__":
    main()
