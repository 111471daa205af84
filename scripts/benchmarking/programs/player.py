"""The stand-in player, with the census's games and the grown scenes of Balance."""

from tests.player import grown, harder, player

from ..census import PROJECTS
from .mimic import mimic

if __name__ == "__main__":
    scenes = grown.MoreReadings, grown.MoreSensors, grown.MoreActions, grown.Target
    census = {name: mimic(project) for name, project in PROJECTS.items()}
    player.main(player.GAMES | harder.GAMES | census | {scene.__name__: scene for scene in scenes})
