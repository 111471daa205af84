"""Drives copies of a Gymnasium or PettingZoo environment through the Environment Protocol."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import gymnasium
import numpy as np

from kerasrl.data.specs import TeamKey
from kerasrl.envs.making import GlobalGenerators, Maker, Resets, make_copies
from kerasrl.envs.multi_agent import MultiAgentAreas
from kerasrl.envs.protocol import Actions, Controller, EnvRecipe, Exchange
from kerasrl.envs.single_agent import SingleAgentAreas
from kerasrl.envs.vector import VectorAreas
from kerasrl.envs.wrappers import check_normalizers
from kerasrl.errors import KerasRLError, UserCodeError
from kerasrl.settings import Sampler
from kerasrl.system.plugins import user_code, user_code_error

logger = logging.getLogger(__name__)


class Areas(Protocol):
    """Copies of an environment that advance together. A copy that ends is reset at once."""

    def start(self) -> Exchange:
        """Begins an episode in every copy, whatever it was doing."""

    def step(self, actions: Mapping[TeamKey, Actions]) -> Exchange:
        """Answers the exchange returned last."""


class PythonEnvironment:
    """`num_areas` copies of one environment."""

    def __init__(self, recipe: EnvRecipe, maker: Maker) -> None:
        self._copies: list[Any] = []
        self._resets = Resets(recipe.seed, recipe.worker_id)
        self._paused: Exchange | None = None
        self._generators = GlobalGenerators(recipe.seed, recipe.worker_id)
        try:
            with self._generators.in_place(), _with_hints(), user_code("Making the environment"):
                self._areas = self._make_areas(recipe, maker)
        except BaseException:
            self.close()
            raise

    def run(self, controller: Controller) -> None:
        with self._generators.in_place(), _with_hints():
            self._play(controller)

    def _play(self, controller: Controller) -> None:
        exchange = self._paused
        if exchange is None:
            with user_code(f"Resetting {self._name}"):
                exchange = self._areas.start()
            if not controller.observe(exchange):
                self._paused = exchange
                return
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
                self._paused = exchange
                return

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._resets.set_parameters(parameters)

    def reset(self) -> None:
        self._paused = None

    def interrupt(self) -> None:
        """`run` never waits for anything here, so there is nothing to wake."""

    def close(self) -> None:
        vars(self).pop("_areas", None)  # ALE reports a game that is still held at the exit.
        while self._copies:
            try:
                self._copies.pop().close()
            except SystemExit:
                pass  # It is how many a pygame program closes.
            except Exception as error:
                logger.warning("%s", user_code_error("Closing the environment", error))

    def keep_score(self) -> list[dict[str, float]] | None:
        return self._areas.keep_score() if isinstance(self._areas, MultiAgentAreas) else None

    def render(self) -> np.ndarray | None:
        """The first copy's picture, if the recipe asked for frames and it can draw one."""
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

    def _make_areas(self, recipe: EnvRecipe, maker: Maker) -> Areas:
        for copy in make_copies(recipe, maker):
            self._copies.append(copy)  # One by one, so that a failure closes those before it.
        self._name = maker.name(self._copies[0])
        check_normalizers(self._copies[0], recipe)
        if isinstance(self._copies[0], gymnasium.vector.VectorEnv):
            return VectorAreas(self._copies[0], TeamKey(self._name), recipe.settings, self._resets)
        if isinstance(self._copies[0], gymnasium.Env):
            team = TeamKey(self._name)
            return SingleAgentAreas(self._copies, team, recipe.settings, self._resets)
        return MultiAgentAreas(self._copies, recipe.settings, self._resets)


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
