"""The built-in learners, and the registry that finds them by name.

The names here are what a learner of the user's is written with. They are imported on first use,
since the registry is read before TensorFlow is loaded.
"""

from typing import TYPE_CHECKING

__all__ = ["LearnerSetup", "ReplayBatch", "from_replay"]

if TYPE_CHECKING:
    from kerasrl.learners.off_policy import ReplayBatch, from_replay
    from kerasrl.learners.protocol import LearnerSetup
else:

    def __getattr__(name: str) -> object:
        match name:
            case "from_replay" | "ReplayBatch":
                from kerasrl.learners import off_policy as home
            case "LearnerSetup":
                from kerasrl.learners import protocol as home
            case _:
                raise AttributeError(f"module 'kerasrl.learners' has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__
