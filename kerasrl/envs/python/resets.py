"""What each reset of an environment is given: a seed at first, and the current parameters."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasrl.settings import Sampler


class Resets:
    def __init__(self, seed: int, worker_id: int) -> None:
        # Hashed together, not added: worker 0's second area must differ from worker 1's first.
        self._entropy = (seed % 2**32, worker_id)
        self._seeded_areas: set[int] = set()
        self._samplers: Mapping[str, Sampler] = {}
        self._generators: dict[str, np.random.Generator] = {}

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._samplers = dict(parameters)
        for name, sampler in parameters.items():
            # A parameter keeps its generator, or every new lesson would repeat the same draws.
            if name not in self._generators:
                own = (sampler.seed % 2**32, zlib.crc32(name.encode("utf-8", "replace")))
                self._generators[name] = np.random.default_rng([*self._entropy, *own])

    @property
    def parameters(self) -> Mapping[str, Sampler]:
        return self._samplers

    def arguments(self, area: int) -> dict[str, Any]:
        """The keywords for this area's next `reset`."""
        seed = None
        if area not in self._seeded_areas:
            self._seeded_areas.add(area)
            # 31 bits fit the int32 that some simulators take.
            seed = int(np.random.SeedSequence([*self._entropy, area]).generate_state(1)[0]) >> 1
        values = {
            name: float(sampler.sample(self._generators[name]))
            for name, sampler in self._samplers.items()
        }
        # Some environments start differently as soon as `options` is anything but None.
        return {"seed": seed, "options": {"environment_parameters": values} if values else None}
