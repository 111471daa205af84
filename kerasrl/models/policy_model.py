"""A policy as Keras' own tools expect a model: a graph of layers from arrays to arrays."""

from typing import Any, Self

import keras
import tensorflow as tf

from kerasrl.data.specs import BehaviorSpec, SensorSpec
from kerasrl.export.contract import serving_ports
from kerasrl.networks.normalizer import from_native
from kerasrl.networks.policy import GREEDY_TEMPERATURE, Policy
from kerasrl.settings import behavior_from_dict, settings_to_dict
from kerasrl.system.internals import in_safe_mode
from kerasrl.system.plugins import named_code, trust

_FORMAT = 1
_LAYER_NAMES = ("to_sensors", "preprocessor", "body", "to_actions", "memory")


@keras.saving.register_keras_serializable("kerasrl")
class PolicyModel(keras.Model):
    """A policy as a functional model, from the environment's own arrays to its actions.

    The inputs are one float array for each sensor, and last `memory` if there is one. The outputs
    are `continuous_actions`, `probabilities` (with several branches `probabilities_0` and so on)
    and `memory`: a dict of those that exist, or the only one by itself.
    """

    def __init__(self, policy: Policy, *, name: str = "policy") -> None:
        """Builds the model around `policy`, whose weights it shares."""
        sensors = policy.spec.sensors
        ports = serving_ports(policy.spec, policy.memory_size)
        arrays = [
            keras.Input((sensor.native or sensor).shape, name=_input_name(port.name))
            for sensor, port in zip(sensors, ports, strict=False)
        ]
        inputs = [arrays[policy.spec.positions.index(place)] for place in range(len(arrays))]
        memory = None
        if policy.memory_size:
            memory = keras.Input((policy.memory_size,), name="memory")
            inputs.append(memory)

        prepared = policy.preprocessor(_Sensors(sensors)(arrays))
        features, next_memory = policy.body(prepared, memory=memory)
        outputs = _Actions(policy)(features)
        if policy.memory_size:
            outputs = {**outputs, "memory": next_memory}
        super().__init__(
            inputs=inputs if len(inputs) > 1 else inputs[0],
            outputs=outputs if len(outputs) > 1 else next(iter(outputs.values())),
            name=name,
        )
        self.policy = policy
        if policy.spec.actions.continuous_size:
            policy.head.log_std.trainable = False  # No output depends on it.

    def get_config(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "name": self.name,
            "spec": self.policy.spec.to_json(),
            "network_settings": settings_to_dict(self.policy.settings),
            "head": self.policy.head.kind,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> Self:
        if config["format"] > _FORMAT:
            raise ValueError("A later version of kerasrl saved this model. Upgrade kerasrl.")
        given = {"network_settings": config["network_settings"]}
        if not in_safe_mode():
            trust(*named_code(given))
        settings = behavior_from_dict(given).network_settings
        spec = BehaviorSpec.from_json(config["spec"])
        return cls(Policy(spec, settings, head=config["head"], seed=0), name=config["name"])


# A .keras file stores weights under the names of these two classes and their attributes.
class _Sensors(keras.layers.Layer):
    def __init__(self, sensors: tuple[SensorSpec, ...]) -> None:
        super().__init__(name="to_sensors")
        self._sensors = sensors

    def call(self, arrays: list[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(self._sensors, arrays, strict=True)
        return [from_native(sensor, array) / sensor.divisor for sensor, array in pairs]


class _Actions(keras.layers.Layer):
    """The head's distribution as plain tensors, with every choice allowed."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="to_actions")
        self.head = policy.head
        self._to_environment = policy.to_environment
        self.built = True

    def call(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        distribution, outputs = self.head(features), {}
        if distribution.mean is not None:
            likeliest, _ = distribution.sample_continuous(tf.zeros_like(distribution.mean))
            outputs["continuous_actions"] = self._to_environment(likeliest)
        for index, logits in enumerate(distribution.logits):
            suffix = f"_{index}" if len(distribution.branches) > 1 else ""
            if self.head.kind == "greedy":  # Its probabilities are 0 or 1, and have no gradient.
                outputs[f"action_values{suffix}"] = logits * GREEDY_TEMPERATURE
            else:
                outputs[f"probabilities{suffix}"] = keras.activations.softmax(logits)
        return outputs


def _input_name(name: str) -> str:
    """Returns a name that Keras takes for an input: no slash, and no layer's name."""
    return f"{name}_input" if name in _LAYER_NAMES else name.replace("/", ".")
