"""Seeds the generators that `reset(seed=...)` does not reach, and many a game draws from."""

import contextlib
import inspect
import random
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_SPACES = ("observation_space", "action_space", "observation_spaces", "action_spaces")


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
