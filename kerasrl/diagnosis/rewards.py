"""Rewards that never come, are too large, or go to a group that the learner does not know of."""

import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.diagnosis.findings import FEWEST_STEPS, Subject

PATIENCE = 50_000  # steps
GUIDED_PATIENCE = 250_000  # where demonstrations or curiosity are to lead the way to a reward
ENOUGH_AT_THE_END = 5000

# Well-known tasks pay up to about 100 at an episode's end, and 20 a step, and are learned.
HUGE_REWARD = 250.0
HUGE_MEAN_REWARD = 50.0


class NoReward:
    """A sparse reward looks the same until it is first found, so this waits long."""

    topic = "the missing reward"
    is_dead_end = True

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        settings = subject.settings
        signals = {name for name, signal in settings.reward_signals.items() if signal.strength}
        self._is_guided = bool(signals - {"extrinsic"} or settings.behavioral_cloning)
        self._is_satisfied = "extrinsic" not in signals
        self._patience = GUIDED_PATIENCE if self._is_guided else subject.patience(PATIENCE)
        self._steps = self._episodes = 0

    def look(self, delivery: Delivery) -> None:
        if self._is_satisfied:
            return
        if table := delivery.trajectories.get(self._subject.name):
            self._steps += table.num_steps
            self._episodes += int((table.segments.terminated | table.segments.truncated).sum())
            self._is_satisfied = bool(table.rows.rewards.any() or table.rows.group_rewards.any())
        if ended := delivery.episodes.get(self._subject.name):  # Opponents' and walkovers too.
            self._is_satisfied |= bool(ended.rewards.any() or ended.group_rewards.any())

    def finding(self, *, is_over: bool) -> str | None:
        is_final = is_over and not self._is_guided and self._steps >= ENOUGH_AT_THE_END
        if self._is_satisfied or not (is_final or self._steps >= self._patience):
            return None
        remedy = self._subject.terms(
            unity="Check that AddReward or SetReward is reached, and before EndEpisode: a trigger "
            "needs a Rigidbody and the right tag.",
            python="Check the reward that step() returns.",
        )
        otherwise = (
            "If it is meant only to imitate or explore, remove extrinsic from reward_signals."
            if self._is_guided
            else "If the goal is just hard to find, reward progress toward it, or add a "
            "curriculum or demonstrations."
        )
        return (
            f"'{self._subject.name}' has had no reward at all in {self._steps:,} steps and "
            f"{self._episodes:,} episodes. {remedy} {otherwise}"
        )


class HugeRewards:
    """Judges them as the learner gets them: after `strength`, and unless it scales them."""

    topic = "the huge rewards"
    is_dead_end = False

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        given = subject.settings.hyperparameters
        extrinsic = subject.settings.reward_signals.get("extrinsic")
        self._can_scale = hasattr(given, "scale_rewards")
        is_scaled = subject.settings.algorithm.scales_rewards or (
            self._can_scale and given.scale_rewards
        )
        self._strength = abs(extrinsic.strength) if extrinsic and not is_scaled else 0.0
        self._steps = 0
        self._largest = self._total = 0.0
        self._is_found = False

    def look(self, delivery: Delivery) -> None:
        table = delivery.trajectories.get(self._subject.name)
        if table and self._strength and not self._is_found:
            sizes = np.abs(table.rows.rewards + table.rows.group_rewards)
            self._steps += table.num_steps
            self._largest = max(self._largest, float(sizes.max()))
            self._total += float(sizes.sum(dtype=np.float64))
            mean = self._total / max(self._steps, FEWEST_STEPS)
            self._is_found = (
                self._strength * self._largest > HUGE_REWARD
                or self._strength * mean > HUGE_MEAN_REWARD
            )

    def finding(self, *, is_over: bool) -> str | None:
        if not self._is_found:
            return None
        place = self._subject.terms(
            unity="what you pass to AddReward and SetReward",
            python="the reward that step() returns (gymnasium.wrappers.TransformReward does that)",
        )
        weighted = "" if self._strength == 1 else f", times a strength of {self._strength:g}"
        setting = (
            "set scale_rewards: true under hyperparameters"
            if self._can_scale
            else "lower the strength of reward_signals.extrinsic"
        )
        return (
            f"'{self._subject.name}' gets huge rewards: up to {self._largest:,.6g} in one step, "
            f"and {self._total / self._steps:,.4g} in size on average{weighted}. Its value "
            f"estimates cannot keep up. Scale {place} to about -1 to 1, or {setting}."
        )


class GroupReward:
    """Every learner adds it to the agent's own, but not all can tell who has earned it."""

    topic = "the group reward"
    is_dead_end = False

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        settings = subject.settings
        self._applies = (
            "extrinsic" in settings.reward_signals and not settings.algorithm.credits_groups
        )
        self._reward = 0.0

    def look(self, delivery: Delivery) -> None:
        table = delivery.trajectories.get(self._subject.name)
        if table and self._applies and not self._reward:
            rewards = table.rows.group_rewards
            self._reward = float(rewards[np.abs(rewards).argmax()])

    def finding(self, *, is_over: bool) -> str | None:
        if not self._reward:
            return None
        source = self._subject.terms(unity="AddGroupReward", python="its group in env_settings")
        return (
            f"'{self._subject.name}' gets group rewards ({self._reward:g}, through {source}), but "
            f"{self._subject.settings.trainer_type} ignores the group: each agent takes them for "
            "its own, and gets none once it has left. Set trainer_type to poca or auto, in a "
            "new run."
        )
