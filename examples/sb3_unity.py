"""Trains Stable-Baselines3's PPO on a Unity game, with each agent as one of its environments.

    pip install stable-baselines3
    python examples/sb3_unity.py Builds/Game [the game's arguments]

Stable-Baselines3 has a vector API of its own, so a few lines adapt Gymnasium's to it.
"""

import sys
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from kerasrl.unity import vector_env


class SB3Adapter(VecEnv):
    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        observations, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, batched = self.env.step(self._actions)
        ended = terminated | truncated
        infos = [{"TimeLimit.truncated": bool(flag)} for flag in truncated]
        for index in np.flatnonzero(ended):
            infos[index]["terminal_observation"] = batched["final_obs"][index]
        return observations, rewards, ended, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("The copies are agents of one game, and have no attributes.")

    def env_method(self, *_: Any, **__: Any) -> list[Any]:
        raise NotImplementedError("The copies are agents of one game, and have no methods.")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else None  # Without one, press Play in the Editor.
    with vector_env(path, env_args=sys.argv[2:], seed=0) as game:
        env = VecMonitor(SB3Adapter(game))
        model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, seed=0, verbose=1)
        model.learn(200_000).save("sb3_unity")
