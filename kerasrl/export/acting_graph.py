"""The policy's single step as an ONNX graph for the workers, with weights and noise as inputs."""

from collections.abc import Mapping

import keras
import numpy as np
import onnx
import tensorflow as tf

from kerasrl.errors import ExportError, KerasRLError
from kerasrl.export.onnx_file import open_session
from kerasrl.export.to_onnx import convert_function
from kerasrl.networks.distributions import ActionDistribution
from kerasrl.networks.layers import concatenate
from kerasrl.networks.normalizer import Moments, TailedMoments, prepare
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables

OPSET = 17
_CHECKED_ROWS = 3
_TOLERANCE = 2e-3

Tensors = Mapping[str, tf.Tensor]


class ActingGraph:
    """Converts a policy once. From then on, only the values of its weights need to travel.

    Attributes:
        onnx: The serialized graph, whose inputs and outputs `BehaviorPlan.graph` lists.

    Raises:
        ExportError: The policy does not convert, or the graph computes something else.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._variables = {
            **named_variables(policy.body, "policy/body"),
            **named_variables(policy.head, "policy/head"),
        }
        self._normalizers = {
            f"policy/preprocessor/{normalizer.name}": normalizer
            for normalizer in policy.preprocessor.normalizers.values()
        }
        rows, weights = self._random_rows(), self._disturbed_weights()
        signature = {name: tf.TensorSpec([None, *x.shape[1:]], x.dtype) for name, x in rows.items()}
        signature |= {name: tf.TensorSpec(x.shape, x.dtype) for name, x in weights.items()}
        try:
            self.onnx = self._convert(signature)
            self._check(rows | weights)
        except KerasRLError:
            raise
        except Exception as error:  # Neither tf2onnx nor onnxruntime has a base class for errors.
            raise ExportError(
                f"The policy cannot be converted to ONNX, which acting needs: {error}\n"
                "If it has an encoder of your own, write that with simpler operations."
            ) from error

    def weights(self) -> dict[str, np.ndarray]:
        """Returns copies of the weights that learning changes, by graph input."""
        # Twice as fast as Variable.numpy(), and SAC asks after every few updates.
        return {
            name: tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy()
            for name, variable in self._variables.items()
        }

    def normalizer(self) -> dict[str, np.ndarray]:
        """Returns the other weight inputs: each normalized sensor's moments."""
        return {
            f"{name}/{field}": value
            for name, normalizer in self._normalizers.items()
            for field, value in normalizer.read_moments()._asdict().items()
        }

    def _convert(self, signature: Mapping[str, tf.TensorSpec]) -> bytes:
        function = tf.function(self._step, autograph=False).get_concrete_function(signature)
        # TensorFlow flattens a dictionary in the order of its sorted keys.
        names = sorted(signature), sorted(function.structured_outputs)
        return bytes(convert_function(function, *names, opset=OPSET).SerializeToString())

    def _step(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        policy = self._policy
        names = {id(variable): name for name, variable in self._variables.items()}
        state = [(v, inputs[names[id(v.value)]]) for v in policy.variables if id(v.value) in names]
        moments = {
            index: kind(*(inputs[f"{name}/{field}"] for field in kind._fields))
            for index, name in zip(policy.preprocessor.normalizers, self._normalizers, strict=True)
            for kind in [Moments if self._normalizers[name].largest is None else TailedMoments]
        }
        # An empty sensor is no input. Should all be empty, the noise still has the batch size.
        noise = inputs.get(
            "gaussian_noise", inputs.get("gumbel_noise", next(iter(inputs.values())))
        )
        observations = [
            noise[:, :0] if 0 in sensor.shape else inputs[f"obs_{index}"]
            for index, sensor in enumerate(policy.spec.sensors)
        ]
        with keras.StatelessScope(state):
            prepared = prepare(observations, moments)
            features, next_memory = policy.body(prepared, memory=inputs.get("memory"))
            distribution = policy.head(features, inputs.get("action_masks"))
        outputs = _act(policy, distribution, inputs)
        return outputs | {"next_memory": next_memory} if policy.memory_size else outputs

    def _random_rows(self) -> dict[str, np.ndarray]:
        """Returns random values for every input that has a batch axis."""
        rng = np.random.default_rng(0)
        spec = self._policy.spec
        shapes = {f"obs_{index}": sensor.shape for index, sensor in enumerate(spec.sensors)} | {
            "memory": (self._policy.memory_size,),
            "action_masks": (spec.actions.num_choices,),
            "gaussian_noise": (spec.actions.continuous_size,),
            "gumbel_noise": (spec.actions.num_choices,),
        }
        rows: dict[str, np.ndarray] = {
            name: rng.standard_normal((_CHECKED_ROWS, *shape), np.float32)
            for name, shape in shapes.items()
        }
        for index, sensor in enumerate(spec.sensors):
            name = f"obs_{index}"
            if sensor.dtype == "uint8":
                rows[name] = rng.integers(256, size=rows[name].shape, dtype=np.uint8)
            elif len(sensor.shape) == 2:
                rows[name][0], rows[name][1, 1:] = 0, 0  # No entity, and a single one.
        rows["action_masks"] = (rows["action_masks"] > 0).astype(np.float32)
        rows["action_masks"][:, [branch.start for branch in spec.actions.branch_slices]] = 1
        return {name: values for name, values in rows.items() if values.size}

    def _disturbed_weights(self) -> dict[str, np.ndarray]:
        """Returns weights with noise in their vectors: zero biases would hide a lost sum."""
        rng = np.random.default_rng(1)
        weights = self.weights()
        for name, values in weights.items():
            if values.ndim == 1 and values.dtype == np.float32:
                weights[name] = values + 0.1 * rng.random(values.shape, np.float32)
        moments = self.normalizer()
        return weights | {n: 0.5 + rng.random(x.shape, np.float32) for n, x in moments.items()}

    def _check(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Holds the graph against Keras, since tf2onnx can return a wrong one silently."""
        with tf.device("CPU"):  # A GPU may multiply with fewer digits.
            expected = self._step({name: tf.constant(value) for name, value in inputs.items()})
        session = open_session(onnx.load_from_string(self.onnx))
        for name, found in zip(expected, session.run(list(expected), inputs), strict=True):
            wanted = expected[name].numpy()
            if found.shape != wanted.shape or not np.allclose(
                found, wanted, rtol=_TOLERANCE, atol=_TOLERANCE
            ):
                raise ExportError(
                    f"Converted to ONNX for acting, the policy gives another {name!r} than in "
                    "Keras. If it has an encoder of your own, write that with simpler operations "
                    "and without randomness."
                )


def _act(policy: Policy, distribution: ActionDistribution, noise: Tensors) -> dict[str, tf.Tensor]:
    outputs = {"entropy": distribution.entropy()}
    log_probs = []
    if distribution.mean is not None:
        continuous, densities = distribution.sample_continuous(noise["gaussian_noise"])
        outputs |= {"continuous": continuous, "env_continuous": policy.to_environment(continuous)}
        log_probs.append(densities)
    if distribution.branches:
        # The Gumbel-max trick: the largest of logit + noise is a sample of the softmax.
        choices = distribution.branches.argmax(distribution.choice_logits + noise["gumbel_noise"])
        outputs["discrete"] = choices
        log_probs.append(distribution.chosen_log_probs(choices))
    return outputs | {"log_probs": concatenate(log_probs)}
