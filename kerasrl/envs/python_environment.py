"""Drives copies of a Gymnasium or PettingZoo environment through the Environment Protocol."""

import contextlib
import logging
import random
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from kerasrl.data.specs import TeamKey
from kerasrl.envs.making import Maker, find_maker
from kerasrl.envs.multi_agent import MultiAgentAreas
from kerasrl.envs.protocol import Controller, EnvRecipe, Exchange
from kerasrl.envs.resets import Resets, complete_resets, seed_own_generators
from kerasrl.envs.single_agent import SingleAgentAreas
from kerasrl.envs.vector import VectorAreas
from kerasrl.envs.wrappers import check_normalizers, layers, stop_counting, wrap
from kerasrl.errors import ConfigError, KerasRLError, UserCodeError
from kerasrl.settings import Sampler
from kerasrl.system.plugins import user_code, user_code_error

logger = logging.getLogger(__name__)

_RENDER_MODE = "rgb_array"

Areas = SingleAgentAreas | VectorAreas | MultiAgentAreas
"""Copies of an environment that advance together. `start` begins an episode in each, and `step`
answers the exchange returned last."""


class PythonEnvironment:
    """`num_areas` copies of one environment."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._copies: list[Any] = []
        self._resets = Resets(recipe.seed, recipe.worker_id)
        self._paused: Exchange | None = None
        self._generators = GlobalGenerators(recipe.seed, recipe.worker_id)
        try:
            with self._generators.in_place(), _with_hints(), user_code("Making the environment"):
                self._areas = self._make_areas(recipe)
        except BaseException:
            self.close()
            raise

    def run(self, controller: Controller) -> None:
        with self._generators.in_place(), _with_hints():
            self._paused = self._play(controller)

    def _play(self, controller: Controller) -> Exchange:
        """Plays until the controller pauses, and returns the exchange at which it did."""
        exchange = self._paused
        if exchange is None:
            with user_code(f"Resetting {self._name}"):
                exchange = self._areas.start()
            if not controller.observe(exchange):
                return exchange
        while True:
            actions = controller.decide(exchange)
            # `user_code` would cost a microsecond at every step.
            try:
                exchange = self._areas.step(actions)
            except KerasRLError:
                raise
            except SystemExit as error:
                raise user_code_error(f"The environment {self._name}", error) from error
            except Exception as error:
                raise user_code_error(f"Stepping {self._name}", error) from error
            if not controller.observe(exchange):
                return exchange

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._resets.set_parameters(parameters)

    def reset(self) -> None:
        self._paused = None

    def interrupt(self) -> None:
        """Does nothing, since `run` never waits."""

    def close(self) -> None:
        vars(self).pop("_areas", None)  # ALE reports a game that is still held at the exit.
        while self._copies:
            try:
                stop_counting(copy := self._copies.pop())
                copy.close()
            except SystemExit:
                pass  # It is how many a pygame program closes.
            except Exception as error:
                logger.warning("%s", user_code_error("Closing the environment", error))

    def keep_score(self) -> list[dict[str, float]] | None:
        return self._areas.keep_score() if isinstance(self._areas, MultiAgentAreas) else None

    def render(self) -> np.ndarray | None:
        """Returns the first copy's picture, if the recipe asked for frames and it draws."""
        frame = None
        with user_code(f"Rendering {self._name}"), contextlib.suppress(NotImplementedError):
            frame = self._copies[0].render()
            if frame is not None and isinstance(self._areas, VectorAreas):
                frame = frame[0]
        return frame if isinstance(frame, np.ndarray) else None

    @property
    def frames_per_second(self) -> float | None:
        rate = getattr(self._copies[0], "metadata", {}).get("render_fps")
        return float(rate) if rate else None

    def _make_areas(self, recipe: EnvRecipe) -> Areas:
        maker, settings = find_maker(recipe), recipe.settings
        for copy in _make_copies(recipe, maker):
            self._copies.append(copy)  # One by one, so that a failure closes those before it.
        first = self._copies[0]
        env_id = getattr(getattr(first.unwrapped, "spec", None), "id", None)
        self._name = str(maker.name or env_id or type(first.unwrapped).__name__)
        check_normalizers(first, recipe)
        if isinstance(first, gymnasium.vector.VectorEnv):
            return VectorAreas(first, TeamKey(self._name), settings, self._resets)
        if isinstance(first, gymnasium.Env):
            return SingleAgentAreas(self._copies, TeamKey(self._name), settings, self._resets)
        return MultiAgentAreas(self._copies, settings, self._resets)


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


def _make_copies(recipe: EnvRecipe, maker: Maker) -> Iterator[Any]:
    """Yields `num_areas` environments in their wrappers, of which no two are one game."""
    settings = recipe.settings
    games: dict[int, object] = {}  # Holding them keeps their ids from being reused.
    for _ in range(settings.num_areas):
        kwargs = dict(settings.env_kwargs)
        copy = _make_for_rendering(maker, kwargs) if recipe.render else maker.make(kwargs)
        *_, game = layers(copy)
        if id(game) in games:
            raise ConfigError(
                f"{maker.subject} gave the same {type(game).__name__} object twice, so the "
                f"{settings.num_areas} copies that num_areas asks for would all step one "
                "game. It must return a new environment at each call: create it inside the "
                "function, not only its wrappers."
            )
        games[id(game)] = game
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(copy.close)
            complete_resets(copy)  # A wrapper may reset it at once.
            copy = wrap(copy, settings.wrappers)
            complete_resets(copy)
            seed_own_generators(copy)
            on_failure.pop_all()
        yield copy
        if isinstance(copy, gymnasium.vector.VectorEnv):
            return  # It holds all the copies.


def _make_for_rendering(maker: Maker, kwargs: dict[str, Any]) -> Any:
    """Makes a copy that draws frames, or else one as for training."""
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")
        return maker.make({**kwargs, "render_mode": _RENDER_MODE})
    environment = maker.make(kwargs)
    # A factory without the keyword may still make a game that can draw.
    game = environment.unwrapped
    if _RENDER_MODE in getattr(game, "metadata", {}).get("render_modes", ()):
        with contextlib.suppress(AttributeError):
            game.render_mode = _RENDER_MODE
    return environment


@contextlib.contextmanager
def _with_hints() -> Iterator[None]:
    """Adds the remedy to the failure of a game that was written for an older PettingZoo."""
    try:
        yield
    except UserCodeError as error:
        if "'module' object is not callable" in str(error) and "agent_selector" in str(error):
            raise UserCodeError(
                f"{error}\nPettingZoo has renamed the class agent_selector to AgentSelector. "
                "Import and call that, or install the PettingZoo that the game was written for."
            ) from error
        raise
