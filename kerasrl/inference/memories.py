"""Each agent's recurrent state, between one decision and the next."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np


class Memories:
    """An agent that is new, or was forgotten, has a memory of zeros."""

    def __init__(self, size: int) -> None:
        self._blank = np.zeros(size, np.float32)
        self._rows: dict[Hashable, np.ndarray] = {}

    def recall(self, agents: Sequence[Hashable]) -> np.ndarray:
        return np.array([self._rows.get(agent, self._blank) for agent in agents])

    def store(self, agents: Sequence[Hashable], rows: np.ndarray) -> None:
        if self._blank.size:
            self._rows.update(zip(agents, rows, strict=True))

    def forget(self, agents: Iterable[Hashable]) -> None:
        for agent in agents:
            self._rows.pop(agent, None)

    def clear(self) -> None:
        self._rows.clear()
