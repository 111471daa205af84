"""Trains a shipped config with each of kerasrl's own options turned off, and prints the returns.

usage: python scripts/ablate.py CONFIG --steps N [--seeds 1 2 3]
"""

import argparse
import copy
import logging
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
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    logging.getLogger("kerasrl").addHandler(logging.StreamHandler())

    config = yaml.safe_load(args.config.read_text(encoding="utf-8"))
    (behavior,) = config["behaviors"].values()
    behavior |= {"max_steps": args.steps, "summary_freq": args.steps // 10}
    used = [key for section, keys in OPTIONS.items() for key in keys if key in behavior[section]]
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
    for section in OPTIONS:
        behavior[section] = {k: v for k, v in behavior[section].items() if k not in removed}
    with tempfile.TemporaryDirectory() as folder:
        (result,) = kerasrl.train(config, results_dir=folder, seed=seed).behaviors.values()
    return result.mean_reward


if __name__ == "__main__":
    main()
