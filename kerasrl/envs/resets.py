"""Seeds and parameters for an environment's `reset`, and checks of what it and `step` return."""

import functools
import inspect
import random
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

from kerasrl.envs.wrappers import layers
from kerasrl.errors import EnvError
from kerasrl.settings import Sampler

_SPACES = ("observation_space", "action_space", "observation_spaces", "action_spaces")

_RESET_KEYWORDS = frozenset({"seed", "options"})


class Resets:
    """Gives each reset its environment parameters, and each copy's first one a seed."""

    def __init__(self, seed: int, worker_id: int) -> None:
        # Hashed together, not added: worker 0's second area must differ from worker 1's first.
        self._entropy = (seed % 2**32, worker_id)
        self._seeded_areas: set[int] = set()
        self._samplers: Mapping[str, Sampler] = {}
        self._generators: dict[str, np.random.Generator] = {}

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._samplers = dict(parameters)
        for name, sampler in parameters.items():
            # A parameter keeps its generator, or every new lesson would repeat the same draws.
            if name not in self._generators:
                own = (sampler.seed % 2**32, zlib.crc32(name.encode("utf-8", "replace")))
                self._generators[name] = np.random.default_rng([*self._entropy, *own])

    @property
    def parameters(self) -> Mapping[str, Sampler]:
        return self._samplers

    def arguments(self, area: int) -> dict[str, Any]:
        """Returns the keywords for this area's next `reset`."""
        seed = None
        if area not in self._seeded_areas:
            self._seeded_areas.add(area)
            # 31 bits fit the int32 that some simulators take.
            seed = int(np.random.SeedSequence([*self._entropy, area]).generate_state(1)[0]) >> 1
        values = {
            name: float(sampler.sample(self._generators[name]))
            for name, sampler in self._samplers.items()
        }
        # Some environments start differently as soon as `options` is anything but None.
        return {"seed": seed, "options": {"environment_parameters": values} if values else None}


def seed_own_generators(environment: Any) -> None:
    """Seeds a game's spaces, and its `np_random` in case its `reset` drops the seed."""
    game = environment.unwrapped
    # Only what exists already: asking for a space before the first reset may fail.
    seed_spaces(inspect.getattr_static(game, name, None) for name in _SPACES)
    if isinstance(game, gymnasium.Env) and game._np_random is None:
        gymnasium.Env.reset(game, seed=_draw())


def seed_spaces(candidates: Iterable[object]) -> None:
    """Seeds the spaces among these, also in a dict by agent."""
    for candidate in candidates:
        for space in candidate.values() if isinstance(candidate, dict) else [candidate]:
            if isinstance(space, gymnasium.Space):
                space.seed(_draw())


def _draw() -> int:
    """Draws a seed from the game's `GlobalGenerators`, in place whenever its code runs."""
    return random.getrandbits(31)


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
    """Returns (observation, info), and refuses an old-style bare observation."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if is_pair and isinstance(result[1], Mapping | None):
        return result[0], result[1] or {}
    raise EnvError(
        f"The environment's reset returned a {type(result).__name__} that is not the pair "
        "(observation, info). Return that pair, with a dict for info."
    )


def step_error(result: Any) -> EnvError:
    """Returns the error for a result of `step` that is not five values."""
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
    """Returns a reward as a float, also if it came as an array of one element."""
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
