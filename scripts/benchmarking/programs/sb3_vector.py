"""Trains Stable-Baselines3's PPO on a vector environment, with one of our configurations."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

from .sb3_sac import ACTIVATIONS
from .timed_vector import TimedVector


class Adapter(VecEnv):
    """The least that Stable-Baselines3 needs, which cannot take a Gymnasium vector environment.

    It has no way to skip the step that resets a copy, so that step counts toward its rate.
    """

    def __init__(self, environment: TimedVector) -> None:
        self._environment = environment
        spaces = environment.single_observation_space, environment.single_action_space
        super().__init__(environment.num_envs, *spaces)
        self._infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]

    def reset(self) -> Any:
        return self._environment.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self._environment.step(self._actions)
        infos = self._infos.copy()
        for row in np.flatnonzero(truncated & ~terminated):
            infos[row] = {"terminal_observation": observations[row], "TimeLimit.truncated": True}
        return observations, rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self._environment.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._environment, attr_name)] * self.num_envs

    def set_attr(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    env_method = env_is_wrapped = set_attr


class SimpleEncoder(BaseFeaturesExtractor):
    """`vis_encode_type: simple`."""

    def __init__(self, space: Any, features_dim: int) -> None:
        super().__init__(space, features_dim)
        self.layers = nn.Sequential(
            nn.Conv2d(space.shape[0], 16, 8, 4),
            nn.LeakyReLU(),
            nn.Conv2d(16, 32, 4, 2),
            nn.LeakyReLU(),
            nn.Flatten(),
        )
        width = self.layers(torch.zeros(1, *space.shape)).shape[1]
        self.layers.extend([nn.Linear(width, features_dim), nn.LeakyReLU()])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


def train(config: dict[str, Any]) -> None:
    settings, (behavior,) = config["env_settings"], config["behaviors"].values()
    given, network = behavior["hyperparameters"], behavior["network_settings"]
    gamma, copies = behavior["reward_signals"]["extrinsic"]["gamma"], settings["num_areas"]
    env: VecEnv = Adapter(
        TimedVector(num_envs=copies, counts_resets=True, **settings["env_kwargs"])
    )
    if given.get("scale_rewards"):
        env = VecNormalize(env, norm_obs=False, gamma=gamma)
    policy: dict[str, Any] = {
        "net_arch": [network["hidden_units"]] * network.get("num_layers", 2),
        "activation_fn": ACTIVATIONS[network.get("activation", "swish")],
    }
    if has_images := "vis_encode_type" in network:
        policy["features_extractor_class"] = SimpleEncoder
        policy["features_extractor_kwargs"] = {"features_dim": network["hidden_units"]}
    model = PPO(
        "CnnPolicy" if has_images else "MlpPolicy",
        env,
        learning_rate=lambda remaining: given["learning_rate"] * remaining,
        n_steps=given["buffer_size"] // copies,
        batch_size=given["batch_size"],
        n_epochs=given["num_epoch"],
        gamma=gamma,
        gae_lambda=given["lambd"],
        ent_coef=given["beta"],
        max_grad_norm=given["max_grad_norm"],
        policy_kwargs=policy,
        seed=settings["seed"],
        device="cpu",
    )
    model.learn(behavior["max_steps"])
    env.close()


if __name__ == "__main__":
    train(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
