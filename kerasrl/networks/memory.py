"""The LSTM. Its state is passed in and returned, never kept."""

import keras
import numpy as np
import tensorflow as tf

from kerasrl.networks.layers import Initializer, Seeds, constant, glorot

# ML-Agents starts each of two bias vectors at 1, and adds them.
FORGET_BIAS = 2.0


class Memory(keras.layers.Layer):
    """One LSTM layer of memory_size / 2 units. A memory is its output h, then its cell c.

    Columns of the weights hold the gates in the order input, forget, candidate, output.
    """

    def __init__(self, inputs: int, memory_size: int, *, seed: int, name: str = "memory") -> None:
        super().__init__(name=name)
        self._allow_non_tensor_positional_args = True
        seeds = Seeds(seed)
        self.units = units = memory_size // 2
        self.kernel = self.add_weight((inputs, 4 * units), _gate_by_gate(seeds), name="kernel")
        self.recurrent_kernel = self.add_weight(
            (units, 4 * units), _gate_by_gate(seeds), name="recurrent_kernel"
        )
        biases = constant(np.repeat([0, FORGET_BIAS, 0, 0], units))
        self.bias = self.add_weight((4 * units,), biases, name="bias")
        self.built = True

    def call(self, x: tf.Tensor, memory: tf.Tensor, length: int = 1) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs B sequences of `length` steps. Step t of sequence b is row b * length + t.

        Args:
            x: [B * length, inputs].
            memory: [B, memory_size] before each sequence's first step.

        Returns:
            Outputs [B * length, memory_size / 2], and the memory after each step.
        """
        # The inputs' share of the gates does not depend on the state: one product for all steps.
        drive = tf.nn.bias_add(tf.matmul(x, self.kernel), self.bias)
        h, c = memory[:, : self.units], memory[:, self.units : 2 * self.units]
        recurrent_kernel = tf.convert_to_tensor(self.recurrent_kernel)
        if length == 1:
            gates = drive + tf.matmul(h, recurrent_kernel)
            # Slices, because Unity's engines are not known to handle Split.
            units = self.units
            h, c = _step([gates[:, k * units : (k + 1) * units] for k in range(4)], c)
        else:
            h, c = _scan(drive, recurrent_kernel, h, c, length)
        return h, tf.concat([h, c], axis=1)


def _step(gates: list[tf.Tensor], c: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    admit, forget, candidate, emit = gates
    c = tf.sigmoid(forget) * c + tf.sigmoid(admit) * tf.tanh(candidate)
    return tf.sigmoid(emit) * tf.tanh(c), c


def _scan(
    drive: tf.Tensor, recurrent_kernel: tf.Tensor, h: tf.Tensor, c: tf.Tensor, length: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Every step's h and c. A loop, since XLA needs a second per step to compile it unrolled."""
    units = h.shape[1]

    def advance(state: tuple[tf.Tensor, tf.Tensor], now: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        gates = now + tf.matmul(state[0], recurrent_kernel)
        return _step(tf.split(gates, 4, axis=1), state[1])

    by_time = tf.transpose(tf.reshape(drive, [-1, length, 4 * units]), [1, 0, 2])
    h, c = (
        tf.reshape(tf.transpose(states, [1, 0, 2]), [-1, units])
        for states in tf.scan(advance, by_time, (h, c), parallel_iterations=1)
    )
    return h, c


def _gate_by_gate(seeds: Seeds) -> Initializer:
    gates = [glorot(next(seeds)) for _ in range(4)]
    return lambda shape, dtype=None: np.hstack([gate((shape[0], shape[1] // 4)) for gate in gates])
