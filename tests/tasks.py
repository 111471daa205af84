"""Tiny Gymnasium tasks whose answers are known. Also as `gym:tests.tasks:Quiz-v0` and so on."""

import gymnasium
import numpy as np
from gymnasium import spaces

CUE_SPACES = {
    "vector": spaces.Box(-np.inf, np.inf, (2,)),
    "goal": spaces.Box(0, 1, (2,)),
    "camera": spaces.Box(0, 255, (20, 20, 1), np.uint8),
    "entities": spaces.Box(-1, 1, (3, 2)),
}


class Quiz(gymnasium.Env):
    """Each cue shows a random bit, and one part of the action must repeat it.

    The best return is 1. A part that is blind to its cue earns half of its share at most.

    Args:
        answers: For each cue in CUE_SPACES that is used, "continuous" (answer ±0.5) or "discrete".
        delay: Steps between the cues and the answer that counts. They show nothing.
        masks: Adds a third choice, which is often forbidden, and then an error to take.
        offset: Added to the vector, which then needs normalizing.
        prize: The best return, if not 1.
    """

    def __init__(self, answers=None, delay=0, masks=False, offset=0.0, prize=1.0):
        self._answers = answers or {"vector": "discrete"}
        self._delay, self._masks, self._offset, self._prize = delay, masks, offset, prize
        parts = {"continuous": spaces.Box(-1, 1, (1,)), "discrete": spaces.Discrete(2 + masks)}
        self.observation_space = spaces.Dict({cue: CUE_SPACES[cue] for cue in self._answers})
        self.action_space = spaces.Tuple([parts[kind] for kind in self._answers.values()])
        self._mask = np.ones((list(self._answers.values()).count("discrete"), 2 + masks), bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._bits = self.np_random.integers(2, size=len(self._answers)).tolist()
        self._time = 0
        return self._observe()

    def step(self, action):
        choices = [part for part in action if np.ndim(part) == 0]
        if not all(allowed[choice] for allowed, choice in zip(self._mask, choices, strict=True)):
            raise ValueError(f"The choices {choices} break the mask {self._mask.tolist()}.")
        self._time += 1
        is_over = self._time > self._delay
        marks = [
            max(0.0, 1 - abs(part[0] - (bit - 0.5))) if np.ndim(part) else float(part == bit)
            for part, bit in zip(action, self._bits, strict=True)
        ]
        observation, info = self._observe()
        return observation, is_over * self._prize * sum(marks) / len(marks), is_over, False, info

    def _observe(self):
        cues = zip(self._answers, self._bits, strict=True)
        observation = {cue: self._show(cue, bit) for cue, bit in cues}
        if not self._masks:
            return observation, {}
        self._mask[:, 2] = self.np_random.random(len(self._mask)) < 0.5
        return observation, {"action_mask": self._mask.flatten()}

    def _show(self, cue, bit):
        shown = np.zeros(CUE_SPACES[cue].shape, CUE_SPACES[cue].dtype)
        if self._time == 0 and cue == "camera":
            shown[10 * bit : 10 * bit + 10] = 255
        elif self._time == 0 and cue == "entities":
            # The marked entity has the bit. A decoy has the opposite, so their sum tells nothing.
            sign = 2 * bit - 1
            shown[self.np_random.permutation(3)[:2]] = [[1, sign], [-1, -sign]]
        elif self._time == 0:
            shown[bit] = 1
        return shown + np.float32(self._offset) if cue == "vector" else shown


class Seesaw(gymnasium.Env):
    """Two states alternate whatever is done, and leaving the first pays 1.

    Only a time limit ends an episode, so the values are 1 / (1 − γ²) and γ / (1 − γ²). If it
    `terminates` after each step instead, they are 1 and 0.
    """

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, time_limit=3, terminates=False):
        self._time_limit, self._terminates = time_limit, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, self._time = int(self.np_random.integers(2)), 0
        return np.eye(2, dtype=np.float32)[self._state], {}

    def step(self, action):
        self._state, self._time = 1 - self._state, self._time + 1
        is_late = not self._terminates and self._time >= self._time_limit
        observation = np.eye(2, dtype=np.float32)[self._state]
        return observation, float(self._state), self._terminates, is_late, {}


class Drift(gymnasium.Env):
    """Long episodes of noise, of random lengths, with mixed actions and masks. Nothing to learn."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)])

    def __init__(self, offset=0.0, scale=1.0):
        self._offset, self._scale = offset, scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        observation, info = self._observe()
        reward, fate = self.np_random.random(2).tolist()
        return observation, reward, fate < 0.02, fate > 0.98, info

    def _observe(self):
        noise = self.np_random.standard_normal(3, np.float32)
        return self._offset + self._scale * noise, {"action_mask": [True, True, noise[0] > 0]}


for task in Quiz, Seesaw, Drift:
    gymnasium.register(f"{task.__name__}-v0", task)
