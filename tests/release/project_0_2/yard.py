"""A user's own code, as the stored run `runs/yard` names it: a game and a reward signal."""

import signal

import keras
import numpy as np
import pettingzoo
import tensorflow as tf
from gymnasium import spaces

STEPS = 256
EPISODE = 8

_READINGS = spaces.Box(-999, 999, (3,))
_CAMERA = spaces.Box(0, 255, (20, 20, 3), np.uint8)
_MIXED = spaces.Tuple((spaces.Box(-1, 1, (1,)), spaces.Discrete(3)))
BEHAVIORS = {
    "Walker": _MIXED,
    "Recaller": spaces.Discrete(3),
    "Looker": spaces.Box(-1, 1, (2,)),
    "Pupil": _MIXED,
    "Glider": spaces.Box(0, 4, (2,)),
}

# What a test may set. The stored run was played with `is_stamping`.
is_stamping = False
stops_at_once = False
witnesses = {}


def observe(behavior, stamp, rng):
    """The first reading is the stamp. A camera is of one shade, which is the stamp too."""
    observation = {"readings": np.float32([stamp, *rng.uniform(-2, 6, 2)])}
    if behavior == "Looker":
        observation["view"] = np.full(_CAMERA.shape, stamp % 256, np.uint8)
    return observation


class Yard(pettingzoo.ParallelEnv):
    """One agent for each behavior. Steps are stamped 1, 2, 3 and so on, or else all 0."""

    possible_agents = tuple(f"{behavior}_0" for behavior in BEHAVIORS)

    def __init__(self):
        self._rng, self._steps = np.random.default_rng(0), 0

    def observation_space(self, agent):
        return spaces.Dict({"readings": _READINGS} | ({"view": _CAMERA} if "Look" in agent else {}))

    def action_space(self, agent):
        return BEHAVIORS[agent[:-2]]

    def reset(self, seed=None, options=None):
        global stops_at_once
        if stops_at_once:
            stops_at_once = False
            signal.raise_signal(signal.SIGINT)
        self.agents = list(self.possible_agents)
        return self._observe(), {}

    def step(self, actions):
        self._steps += 1
        agents, observations, is_over = self.agents, self._observe(), self._steps % EPISODE == 0
        self.agents = [] if is_over else agents
        rewards = {agent: self._rng.uniform(0, 1) for agent in agents}
        ends = dict.fromkeys(agents, is_over), dict.fromkeys(agents, False)
        return observations, rewards, *ends, {}

    def _observe(self):
        stamp = (self._steps + 1) * is_stamping
        return {agent: observe(agent[:-2], stamp, self._rng) for agent in self.agents}


class Witness(keras.Model):
    """Pays nothing, and counts by stamp the replayed steps that are intact and that are not."""

    def __init__(self, spec, behavior):
        super().__init__()
        self.unused = self.add_weight(shape=(1,), initializer="zeros")
        self._key = behavior
        witnesses[behavior] = tf.Variable(tf.zeros((STEPS + 1, 2)), trainable=False)

    def rewards(self, batch):
        return tf.zeros_like(batch.valid)

    def training_loss(self, batch, seed):
        stamps = batch.observations[0][:, 0]
        is_last = tf.math.floormod(stamps, EPISODE) == 0
        is_intact = (batch.terminated > 0) == is_last
        is_intact &= is_last | (batch.next_observations[0][:, 0] > stamps)
        for view in batch.observations[1:]:
            shades = tf.math.floormod(stamps, 256)[:, None, None, None]
            is_intact &= tf.reduce_all(tf.round(255 * view) == shades, axis=(1, 2, 3))
        rows = tf.one_hot(tf.cast(stamps, tf.int32), STEPS + 1) * batch.valid[:, None]
        columns = tf.one_hot(tf.cast(~is_intact, tf.int32), 2)
        witnesses[self._key].assign_add(tf.matmul(rows, columns, transpose_a=True))
        return tf.reduce_sum(tf.square(self.unused)), {}
