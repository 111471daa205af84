"""Unity's messages, the server that it calls, its players and its side channels.

The public names are imported on first use, since they load Gymnasium, which a worker that serves
Unity does without.
"""

from typing import TYPE_CHECKING

__all__ = ["gym_env", "parallel_env", "vector_env"]

if TYPE_CHECKING:
    from kerasrl.unity.views import gym_env, parallel_env, vector_env
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'kerasrl.unity' has no attribute {name!r}")
        from kerasrl.unity import views

        return getattr(views, name)

    def __dir__() -> list[str]:
        return __all__
