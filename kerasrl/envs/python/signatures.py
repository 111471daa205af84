"""Takes `reset` and `step` as they are written, or says what is wrong with their results."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerasrl.envs.python.wrapping import layers
from kerasrl.errors import EnvError

_RESET_KEYWORDS = frozenset({"seed", "options"})


def complete_resets(environment: Any) -> None:
    """Lets every layer's `reset` be given `seed` and `options`.

    Leaving them out of our own call would not do: Gymnasium's wrappers always pass both.
    """
    for layer in layers(environment):
        parameters = inspect.signature(layer.reset).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if not takes_any and (missing := _RESET_KEYWORDS - parameters.keys()):
            layer.reset = functools.partial(_reset_without, missing, layer, layer.reset)


def _reset_without(
    missing: frozenset[str], layer: Any, reset: Callable[..., Any], /, *args: Any, **keywords: Any
) -> Any:
    if "options" in missing and keywords.get("options"):
        raise EnvError(
            f"{type(layer).__name__}.reset takes no options, so environment_parameters cannot "
            "reach it. Declare it as reset(self, *, seed=None, options=None)."
        )
    old_seed_method = getattr(type(layer), "seed", None)
    if "seed" in missing and keywords.get("seed") is not None and callable(old_seed_method):
        old_seed_method(layer, keywords["seed"])
    return reset(*args, **{key: value for key, value in keywords.items() if key not in missing})


def unpack_reset(result: Any) -> tuple[Any, Mapping[Any, Any]]:
    """Unpacking alone would take an old-style observation of two numbers for the pair."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if is_pair and isinstance(result[1], Mapping | None):
        return result[0], result[1] or {}
    raise EnvError(
        f"The environment's reset returned a {type(result).__name__} that is not the pair "
        "(observation, info). Return that pair, with a dict for info."
    )


def step_error(result: Any) -> EnvError:
    """For a result of `step` that is not five values."""
    if isinstance(result, tuple | list) and len(result) == 4:
        found = (
            "four values, as in the old Gym. Its one `done` does not tell a time limit from a "
            "true end, and the two are learned from differently"
        )
    elif isinstance(result, tuple | list):
        found = f"{len(result)} values"
    else:
        found = f"a {type(result).__name__}"
    return EnvError(
        f"The environment's step returned {found}. Return (observation, reward, terminated, "
        "truncated, info)."
    )


def single_reward(reward: Any) -> float:
    """A reward computed from an action often comes as an array of one element."""
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(
            f"The environment's step returned the reward {reward!r}. Return one number."
        ) from None


def flags_error(terminated: Any, truncated: Any) -> EnvError:
    return EnvError(
        f"The environment's step returned terminated={terminated!r} and truncated={truncated!r}. "
        "Return one bool for each."
    )
