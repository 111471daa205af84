"""One behavior in Gymnasium's terms: its spaces, its values, and a fixed number for each agent.

In PettingZoo an agent that has finished never returns, while in Unity it begins again at once.
"""

from __future__ import annotations

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from kerasrl.data.converters import MASK_KEY
from kerasrl.data.specs import BehaviorSpec, SensorSpec, TeamKey
from kerasrl.envs.protocol import Exchange
from kerasrl.errors import EnvError

logger = logging.getLogger(__name__)


class Seat(NamedTuple):
    team: TeamKey
    number: int


class Seats:
    """Gives an agent the seat that it had last, if that is free, or else its team's lowest."""

    def __init__(self) -> None:
        self._last_holders: dict[Seat, int] = {}
        self._taken: set[Seat] = set()

    def take(self, reports: Iterable[AgentRecord]) -> dict[Seat, AgentRecord]:
        former = {(seat.team, holder): seat for seat, holder in self._last_holders.items()}
        seated, newcomers = {}, []
        for report in sorted(reports, key=lambda report: (report.group_id, report.agent_id)):
            seat = former.get((report.team, report.agent_id))
            if seat is None or seat in self._taken:
                newcomers.append(report)
            else:
                self._taken.add(seat)
                seated[seat] = report
        for report in newcomers:
            seats = (Seat(report.team, number) for number in itertools.count())
            seat = next(seat for seat in seats if seat not in self._taken)
            self._taken.add(seat)
            seated[seat] = report
        self._last_holders |= {seat: report.agent_id for seat, report in seated.items()}
        return dict(sorted(seated.items()))

    def free_all_but(self, kept: Iterable[Seat]) -> None:
        self._taken = set(kept)


class Roster(Protocol):
    def clear(self) -> None:
        """The game has been reset."""

    def admit(
        self, beginners: Sequence[AgentRecord], ends: Sequence[AgentRecord]
    ) -> dict[Seat, AgentRecord]:
        """Seats those who take part, of the agents that begin an episode in one exchange."""


class OneEpisodeEach:
    """An agent that begins again stays out, and so does one that replaces an agent that ended."""

    def __init__(self) -> None:
        self._seats = Seats()
        self._vacancies: Counter[TeamKey] = Counter()
        self._ended: set[int] = set()

    def clear(self) -> None:
        self._seats.free_all_but(())
        self._vacancies.clear()
        self._ended.clear()

    def admit(
        self, beginners: Sequence[AgentRecord], ends: Sequence[AgentRecord]
    ) -> dict[Seat, AgentRecord]:
        self._vacancies.update(report.team for report in ends)
        self._ended.update(report.agent_id for report in ends)
        newcomers = []
        # Those who return come first, since each vacancy may be their own.
        for report in sorted(beginners, key=lambda report: report.agent_id not in self._ended):
            if self._vacancies[report.team]:
                self._vacancies[report.team] -= 1
            elif report.agent_id not in self._ended:
                newcomers.append(report)
        return self._seats.take(newcomers) if newcomers else {}


class EveryEpisode:
    """Each episode of each agent has a seat of its own."""

    def __init__(self) -> None:
        self._numbers: defaultdict[TeamKey, itertools.count[int]] = defaultdict(itertools.count)

    def clear(self) -> None:
        self._numbers.clear()

    def admit(
        self, beginners: Sequence[AgentRecord], ends: Sequence[AgentRecord]
    ) -> dict[Seat, AgentRecord]:
        return {Seat(report.team, next(self._numbers[report.team])): report for report in beginners}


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

    def unpaid(self) -> AgentRecord:
        return self._replace(own_reward=0.0, group_reward=0.0)


class AgentAction(NamedTuple):
    """One agent's action."""

    continuous: np.ndarray  # [K] float32
    discrete: np.ndarray  # [D] integers


def split_exchange(exchange: Exchange) -> Iterator[AgentRecord]:
    """Each team's ends, and then its waiting agents in the order that their actions take."""
    for team, records in exchange.records.items():
        everything = np.ones(records.spec.actions.num_choices, bool)
        masks, groups, shared = records.action_masks, records.group_ids, records.group_rewards
        for row, agent_id in enumerate(records.agent_ids.tolist()):
            has_ended = row < records.num_ended
            truncated = has_ended and bool(records.truncated[row])
            yield AgentRecord(
                team=team,
                agent_id=agent_id,
                group_id=0 if groups is None else int(groups[row]),
                observations=tuple(sensor[row] for sensor in records.observations),
                mask=everything if masks is None or has_ended else masks[row],
                own_reward=float(records.rewards[row]),
                group_reward=0.0 if shared is None else float(shared[row]),
                terminated=has_ended and not truncated,
                truncated=truncated,
            )


class Translator:
    """What it returns shares no memory with anything else, so the user may write to it."""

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

    def observation(self, report: AgentRecord) -> Any:
        arrays = {key: report.observations[index].copy() for key, index in self._sensors.items()}
        return arrays.popitem()[1] if len(arrays) == 1 else arrays

    def info(self, report: AgentRecord, *, flat_mask: bool = False) -> dict[str, Any]:
        """Unless it is flat, the mask is nested as the action space's `sample` takes it."""
        info: dict[str, Any] = {
            "agent_id": report.agent_id,
            "team": report.team.team,
            "group_id": report.group_id,
            "group_reward": report.group_reward,
        }
        if self._branches:
            mask = report.mask.astype(np.int8)
            info[MASK_KEY] = mask if flat_mask else self._nested(mask)
        return info

    def choice(self, action: Any, report: AgentRecord) -> AgentAction:
        """Makes a member of the action space one that the game expects from a trainer."""
        try:
            continuous, discrete = self._parts(action)
        except (LookupError, TypeError, ValueError):
            raise EnvError(
                f"{self._behavior}: the action {action!r} cannot be played. Give one from "
                f"{self.action_space()}."
            ) from None
        for index, branch in enumerate(self._branches):
            if not report.mask[branch][discrete[index]]:
                self._warn_of_mask(index, discrete[index])
                discrete[index] = report.mask[branch].argmax()
        return AgentAction(continuous.clip(-1, 1), discrete)

    def idle_choice(self, report: AgentRecord) -> AgentAction:
        """Zeros, as Unity gives an agent that gets no action, but within the mask."""
        first_allowed = [report.mask[branch].argmax() for branch in self._branches]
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
    """The place of each sensor that holds anything, by its key in an observation."""
    filled = {index: sensor.name for index, sensor in enumerate(sensors) if all(sensor.shape)}
    # PettingZoo's tools take an observation under MASK_KEY for the mask.
    names_serve = len(set(filled.values()) - {"", MASK_KEY}) == len(filled)
    return {name if names_serve else f"obs_{index}": index for index, name in filled.items()}


def _box(sensor: SensorSpec) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)
