"""A game that is seen only through a camera."""

from typing import Any

import gymnasium as gym
import numpy as np

SIDE, LIMIT, REACH = 64, 100, 6.0
GREEN, RED = (40, 190, 60), (200, 50, 40)
_SHADES = np.arange(SIDE // 2)[:, np.newaxis]
_ROWS = np.vstack([_SHADES + np.array([120, 160, 220]), _SHADES + np.array([110, 100, 90])])


class Pillars(gym.Env):
    """Turn and walk to the green pillar (+1), not the red one (-1). Best about 0.93."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(4)  # wait, walk, left, right

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        uniform = self.np_random.uniform
        self._time, self._place, self._heading = 0, 0j, uniform(0, 2 * np.pi)
        angles = uniform(0, 2 * np.pi) + np.array([0, uniform(1, 2 * np.pi - 1)])
        self._pillars = uniform(3, 5, 2) * np.exp(1j * angles)
        return self._render(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        self._time += 1
        self._heading += (0, 0, 0.3, -0.3)[action]
        self._place += 0.5 * (action == 1) * np.exp(1j * self._heading)
        self._place *= REACH / max(abs(self._place), REACH)
        green, red = (abs(self._pillars - self._place) < 1).tolist()
        return self._render(), green - red - 0.005, green or red, self._time >= LIMIT, {}

    def _render(self) -> np.ndarray:
        image, middle = _ROWS[:, np.newaxis].repeat(SIDE, axis=1).astype(np.uint8), SIDE // 2
        seen = (self._pillars - self._place) * np.exp(-1j * self._heading)
        for index in np.argsort(-abs(seen)):
            if (depth := seen[index].real) > 0.3:
                column, half = middle * (1 - seen[index].imag / depth), middle / 2 / depth
                edges = np.array([[middle], [column]]) + np.array([-half, half + 1])
                (top, bottom), (left, right) = edges.clip(min=0).astype(int)
                image[top:bottom, left:right] = (GREEN, RED)[index]
        return image
