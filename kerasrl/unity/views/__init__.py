"""A Unity game as a PettingZoo or Gymnasium environment, for the user's own code to drive."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, Unpack

from kerasrl.errors import ConfigError
from kerasrl.unity.views.options import GameOptions, GamePath
from kerasrl.unity.views.stepping import SteppedGame
from kerasrl.unity.views.vector import UnityGymEnv, UnityVectorEnv

if TYPE_CHECKING:
    from kerasrl.unity.views.parallel import UnityParallelEnv

_View = TypeVar("_View")


def parallel_env(
    path: GamePath = None, *, endless: bool = False, **options: Unpack[GameOptions]
) -> "UnityParallelEnv":
    """Starts a Unity game, and returns it as a PettingZoo `ParallelEnv`.

    Args:
        path: The built game. None waits for Play in the Editor.
        endless: Whether an agent that begins another episode joins under a new name. Otherwise
            it idles until `reset`, which is due when every agent has finished.
        **options: `env_args`, `base_port`, `worker_id`, `seed`, `no_graphics`, `num_areas`,
            `timeout_wait`, `bind`, `image_order`, `log_dir`, `engine_settings`,
            `environment_parameters` and `side_channels`. See docs/environments.md.
    """
    if importlib.util.find_spec("pettingzoo") is None:
        raise ConfigError("parallel_env needs PettingZoo. Run: pip install pettingzoo")
    from kerasrl.unity.views.parallel import UnityParallelEnv

    game = SteppedGame(path, options, meets_everyone=not endless)
    return _open(lambda game: UnityParallelEnv(game, endless=endless), game)


def gym_env(path: GamePath = None, **options: Unpack[GameOptions]) -> UnityGymEnv:
    """Starts a Unity game that has one agent, and returns it as a `gymnasium.Env`.

    `path` and `options` are those of `parallel_env`.
    """
    return _open(UnityGymEnv, SteppedGame(path, options, meets_everyone=False))


def vector_env(path: GamePath = None, **options: Unpack[GameOptions]) -> UnityVectorEnv:
    """Starts a Unity game, and returns it as a Gymnasium `VectorEnv` with a copy for each agent.

    The agents must share a behavior and decide together. `path` and `options` are those of
    `parallel_env`.
    """
    return _open(UnityVectorEnv, SteppedGame(path, options, meets_everyone=False))


def _open(view: Callable[[SteppedGame], _View], game: SteppedGame) -> _View:
    try:
        return view(game)
    except BaseException:
        game.close()
        raise
