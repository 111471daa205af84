"""Plays an environment at random for a moment, to learn what is in it."""

import math
import time
from collections.abc import Collection, Mapping, Sequence

import attrs
import numpy as np

from kerasrl.acting.choices import UniformPolicy
from kerasrl.acting.orders import Orders
from kerasrl.acting.worker import Worker
from kerasrl.envs.protocol import Environment, KeepsScore
from kerasrl.spaces.specs import BehaviorSpec, TeamKey

# Enough for agents that decide rarely, or in turn, to show themselves.
_EXCHANGES = 200
# A game with named agents is played on, since a contest may pay only at the end of a long one.
_DECIDED_GAMES, _MAX_EXCHANGES, _MAX_SECONDS = 10, 5000, 10.0
_GAMES_TO_TRUST = 5
_LEEWAY = 0.2
"""Of what is at stake. It lets a contest charge for time, or for a foul."""


@attrs.define
class Sighting:
    """What was seen of one behavior."""

    spec: BehaviorSpec
    teams: set[int] = attrs.Factory(set)
    has_groups: bool = False


@attrs.frozen
class Survey:
    """What random play has shown.

    Attributes:
        sightings: The behaviors that decide soon after the start, by name.
        teams: The team of each agent, if they have names and the game is zero-sum.
        has_opposite_ends: Of episodes that end together, some win what the others lose. Without
            names, that is all that tells of a contest.
        agents: How many there were at first.
    """

    sightings: Mapping[str, Sighting]
    teams: Mapping[str, int] = attrs.Factory(dict)
    has_opposite_ends: bool = False
    agents: int = attrs.field(default=0, eq=False)


def survey(environment: Environment) -> Survey:
    sightings: dict[str, Sighting] = {}
    policies: dict[TeamKey, UniformPolicy] = {}
    games = environment.keep_score() if isinstance(environment, KeepsScore) else None
    ends: list[list[float]] = []
    worker, rng, exchanges = Worker(environment), np.random.default_rng(0), 0
    agents = 0
    deadline = time.monotonic() + _MAX_SECONDS
    while exchanges < _EXCHANGES or (
        _is_undecided(games) and exchanges < _MAX_EXCHANGES and time.monotonic() < deadline
    ):
        delivery = worker.collect(Orders(policies=policies, max_decisions=0))  # one exchange
        agents = agents or sum(delivery.new_agents.values())
        for key, spec in delivery.new_teams.items():
            policies[key] = UniformPolicy(spec, 0, rng)
            sightings.setdefault(key.behavior, Sighting(spec)).teams.add(key.team)
        under_way = ((key.behavior, each) for key, each in delivery.under_way.items())
        for behavior, episodes in (*under_way, *delivery.episodes.items()):
            sightings[behavior].has_groups |= bool(episodes.in_group.any())
        if ended := delivery.episodes.values():
            ends.append([float(x) for each in ended for x in each.rewards + each.group_rewards])
        exchanges += bool(sightings)
    # One batch of lone agents' wins and losses may well cancel by chance.
    has_opposite_ends = sum(map(any, ends)) > 2 and is_zero_sum(ends)
    return Survey(sightings, find_teams(games or ()), has_opposite_ends, agents)


def _is_undecided(games: Sequence[Mapping[str, float]] | None) -> bool:
    return games is not None and sum(any(game.values()) for game in games) < _DECIDED_GAMES


def is_zero_sum(games: Sequence[Collection[float]]) -> bool:
    """Whether what some win in a game, the others lose. A few games must show that exactly."""
    stakes = [max(map(abs, returns)) for returns in games if any(returns)]
    leeway = _LEEWAY if len(stakes) >= _GAMES_TO_TRUST else 1e-6
    return sum(abs(sum(returns)) for returns in games) < leeway * sum(stakes)


def find_teams(games: Sequence[Mapping[str, float]]) -> dict[str, int]:
    """Each agent's team, from 0, or nothing unless the game is zero-sum.

    Those who always earn the same are teammates. Teams may differ in size, so a win may count
    once for each member, or once for the team. An agent that never earns anything is in none.
    """
    agents = dict.fromkeys(agent for game in games for agent in game)
    returns = {agent: [game.get(agent, 0.0) for game in games] for agent in agents}
    returns = {agent: earned for agent, earned in returns.items() if any(earned)}
    sides: list[list[float]] = []
    teams = {}
    for agent, earned in returns.items():
        alike = (team for team, side in enumerate(sides) if all(map(math.isclose, side, earned)))
        teams[agent] = next(alike, len(sides))
        if teams[agent] == len(sides):
            sides.append(earned)
    by_game = (list(zip(*rows, strict=True)) for rows in (returns.values(), sides))
    return teams if any(map(is_zero_sum, by_game)) else {}
