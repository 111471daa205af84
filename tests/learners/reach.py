"""A reach-the-goal task with a scripted expert, and settings that imitate it."""

# mypy: allow-untyped-defs, no-check-untyped-defs

import gymnasium
import numpy as np
from gymnasium import spaces

import kerasrl

STRIDE, STEP_COST, TIME_LIMIT = 0.25, 0.01, 20
BEST_SCORE = 1 - 4 * STEP_COST


class Reach(gymnasium.Env):
    """From the middle of a line, one end pays 1 and the other -1. Which is which is shown."""

    def __init__(self, continuous=False, camera=False):
        self.continuous, self.camera = continuous, camera
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        self.observation_space = (
            spaces.Box(0, 255, (20, 20, 3), np.uint8) if camera else spaces.Box(-2, 2, (2,))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.position, self.steps = int(self.np_random.choice([-1, 1])), 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.position += STRIDE * float(action[0] if self.continuous else action - 1)
        self.steps += 1
        has_arrived = abs(self.position) >= 1
        reward = has_arrived * self.goal * np.sign(self.position) - STEP_COST
        return self.observe(), reward, has_arrived, self.steps >= TIME_LIMIT, {}

    def observe(self):
        if not self.camera:
            return np.float32([self.goal, self.position])
        image = np.zeros((20, 20, 3), np.uint8)
        for channel, place in enumerate([self.goal, self.position]):
            column = round(8 + 8 * np.clip(place, -1, 1))
            image[:, column : column + 4, channel] = 255
        return image

    def expert(self):
        return np.float32([self.goal]) if self.continuous else self.goal + 1


def record_expert(env, path, episodes=20):
    with kerasrl.DemoWriter.for_spaces(path, env.observation_space, env.action_space) as demo:
        for seed in range(episodes):
            demo.begin_episode(env.reset(seed=seed)[0])
            while demo.in_episode:
                action = env.expert()
                demo.add_step(action, *env.step(action)[:4])
    return str(path)


def score(model, env, episodes=20, sample=False):
    """The mean return of an exported model."""
    policy, total = kerasrl.load_policy(model), 0.0
    for seed in range(1000, 1000 + episodes):
        (observation, info), is_over = env.reset(seed=seed), False
        policy.reset()
        while not is_over:
            action = policy.act(observation, info, sample=sample)
            observation, reward, terminated, truncated, info = env.step(action)
            total, is_over = total + reward, terminated or truncated
    return total / episodes


def train(folder, behavior, env=None, *, run_id="run", seed=1, **checkpoint_settings):
    """The behavior's result, and the scalars of each summary."""
    summaries = []
    result = kerasrl.train(
        {"behaviors": {"Task": behavior}, "checkpoint_settings": checkpoint_settings},
        env,
        callback=lambda summary: summaries.append(summary.scalars),
        results_dir=folder,
        run_id=run_id,
        seed=seed,
    )
    (only,) = result.behaviors.values()
    return only, summaries


def imitate(folder, trainer_type, *, continuous, camera, seed):
    """GAIL and cloning, with no extrinsic reward.

    Returns:
        The share of the best score in steps 501 to 1,000 of training, and that of the model.
    """
    demo = record_expert(Reach(continuous, camera), folder / "expert.demo")
    own = {
        "ppo": {"buffer_size": 64},
        "sac": {"buffer_init_steps": 32, "steps_per_update": 10, "init_entcoef": 0.01},
    }[trainer_type]
    behavior = {
        "trainer_type": trainer_type,
        "hyperparameters": {"batch_size": 16, "learning_rate": 0.003, **own},
        "network_settings": {"hidden_units": 32, "num_layers": 1},
        "reward_signals": {
            "gail": {"demo_path": demo, "gamma": 0.9, "network_settings": {"hidden_units": 16}}
        },
        "behavioral_cloning": {"demo_path": demo},
        "max_steps": 1000,
        "summary_freq": 500,
    }
    result, summaries = train(folder, behavior, lambda: Reach(continuous, camera), seed=seed)
    assert not any("Extrinsic" in tag for tag in summaries[-1])
    exported = score(result.onnx, Reach(continuous, camera))
    return result.mean_reward / BEST_SCORE, exported / BEST_SCORE
