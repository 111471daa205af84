"""Prints the percentage of games that a model does not lose to random play: MODEL GAMES."""

import sys

import numpy as np
from pettingzoo.classic import tictactoe_v3

import kerasrl


def percent_not_lost(model: str, games: int) -> float:
    """The model takes the two seats in turn, and samples its moves."""
    policy, game, rng = kerasrl.load_policy(model), tictactoe_v3.raw_env(), np.random.default_rng(0)
    lost = 0
    for number in range(games):
        seat = game.possible_agents[number % 2]
        game.reset()
        policy.reset()
        while not any(game.terminations.values()):
            observation = game.observe(game.agent_selection)
            if game.agent_selection == seat:
                game.step(policy.act(observation, sample=True))
            else:
                game.step(rng.choice(np.flatnonzero(observation["action_mask"])))
        lost += game.rewards[seat] < 0
    return 100 * (1 - lost / games)


if __name__ == "__main__":
    print(percent_not_lost(sys.argv[1], int(sys.argv[2])))
