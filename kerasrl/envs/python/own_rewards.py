"""Sees past a Gymnasium environment's wrappers to the game's own rewards, which are its score."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from kerasrl.envs.protocol import Records, remarks
from kerasrl.envs.python.layers import layers

_ROUNDING = 1e-3
# `gymnasium.make` adds these, and they leave rewards alone.
_TRANSPARENT = (
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
    gymnasium.wrappers.TimeLimit,
)


class OwnRewards:
    """Adds up what the innermost `step` of each copy pays, however often a wrapper calls it."""

    def __init__(self, games: Sequence[Any], count: int) -> None:
        self._earned = np.zeros(count, np.float32)
        self._has_differed = False
        for index, game in enumerate(games):
            rows = slice(index, index + 1) if len(games) == count else slice(count)
            game.step = _CountingStep(game.step, self._earned[rows])

    @staticmethod
    def of(copies: Sequence[Any]) -> "OwnRewards | None":
        """Takes single environments or one vector environment. None if nothing wraps them."""
        inner = copies[0].unwrapped
        count = int(inner.num_envs) if isinstance(inner, VectorEnv) else len(copies)
        singles = inner.envs if isinstance(inner, SyncVectorEnv) else copies
        wrappers = gymnasium.Wrapper | VectorWrapper
        kinds = {type(x) for copy in (copies[0], *singles) for x in layers(copy)}
        if all(kind in _TRANSPARENT or not issubclass(kind, wrappers) for kind in kinds):
            return None
        return OwnRewards([copy.unwrapped for copy in singles], count)

    def clear(self) -> None:
        """Forgets what was earned so far, as by the steps that a wrapper's `reset` takes."""
        self._earned[:] = 0

    def take(self, wrapped: np.ndarray) -> np.ndarray:
        """Returns [N] rewards since `clear`. `wrapped` is what the wrappers made of them."""
        earned = np.where(np.isfinite(self._earned), self._earned, wrapped)
        if not self._has_differed and (abs(earned - wrapped) > _ROUNDING).any():
            self._has_differed = True
            remarks.info(
                "A wrapper changes the rewards. Its rewards are learned from, and every score is "
                "the game's own."
            )
        return earned


def with_scores(records: Records, earned: np.ndarray) -> Records:
    """Gives each record its copy's own reward, but none to the first of a new episode."""
    ids, ends = records.agent_ids, records.num_ended
    scores = earned[ids]
    if ends:
        scores[ends:][np.isin(ids[ends:], ids[:ends])] = 0
    return records._replace(scores=scores)


class _CountingStep:
    """A class, so that a game stays fit to be copied and pickled."""

    def __init__(self, step: Any, earned: np.ndarray) -> None:
        self._step, self._earned = step, earned

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._step(*arguments, **keywords)
        try:
            self._earned += np.reshape(result[1], len(self._earned))
        except (LookupError, TypeError, ValueError):
            self._earned[:] = np.nan  # Only a wrapper makes one number of it.
        return result
