"""What a controller may offer beyond its Protocol, to an environment that runs apart from it."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Postponing(Protocol):
    """A controller that leaves for later what its answer does not need."""

    def catch_up(self) -> None:
        """Does that work, best while the game is busy. If nobody asks, the next `observe` does."""
