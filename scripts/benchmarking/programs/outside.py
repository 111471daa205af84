"""Factories for environments that other people wrote, as `tasks.yaml` names them."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

os.environ.setdefault("MUJOCO_GL", "disable")


class Repeat(gym.Wrapper):
    """Holds each action for two ticks, as the published DeepMind Control figures do."""

    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(2):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def control(task: str) -> gym.Env:
    """A task of DeepMind Control, such as `cheetah-run`."""
    import shimmy

    gym.register_envs(shimmy)
    return Repeat(wrappers.FlattenObservation(gym.make(f"dm_control/{task}-v0")))


def minatar(game: str) -> gym.Env:
    """A MinAtar game, cut off after 2,500 steps."""
    from minatar.gym import BaseEnv

    return wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2500)


def grid(task: str) -> gym.Env:
    """A MiniGrid task with the agent's 7 x 7 view one-hot, as Unity's grid sensor gives it."""
    from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper

    env = ImgObsWrapper(OneHotPartialObsWrapper(gym.make(f"MiniGrid-{task}-v0")))
    space = gym.spaces.Box(0, 1, env.observation_space.shape, np.float32)
    return wrappers.TransformObservation(env, lambda view: view.astype(np.float32), space)


def remember(task: str) -> gym.Env:
    """A POPGym task, such as `RepeatPreviousEasy`."""
    import popgym.envs

    return getattr(popgym.envs, task)()
