"""Seek and Kart after each kind of edit that a developer makes, and with noise.

`python -m tests.player.edited --game Kart-flipped --behavior Kart` plays one. A game's `best`
is the best script for it that we know.
"""

from tests.player import player, typical
from tests.player.arena import bearing

EDITS = ("flipped", "scaled", "added", "removed", "prize", "physics")


class Edited:
    """Changes a tick's reward just before the game goes on or ends."""

    edit = ""

    def count_tick(self):
        self.pay()
        super().count_tick()

    def end(self, truncated=False):
        if not truncated:
            self.pay()
        super().end(truncated)

    def pay(self):
        agent = self.agents[0]
        match self.edit:
            case "flipped":
                agent.reward *= -1
            case "scaled":
                agent.reward *= 10
            case "added":
                agent.reward -= self.cost(agent)
            case "removed":
                agent.reward = max(agent.reward, 0.0)
            case "prize" if agent.reward > 0 and self.is_at_prize():
                agent.reward *= 10
            case "noisy":
                agent.reward += self.rng.gauss(0, 0.3) + 5 * (self.rng.random() < 0.002)


class Seek(Edited, typical.Seek):
    """Added: a cost of time. Prize: a target in one corner. Physics: a wind. Noisy: gusts."""

    def cost(self, agent):
        return 0.01

    def is_at_prize(self):
        return min(self.target.real, self.target.imag) > 3

    def best(self, agent):
        way, _ = self.expert(agent)
        return [-x if self.edit == "flipped" else x for x in way], []

    def tick(self):
        if self.edit == "physics":
            self.me += 0.25
        elif self.edit == "noisy":
            self.me += complex(self.rng.gauss(0, 0.2), self.rng.gauss(0, 0.2))
        super().tick()


class Kart(Edited, typical.Kart):
    """Added: a cost of steering. Prize: one gate. Physics: a stronger engine. Noisy: skids."""

    def cost(self, agent):
        return 0.05 * (agent.discrete[0] != 0)

    def is_at_prize(self):
        return self.gate == 0

    def best(self, agent):
        """Steers as the expert does, at as much speed as the track allows."""
        if self.edit == "flipped":
            return [], [1, 1]
        off = bearing(self.me, self.heading, self.line[(self.gate + 1) % 60])
        is_slow = self.edit != "physics" or self.speed < 26 - 20 * abs(off)
        return [], [self.expert(agent)[1][0], int(is_slow)]

    def tick(self):
        if self.edit == "physics":
            self.speed += 0.5 * (self.agents[0].discrete[1] == 1)
        elif self.edit == "noisy":
            self.heading += self.rng.gauss(0, 0.05)
        super().tick()


GAMES = {
    f"{game.__name__}-{edit}": type(game.__name__, (game,), {"edit": edit})
    for game in (Seek, Kart)
    for edit in ("same", "noisy", *EDITS)
}

if __name__ == "__main__":
    player.main(GAMES)
