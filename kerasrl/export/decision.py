"""One decision of a policy as a pure function, from which both formats are made."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from kerasrl.data.specs import SensorKind
from kerasrl.export import contract
from kerasrl.export.contract import CONTINUOUS, DETERMINISTIC, DISCRETE, Port
from kerasrl.networks.distributions import ActionDistribution
from kerasrl.networks.policy import Policy

Tensors = dict[str, tf.Tensor]

# A memory that acts as zeros do, but shows that the model has run.
_NEARLY_BLANK = 1e-9


def trace_decision(policy: Policy) -> tf.types.experimental.ConcreteFunction:
    """Traces a function from Unity's inputs and `policy.variables` to Unity's outputs.

    With the weights as arguments, one conversion to ONNX serves every later export.
    """
    ports = contract.unity_ports(policy.spec, policy.memory_size)
    variables = policy.variables

    def decide(*arguments: tf.Tensor) -> Tensors:
        inputs = {port.name: tensor for port, tensor in zip(ports, arguments, strict=False)}
        weights = zip(variables, arguments[len(ports) :], strict=True)
        with keras.StatelessScope(list(weights)):
            return _decide(policy, inputs)

    weight_specs = [
        tf.TensorSpec(variable.shape, variable.dtype, weight_name(index))
        for index, variable in enumerate(variables)
    ]
    return tf.function(decide).get_concrete_function(*tensor_specs(ports), *weight_specs)


def weight_name(index: int) -> str:
    return f"weight_{index}"


def tensor_specs(ports: Sequence[Port]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((None, *shape[1:]), dtype, name) for name, dtype, shape in ports]


@tf.autograph.experimental.do_not_convert
def _decide(policy: Policy, inputs: Tensors) -> Tensors:
    observations = []
    for name, sensor in zip(
        contract.observation_names(policy.spec), policy.spec.sensors, strict=True
    ):
        values = inputs[name]
        if sensor.divisor != 1:
            values /= sensor.divisor
        is_image = sensor.kind is SensorKind.IMAGE
        observations.append(tf.transpose(values, (0, 2, 3, 1)) if is_image else values)
    size = policy.memory_size
    memory = tf.reshape(inputs[contract.RECURRENT_IN], (-1, size)) if size else None

    distribution, next_memory = policy(observations, inputs.get(contract.ACTION_MASKS), memory)

    outputs = _continuous_actions(policy, distribution) | _discrete_actions(policy, distribution)
    if size:
        if policy.spec.target.is_unity and not policy.spec.begins_blank:
            next_memory = _blank_if_finished(next_memory, inputs)
        outputs[contract.RECURRENT_OUT] = tf.reshape(next_memory, (-1, 1, size))
    return outputs


def _blank_if_finished(next_memory: tf.Tensor, inputs: Tensors) -> tf.Tensor:
    """Blanks the memory of rows whose observations and memory are all zeros.

    Unity runs such a row for a finished agent. If the episode ended between two decisions, the
    next one starts from the memory that comes out, where in training it starts from zeros.
    """
    rows = [
        tf.reshape(values, (-1, width))
        for name, values in inputs.items()
        if name != contract.ACTION_MASKS and (width := math.prod(values.shape[1:]))
    ]
    squares = [tf.reduce_sum(row * row, axis=1, keepdims=True) for row in rows]
    is_finished = tf.cast(sum(squares[1:], squares[0]) < _NEARLY_BLANK**2 / 2, tf.float32)
    return next_memory * (is_finished * -1.0 + 1.0) + is_finished * _NEARLY_BLANK


# The functions in tf.random would build the user's global seed into the graph, and every load
# would then draw the same numbers. A raw op without a seed takes one from the system.


def _continuous_actions(policy: Policy, distribution: ActionDistribution) -> Tensors:
    mean = distribution.mean
    if mean is None:
        return {}
    noise = tf.raw_ops.RandomStandardNormal(shape=tf.shape(mean), dtype=tf.float32)
    actions = {
        CONTINUOUS: mean + tf.exp(distribution.log_std) * noise,
        DETERMINISTIC + CONTINUOUS: mean,
    }
    return {
        name: policy.to_environment(distribution.squash(action)) for name, action in actions.items()
    }


def _discrete_actions(policy: Policy, distribution: ActionDistribution) -> Tensors:
    """Returns the choices, branch by branch: the one form that all Unity's engines run."""
    if not (logits := distribution.logits):
        return {}
    choices = {
        DISCRETE: [tf.raw_ops.Multinomial(logits=x, num_samples=1) for x in logits],
        DETERMINISTIC + DISCRETE: [tf.expand_dims(tf.argmax(x, 1), 1) for x in logits],
    }
    actions = {name: tf.concat(columns, axis=1) for name, columns in choices.items()}
    if any(starts := policy.spec.actions.starts):
        return {name: choice + tf.constant(starts, tf.int64) for name, choice in actions.items()}
    return actions
