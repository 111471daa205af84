"""Runs an exported model beside its Keras policy. A converter can be wrong without saying so."""

import numpy as np
import tensorflow as tf

from kerasrl.envs.protocol import Actions
from kerasrl.errors import ExportError
from kerasrl.inference.models import ExportedModel
from kerasrl.networks.policy import Policy
from kerasrl.spaces.specs import ActionSpec, SensorKind, SensorSpec

_ROWS = 5
_TOLERANCE = 1e-3


class Trial:
    """Random inputs, and what a policy makes of them with its present weights."""

    def __init__(self, policy: Policy) -> None:
        rng = np.random.default_rng(0)
        self._actions = actions = policy.spec.actions
        observations = _observations(policy, rng)
        self._fed = [
            values * sensor.divisor
            for values, sensor in zip(observations, policy.spec.sensors, strict=True)
        ]
        self._masks = _masks(actions, rng)
        self._memory = rng.uniform(-1, 1, (_ROWS, policy.memory_size)).astype(np.float32)
        # A GPU multiplies matrices with fewer digits than the tolerance asks for.
        with tf.device("/CPU:0"):
            distribution, next_memory = policy(
                [tf.constant(values) for values in observations],
                tf.constant(self._masks, tf.float32),
                tf.constant(self._memory),
            )
            mode, _ = distribution.sample_continuous(tf.zeros((_ROWS, actions.continuous_size)))
            self._continuous = np.asarray(policy.to_environment(mode))
        self._next_memory = np.asarray(next_memory)
        self._logits = [np.asarray(logits) for logits in distribution.logits]
        self._scale = actions.scaling(1.0)[0]
        if not all(np.isfinite(x).all() for x in (mode, self._next_memory, *self._logits)):
            raise ExportError(
                "The policy's outputs are not finite, so training has diverged. Export an "
                "earlier checkpoint, or train with a lower learning rate."
            )

    def check(self, model: ExportedModel, name: str) -> None:
        """Raises ExportError unless `model` agrees, on the whole batch and on a single row."""
        for rows in (slice(_ROWS), slice(1)):
            inputs = [x[rows] for x in self._fed], self._masks[rows], self._memory[rows]
            likeliest, memory = model.act(*inputs, sample=False)
            sampled, _ = model.act(*inputs, sample=True)
            agreement = {
                "continuous actions": _close(
                    likeliest.continuous, self._continuous[rows], self._scale
                ),
                "discrete actions": self._are_likeliest(likeliest.discrete, rows),
                "memory": _close(memory, self._next_memory[rows], 1.0),
                "sampled actions": self._are_allowed(sampled, rows),
            }
            if wrong := [part for part, agrees in agreement.items() if not agrees]:
                raise ExportError(
                    f"The {name} disagrees with the Keras policy in its {' and '.join(wrong)}, so "
                    "nothing was published. An encoder of yours has to be deterministic. If you "
                    "have none, this is a bug in kerasrl."
                )

    def _are_likeliest(self, choices: np.ndarray, rows: slice) -> bool:
        """Rounding may break a tie either way, so this compares logits and not choices."""
        return self._are_in_range(choices) and all(
            _close(_pick(logits[rows], choices[:, branch]), logits[rows].max(axis=1), 1.0)
            for branch, logits in enumerate(self._logits)
        )

    def _are_allowed(self, sampled: Actions, rows: slice) -> bool:
        low, high = np.array([self._actions.low, self._actions.high], np.float32)
        return (
            bool(np.all((low <= sampled.continuous) & (sampled.continuous <= high)))
            and self._are_in_range(sampled.discrete)
            and all(
                _pick(self._masks[rows, columns], sampled.discrete[:, branch]).all()
                for branch, columns in enumerate(self._actions.branch_slices)
            )
        )

    def _are_in_range(self, choices: np.ndarray) -> bool:
        return bool(np.all((choices >= 0) & (choices < self._actions.branches)))


def _close(actual: np.ndarray, expected: np.ndarray, scale: np.ndarray | float) -> bool:
    tolerance = _TOLERANCE * (scale + np.abs(expected))
    return actual.shape == expected.shape and bool(np.all(np.abs(actual - expected) <= tolerance))


def _pick(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return table[np.arange(len(table)), columns]


def _masks(actions: ActionSpec, rng: np.random.Generator) -> np.ndarray:
    masks = rng.random((_ROWS, actions.num_choices)) < 0.7
    for columns in actions.branch_slices:
        masks[np.arange(_ROWS), rng.integers(columns.start, columns.stop, _ROWS)] = True
    return masks


def _observations(policy: Policy, rng: np.random.Generator) -> list[np.ndarray]:
    moments = policy.preprocessor.moments()
    observations = []
    for index, sensor in enumerate(policy.spec.sensors):
        values = rng.standard_normal((_ROWS, *sensor.shape))
        if index in moments:  # Far from its mean, the normalizer would clip every difference away.
            values = values * np.asarray(moments[index].deviation) + np.asarray(moments[index].mean)
        observations.append(_plausible(values, sensor, rng).astype(sensor.dtype))
    return observations


def _plausible(values: np.ndarray, sensor: SensorSpec, rng: np.random.Generator) -> np.ndarray:
    """`values`, or others if the sensor could not have reported those."""
    native = sensor.native
    if native and native.categories:
        one_hots = [np.arange(n) == rng.integers(n, size=(_ROWS, 1)) for n in native.categories]
        return np.concatenate(one_hots, axis=1)
    if sensor.dtype == "uint8":
        return rng.integers(256, size=values.shape)
    if native and np.dtype(native.dtype).kind != "f":
        return rng.integers(2, size=values.shape)
    if sensor.kind is SensorKind.IMAGE:
        return rng.random(values.shape)
    if sensor.kind is SensorKind.ENTITIES:
        values[-1], values[0, 1:] = 0, 0  # A row without entities, and a row with one.
    return values
