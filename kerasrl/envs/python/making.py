"""Makes the copies of a Gymnasium or PettingZoo environment, whichever way it was named."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import gymnasium

from kerasrl.envs.kinds import Address
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python.seeding import seed_own_generators
from kerasrl.envs.python.signatures import complete_resets
from kerasrl.envs.python.wrapping import is_environment, layers, wrap
from kerasrl.errors import ConfigError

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
