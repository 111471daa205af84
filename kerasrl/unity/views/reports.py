"""An exchange, agent by agent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerasrl.envs.protocol import Exchange
from kerasrl.spaces.specs import TeamKey


class Report(NamedTuple):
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

    def unpaid(self) -> "Report":
        return self._replace(own_reward=0.0, group_reward=0.0)


class Choice(NamedTuple):
    """One agent's action."""

    continuous: np.ndarray  # [K] float32
    discrete: np.ndarray  # [D] integers


def split_exchange(exchange: Exchange) -> Iterator[Report]:
    """Each team's ends, and then its waiting agents in the order that their actions take."""
    for team, records in exchange.records.items():
        everything = np.ones(records.spec.actions.num_choices, bool)
        masks, groups, shared = records.action_masks, records.group_ids, records.group_rewards
        for row, agent_id in enumerate(records.agent_ids.tolist()):
            has_ended = row < records.num_ended
            truncated = has_ended and bool(records.truncated[row])
            yield Report(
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
