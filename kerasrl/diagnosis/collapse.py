"""A policy that has lost most of what it had learned."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.diagnosis.checks import Progress

FEWEST_EPISODES = 10  # behind a level. Scores that rest on fewer are pooled.
LEVELS_IN_A_ROW = 3  # A shorter dip is part of learning, unless the run ends in it.
STANDARD_ERRORS = 5.0  # Many, as the peak is the luckiest of all levels.
LEAST_RISE = 0.25  # as a share of the score's size
RISE_ERRORS = 3.0  # Fewer, as the start rests on few episodes, and the fall must be clear too.


class Level(NamedTuple):
    """A score, with what is needed to tell it from luck."""

    step: int
    reward: float
    variance: float  # of one episode's reward
    episodes: int

    def is_clearly_above(self, other: "Level", errors: float = STANDARD_ERRORS) -> bool:
        """A few episodes may be alike by chance, so the larger variance stands for both."""
        variance = max(self.variance, other.variance)
        error = math.sqrt(variance / self.episodes + variance / other.episodes)
        return self.reward - other.reward > errors * error


class _Spread:
    """The episodes that have ended since the last level."""

    def __init__(self) -> None:
        self.scores: list[float] = []
        self.independent = 0
        self._count, self._total, self._squares = 0, 0.0, 0.0

    @property
    def mean(self) -> float:
        return self._total / self._count

    def add(self, rewards: np.ndarray, independent: int) -> None:
        self.independent += independent
        self._count += len(rewards)
        self._total += float(rewards.sum())
        self._squares += float(rewards @ rewards)

    def level(self, step: int, reward: float) -> Level:
        variance = max(self._squares / self._count - self.mean * self.mean, 0.0)
        return Level(step, reward, variance, self.independent)


class Collapse:
    """The score has fallen more than half of the way from its peak back to its start, or to 0.

    Args:
        best_step: That of the best checkpoint on disk, which is kept until there is a better one.
        go_back: What resumes from the checkpoint of a step.
        has_opponents: Against those that improve, a falling score says nothing.
        is_pretrained: It has a skill to lose, though no rise has been seen.
    """

    topic = "the collapse"

    def __init__(
        self,
        trainer: Progress,
        *,
        best_step: Callable[[], int | None],
        go_back: Callable[[int], str],
        has_opponents: Callable[[], bool],
        is_pretrained: bool,
    ) -> None:
        self._trainer = trainer
        self._best_step, self._go_back, self._has_opponents = best_step, go_back, has_opponents
        self.start_anew(is_pretrained=is_pretrained)

    def start_anew(self, *, is_pretrained: bool = True) -> None:
        """The task has changed, so earlier scores say nothing of it."""
        self._is_pretrained = is_pretrained
        self._spread = _Spread()
        self._start: Level | None = None
        self._peak: Level | None = None
        self._fallen: list[Level] = []  # The first of the present fall, and the latest.

    def look(self, delivery: Delivery) -> None:
        ended = delivery.episodes.get(self._trainer.name)
        if not ended:
            return
        # The members of a group end together, and share their luck.
        groups = len(set(ended.last_exchanges[ended.in_group & ended.ended_group].tolist()))
        spread = self._spread
        spread.add(ended.rewards + ended.group_rewards, groups + int((~ended.in_group).sum()))
        if self._start is None and spread.independent >= FEWEST_EPISODES:
            self._start = spread.level(self._trainer.step, spread.mean)

    def add_score(self, reward: float) -> None:
        spread = self._spread
        spread.scores.append(reward)
        if spread.independent < FEWEST_EPISODES:
            return
        level = spread.level(self._trainer.step, sum(spread.scores) / len(spread.scores))
        self._spread = _Spread()
        if not math.isfinite(level.reward + level.variance):
            return
        if self._peak is None or level.reward >= self._peak.reward:
            self._peak = level
        fallen = [*self._fallen, level] if self._has_fallen(level, self._peak) else []
        self._fallen = fallen[:1] + fallen[1:][1 - LEVELS_IN_A_ROW :]

    def finding(self, *, is_over: bool) -> str | None:
        peak, fallen = self._peak, self._fallen
        if not peak or len(fallen) < (1 if is_over else LEVELS_IN_A_ROW) or self._has_opponents():
            return None
        best = self._best_step()
        remedy = (
            f"The checkpoint of step {best} is its best, and is kept. To go back to it, lower "
            f"learning_rate, and resume with: {self._go_back(best)}"
            if best is not None and best < fallen[0].step
            else "No checkpoint is from before that, so start again with a lower learning_rate."
        )
        return (
            f"'{self._trainer.name}' has collapsed, unless its game has become harder: its score "
            f"was {peak.reward:.4g} at step {peak.step}, fell at step {fallen[0].step}, and is "
            f"{fallen[-1].reward:.4g}. {remedy}"
        )

    def save(self) -> dict[str, Any]:
        return {
            "is_pretrained": self._is_pretrained,
            "start": self._start and list(self._start),
            "peak": self._peak and list(self._peak),
            "fallen": [list(level) for level in self._fallen],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._is_pretrained = saved["is_pretrained"]
        self._start = Level(*saved["start"]) if saved["start"] else None
        self._peak = Level(*saved["peak"]) if saved["peak"] else None
        self._fallen = [Level(*level) for level in saved["fallen"]]

    def _has_fallen(self, level: Level, peak: Level) -> bool:
        start = self._start or peak
        size = max(abs(start.reward), abs(peak.reward))
        is_far = peak.reward - start.reward > LEAST_RISE * size
        has_risen = is_far and peak.is_clearly_above(start, RISE_ERRORS)
        had_skill = has_risen or (self._is_pretrained and peak.reward > 0)
        half_way = (peak.reward + min(start.reward, 0.0)) / 2
        return had_skill and level.reward < half_way and peak.is_clearly_above(level)
