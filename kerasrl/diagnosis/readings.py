"""Observations that are too large for a network, or that tell it nothing."""

from collections.abc import Sequence

import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.diagnosis.checks import FEWEST_STEPS, Subject
from kerasrl.spaces.specs import SensorKind, SensorSpec

HUGE_READING = 100.0
HUGE_SHARE = 0.1  # of the rows. A rare spike, as of a contact force, does little harm.
ROWS_PER_VERDICT = 256
ROW_STRIDE = 7  # A prime, so that it does not keep meeting the same moment of short episodes.

PATIENCE = 50_000  # steps
BLANK_PATIENCE = 5000  # where there is nothing but zeros
FEWEST_DEAD_READINGS = 3  # A smaller sensor may be a flag that has yet to be earned.


def sensor_label(sensors: Sequence[SensorSpec], index: int) -> str:
    return f"'{sensors[index].name or f'obs_{index}'}'"


class HugeReadings:
    """Samples the sensors that reach the network as they are."""

    topic = "the huge readings"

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

    def look(self, delivery: Delivery) -> None:
        if table := delivery.trajectories.get(self._subject.name):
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
    """Watches each sensor only until it first changes, so it soon costs nothing.

    Single readings stay the same in healthy games: a height, padding, a tag that no ray meets. So
    may a sensor that names the agent's role or its goal. What counts is a behavior that sees no
    change at all, or a whole vector sensor of zeros.

    Args:
        has_lessons: A later lesson may bring a sensor to life.
    """

    topic = "the constant readings"

    def __init__(self, subject: Subject, *, has_lessons: bool) -> None:
        self._subject = subject
        self._has_lessons = has_lessons
        sensors = enumerate(subject.spec.sensors)
        self._sensors = {index: sensor for index, sensor in sensors if all(sensor.shape)}
        self._unchanged: dict[int, np.ndarray] = {}  # each one's first value
        self._zeros: list[int] = []
        self._steps = 0

    def look(self, delivery: Delivery) -> None:
        table = delivery.trajectories.get(self._subject.name)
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
            if self._steps < (FEWEST_STEPS if is_over else patience) or self._has_only_cameras():
                return None
            return self._describe(list(self._sensors), are_zeros=is_blank, are_all=True)
        dead = [index for index in zeros if self._should_vary(self._sensors[index])]
        if dead and self._steps >= subject.patience(PATIENCE):
            return self._describe(dead, are_zeros=True, are_all=False)
        return None

    def _has_only_cameras(self) -> bool:
        """Unity's still cameras have a check of their own, in `unity/cameras.py`."""
        kinds = {sensor.kind for sensor in self._sensors.values()}
        return self._subject.is_unity and kinds == {SensorKind.IMAGE}

    def _should_vary(self, sensor: SensorSpec) -> bool:
        is_vector = sensor.kind is SensorKind.VECTOR and sensor.shape[0] >= FEWEST_DEAD_READINGS
        return is_vector and not sensor.is_goal and not self._has_lessons

    def _describe(self, indices: Sequence[int], *, are_zeros: bool, are_all: bool) -> str:
        subject = self._subject
        labels = ", ".join(sensor_label(subject.spec.sensors, index) for index in indices)
        remedy = subject.terms(
            unity="Check that CollectObservations is an override and calls AddObservation with "
            "values that move, and that ray sensors have the right Detectable Tags and layers.",
            python="Check the observation that reset() and step() return.",
        )
        return (
            f"'{subject.name}' has readings that never change: every value of {labels} has "
            f"stayed {'0' if are_zeros else 'the same'} for {self._steps:,} steps"
            f"{', so it acts blindly' if are_all else ''}. {remedy}"
        )
