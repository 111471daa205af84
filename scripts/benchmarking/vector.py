"""Measures steps per second on vector environments: alone, under kerasrl and Stable-Baselines3.

    python scripts/benchmark.py vector --rounds 3

Both trainers take the network, buffer, minibatch and epochs from a file in config/gym/. Pong needs
ale-py, both in this Python and in the peer's.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tests.player.launch import ROOT

from . import flags, peers
from .processes import RunError, measure
from .programs.timed_vector import LOG
from .workloads import only_behavior, read_config

_PROGRAMS = "benchmarking.programs"
_TIMEOUT_SECONDS = 900
_SIDES = {
    "alone": ["-m", f"{_PROGRAMS}.timed_vector"],
    "kerasrl": ["-m", "kerasrl", "train"],
    "sb3": ["-m", f"{_PROGRAMS}.sb3_vector"],
}


class VectorWorkload(NamedTuple):
    """A shipped configuration. `widening` multiplies its copies, buffer and minibatch alike."""

    config: str
    steps: int
    widening: int = 1

    def settings(self, scale: float, seed: int) -> dict[str, Any]:
        config = read_config(ROOT / "config" / "gym" / f"{self.config}.yaml")
        env, behavior = config["env_settings"], only_behavior(config)
        env_id = env["env_path"].removeprefix("gym:")
        env |= {
            "env_path": f"gym:{_PROGRAMS}.timed_vector:TimedVector",
            "env_kwargs": {"env_id": env_id, **env.get("env_kwargs", {})},
            "vectorized": True,
            "num_areas": env["num_areas"] * self.widening,
            "seed": seed,
        }
        for size in ("batch_size", "buffer_size"):
            behavior["hyperparameters"][size] *= self.widening
        behavior["max_steps"] = behavior["summary_freq"] = round(self.steps * scale)
        behavior["checkpoint_interval"] = 2 * behavior["max_steps"]
        return config


WORKLOADS = {
    "CartPole": VectorWorkload("CartPole", 60_000),
    "CartPole-x16": VectorWorkload("CartPole", 400_000, widening=16),
    "Pong": VectorWorkload("Pong", 20_000),
}


def rate_of_whole_cycles(log: Sequence[Sequence[float]]) -> float:
    """Steps per second from the end of one update to the end of a later one.

    An update is the longest pause in any stretch that holds one. The first quarter of the run,
    in which things are compiled, is left out.
    """
    if len(log) < 8:
        raise RunError("it was too short to be timed. Raise --scale")
    times, steps = np.array(log).T
    pauses, quarter = np.diff(times, prepend=times[0]), len(times) // 4
    first, last = (at + pauses[at : at + quarter].argmax() for at in (quarter, len(log) - quarter))
    return float((steps[last] - steps[first]) / (times[last] - times[first]))


def run_side(side: str, config: dict[str, Any], place: Path, peer_folder: Path) -> float:
    place.mkdir()
    (place / "config.yaml").write_text(json.dumps(config), encoding="utf-8")  # JSON is YAML too.
    command = [str(peers.python_of(side, peer_folder)), *map(str, _SIDES[side]), "config.yaml"]
    measure(command, place / "run.log", timeout=_TIMEOUT_SECONDS)
    return rate_of_whole_cycles(json.loads((place / LOG).read_text(encoding="utf-8")))


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="(default: all)")
    add("--rounds", type=int, choices=range(1, 10), default=1, metavar="N", help="(default: 1)")
    flags.add_peers(parser)
    flags.add_scale(parser)
    args = parser.parse_args(argv)

    folder = Path(tempfile.mkdtemp(prefix="kerasrl-vector-"))
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    try:
        versions = peers.prepare("sb3", args.peers)
        print(peers.describe_hardware(), versions, f"Logs: {folder}", sep="\n")
        for seed in range(1, args.rounds + 1):
            for name in args.only:
                config = WORKLOADS[name].settings(args.scale, seed)
                for side in _SIDES:
                    rate = run_side(side, config, folder / f"{name}.{side}.{seed}", args.peers)
                    rates[name, side].append(rate)
                    print(f"{name}, {side}, round {seed}: {rate:,.0f} steps/s", flush=True)
    except RunError as error:
        print(f"A run failed: {error}", file=sys.stderr)
        return 1

    print("\n| Steps per second | Alone | kerasrl | Stable-Baselines3 | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name in args.only:
        alone, ours, theirs = (median(rates[name, side]) for side in _SIDES)
        print(f"| {name} | {alone:,.0f} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f}× |")
    return 0
