"""Counts the steps that `auto` needs after an edit of its game, and the false alarms without one.

    python scripts/benchmark.py edits
    python scripts/benchmark.py edits --games Kart --edits flipped physics --seed 2

A base run learns the unedited game, with Stop and Play five times, and so does a run on a noisy
game. Each edit of tests/player/edited.py is then learned by a fresh run, by a resume of the base
run, and by the base run after Stop and Play. The goal lies nine tenths of the way from random play
to the game's best script. Every 1,000 steps the policy plays the same episodes for its score, up to
150 decisions each. A run's figure is the step from which it stays at the goal, and it goes on for
2,000 steps at least.
Finished runs are kept, so after a change to kerasrl, use another --folder.
"""

import argparse
import json
import logging
import random
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import kerasrl
from tests.player.edited import EDITS, GAMES

from . import flags
from .processes import ROOT, free_ports
from .results import format_markdown

EPISODES = {"Seek": 48, "Kart": 8}
SCORED_DECISIONS = 150
INTERVAL, SHORTEST, LONGEST, BASE_STEPS = 1000, 2000, 15_000, 16_000
RECONNECTIONS = (2000, 4000, 7000, 10_000, 13_000)
WAYS = ("fresh", "resume", "play")

Act = Callable[[list[Any]], Any]  # from agents to each one's continuous and discrete actions


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--games", nargs="+", choices=EPISODES, default=list(EPISODES))
    add("--edits", nargs="*", choices=EDITS, default=EDITS)
    add("--ways", nargs="+", choices=WAYS, default=WAYS)
    add("--seed", type=int, default=1)
    add("--folder", type=flags.absolute, default=ROOT / "build" / "edits")
    args = parser.parse_args(argv)
    folder, rows, alarms = args.folder / str(args.seed), [], []
    for game in args.games:
        for kind in "same", "noisy":
            alarms += _run(folder, game, kind, "base", args.seed)["changes"]
        for edit in args.edits:
            runs = [_run(folder, game, edit, way, args.seed) for way in args.ways]
            rows.append([game, edit, *map(_format_run, runs)])
    print(format_markdown(["Game", "Edit", *args.ways], rows))
    print(f"\nFalse alarms in {2 * len(args.games) * len(RECONNECTIONS)} reconnections: {alarms}")
    return 0


def _format_run(run: Mapping[str, Any]) -> str:
    steps = f"over {LONGEST:,}" if run["steps"] is None else f"{run['steps']:,}"
    return steps + "".join(f" (noticed after {x:,})" for x in run["changes"])


def _run(folder: Path, game: str, edit: str, way: str, seed: int) -> dict[str, Any]:
    """Returns a run's scores, and its steps from the edit to the goal and to each notice."""
    name, run_id = f"{game}-{edit}", f"{game}-{edit}-{way}"
    if (result := folder / f"{run_id}.json").exists():
        return dict(json.loads(result.read_bytes()))
    shutil.rmtree(folder / run_id, ignore_errors=True)
    edited_at = {"resume": BASE_STEPS, "play": BASE_STEPS + INTERVAL}.get(way, 0)
    if edited_at:
        shutil.copytree(folder / f"{game}-same-base", folder / run_id)
    goal, scores = _goal(name), dict[int, float]()

    def at_summary(summary: Any, policy: Any) -> bool:
        steps = summary.step - edited_at
        if steps == 0 or (way == "base" and steps in RECONNECTIONS):
            editor.stop_and_play(name)
        if way == "base" or steps <= 0:
            return bool(steps >= BASE_STEPS)
        scores[steps] = _score(name, lambda agents: _sample(policy, agents))
        return bool(steps >= LONGEST or (steps >= SHORTEST and scores[steps] >= goal))

    behavior = {"trainer_type": "auto", "summary_freq": INTERVAL, "checkpoint_interval": 10**6}
    with _Editor(f"{game}-same" if way == "play" else name) as editor:
        kerasrl.train(
            {"behaviors": {game: behavior}, "env_settings": {"base_port": editor.port}},
            callback=at_summary,
            run_id=run_id,
            results_dir=folder,
            resume=bool(edited_at),
            seed=seed,
        )
    reached = max((x for x, score in scores.items() if score < goal), default=0) + INTERVAL
    steps = reached if reached in scores else None
    figures = {"steps": steps, "changes": editor.changes, "goal": goal, "scores": scores}
    result.write_text(json.dumps(figures), encoding="utf-8")
    return figures


class _Editor(logging.Handler):
    """Keeps a game in Play mode, and notes the steps after which kerasrl notices a change."""

    def __init__(self, game: str) -> None:
        super().__init__()
        self.port, self.changes = free_ports(1), list[int]()
        self._game, self._closed = game, threading.Event()
        self._player = self._play()

    def __enter__(self) -> "_Editor":
        logging.getLogger("kerasrl.run.same_game").addHandler(self)
        self._thread = threading.Thread(target=self._keep_playing)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("kerasrl.run.same_game").removeHandler(self)
        self._closed.set()
        self._thread.join()
        self._player.kill()
        self._player.wait()

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"changed, as ([\d,]+) steps", record.getMessage()):
            self.changes.append(int(found[1].replace(",", "")))

    def stop_and_play(self, game: str) -> None:
        self._game = game
        self._player.kill()

    def _keep_playing(self) -> None:
        """Presses Play again after a Stop, or if the trainer was not listening yet."""
        while not self._closed.wait(0.1):
            if self._player.poll() is not None:
                self._player = self._play()

    def _play(self) -> subprocess.Popen[bytes]:
        words = ["--game", self._game, "--behavior", GAMES[self._game].__name__, "--package-2"]
        command = [sys.executable, "-m", "tests.player.edited", "--mlagents-port", str(self.port)]
        return subprocess.Popen([*command, *words], cwd=ROOT)


def _goal(name: str) -> float:
    game: Any = GAMES[name]
    rng = np.random.default_rng(0)

    def at_random(agents: list[Any]) -> Any:
        return [
            (rng.uniform(-1, 1, game.continuous), [*map(rng.integers, game.branches)])
            for _ in agents
        ]

    best = _score(name, lambda agents: [x.area.best(x) for x in agents])
    return 0.9 * best + 0.1 * _score(name, at_random)


def _sample(policy: Any, agents: list[Any]) -> Any:
    sensors = zip(*(x.area.observe(x) for x in agents), strict=True)
    actions = policy.act([np.array(x, np.float32) for x in sensors], sample=True, batched=True)
    return zip(actions.continuous, actions.discrete, strict=True)


def _score(name: str, act: Act) -> float:
    """Returns the mean reward of each area's first episode."""
    ended: set[Any] = set()
    engine = SimpleNamespace(finish=lambda agent, truncated: ended.add(agent))
    game, total = GAMES[name], 0.0
    areas = [game(engine, random.Random(seed)) for seed in range(EPISODES[game.__name__])]
    for area in areas:
        area.reset()
    for _ in range(SCORED_DECISIONS):
        if not (agents := [x.agents[0] for x in areas if x.agents[0] not in ended]):
            break
        for agent, action in zip(agents, act(agents), strict=True):
            agent.reward, (agent.continuous, agent.discrete) = 0.0, action
            agent.area.tick()
            total += agent.reward
    return float(total / len(areas))
