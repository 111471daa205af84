"""Trains a shipped config with each of kerasrl's own options turned off, and prints the returns.

usage: python scripts/ablate.py CONFIG [--steps N] [--seeds 1 2 3] [--only OPTION ...]
"""

import argparse
import contextlib
import copy
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

import kerasrl

OPTIONS = {
    "hyperparameters": (
        "scale_rewards",
        "max_grad_norm",
        "joint_ratio",
        "target_kl",
        "uniform_warmup",
    ),
    "network_settings": ("unscaled_actions", "initial_log_std", "activation", "initialization"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="with one behavior")
    parser.add_argument("--steps", type=int, help="in place of its max_steps")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    known = [key for keys in OPTIONS.values() for key in keys]
    parser.add_argument("--only", nargs="+", choices=known, default=known, metavar="OPTION")
    args = parser.parse_args()

    config = yaml.safe_load(args.config.read_text(encoding="utf-8"))
    (behavior,) = config["behaviors"].values()
    steps = args.steps or behavior["max_steps"]
    behavior |= {"max_steps": steps, "summary_freq": steps // 10}
    used = [key for key in args.only if any(key in behavior.get(part, {}) for part in OPTIONS)]
    rows = {"nothing": [], **{key: [key] for key in used}}
    if len(used) > 1:
        rows["all of them"] = used
    for label, removed in rows.items():
        returns = [f"{last_return(config, removed, seed):,.0f}" for seed in args.seeds]
        print(f"without {label}: {' / '.join(returns)}", flush=True)


def last_return(config: dict[str, Any], removed: Sequence[str], seed: int) -> float | None:
    """The mean training return over the last tenth of a run."""
    config = copy.deepcopy(config)
    (behavior,) = config["behaviors"].values()
    for section in OPTIONS.keys() & behavior.keys():
        behavior[section] = {k: v for k, v in behavior[section].items() if k not in removed}
    # Stdout is for the returns alone.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        (result,) = kerasrl.train(config, results_dir=folder, seed=seed).behaviors.values()
    return result.mean_reward


if __name__ == "__main__":
    main()
