"""Tells from the returns of random games whether agents play against each other."""

import math
from collections.abc import Collection, Mapping, Sequence

_GAMES_TO_TRUST = 5
_LEEWAY = 0.2
"""Of what is at stake. It lets a contest charge for time, or for a foul."""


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
