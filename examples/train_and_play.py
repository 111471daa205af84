"""Trains on a wrapped environment until it is good enough, then plays the model.

Run it as `python examples/train_and_play.py`.
"""

from typing import Any

import gymnasium

import kerasrl
from kerasrl.settings import BehaviorSettings, EnvSettings, PPOSettings, RunSettings


class ReportTilt(gymnasium.Wrapper):
    """`info_keys` below turns this value into the summary `Info/tilt`."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward, terminated, truncated, {"tilt": abs(observation[2])}


def make_env() -> gymnasium.Env:
    return ReportTilt(gymnasium.make("CartPole-v1"))


def is_good_enough(summary: kerasrl.Summary) -> bool:
    print(f"Mean tilt at step {summary.step}: {summary.scalars['Info/tilt']:.3f}")
    return summary.scalars.get("Environment/Cumulative Reward", 0.0) >= 100


def play(policy: kerasrl.TrainedPolicy) -> float:
    env = make_env()
    observation, info = env.reset(seed=0)
    total, done = 0.0, False
    while not done:
        observation, reward, terminated, truncated, info = env.step(policy.act(observation, info))
        total, done = total + float(reward), terminated or truncated
    policy.reset()
    return total


if __name__ == "__main__":
    settings = RunSettings(
        default_settings=BehaviorSettings(
            hyperparameters=PPOSettings(batch_size=128, buffer_size=1024, learning_rate=1e-3),
            max_steps=100_000,
            summary_freq=2_000,
        ),
        env_settings=EnvSettings(num_areas=8, info_keys=("tilt",)),
    )
    result = kerasrl.train(
        settings, make_env, callback=is_good_enough, run_id="example", force=True, seed=1
    )
    print(f"The model in {result.path} scores {play(kerasrl.load_policy(result.path))}")
