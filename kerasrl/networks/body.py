"""The layers between observations and heads: hidden layers, a hypernetwork and an LSTM."""

import math
import weakref
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks import layers
from kerasrl.networks.encoders import ObservationEncoder, custom_encoder_for
from kerasrl.networks.layers import (
    Dense,
    Initializer,
    Seeds,
    concatenate,
    constant,
    glorot,
    hidden_initializer,
)
from kerasrl.settings import NetworkSettings

# ML-Agents starts each of two bias vectors at 1, and adds them.
FORGET_BIAS = 2.0

Tensors = tuple[tf.Tensor, ...]


class Body(keras.Model):
    """Encoders, hidden layers of which the last may depend on the goal, and perhaps an LSTM.

    Attributes:
        width: Of the features.
        memory_size: 0 without an LSTM.
    """

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        settings: NetworkSettings,
        *,
        seed: int,
        extra_size: int = 0,
        name: str = "body",
    ) -> None:
        """`extra_size` is the width of a further input, such as a Q-network's actions."""
        super().__init__(name=name)
        seeds = Seeds(seed)
        self.encoder = ObservationEncoder(sensors, settings, seed=next(seeds))
        is_conditioned = False
        if settings.goal_conditioning_type == "hyper":
            _refuse_entity_goals(sensors, settings)
            is_conditioned = self.encoder.goal_width > 0

        units = settings.hidden_units
        sizes = [self.encoder.width + extra_size] + [units] * (settings.num_layers - 1)
        self.hidden = [
            Dense(
                size,
                units,
                initializer=hidden_initializer(settings, next(seeds)),
                activation=settings.activation,
                name=f"dense_{index}",
            )
            for index, size in enumerate(sizes[:-1] if is_conditioned else sizes)
        ]
        self.conditioned = None
        if is_conditioned:
            self.conditioned = HyperDense(
                sizes[-1], self.encoder.goal_width, settings, seed=next(seeds), name="hyper"
            )
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.memory = None
        if self.memory_size:
            self.memory = Memory(units, self.memory_size, seed=next(seeds))
        self.width = self.memory_size // 2 or units
        self.built = True

    def call(
        self,
        prepared: Sequence[tf.Tensor],
        extra: tf.Tensor | None = None,
        memory: tf.Tensor | None = None,
        *,
        length: int = 1,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns features [N, width], and the memory after each row [N, memory_size].

        Args:
            prepared: Each sensor's N rows, from a Preprocessor.
            extra: [N, extra_size].
            memory: [N / length, memory_size] at the start of each sequence. Unused without an LSTM.
            length: Rows are whole sequences of this many steps, one after another.
        """
        x, goals = self.encoder.encode_with_goals(prepared)
        if extra is not None:
            x = concatenate([x, extra])
        return self.after_encoder(x, goals, memory, length)

    def after_encoder(
        self, x: tf.Tensor, goals: tf.Tensor | None, memory: tf.Tensor | None, length: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs the rest of `call`, from the encoder's two outputs."""
        for layer in self.hidden:
            x = layer(x)
        if self.conditioned is not None:
            x = self.conditioned(x, goals)
        if self.memory is None:
            return x, tf.stop_gradient(x)[:, :0]
        return self.memory(x, memory, length=length)


def _refuse_entity_goals(sensors: Sequence[SensorSpec], settings: NetworkSettings) -> None:
    for sensor in sensors:
        is_set = sensor.kind is SensorKind.ENTITIES and not custom_encoder_for(sensor, settings)
        if sensor.is_goal and is_set:
            raise ConfigError(
                f"Sensor {sensor.name!r} is a goal of variable length, which cannot drive a "
                "hypernetwork. Set network_settings.goal_conditioning_type to none."
            )


class Memory(keras.layers.Layer):
    """One LSTM layer of memory_size / 2 units. A memory is its output h, then its cell c.

    Columns of the weights hold the gates in the order input, forget, candidate, output.
    A `.keras` file holds weights under the class names of layers, so none may be renamed.
    """

    def __init__(self, inputs: int, memory_size: int, *, seed: int, name: str = "memory") -> None:
        super().__init__(name=name)
        seeds = Seeds(seed)
        self.units = units = memory_size // 2
        self.kernel = self.add_weight((inputs, 4 * units), _gate_by_gate(seeds), name="kernel")
        self.recurrent_kernel = self.add_weight(
            (units, 4 * units), _gate_by_gate(seeds), name="recurrent_kernel"
        )
        biases = constant(np.repeat([0, FORGET_BIAS, 0, 0], units))
        self.bias = self.add_weight((4 * units,), biases, name="bias")
        self.built = True

    def spread_time_scales(self, longest: int) -> None:
        """Sets the gates' biases so that the units forget over 2 to `longest` steps.

        Tallec and Ollivier 2018, arXiv:1804.11188, eq. 16, with the times spread on a log scale.
        """
        forget, zeros = np.log(np.geomspace(2, longest, self.units) - 1), np.zeros(2 * self.units)
        self.bias.assign(np.concatenate([-forget, forget, zeros]))

    def call(
        self, x: tf.Tensor, memory: tf.Tensor, *, length: int = 1
    ) -> tuple[tf.Tensor, tf.Tensor]:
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
            h, c = _unroll(drive, recurrent_kernel, h, c, length)
        return h, tf.concat([h, c], axis=1)


def _step(gates: list[tf.Tensor], c: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    admit, forget, candidate, emit = gates
    c = tf.sigmoid(forget) * c + tf.sigmoid(admit) * tf.tanh(candidate)
    return tf.sigmoid(emit) * tf.tanh(c), c


def _unroll(
    drive: tf.Tensor, recurrent_kernel: tf.Tensor, h: tf.Tensor, c: tf.Tensor, length: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns every step's h and c, in the order of the rows."""
    units = h.shape[1]
    by_time = tf.transpose(tf.reshape(drive, [-1, length, 4 * units]), [1, 0, 2])
    h, c = (
        tf.reshape(tf.transpose(states, [1, 0, 2]), [-1, units])
        for states in _through_time(by_time, recurrent_kernel, h, c)
    )
    return h, c


@tf.custom_gradient
def _through_time(
    drives: tf.Tensor, kernel: tf.Tensor, first_h: tf.Tensor, first_c: tf.Tensor
) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable[..., Tensors]]:
    """Returns h and c [T, B, units] from [T, B, 4 · units], by a loop that XLA compiles fast.

    TensorFlow's own gradient of the loop keeps every intermediate value, and sums the kernel's
    gradient from T thin products. This one keeps the gates, and takes one product at the end.
    """

    def advance(before: Tensors, drive: tf.Tensor) -> Tensors:
        gates = drive + tf.matmul(before[0], kernel)
        return *_step(tf.split(gates, 4, axis=1), before[1]), gates

    blank = tf.zeros_like(drives[0])
    hs, cs, all_gates = tf.scan(advance, drives, (first_h, first_c, blank), parallel_iterations=1)

    def gradients(d_hs: tf.Tensor, d_cs: tf.Tensor) -> Tensors:
        transposed = tf.transpose(kernel)

        def retreat(later: Tensors, now: Tensors) -> Tensors:
            gates, c, d_h, d_c = now
            with tf.GradientTape() as tape:
                tape.watch([gates, c])
                state = _step(tf.split(gates, 4, axis=1), c)
            d_gates, d_c = tape.gradient(state, [gates, c], [d_h + later[0], d_c + later[1]])
            return tf.matmul(d_gates, transposed), d_c, d_gates

        hs_before = tf.concat([first_h[tf.newaxis], hs[:-1]], axis=0)
        cs_before = tf.concat([first_c[tf.newaxis], cs[:-1]], axis=0)
        d_hs, d_cs, d_drives = tf.scan(
            retreat,
            (all_gates, cs_before, d_hs, d_cs),
            (tf.zeros_like(first_h), tf.zeros_like(first_c), blank),
            parallel_iterations=1,
            reverse=True,
        )
        d_kernel = tf.tensordot(hs_before, d_drives, [[0, 1], [0, 1]])
        return d_drives, d_kernel, d_hs[0], d_cs[0]

    return (hs, cs), _ending_with_its_graph(gradients)


def _ending_with_its_graph(gradients: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """Ties a gradient function's life to its graph. TensorFlow would keep both for good."""
    if tf.executing_eagerly():
        return gradients
    tf.compat.v1.add_to_collection("custom_gradients", gradients)
    borrowed = weakref.proxy(gradients)
    return lambda *outputs: borrowed(*outputs)


def _gate_by_gate(seeds: Seeds) -> Initializer:
    gates = [glorot(next(seeds)) for _ in range(4)]
    return lambda shape, dtype=None: np.hstack([gate((shape[0], shape[1] // 4)) for gate in gates])


class HyperDense(keras.layers.Layer):
    """A hidden layer whose matrix a small network generates from each row's goal.

    Ha et al. 2016, arXiv:1609.09106.
    """

    def __init__(
        self, inputs: int, goal_size: int, settings: NetworkSettings, *, seed: int, name: str
    ) -> None:
        super().__init__(name=name)
        seeds = layers.Seeds(seed)
        self.units = units = settings.hidden_units
        self.activation = layers.ACTIVATIONS[settings.activation]
        self.hidden = [
            layers.Dense(
                size,
                units,
                initializer=layers.hidden_initializer(settings, next(seeds)),
                activation=settings.activation,
                name=f"dense_{index}",
            )
            for index, size in enumerate((goal_size, units))
        ]
        initializer = layers.uniform(1 / math.sqrt(units * inputs), next(seeds))
        self.generator = layers.Dense(
            units, inputs * units, initializer=initializer, name="generator"
        )
        self.bias = self.add_weight((units,), layers.constant(0), name="bias")
        self.built = True

    def call(self, x: tf.Tensor, goals: tf.Tensor) -> tf.Tensor:
        """Maps [N, inputs] and [N, goal_size] to [N, units]."""
        inputs = x.shape[1]
        for layer in self.hidden:
            goals = layer(goals)
        matrices = tf.reshape(self.generator(layers.layer_norm(goals)), [-1, inputs, self.units])
        product = tf.matmul(tf.reshape(x, [-1, 1, inputs]), matrices)
        return self.activation(tf.reshape(product, [-1, self.units]) + self.bias)
