"""Makes and seeds the copies of a Gymnasium or PettingZoo environment."""

import contextlib
import functools
import inspect
import random
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from kerasrl.envs.kinds import Address
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.wrappers import is_environment, layers, wrap
from kerasrl.errors import ConfigError, EnvError
from kerasrl.settings import Sampler

_SPACES = ("observation_space", "action_space", "observation_spaces", "action_spaces")


class Resets:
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
        """The keywords for this area's next `reset`."""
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


class GlobalGenerators:
    """A game's own state of `random` and `numpy.random`.

    It is in place only while the game runs. Seeding them for good would make a program that
    draws hyperparameters between runs draw the same ones every time.
    """

    def __init__(self, seed: int, worker_id: int) -> None:
        for_python, for_numpy = np.random.SeedSequence([seed % 2**32, worker_id]).spawn(2)
        self._python = random.Random(int(for_python.generate_state(1)[0])).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(for_numpy)

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), get_bit_generator()
        random.setstate(self._python)
        set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy


def seed_own_generators(environment: Any) -> None:
    """For a game that samples its spaces, or whose `reset` does not pass its seed on."""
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
    """From the game's `GlobalGenerators`, which are in place whenever its code runs."""
    return random.getrandbits(31)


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


ENV_PATH = "env_path (--env)"  # how messages name the setting
_PICTURES = "rgb_array"


@attrs.frozen(kw_only=True)
class Maker:
    """What one kind of Python environment does in a way of its own.

    Attributes:
        make: From `env_kwargs`, a new `gymnasium.Env`, or PettingZoo `ParallelEnv` or `AECEnv`.
        name: Of an environment that it made. A Gymnasium one's behavior is called so.
        subject: Begins a sentence about a fault of `make`.
    """

    make: Callable[[dict[str, Any]], Any]
    name: Callable[[Any], str]
    subject: str

    @staticmethod
    def of_env_path(recipe: EnvRecipe, make: Callable[[Address, dict[str, Any]], Any]) -> "Maker":
        """For what `env_path` names. It is called as the user wrote it."""
        env_path = recipe.settings.env_path or ""
        return Maker(
            make=functools.partial(make, recipe.kind.address(env_path)),
            name=lambda _: env_path.rpartition(":")[2],
            subject=f"What makes {env_path}",
        )


def make_copies(recipe: EnvRecipe, maker: Maker) -> Iterator[Any]:
    """`num_areas` environments in their wrappers, of which no two are one game."""
    settings = recipe.settings
    games: dict[int, object] = {}  # Holding them keeps their ids from being reused.
    make = functools.partial(_make_for_filming, maker) if recipe.render else maker.make
    for _ in range(settings.num_areas):
        copy = make(dict(settings.env_kwargs))
        game = _innermost(copy)
        if id(game) in games:
            raise ConfigError(
                f"{maker.subject} gave the same {type(game).__name__} object twice, so the "
                f"{settings.num_areas} copies that num_areas asks for would all step one "
                "game. It must return a new environment at each call: create it inside the "
                "function, not only its wrappers."
            )
        games[id(game)] = game
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(copy.close)
            complete_resets(copy)  # A wrapper may reset it at once.
            copy = wrap(copy, settings.wrappers)
            complete_resets(copy)
            seed_own_generators(copy)
            on_failure.pop_all()
        yield copy
        if isinstance(copy, gymnasium.vector.VectorEnv):
            return  # It holds all the copies.


def _make_for_filming(maker: Maker, kwargs: dict[str, Any]) -> Any:
    """One that refuses to draw, in whatever way, is made as it was for training."""
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")
        return maker.make({**kwargs, "render_mode": _PICTURES})
    environment = maker.make(kwargs)
    # A factory without the keyword may still make a game that can draw.
    game = environment.unwrapped
    if _PICTURES in getattr(game, "metadata", {}).get("render_modes", ()):
        with contextlib.suppress(AttributeError):
            game.render_mode = _PICTURES
    return environment


def _innermost(environment: Any) -> Any:
    """The game inside all wrappers, and inside a hand-written adapter that keeps it as `env`."""
    *_, game = layers(environment)
    return game


def checked(made: Any, subject: str) -> Any:
    """`made`, if it is an environment."""
    if is_environment(made):
        return made
    if any(kind.__module__ == "gym.core" for kind in type(made).__mro__):
        raise ConfigError(
            f"{subject} returned an environment of the old package gym. Derive it from "
            "gymnasium.Env, or return it inside one of Shimmy's compatibility wrappers."
        )
    raise ConfigError(
        f"{subject} returned a {type(made).__name__}. Return one gymnasium.Env or VectorEnv, or "
        "one PettingZoo ParallelEnv or AECEnv; kerasrl makes the copies itself, as num_areas says."
    )


def own_name(environment: Any) -> str:
    """Its id, or else its class's name."""
    env_id = getattr(getattr(environment.unwrapped, "spec", None), "id", None)
    return str(env_id or type(environment.unwrapped).__name__)
