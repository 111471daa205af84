"""One behavior in Gymnasium's terms: its spaces, its values, and a fixed number for each agent."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from kerasrl.data.converters import MASK_KEY
from kerasrl.data.specs import BehaviorSpec, SensorSpec, TeamKey
from kerasrl.envs.protocol import Exchange
from kerasrl.errors import EnvError

logger = logging.getLogger(__name__)


_CONTINUOUS, _DISCRETE = "continuous", "discrete"


class AgentRecord(NamedTuple):
    """One agent's record. Unless it ends an episode, the agent waits for an action."""

    team: TeamKey
    agent_id: int
    group_id: int
    observations: tuple[np.ndarray, ...]
    mask: np.ndarray  # [choices] bool; True is allowed
    own_reward: float
    group_reward: float
    terminated: bool
    truncated: bool
    is_first: bool = False  # of its episode

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def reward(self) -> float:
        return self.own_reward + self.group_reward

    def unpaid(self) -> "AgentRecord":
        return self._replace(own_reward=0.0, group_reward=0.0)


class AgentAction(NamedTuple):
    """One agent's action."""

    continuous: np.ndarray  # [K] float32
    discrete: np.ndarray  # [D] integers


def split_exchange(exchange: Exchange) -> Iterator[AgentRecord]:
    """Yields each team's ends, then its waiting agents in the order of their actions."""
    for team, table in exchange.records.items():
        everything = np.ones(table.spec.actions.num_choices, bool)
        masks, groups, shared = table.action_masks, table.group_ids, table.group_rewards
        for row, agent_id in enumerate(table.agent_ids.tolist()):
            has_ended = row < table.num_ended
            truncated = has_ended and bool(table.truncated[row])
            yield AgentRecord(
                team=team,
                agent_id=agent_id,
                group_id=0 if groups is None else int(groups[row]),
                observations=tuple(sensor[row] for sensor in table.observations),
                mask=everything if masks is None or has_ended else masks[row],
                own_reward=float(table.rewards[row]),
                group_reward=0.0 if shared is None else float(shared[row]),
                terminated=has_ended and not truncated,
                truncated=truncated,
            )


class Translator:
    """Converts between a behavior's arrays and its spaces. What it returns is a copy."""

    def __init__(self, behavior: str, spec: BehaviorSpec) -> None:
        self.spec = spec
        self._behavior, self._actions = behavior, spec.actions
        self._branches = spec.actions.branch_slices
        self._is_mixed = bool(spec.actions.continuous_size and spec.actions.branches)
        self._sensors = _name_sensors(spec.sensors)
        self._has_warned = False

    def observation_space(self) -> spaces.Space[Any]:
        boxes = [(key, _box(self.spec.sensors[index])) for key, index in self._sensors.items()]
        return boxes[0][1] if len(boxes) == 1 else spaces.Dict(boxes)

    def action_space(self) -> spaces.Space[Any]:
        sizes = self._actions.branches
        continuous = spaces.Box(-1.0, 1.0, (self._actions.continuous_size,), np.float32)
        if not sizes:
            return continuous
        discrete = spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete([*sizes])
        if self._is_mixed:
            return spaces.Dict({_CONTINUOUS: continuous, _DISCRETE: discrete})
        return discrete

    def observation(self, record: AgentRecord) -> Any:
        arrays = {key: record.observations[index].copy() for key, index in self._sensors.items()}
        return arrays.popitem()[1] if len(arrays) == 1 else arrays

    def info(self, record: AgentRecord, *, flat_mask: bool = False) -> dict[str, Any]:
        """Returns an agent's `info`. Unless flat, the mask is nested as `sample` takes it."""
        info: dict[str, Any] = {
            "agent_id": record.agent_id,
            "team": record.team.team,
            "group_id": record.group_id,
            "group_reward": record.group_reward,
        }
        if self._branches:
            mask = record.mask.astype(np.int8)
            info[MASK_KEY] = mask if flat_mask else self._nested(mask)
        return info

    def read_action(self, action: Any, record: AgentRecord) -> AgentAction:
        """Converts a member of the action space to an action within bounds and mask."""
        try:
            continuous, discrete = self._parts(action)
        except (LookupError, TypeError, ValueError):
            raise EnvError(
                f"{self._behavior}: the action {action!r} cannot be played. Give one from "
                f"{self.action_space()}."
            ) from None
        for index, branch in enumerate(self._branches):
            if not record.mask[branch][discrete[index]]:
                self._warn_of_mask(index, discrete[index])
                discrete[index] = record.mask[branch].argmax()
        return AgentAction(continuous.clip(-1, 1), discrete)

    def idle_action(self, record: AgentRecord) -> AgentAction:
        """Returns zeros, as Unity gives an agent without an action, but within the mask."""
        first_allowed = [record.mask[branch].argmax() for branch in self._branches]
        return AgentAction(
            np.zeros(self._actions.continuous_size, np.float32), np.array(first_allowed, np.int64)
        )

    def _parts(self, action: Any) -> AgentAction:
        if not self._is_mixed:
            only_part = _DISCRETE if self._branches else _CONTINUOUS
            action = {_CONTINUOUS: (), _DISCRETE: (), only_part: action}
        sizes = self._actions.branches
        continuous = np.asarray(action[_CONTINUOUS], np.float32)
        discrete = np.asarray(action[_DISCRETE], np.float64).reshape(len(sizes))
        is_choice = (discrete >= 0) & (discrete < sizes) & (discrete == discrete.round())
        if np.isnan(continuous).any() or not is_choice.all():
            raise ValueError
        return AgentAction(
            continuous.reshape(self._actions.continuous_size), discrete.astype(np.int64)
        )

    def _nested(self, mask: np.ndarray) -> Any:
        branches = tuple(mask[branch] for branch in self._branches)
        discrete = branches[0] if len(branches) == 1 else branches
        return {_CONTINUOUS: None, _DISCRETE: discrete} if self._is_mixed else discrete

    def _warn_of_mask(self, branch: int, choice: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s: choice %d of branch %d is masked. The game gets the first allowed choice in "
                "place of any such. To avoid that, choose within info[%r].",
                *(self._behavior, choice, branch, MASK_KEY),
            )


def _name_sensors(sensors: tuple[SensorSpec, ...]) -> dict[str, int]:
    """Returns the place of each sensor that holds anything, by its key in an observation."""
    filled = {index: sensor.name for index, sensor in enumerate(sensors) if all(sensor.shape)}
    # PettingZoo's tools take an observation under MASK_KEY for the mask.
    names_serve = len(set(filled.values()) - {"", MASK_KEY}) == len(filled)
    return {name if names_serve else f"obs_{index}": index for index, name in filled.items()}


def _box(sensor: SensorSpec) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)


class Slot(NamedTuple):
    team: TeamKey
    number: int


class Slots:
    """Numbers a team's agents. Each gets the slot that it had last, or else the lowest free."""

    def __init__(self) -> None:
        self._last_holders: dict[Slot, int] = {}
        self._taken: set[Slot] = set()

    def take(self, records: Iterable[AgentRecord]) -> dict[Slot, AgentRecord]:
        former = {(slot.team, holder): slot for slot, holder in self._last_holders.items()}
        placed, newcomers = {}, []
        for record in sorted(records, key=lambda record: (record.group_id, record.agent_id)):
            slot = former.get((record.team, record.agent_id))
            if slot is None or slot in self._taken:
                newcomers.append(record)
            else:
                self._taken.add(slot)
                placed[slot] = record
        for record in newcomers:
            slots = (Slot(record.team, number) for number in itertools.count())
            slot = next(slot for slot in slots if slot not in self._taken)
            self._taken.add(slot)
            placed[slot] = record
        self._last_holders |= {slot: record.agent_id for slot, record in placed.items()}
        return dict(sorted(placed.items()))

    def free_all_but(self, kept: Iterable[Slot]) -> None:
        self._taken = set(kept)
