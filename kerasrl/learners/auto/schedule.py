"""Sets the rates, targets and weights of `auto`'s update, from what the run has shown so far."""

import math
from collections import deque

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.returns import RunningReturns
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.auto.settings import AutoSettings
from kerasrl.learners.auto.update import Schedule
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.networks.variables import State

FIRST_DEVIATION, FIRST_ENTROPY_SHARE = 0.2, 0.4
WIDE_DEVIATION, WIDE_ENTROPY_SHARE, TELLING_SURPRISES = 0.5, 0.95, 20.0
"""Until the rewards have told something, a sure policy would only be sure of the critics' noise."""
LEAST_TEMPERATURE, BLUFFING = 1e-4, 0.2
"""Under self-play, an episode pays up to BLUFFING, in the critics' units, for a nat a decision."""
# In steps played, since `max_steps` is mostly far too long to go by.
ENTROPY_STEPS = CLONING_STEPS = 10_000
SETTLING_STEPS, LEAST_RATE_SHARE = 20_000, 0.2
LAST_RATE_SHARE = 0.05
"""The learning rate cools down to this by `max_steps`, so that the last model is a steady one."""
HEAD_START, PRETRAINED_STEPS = 1000, 30_000
"""A trained actor waits for this many of the critics' updates, and counts as this far along."""
SCALE_JUMP, MOST_LAG = 1.5, 3.0
"""The critics follow a smaller rise of the returns' scale by themselves."""
RECENT_STEPS = 1000
"""The span over which `reward_changes` is averaged."""
SHORT_EPISODE = 30  # decisions
_ROUNDING = 1e-5


@attrs.define
class Counters:
    """What a checkpoint holds of the run so far, beside the variables."""

    task_began: int = 0  # the step at which the present lesson or game began
    agents: int = 0  # the most that have decided in one exchange
    teammates: int = 0
    has_true_ends: bool = False
    time_limit: int = 0  # the longest episode that was cut off, in decisions
    largest_reward: float = 0.0  # the size of one step's, of either sign
    scale_lag: float = 0.0  # the log of how far the returns' scale is ahead of the target critics
    reward_changes: float = 0.0  # the share of recent steps that paid otherwise than the one before


class Scheduler:
    """Watches the game's rewards and episodes, and gives each round of updates its `Schedule`.

    Attributes:
        episode_lengths: Of the latest episodes, in decisions.
        waiting_cost: What each step costs the critics, beyond the game's rewards.
    """

    def __init__(self, setup: LearnerSetup, settings: AutoSettings, gamma: float) -> None:
        self.counters = Counters()
        self.episode_lengths: deque[int] = deque(maxlen=100)
        self.waiting_cost = tf.Variable(0.0, trainable=False)
        self._behavior, self._settings, self._gamma = setup.settings, settings, gamma
        self._branches = len(setup.policy.spec.actions.branches)
        self._surprises, self._durations = Surprises(gamma), RunningReturns(1.0)
        self._is_pretrained = tf.Variable(float(setup.is_pretrained), trainable=False)
        # A count of its own, since a resume may be the first to bring demonstrations.
        self.cloned_steps = tf.Variable(0.0, trainable=False)
        self.state: State = {
            "surprise_sums": self._surprises.sums,
            "surprise_count": self._surprises.count,
            "is_pretrained": self._is_pretrained,
            "cloned_steps": self.cloned_steps,
        }

    @property
    def is_pretrained(self) -> bool:
        return bool(self._is_pretrained.numpy())

    def observe(self, table: Trajectories, own: np.ndarray, rewards: np.ndarray) -> None:
        """Counts in a table, with the game's `own` rewards and the sum of all signals'."""
        counters, is_step, segments = self.counters, table.is_step, table.segments
        counters.has_true_ends |= bool(segments.terminated.any())
        self._surprises.update(rewards[is_step], table.terminates[is_step])
        changes = ~np.isclose(own[1:], own[:-1], rtol=1e-3, atol=0)[is_step[1:] & is_step[:-1]]
        kept = math.exp(-len(changes) / RECENT_STEPS)
        changed = changes.sum() / max(len(changes), 1)
        counters.reward_changes = _between(changed, counters.reward_changes, kept)
        lengths = self._durations.advance(table, np.ones(len(own)))[table.final_rows]
        self.episode_lengths.extend(lengths[segments.terminated | segments.truncated])
        counters.time_limit = int(lengths[segments.truncated].max(initial=counters.time_limit))
        counters.largest_reward = float(np.abs(own).max(initial=counters.largest_reward))
        if self._settings.penalize_waiting and is_step.any():
            limits = counters.time_limit, counters.largest_reward
            self.waiting_cost.assign(waiting_cost(own[is_step], *limits, gamma=self._gamma))

    def follow_scale(self, growth: float) -> None:
        """Shrinks the target critics' values if the returns' scale has jumped by `growth`.

        Left in the old units, going on would look far better than any prize that ends an episode.
        """
        if growth > SCALE_JUMP:
            self.counters.scale_lag = min(self.counters.scale_lag + math.log(growth), MOST_LAG)

    def count_updates(self, updates: int) -> None:
        self.counters.scale_lag *= (1 - self._settings.tau / 2) ** updates

    def count_as_new(self, step: int) -> None:
        """Gives a policy from another run the exploration and the rates of a new one."""
        if self.is_pretrained:
            self._is_pretrained.assign(0.0)
            self.counters.task_began = step

    def forget_sizes(self) -> None:
        """Forgets how large the rewards were, once they have been edited."""
        self.counters.scale_lag = self.counters.largest_reward = 0.0

    def forget_surprises(self) -> None:
        """Brings back the wide exploration of the start, for networks that were reset."""
        for variable in self._surprises.sums, self._surprises.count, self._is_pretrained:
            variable.assign(tf.zeros_like(variable))

    def __call__(
        self, step: int, updates: int, rate: np.float32, *, has_searched: bool
    ) -> Schedule:
        """Returns the schedule for now. `rate` is the learning rate that the settings give."""
        settings, counters, is_pretrained = self._settings, self.counters, self.is_pretrained
        age = step - counters.task_began + is_pretrained * PRETRAINED_STEPS
        settling = max((1 + age / SETTLING_STEPS) ** -0.5, LEAST_RATE_SHARE)
        if settings.cooldown:
            left = 1 - step / self._behavior.max_steps
            settling *= np.clip(left / settings.cooldown, LAST_RATE_SHARE, 1)
        assert settings.deviation
        youth = math.exp(-age / ENTROPY_STEPS)
        deviation = _between(settings.deviation, max(settings.deviation, FIRST_DEVIATION), youth)
        share = _between(settings.entropy_share, FIRST_ENTROPY_SHARE, youth)
        untold = math.exp(-float(self._surprises.count.numpy()) / TELLING_SURPRISES)
        wide = 0.0 if is_pretrained or has_searched else untold
        length = np.mean(self.episode_lengths) if self.episode_lengths else math.inf
        least = np.full(1 + self._branches, LEAST_TEMPERATURE)
        if self._behavior.self_play:
            share = max(share, settings.self_play_entropy)
            least[1:] = max(LEAST_TEMPERATURE, BLUFFING / length)
        is_long = length > SHORT_EPISODE
        schedule = Schedule(
            learning_rate=rate * settling,
            actor_learns=not is_pretrained or updates >= HEAD_START,
            deviation=_between(deviation, WIDE_DEVIATION, wide),
            entropy_share=_between(share, WIDE_ENTROPY_SHARE, wide),
            least_temperatures=least,
            pessimism=counters.has_true_ends,
            # Where the reward changes every few steps, those of later steps are mostly noise.
            lambd=np.clip(1 - 3 * counters.reward_changes, 0, settings.lambd),
            # There, and in short episodes, gaps are clear already. Wider ones end exploration.
            gap_share=is_long * np.clip(1 - 20 * counters.reward_changes, 0, settings.gap_share),
            value_share=math.exp(-counters.scale_lag),
            cloning_weight=math.exp(-self.cloned_steps.numpy() / CLONING_STEPS),
            trusts_demonstrations=untold,
        )
        return schedule.as_float32()


class Surprises:
    """Counts the steps whose rewards stood out, in any units.

    A step's surprise δ is the TD error of a critic that expects the mean reward forever. Their
    effective number is (Σδ²)² / Σδ⁴: k equal ones among any number of zeros give k. A steady
    penalty for time thus counts for nothing, and an end does when it stops a steady reward.

    Attributes:
        count: The highest number so far, lest one great prize undo all that was learned before.
    """

    def __init__(self, gamma: float) -> None:
        self._horizon = gamma / max(1 - gamma, 1e-3)
        self.sums = tf.Variable(np.zeros(4), trainable=False)  # of 1, r, δ² and δ⁴
        self.count = tf.Variable(0.0, trainable=False)

    def update(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Counts in [N] steps."""
        if not len(rewards):
            return
        rewards = rewards.astype(np.float64)
        steps, total, squares, fourths = self.sums.numpy()
        steps, total = steps + len(rewards), total + rewards.sum()
        mean = total / steps
        errors = rewards - mean * (1 + self._horizon * terminated)
        errors = errors[np.abs(errors) > _ROUNDING * abs(mean)]
        squares, fourths = squares + (errors**2).sum(), fourths + (errors**4).sum()
        self.sums.assign([steps, total, squares, fourths])
        if fourths and squares**2 / fourths > self.count.numpy():
            self.count.assign(np.float32(squares**2 / fourths))


def waiting_cost(rewards: np.ndarray, time_limit: int, largest: float, *, gamma: float) -> float:
    """Returns the extra cost of a step, with which waiting out the clock is worth what it scores.

    Under a discount, a steady penalty counts for only 1 / (1 − γ) steps, so standing still looks
    safer than the designer made it. The cap keeps a step's cost at what the discount takes from
    a prize anyway: any higher, and giving up would beat a long way to it.

    Args:
        rewards: [N] of recent steps. The steady penalty is the one that most of them paid.
        largest: The size of the game's largest reward. Waiting is made no worse than losing that.
    """
    usual = float(np.median(rewards))
    if usual >= 0 or np.isclose(rewards, usual, rtol=1e-3, atol=0).mean() <= 0.5:
        return 0.0
    return max(0.0, usual - (1 - gamma) * max(usual * time_limit, -largest))


def _between(first: float, second: float, share: float) -> float:
    return first + share * (second - first)
