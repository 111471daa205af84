"""Small policies, and inputs for them."""

from typing import NamedTuple

import keras
import onnxruntime
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, ExportTarget, SensorKind, SensorSpec
from kerasrl.export.contract import Provenance
from kerasrl.export.exporter import export_policy
from kerasrl.networks.policy import Policy
from kerasrl.settings import NetworkSettings

VECTOR = SensorSpec("vector", (5,))


def make_policy(
    sensors=(VECTOR,), actions=None, *, squashed=False, target=ExportTarget.UNITY_3, **settings
):
    spec = BehaviorSpec(tuple(sensors), actions or ActionSpec(2), target)
    network = NetworkSettings(**{"hidden_units": 8, "num_layers": 1, **settings})
    return Policy(spec, network, head="squashed" if squashed else "gaussian", seed=1)


def disturb(policy, rng):
    """Zero biases and a fresh normalizer would hide a lost addition."""
    for variable in policy.trainable_variables:
        if len(variable.shape) == 1:
            variable.assign_add(rng.normal(0, 0.2, variable.shape))
    policy.preprocessor.update(random_observations(policy.spec, 9, rng))


def random_observations(spec, rows, rng):
    observations = []
    for sensor in spec.sensors:
        shape = (rows, *sensor.shape)
        values = (
            rng.integers(256, size=shape) if sensor.dtype == "uint8" else rng.normal(1, 2, shape)
        )
        if sensor.kind is SensorKind.ENTITIES:
            for row in range(rows):  # The first row has no entity.
                values[row, row % (sensor.shape[0] + 1) :] = 0
        observations.append(values.astype(sensor.dtype))
    return observations


class Exported(NamedTuple):
    onnx: object
    version: object


def export(policy, folder, *, step=0, settings=None, keep_versions=None, **options):
    version = export_policy(
        policy,
        provenance=Provenance("Agent", step, settings or {}),
        onnx_paths=[folder / "Agent.onnx"],
        serving_path=folder / "Agent" / "saved_model",
        keep_versions=keep_versions,
        **options,
    )
    return Exported(folder / "Agent.onnx", version)


def run_onnx(model, inputs):
    """Runs a path or serialized model on those of `inputs` that it takes."""
    session = onnxruntime.InferenceSession(model)
    results = session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})
    return {port.name: result for port, result in zip(session.get_outputs(), results, strict=True)}


def gelu_encoder(shape):
    """Erf is in Sentis, but not in Barracuda."""
    layers = [keras.layers.Dense(4, "gelu"), keras.layers.BatchNormalization()]
    return keras.Sequential([*layers, keras.layers.Dropout(0.5)])


def recurrent_encoder(shape):
    """No Unity engine has Loop."""
    return keras.Sequential([keras.layers.Reshape((-1, 1)), keras.layers.LSTM(3)])


class MiscountingEncoder(keras.layers.Layer):
    """At opset 9, tf2onnx compares floats as integers, so that 0.5 equals 0."""

    def __init__(self, shape):
        super().__init__()

    def call(self, x):
        return tf.cast(tf.equal(x, 0.0), tf.float32) * 10
