"""Balance, as it might grow. Run as a player of its own."""

from tests.player import player
from tests.player.games import Balance
from tests.player.wire import Sensor


class MoreReadings(Balance):
    sensors = (Sensor("state", (10,)),)

    def observe(self, agent):
        return ([*super().observe(agent)[0], self.rng.random(), 30 * self.rng.random()],)


class MoreSensors(Balance):
    """Unity sorts sensors by name, so a new one may come first."""

    sensors = (Sensor("rays", (6,)), Sensor("state", (8,)))

    def observe(self, agent):
        return [self.rng.random() for _ in range(6)], *super().observe(agent)


class MoreActions(Balance):
    continuous, branches = 3, (2,)


class Target(Balance):
    """Pays for keeping the ball near a line, whose place is one more reading. Best about 95."""

    sensors = (Sensor("state", (9,)),)

    def reset(self):
        super().reset()
        self.line = self.rng.uniform(-1.5, 1.5)

    def observe(self, agent):
        return ([*super().observe(agent)[0], self.line],)

    def tick(self):
        super().tick()
        if self.agents[0].reward > 0:
            self.agents[0].reward *= max(0.0, 1 - abs(self.axes[0][1] - self.line) / 2)


if __name__ == "__main__":
    games = Balance, MoreReadings, MoreSensors, MoreActions, Target
    player.main({game.__name__: game for game in games})
