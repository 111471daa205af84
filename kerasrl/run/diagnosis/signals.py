"""Finds observations and rewards that are too large, or that tell the agent nothing."""

from collections.abc import Sequence

import numpy as np

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.rollout.requests import Rollout
from kerasrl.run.diagnosis.findings import FEWEST_STEPS, Subject

# Well-known tasks pay up to about 100 at an episode's end, and 20 a step, and are learned.
HUGE_REWARD, HUGE_MEAN_REWARD = 250.0, 50.0
HUGE_READING = 100.0
HUGE_SHARE = 0.1  # of the rows. A rare spike, as of a contact force, does little harm.
ROWS_PER_VERDICT = 256
ROW_STRIDE = 7  # A prime, so that it does not keep meeting the same moment of short episodes.

PATIENCE = 50_000  # steps
RAY_PATIENCE = 20_000
BLANK_PATIENCE = 5000  # where there is nothing but zeros
GUIDED_PATIENCE = 250_000  # where demonstrations or curiosity are to lead the way to a reward
ENOUGH_AT_THE_END = 5000
FEWEST_DEAD_READINGS = 3  # A smaller sensor may be a flag that has yet to be earned.


def sensor_label(sensors: Sequence[SensorSpec], index: int) -> str:
    return f"'{sensors[index].name or f'obs_{index}'}'"


class HugeReadings:
    """Finds large values in the sensors that reach the network without being scaled."""

    topic = "the huge readings"
    is_dead_end = False

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        normalizes = subject.settings.network_settings.normalize
        self._raw = [
            index
            for index, sensor in enumerate(subject.spec.sensors)
            if sensor.dtype == "float32" and all(sensor.shape)
            if not (normalizes and sensor.kind is SensorKind.VECTOR)
        ]
        self._rows = self._skip = 0
        self._huge_rows = dict.fromkeys(self._raw, 0)
        self._largest: dict[int, tuple[float, int]] = {}  # with its place in the sensor
        self._found: str | None = None

    def look(self, rollout: Rollout) -> None:
        if table := rollout.trajectories.get(self._subject.name):
            self.look_at(table.rows.observations)

    def look_at(self, observations: Sequence[np.ndarray]) -> None:
        if self._found or not self._raw:
            return
        count = len(observations[0])
        sampled = range(self._skip, count, ROW_STRIDE)
        self._skip = (self._skip - count) % ROW_STRIDE
        if not sampled:
            return
        sampled = sampled[:: -(-len(sampled) // ROWS_PER_VERDICT)]
        for index in self._raw:
            rows = observations[index][sampled.start :: sampled.step].reshape(len(sampled), -1)
            sizes = np.abs(rows)
            if (largest := float(sizes.max())) > HUGE_READING:
                self._huge_rows[index] += int((sizes.max(axis=1) > HUGE_READING).sum())
                seen = largest, int(sizes.argmax()) % sizes.shape[1]
                self._largest[index] = max(seen, self._largest.get(index, seen))
        self._rows += len(sampled)
        if self._rows >= ROWS_PER_VERDICT:
            self._found = self._verdict()
            self._rows, self._huge_rows, self._largest = 0, dict.fromkeys(self._raw, 0), {}

    def finding(self, *, is_over: bool) -> str | None:
        return self._found or (self._verdict() if is_over else None)

    def _verdict(self) -> str | None:
        least = HUGE_SHARE * max(self._rows, ROWS_PER_VERDICT)
        huge = [index for index, rows in self._huge_rows.items() if rows >= least]
        if not huge:
            return None
        subject, index = self._subject, max(huge, key=self._largest.__getitem__)
        (largest, place), sensors = self._largest[index], subject.spec.sensors
        scale = subject.terms(
            unity="divide them by their range where you add them, as in CollectObservations",
            python="divide them by their range, as with gymnasium.wrappers.TransformObservation",
        )
        remedy = (
            f"Set normalize: true under network_settings, in a new run, or {scale}."
            if sensors[index].kind is SensorKind.VECTOR
            else f"normalize covers only vectors, so {scale}."
        )
        return (
            f"'{subject.name}' gets huge readings: number {place} of the sensor "
            f"{sensor_label(sensors, index)} reaches {largest:,.6g} in size, and the sensor is "
            f"beyond {HUGE_READING:g} in {self._huge_rows[index] / self._rows:.0%} of the steps. "
            f"A network learns from about -1 to 1. {remedy}"
        )


class ConstantReadings:
    """Finds a behavior that sees no change at all, or a whole vector sensor of zeros.

    Single readings stay the same in healthy games: a height, padding, a tag that no ray meets. So
    may a sensor that names the agent's role or its goal. A sensor is watched until it changes.

    Args:
        has_lessons: A later lesson may bring a sensor to life.
    """

    topic = "the constant readings"
    is_dead_end = True

    def __init__(self, subject: Subject, *, has_lessons: bool) -> None:
        self._subject = subject
        self._has_lessons = has_lessons
        sensors = enumerate(subject.spec.sensors)
        self._sensors = {index: sensor for index, sensor in sensors if all(sensor.shape)}
        self._unchanged: dict[int, np.ndarray] = {}  # each one's first value
        self._zeros: list[int] = []
        self._steps = 0

    def look(self, rollout: Rollout) -> None:
        table = rollout.trajectories.get(self._subject.name)
        if not table:
            return
        observations = table.rows.observations
        if not self._steps:
            self._unchanged = {index: observations[index][0].copy() for index in self._sensors}
            self._zeros = [index for index, first in self._unchanged.items() if not first.any()]
        self._steps += table.num_steps
        self._unchanged = {
            index: first
            for index, first in self._unchanged.items()
            if (observations[index] == first).all()
        }

    def finding(self, *, is_over: bool) -> str | None:
        subject = self._subject
        zeros = [index for index in self._zeros if index in self._unchanged]
        if len(self._unchanged) == len(self._sensors):
            is_blank = len(zeros) == len(self._sensors)
            patience = subject.patience(BLANK_PATIENCE if is_blank else PATIENCE)
            if self._steps < (FEWEST_STEPS if is_over else patience) or self._has_other_check():
                return None
            return self._describe(list(self._sensors), are_zeros=is_blank, are_all=True)
        dead = [index for index in zeros if self._should_vary(self._sensors[index])]
        if dead and self._steps >= subject.patience(PATIENCE):
            return self._describe(dead, are_zeros=True, are_all=False)
        return None

    def _has_other_check(self) -> bool:
        """Whether `StillCameraCheck` or `BlindRays` reports every sensor."""
        return self._subject.is_unity and all(
            sensor.kind is SensorKind.IMAGE
            or (not self._has_lessons and _are_misses(self._unchanged[index].ravel(), sensor.name))
            for index, sensor in self._sensors.items()
        )

    def _should_vary(self, sensor: SensorSpec) -> bool:
        is_vector = sensor.kind is SensorKind.VECTOR and sensor.shape[0] >= FEWEST_DEAD_READINGS
        return is_vector and not sensor.is_goal and not self._has_lessons

    def _describe(self, indices: Sequence[int], *, are_zeros: bool, are_all: bool) -> str:
        subject = self._subject
        labels = ", ".join(sensor_label(subject.spec.sensors, index) for index in indices)
        remedy = subject.terms(
            unity="Check that CollectObservations is an override and calls AddObservation with "
            "values that move, and that ray sensors have the right Ray Layer Mask.",
            python="Check the observation that reset() and step() return.",
        )
        return (
            f"'{subject.name}' has readings that never change: every value of {labels} has "
            f"stayed {'0' if are_zeros else 'the same'} for {self._steps:,} steps"
            f"{', so it acts blindly' if are_all else ''}. {remedy}"
        )


class BlindRays:
    """Finds a ray sensor of Unity's in which no ray has ever hit.

    Unity writes a miss as a zero for each tag and then 1, 1. Its name is the user's to choose, so a
    ray sensor is known by that pattern. Stacked frames from before an episode's start are zeros.

    Args:
        has_lessons: A later lesson may bring something to hit.
    """

    topic = "the blind rays"
    is_dead_end = True

    def __init__(self, subject: Subject, *, has_lessons: bool) -> None:
        self._subject = subject
        self._highest = {  # each reading's, for as long as the sensor has had only 0 and 1
            index: np.zeros(sensor.shape, np.float32)
            for index, sensor in enumerate(subject.spec.sensors)
            if subject.is_unity and not has_lessons
            if sensor.kind is SensorKind.VECTOR and not sensor.is_goal
        }
        self._steps = 0

    def look(self, rollout: Rollout) -> None:
        table = rollout.trajectories.get(self._subject.name)
        if not table:
            return
        self._steps += table.num_steps
        for index, highest in list(self._highest.items()):
            values = table.rows.observations[index]
            np.maximum(highest, values.max(axis=0), out=highest)
            # A miss ends in two ones, so a lone one is some flag of the game's.
            if not ((values == 0) | (values == 1)).all() or (values.sum(axis=1) % 2).any():
                del self._highest[index]

    def finding(self, *, is_over: bool) -> str | None:
        subject, sensors = self._subject, self._subject.spec.sensors
        if self._steps < subject.patience(ENOUGH_AT_THE_END if is_over else RAY_PATIENCE):
            return None
        blind = [x for x, highest in self._highest.items() if _are_misses(highest, sensors[x].name)]
        if not blind:
            return None
        labels = ", ".join(sensor_label(sensors, index) for index in blind)
        return (
            f"'{subject.name}' has rays that never hit: every ray of {labels} has missed for "
            f"{self._steps:,} steps. In the Ray Perception Sensor, check the Ray Layer Mask, the "
            "Ray Length and the vertical offsets, and that it is the 2D kind for 2D colliders and "
            "the 3D kind for 3D ones. Its gizmo draws a ray red when it hits."
        )


def _are_misses(readings: np.ndarray, name: str) -> bool:
    """Whether they are rays that all miss. Without tags, or with one ray, the name must agree."""
    width = int(readings.argmax()) + 2 if readings.any() else 0
    if not width or len(readings) % width:
        return False
    rays = readings.reshape(-1, width)
    is_pattern = rays[:, -2:].all() and not rays[:, :-2].any()
    return bool(is_pattern and ((width > 2 and len(rays) >= 3) or "ray" in name.lower()))


class NoReward:
    """Finds that no reward ever comes. It waits long, since a sparse reward looks the same."""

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

    def look(self, rollout: Rollout) -> None:
        if self._is_satisfied:
            return
        if table := rollout.trajectories.get(self._subject.name):
            self._steps += table.num_steps
            self._episodes += int((table.segments.terminated | table.segments.truncated).sum())
            self._is_satisfied = bool(table.rows.rewards.any() or table.rows.group_rewards.any())
        if ended := rollout.episodes.get(self._subject.name):  # Opponents' and walkovers too.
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
    """Finds rewards that are huge after `strength`, unless the learner scales them."""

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

    def look(self, rollout: Rollout) -> None:
        table = rollout.trajectories.get(self._subject.name)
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
    """Finds group rewards under a learner that cannot tell who has earned them."""

    topic = "the group reward"
    is_dead_end = False

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        settings = subject.settings
        self._applies = (
            "extrinsic" in settings.reward_signals and not settings.algorithm.credits_groups
        )
        self._reward = 0.0

    def look(self, rollout: Rollout) -> None:
        table = rollout.trajectories.get(self._subject.name)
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
