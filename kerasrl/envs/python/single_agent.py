"""Copies of a Gymnasium environment as the agents of one team. Every step of a run passes here."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from kerasrl.envs.protocol import Actions, Exchange, Records
from kerasrl.envs.python.infos import InfoStatistics
from kerasrl.envs.python.resets import Resets
from kerasrl.envs.python.wrapping import describe_source
from kerasrl.errors import EnvError
from kerasrl.settings import EnvSettings
from kerasrl.spaces.converters import (
    ActionConverter,
    ObservationConverter,
    convert_action_mask,
    find_action_mask,
)
from kerasrl.spaces.describing import describe_spaces
from kerasrl.spaces.specs import TeamKey

_NO_ENDS = np.zeros(0, bool)


class SingleAgentAreas:
    """An agent's id is the number of its copy."""

    def __init__(
        self, copies: Sequence[gymnasium.Env], team: TeamKey, settings: EnvSettings, resets: Resets
    ) -> None:
        self._copies = copies
        self._team = team
        self._resets = resets
        self._spec = describe_spaces(
            copies[0].observation_space,
            copies[0].action_space,
            image_order=settings.image_order,
            source=describe_source(copies[0], settings),
        )
        self._observations = ObservationConverter(self._spec.sensors)
        self._actions = ActionConverter(self._spec.actions)
        self._infos = InfoStatistics(settings.info_keys) if settings.info_keys else None
        self._has_branches = bool(self._spec.actions.branches)
        self._ids = np.arange(len(copies), dtype=np.int64)

    def start(self) -> Exchange:
        count = len(self._copies)
        rows = self._observations.allocate(count)
        masks: dict[int, np.ndarray] = {}
        for area in range(count):
            self._reset(area, rows, masks)
        rewards = np.zeros(count, np.float32)
        records = Records(self._spec, 0, self._ids, rows, rewards, _NO_ENDS, self._stack(masks, 0))
        return Exchange({self._team: records})

    def step(self, actions: Mapping[TeamKey, Actions]) -> Exchange:
        native_actions = self._actions.to_native(*actions[self._team])
        rows = self._observations.allocate(len(self._copies))
        rewards = np.empty(len(self._copies), np.float32)
        masks: dict[int, np.ndarray] = {}
        ends: dict[int, bool] = {}  # area: whether a time limit ended it
        write, infos, has_branches = self._observations.write, self._infos, self._has_branches

        for area, copy in enumerate(self._copies):
            observation, reward, terminated, truncated, info = copy.step(native_actions[area])
            write(rows, area, observation)
            try:
                rewards[area] = reward
            except (TypeError, ValueError):
                rewards[area] = single_reward(reward)
            if terminated or truncated:
                ends[area] = not terminated
            elif has_branches and (info or isinstance(observation, dict)):
                self._note_mask(area, observation, info, masks)
            if infos and info:
                infos.add(info)

        if ends:
            records = self._restart(ends, rows, rewards, masks)
        else:
            stacked = self._stack(masks, 0)
            records = Records(self._spec, 0, self._ids, rows, rewards, _NO_ENDS, stacked)
        return Exchange({self._team: records}, infos.take() if infos else ())

    def _restart(
        self,
        ends: Mapping[int, bool],
        rows: tuple[np.ndarray, ...],
        rewards: np.ndarray,
        masks: dict[int, np.ndarray],
    ) -> Records:
        """Puts the final steps in front, and the first steps of new episodes in their place."""
        num_ended = len(ends)
        ids = np.array([*ends, *range(len(self._copies))], np.int64)
        rows, rewards = tuple([sensor.take(ids, axis=0) for sensor in rows]), rewards[ids]
        waiting = [sensor[num_ended:] for sensor in rows]
        for area in ends:
            self._reset(area, waiting, masks)
            rewards[num_ended + area] = 0
        truncated = np.array(list(ends.values()), bool)
        stacked = self._stack(masks, num_ended)
        return Records(self._spec, num_ended, ids, rows, rewards, truncated, stacked)

    def _reset(self, area: int, rows: Sequence[np.ndarray], masks: dict[int, np.ndarray]) -> None:
        observation, info = unpack_reset(self._copies[area].reset(**self._resets.arguments(area)))
        self._observations.write(rows, area, observation)
        if self._has_branches:
            self._note_mask(area, observation, info, masks)

    def _note_mask(
        self, area: int, observation: Any, info: Mapping[str, Any], masks: dict[int, np.ndarray]
    ) -> None:
        mask = find_action_mask(observation, info)
        if mask is not None:
            masks[area] = convert_action_mask(mask, self._spec.actions)

    def _stack(self, masks: Mapping[int, np.ndarray], num_ended: int) -> np.ndarray | None:
        if not masks:
            return None
        stacked = np.ones((num_ended + len(self._copies), self._spec.actions.num_choices), bool)
        for area, mask in masks.items():
            stacked[num_ended + area] = mask
        return stacked


def single_reward(reward: Any) -> float:
    """A reward computed from an action often comes as an array of one element."""
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(
            f"The environment's step returned the reward {reward!r}. Return one number."
        ) from None


def unpack_reset(result: Any) -> tuple[Any, Mapping[Any, Any]]:
    """Unpacking alone would take an old-style observation of two numbers for the pair."""
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None):
        return result[0], result[1] or {}
    raise EnvError(
        f"The environment's reset returned a {type(result).__name__} that is not the pair "
        "(observation, info). Return that pair, with a dict for info."
    )
