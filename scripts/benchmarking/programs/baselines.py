"""Trains with Stable-Baselines3 or SBX. The one argument is a GymWorkload as JSON."""

import importlib
import json
import sys
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from .timed_env import Timed


def train(given: dict[str, Any]) -> None:
    library = importlib.import_module("sbx" if given["library"] == "sbx" else "stable_baselines3")
    options = dict(given["options"])
    env = DummyVecEnv([lambda: Timed(given["env_id"])] * given["copies"])
    if given["normalize"]:
        env = VecNormalize(env, gamma=options["gamma"])
    if given["linear_rate"]:
        first_rate = options["learning_rate"]
        options["learning_rate"] = lambda remaining: first_rate * remaining
    network: dict[str, Any] = {"net_arch": [given["hidden_units"]] * 2}
    if given["algorithm"] == "ppo":
        network["ortho_init"] = True
    algorithm = getattr(library, given["algorithm"].upper())
    model = algorithm("MlpPolicy", env, policy_kwargs=network, seed=given["seed"], **options)
    model.learn(given["steps"])
    model.save("model")


if __name__ == "__main__":
    train(json.loads(sys.argv[1]))
