"""A vector environment that notes the time of each step. Run as a program, it plays at random.

Every side steps the same wrapper, so all are timed by one clock. It needs next-step autoreset.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

LOG = "steps.json"


class TimedVector(gymnasium.vector.VectorWrapper):
    """A step that only resets a copy is not counted, unless the trainer learns from it too."""

    def __init__(
        self, env_id: str, num_envs: int, *, counts_resets: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(gymnasium.make_vec(env_id, num_envs, "vector_entry_point", **kwargs))
        self._counts_resets = counts_resets
        self._steps = self._resetting = 0
        self._log: list[tuple[float, int]] = []

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self._steps += self.num_envs - self._resetting
        if not self._counts_resets:
            self._resetting = int(np.count_nonzero(result[2] | result[3]))
        self._log.append((time.perf_counter(), self._steps))
        return result

    def close(self, **kwargs: Any) -> None:
        Path(LOG).write_text(json.dumps(self._log), encoding="utf-8")
        super().close(**kwargs)


def play_at_random(config: dict[str, Any]) -> None:
    """The actions are drawn beforehand, so that only the environment is timed."""
    settings, (behavior,) = config["env_settings"], config["behaviors"].values()
    environment = TimedVector(
        num_envs=settings["num_areas"], counts_resets=True, **settings["env_kwargs"]
    )
    environment.action_space.seed(settings["seed"])
    count = behavior["max_steps"] // environment.num_envs
    actions = [environment.action_space.sample() for _ in range(count)]
    environment.reset(seed=settings["seed"])
    for batch in actions:
        environment.step(batch)
    environment.close()


if __name__ == "__main__":
    play_at_random(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
