"""Looks through an environment's wrappers, Gymnasium's and PettingZoo's alike."""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium


def is_environment(thing: object) -> bool:
    # Whatever made a PettingZoo environment has imported the package.
    pettingzoo = sys.modules.get("pettingzoo")
    kinds = (pettingzoo.ParallelEnv, pettingzoo.AECEnv) if pettingzoo else ()
    return isinstance(thing, (gymnasium.Env, gymnasium.vector.VectorEnv, *kinds))


def layers(environment: Any) -> Iterator[Any]:
    """From the outermost wrapper to the game, also through an adapter that keeps it as `env`."""
    seen = set()
    while is_environment(environment) and id(environment) not in seen:
        seen.add(id(environment))
        yield environment
        held = (getattr(environment, name, None) for name in ("env", "aec_env", "unwrapped"))
        environment = next(filter(is_environment, held), None)
