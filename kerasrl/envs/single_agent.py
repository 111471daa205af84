"""Copies of a Gymnasium environment as the agents of one team. Every step of a run passes here."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from kerasrl.data.converters import ActionConverter, convert_action_mask, find_action_mask
from kerasrl.data.specs import TeamKey
from kerasrl.envs.observations import InfoStatistics, ObservationReader, SensorArrays, mask_method
from kerasrl.envs.protocol import Actions, Exchange, Records
from kerasrl.envs.resets import Resets, flags_error, single_reward, step_error, unpack_reset
from kerasrl.envs.spaces import describe_spaces
from kerasrl.envs.wrappers import OwnRewards, describe_source, with_scores
from kerasrl.errors import EnvError
from kerasrl.settings import EnvSettings

_NO_ENDS = np.zeros(0, bool)


class SingleAgentAreas:
    """Steps the copies one by one. An agent's id is the number of its copy."""

    def __init__(
        self, copies: Sequence[gymnasium.Env], team: TeamKey, settings: EnvSettings, resets: Resets
    ) -> None:
        self._copies = copies
        self._team = team
        self._resets = resets
        self._settings = settings
        self._infos = InfoStatistics(settings.info_keys) if settings.info_keys else None
        self._own_rewards = OwnRewards.of(copies)
        self._mask_methods = [mask_method(copy) for copy in copies]
        self._has_mask_method = any(self._mask_methods)
        self._ids = np.arange(len(copies), dtype=np.int64)
        self._latest: SensorArrays = ()  # what the copies showed last; empty before a reset

    def start(self) -> Exchange:
        first = self._reset(0)
        if not self._latest:
            self._read_spaces()  # Some exist only after a reset.
        if self._infos:
            self._infos.clear()
        count = len(self._copies)
        self._latest = rows = self._observations.allocate(count)
        masks: dict[int, np.ndarray] = {}
        for area in range(count):
            self._begin(area, *(self._reset(area) if area else first), rows, masks)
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
        has_mask_method = self._has_mask_method
        if own_rewards := self._own_rewards:
            own_rewards.clear()

        for area, copy in enumerate(self._copies):
            result = copy.step(native_actions[area])
            try:
                observation, reward, terminated, truncated, info = result
            except (TypeError, ValueError):
                raise step_error(result) from None
            try:
                rewards[area] = reward
            except (TypeError, ValueError):
                rewards[area] = single_reward(reward)
            try:
                if terminated or truncated:
                    ends[area] = not terminated
            except ValueError:
                raise flags_error(terminated, truncated) from None
            if area in ends:
                self._observations.write_final(
                    rows, area, observation, before=self._latest, is_truncated=ends[area]
                )
            else:
                write(rows, area, observation)
                if has_branches and (info or has_mask_method or isinstance(observation, dict)):
                    self._note_mask(area, observation, info, masks)
            if infos:
                infos.add(info, area, area in ends)

        scores = own_rewards.take(rewards) if own_rewards else None
        if ends:
            records = self._restart(ends, rows, rewards, masks)
        else:
            self._latest, stacked = rows, self._stack(masks, 0)
            records = Records(self._spec, 0, self._ids, rows, rewards, _NO_ENDS, stacked)
        if scores is not None:
            records = with_scores(records, scores)
        return Exchange({self._team: records}, infos.take() if infos else ())

    def _read_spaces(self) -> None:
        copy = self._copies[0]
        for name in ("observation_space", "action_space"):
            if getattr(copy, name, None) is None:
                raise EnvError(f"The environment has no {name}. Set self.{name} in its __init__.")
        self._spec = describe_spaces(
            copy.observation_space,
            copy.action_space,
            image_order=self._settings.image_order,
            source=describe_source(copy, self._settings),
        )
        self._observations = ObservationReader(copy.observation_space, self._spec.sensors)
        self._actions = ActionConverter(self._spec.actions)
        self._has_branches = bool(self._spec.actions.branches)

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
        self._latest = waiting = [sensor[num_ended:] for sensor in rows]
        for area in ends:
            self._begin(area, *self._reset(area), waiting, masks)
            rewards[num_ended + area] = 0
        truncated = np.array(list(ends.values()), bool)
        stacked = self._stack(masks, num_ended)
        return Records(self._spec, num_ended, ids, rows, rewards, truncated, stacked)

    def _reset(self, area: int) -> tuple[Any, Mapping[str, Any]]:
        return unpack_reset(self._copies[area].reset(**self._resets.arguments(area)))

    def _begin(
        self,
        area: int,
        observation: Any,
        info: Mapping[str, Any],
        rows: SensorArrays,
        masks: dict[int, np.ndarray],
    ) -> None:
        self._observations.write(rows, area, observation)
        if self._has_branches:
            self._note_mask(area, observation, info, masks)

    def _note_mask(
        self, area: int, observation: Any, info: Mapping[str, Any], masks: dict[int, np.ndarray]
    ) -> None:
        mask = find_action_mask(observation, info)
        if mask is None and (method := self._mask_methods[area]):
            mask = method()
        if mask is not None:
            masks[area] = convert_action_mask(mask, self._spec.actions)

    def _stack(self, masks: Mapping[int, np.ndarray], num_ended: int) -> np.ndarray | None:
        if not masks:
            return None
        stacked = np.ones((num_ended + len(self._copies), self._spec.actions.num_choices), bool)
        for area, mask in masks.items():
            stacked[num_ended + area] = mask
        return stacked
