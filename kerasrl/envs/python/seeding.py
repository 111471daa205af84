"""An environment's randomness: what each reset is given, and the generators that it may use."""

import contextlib
import inspect
import random
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from kerasrl.settings import Sampler

_SPACES = ("observation_space", "action_space", "observation_spaces", "action_spaces")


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


class GlobalGenerators:
    """A game's own state of `random` and `numpy.random`.

    It is in place only while the game runs. Seeding them for good would make a program that
    draws hyperparameters between runs draw the same ones every time.
    """

    def __init__(self, seed: int, worker_id: int) -> None:
        for_python, for_numpy = np.random.SeedSequence([seed % 2**32, worker_id]).spawn(2)
        self._python = random.Random(int(for_python.generate_state(1)[0])).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(for_numpy)

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), get_bit_generator()
        random.setstate(self._python)
        set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy


def seed_own_generators(environment: Any) -> None:
    """For a game that samples its spaces, or whose `reset` does not pass its seed on."""
    game = environment.unwrapped
    # Only what exists already: asking for a space before the first reset may fail.
    seed_spaces(inspect.getattr_static(game, name, None) for name in _SPACES)
    if isinstance(game, gymnasium.Env) and game._np_random is None:
        gymnasium.Env.reset(game, seed=_draw())


def seed_spaces(candidates: Iterable[object]) -> None:
    """Seeds the spaces among these, also in a dict by agent."""
    for candidate in candidates:
        for space in candidate.values() if isinstance(candidate, dict) else [candidate]:
            if isinstance(space, gymnasium.Space):
                space.seed(_draw())


def _draw() -> int:
    """From the game's `GlobalGenerators`, which are in place whenever its code runs."""
    return random.getrandbits(31)
