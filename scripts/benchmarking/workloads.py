"""What `benchmark.py speed` trains. Every side takes its settings from here."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tests.player.launch import CONFIGS

from .census import PROJECTS
from .progress import Goal


def read_config(path: Path) -> dict[str, Any]:
    return dict(yaml.safe_load(path.read_text(encoding="utf-8")))


def only_behavior(config: Mapping[str, Any]) -> dict[str, Any]:
    (behavior,) = config["behaviors"].values()
    return behavior


class PlayerWorkload(NamedTuple):
    """A configuration of the stand-in player or a project of the census.

    Attributes:
        episodes: How many the exported model plays for its score.
    """

    config: str
    goal: Goal | None = None
    episodes: int = 500
    player_args: tuple[str, ...] = ()

    @property
    def game(self) -> str:
        return self.config.partition("-")[0]

    def settings(self, scale: float) -> dict[str, Any]:
        if project := PROJECTS.get(self.config):
            settings = {"behaviors": {self.game: copy.deepcopy(dict(project.behavior))}}
        else:
            settings = read_config(CONFIGS / f"{self.config}.yaml")
        behavior = settings["behaviors"][self.game]
        behavior["max_steps"] = round(behavior["max_steps"] * scale)
        return settings


class GymWorkload(NamedTuple):
    """A Gymnasium task. `options` has the names of Stable-Baselines3's arguments."""

    env_id: str
    algorithm: str
    steps: int
    copies: int
    hidden_units: int
    options: Mapping[str, float]
    goal: Goal
    normalize: bool = False
    linear_rate: bool = False

    def peer_settings(self, scale: float) -> dict[str, Any]:
        return self._asdict() | {"steps": round(self.steps * scale)}

    def settings(self, scale: float) -> dict[str, Any]:
        """The same, as a configuration of kerasrl."""
        is_ppo = self.algorithm == "ppo"
        behavior = {
            "trainer_type": self.algorithm,
            "hyperparameters": {
                "batch_size": self.options["batch_size"],
                "learning_rate": self.options["learning_rate"],
                "learning_rate_schedule": "linear" if self.linear_rate else "constant",
                **(self._ppo() if is_ppo else self._sac()),
            },
            "network_settings": {
                "normalize": self.normalize,
                "hidden_units": self.hidden_units,
                "num_layers": 2,
                "activation": "tanh" if is_ppo else "relu",
                "initialization": "orthogonal" if is_ppo else "default",
                "unscaled_actions": is_ppo,
            },
            "reward_signals": {"extrinsic": {"gamma": self.options["gamma"]}},
            "time_horizon": self.options["n_steps" if is_ppo else "train_freq"],
            "max_steps": round(self.steps * scale),
        }
        return {"behaviors": {self.env_id: behavior}, "env_settings": {"num_areas": self.copies}}

    def _ppo(self) -> dict[str, Any]:
        return {
            "buffer_size": self.options["n_steps"] * self.copies,
            "num_epoch": self.options["n_epochs"],
            "lambd": self.options["gae_lambda"],
            "beta": self.options["ent_coef"],
            "beta_schedule": "constant",
            "epsilon": self.options["clip_range"],
            "epsilon_schedule": "constant",
            "max_grad_norm": self.options["max_grad_norm"],
            "scale_rewards": self.normalize,
            "joint_ratio": True,
        }

    def _sac(self) -> dict[str, Any]:
        steps_per_block = self.options["train_freq"] * self.copies
        return {
            "buffer_size": self.options["buffer_size"],
            "buffer_init_steps": self.options["learning_starts"],
            "tau": self.options["tau"],
            "steps_per_update": steps_per_block / self.options["gradient_steps"],
            "uniform_warmup": True,
        }


Workload = PlayerWorkload | GymWorkload

CENSUS = {
    name: PlayerWorkload(name, player_args=("--tick-ms", str(project.tick_ms)))
    for name, project in PROJECTS.items()
}

_BALANCED, _SOLVED = Goal(90, 12), Goal(0.8, 100)
PLAYER = {
    "Balance": PlayerWorkload("Balance", _BALANCED, episodes=24),
    "Balance-sac": PlayerWorkload("Balance-sac", _BALANCED, episodes=24),
    "Recall": PlayerWorkload("Recall", _SOLVED),
    "Grid": PlayerWorkload("Grid", _SOLVED),
    "Pick": PlayerWorkload("Pick", _SOLVED),
    "Rescue": PlayerWorkload("Rescue", _SOLVED),
    "Duel": PlayerWorkload("Duel"),
    "Trek-gail": PlayerWorkload("Trek-gail", _SOLVED),
    "Wide": PlayerWorkload("Wide", episodes=20),
}

_PPO_DEFAULTS = {
    "n_steps": 2048,
    "batch_size": 64,
    "n_epochs": 10,
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "ent_coef": 0.0,
    "max_grad_norm": 0.5,
}
_PPO_CARTPOLE = _PPO_DEFAULTS | {
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "learning_rate": 1e-3,
    "gamma": 0.98,
    "gae_lambda": 0.8,
}
_SAC_PENDULUM = {
    "buffer_size": 1_000_000,
    "batch_size": 256,
    "learning_starts": 100,
    "learning_rate": 1e-3,
    "gamma": 0.99,
    "tau": 0.005,
    # kerasrl takes its gradient steps in blocks, which is faster, so the peers may do so too.
    "train_freq": 16,
    "gradient_steps": 16,
}
GYM = {
    "CartPole": GymWorkload(
        "CartPole-v1", "ppo", 61_440, 8, 64, _PPO_CARTPOLE, Goal(475, 8), linear_rate=True
    ),
    "HalfCheetah": GymWorkload(
        "HalfCheetah-v5", "ppo", 30_720, 1, 64, _PPO_DEFAULTS, Goal(-250, 3), normalize=True
    ),
    "Pendulum": GymWorkload("Pendulum-v1", "sac", 4_400, 1, 256, _SAC_PENDULUM, Goal(-400, 3)),
}

WORKLOADS: dict[str, Workload] = {**CENSUS, **PLAYER, **GYM}
