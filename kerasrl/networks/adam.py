"""Adam, with named slots and steps that cannot poison the weights, and linear schedules."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8

# Where ML-Agents' linear schedules end. Tuned configs rely on them.
FINAL_LEARNING_RATE = 1e-10
FINAL_EPSILON = 0.1
FINAL_BETA = 1e-5


class Adam:
    """Kingma and Ba 2015, arXiv:1412.6980, algorithm 1, on TensorFlow's fused kernel.

    Keras' optimizer files its slots by position, so adding a reward signal would shift them in
    a checkpoint, and it cannot skip a step inside a compiled loop.
    """

    def __init__(
        self, variables: Mapping[str, tf.Variable], *, name: str, max_grad_norm: float | None = None
    ) -> None:
        self._name = name
        self._max_grad_norm = max_grad_norm
        self._trained = {key: value for key, value in variables.items() if value.trainable}
        self._slots = {
            f"{key}/{moment}": tf.Variable(tf.zeros(value.shape), trainable=False)
            for key, value in self._trained.items()
            for moment in ("m", "v")
        }
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._skips = tf.Variable([0, 0], dtype=tf.int64, trainable=False)  # in all; in a row

    def slots(self) -> dict[str, tf.Variable]:
        """Returns both moments of each trained variable, by their names in a checkpoint."""
        return {f"{self._name}/{key}": value for key, value in self._slots.items()}

    def variables(self) -> dict[str, tf.Variable]:
        counts = {f"{self._name}/steps": self.steps, f"{self._name}/skips": self._skips}
        return self.slots() | counts

    def take_skips(self) -> tuple[int, int]:
        """Returns how many steps were skipped as not finite: since the last call, and in a row."""
        skipped, in_a_row = self._skips.numpy().tolist()
        if skipped:
            self._skips.assign([0, in_a_row])
        return skipped, in_a_row

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor | None]:
        return list(tape.gradient(loss, list(self._trained.values()))) if self._trained else []

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, learning_rate: tf.Tensor) -> None:
        self.apply(self.gradients(tape, loss), loss, learning_rate)

    def apply(
        self,
        gradients: list[tf.Tensor | None],
        loss: tf.Tensor,
        learning_rate: tf.Tensor,
        *,
        own_rates: Mapping[str, tf.Tensor] | None = None,
    ) -> None:
        """Takes one step. `own_rates` are for some models, by name; at 0, only moments move."""
        named = {
            key: tf.convert_to_tensor(gradient)
            for key, gradient in zip(self._trained, gradients, strict=True)
            if gradient is not None
        }
        if not named:
            return
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in named.values()]))
        is_finite = tf.math.is_finite(norm) & tf.math.is_finite(loss)
        clip = tf.minimum(1.0, self._max_grad_norm / (norm + 1e-6)) if self._max_grad_norm else 1.0

        applied = tf.cast(is_finite, tf.int64)
        steps = tf.cast(tf.maximum(self.steps.assign_add(applied), 1), tf.float32)
        total, in_a_row = tf.unstack(self._skips + (1 - applied))
        self._skips.assign(tf.stack([total, in_a_row * (1 - applied)]))

        # With both decays at 1, a rate of 0 and no gradient, the kernel changes nothing. That
        # is much cheaper than a branch around it.
        scale = tf.where(is_finite, clip, 0.0)
        beta2_power = _BETA_2**steps
        constants = {
            "beta1": tf.where(is_finite, _BETA_1, 1.0),
            "beta2": tf.where(is_finite, _BETA_2, 1.0),
            "beta1_power": _BETA_1**steps,
            "beta2_power": beta2_power,
            "epsilon": _EPSILON * tf.sqrt(1 - beta2_power),  # The kernel takes the paper's ε̂.
        }
        shared_rate = tf.where(is_finite, learning_rate, 0.0)
        rates = {name: tf.where(is_finite, rate, 0.0) for name, rate in (own_rates or {}).items()}
        for key, gradient in named.items():
            rate = rates.get(key.partition("/")[0], shared_rate)
            self._move(key, tf.math.multiply_no_nan(gradient, scale), rate, constants)

    def _move(
        self, key: str, gradient: tf.Tensor, rate: tf.Tensor, constants: Mapping[str, tf.Tensor]
    ) -> None:
        """Updates one variable and its moments."""
        tf.raw_ops.ResourceApplyAdam(
            var=self._trained[key].handle,
            m=self._slots[f"{key}/m"].handle,
            v=self._slots[f"{key}/v"].handle,
            grad=gradient,
            lr=rate,
            **constants,
        )


def scheduled(schedule: str, start: float, end: float, progress: float) -> np.float32:
    """Returns the value when the share `progress` of the schedule has passed."""
    if schedule == "constant":
        return np.float32(start)
    return np.float32(end + (start - end) * max(0.0, 1.0 - progress))
