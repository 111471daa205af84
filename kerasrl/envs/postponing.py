"""What a controller or a policy may offer beyond its Protocol, so that a game is answered soon."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Postponing(Protocol):
    """Leaves for later what its answer does not need."""

    def catch_up(self) -> None:
        """Does that work, best while the game is busy. If nobody asks, the next exchange does."""
