"""Stands for an open Editor. A port's number on standard input presses Play.

It prints a line when its first actions have come.
"""

import sys

import grpc  # noqa: F401 (An open Editor has loaded its own already.)

from tests.player import player
from tests.player.games import Game

from ..census import Project
from .mimic import mimic


def announcing(game: type[Game]) -> type[Game]:
    class Announcing(game):  # type: ignore[valid-type, misc]
        has_announced = False

        def tick(self) -> None:
            if not Announcing.has_announced:
                Announcing.has_announced = True
                print("acting", flush=True)
            super().tick()

    return Announcing


if __name__ == "__main__":
    name, *sizes = sys.argv[1:]
    project = Project("", ((16,),), tuple(map(int, sizes)), agents=8, tick_ms=0, behavior={})
    game = announcing(mimic(project) if sizes else player.GAMES[name])
    print("open", flush=True)
    sys.argv[1:] = ["--game", name, "--mlagents-port", input()]
    player.main({name: game})
