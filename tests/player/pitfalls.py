"""Games that go wrong unless a trainer allows for what Unity really does."""

import numpy as np

from tests.player.games import Game
from tests.player.typical import Seek
from tests.player.wire import Sensor


class Aim(Game):
    """Point at the column of the one tagged cell of a Grid Sensor. Best 1."""

    sensors, continuous = (Sensor("GridSensor-OneHot", (4, 4, 1)),), 1

    def reset(self):
        self.cell = self.rng.randrange(4), self.rng.randrange(4)

    def observe(self, agent):
        cells = np.zeros((4, 4, 1), np.uint8)
        cells[self.cell] = 255
        return (cells,)

    def expert(self, agent):
        return [(self.cell[1] - 1.5) / 3], []

    def tick(self):
        agent = self.agents[0]
        agent.reward = 1 - 2 * abs(agent.continuous[0] - self.expert(agent)[0][0])
        self.end()


class StackedAim(Aim):
    """The same, with two frames."""

    sensors = (Sensor("StackingSensor_size2_GridSensor-OneHot", (4, 4, 2), frames=2),)


class Cue(Game):
    """Name the cue shown five decisions ago. Episodes end between decisions. Best 1."""

    sensors = (Sensor("RayPerceptionSensor", (21,)), Sensor("VectorSensor_size4", (4,)))
    continuous, branches, period = 1, (4, 2), 2

    def reset(self):
        self.cue, self.asked = self.rng.randrange(3), 0

    def observe(self, agent):
        draw = self.rng.random
        rays = [x for _ in range(7) for x in ((1, 0, draw()) if draw() < 0.1 else (0, 1, 1))]
        return rays, [self.asked == 0 and self.cue == k for k in range(3)] + [self.asked == 5]

    def forbidden(self, agent):
        return [self.asked == 5] + [self.asked != 5] * 3 + [False] * 2

    def expert(self, agent):
        return [0.0], [self.cue + 1 if self.asked == 5 else 0, 0]

    def tick(self):
        if self.engine.ticks % 2:
            self.asked += 1
            if self.asked == 6:
                self.agents[0].reward = 1.0 if self.agents[0].discrete[0] == self.cue + 1 else -1.0
                self.end()


class Swap(Seek):
    """Seek, where each episode sets one of three models a tick late, as Unity's WallJump does.

    Setting another model reports an end, unless the agent has not decided since its last one.
    """

    period, areas, model = 5, 1, None

    def reset(self):
        super().reset()
        self.wanted = self.rng.randrange(3)

    def tick(self):
        is_new, self.model = self.model != self.wanted, self.wanted
        if is_new and not self.agents[0].has_ended:
            self.engine.report(self.agents[0], done=True)
        else:
            super().tick()


GAMES = {game.__name__: game for game in (Aim, StackedAim, Cue, Swap)}
