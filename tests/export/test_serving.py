"""The SavedModel of a Gymnasium behavior, as a server and its clients see it."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.tensor_pb2 import TensorProto

from kerasrl.data.converters import ObservationConverter
from kerasrl.data.specs import ActionSpec, NativeObservation, SensorSpec
from kerasrl.export.runtimes import load_model
from kerasrl.settings import MemorySettings
from tests.export.policies import disturb, export, make_policy, run_onnx

pytestmark = pytest.mark.slow

SENSORS = [
    SensorSpec(
        "joints",
        (6,),
        native=NativeObservation(path=("Körper", "joint angles"), shape=(2, 3), dtype="float64"),
    ),
    SensorSpec(
        "frames",
        (20, 22, 6),
        "uint8",
        native=NativeObservation(
            path=("frames",), shape=(2, 20, 22, 3), dtype="uint8", axes=(1, 2, 0, 3)
        ),
    ),
    SensorSpec(
        "dials",
        (5,),
        native=NativeObservation(
            path=("lambda",), shape=(2,), dtype="int64", categories=(3, 2), starts=(-1, 4)
        ),
    ),
]
ACTIONS = ActionSpec(2, (3,), low=(10.0, -np.inf), high=(40.0, np.inf), starts=(-1,))
INPUTS = {
    "Körper/joint angles": ("float64", [-1, 2, 3]),
    "frames": ("uint8", [-1, 2, 20, 22, 3]),
    "lambda": ("int64", [-1, 2]),
    "action_masks": ("float32", [-1, 3]),
    "recurrent_in": ("float32", [-1, 1, 4]),
}
SERVER = """
import json, sys

sys.modules["kerasrl"] = sys.modules["keras"] = None  # Importing either one now fails.
import tensorflow as tf

def describe(tensors):
    return {
        name: (tf.as_dtype(t.dtype).name, [axis.size for axis in t.tensor_shape.dim])
        for name, t in tensors.items()
    }

answers = {}
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
    for name in signatures.keys() - {"__saved_model_init_op"}:
        inputs, outputs = signatures[name].inputs, signatures[name].outputs
        answers[name] = {"inputs": describe(inputs), "outputs": describe(outputs)}
    signature = signatures["serving_default"]
    rows = json.load(sys.stdin)
    results = session.run(
        {name: tensor.name for name, tensor in signature.outputs.items()},
        {signature.inputs[name].name: [row[name] for row in rows] for name in rows[0]},
    )
print(json.dumps([answers, {name: values.tolist() for name, values in results.items()}]))
"""


@pytest.fixture(scope="module")
def policy():
    return make_policy(SENSORS, ACTIONS, normalize=True, memory=MemorySettings(memory_size=4))


@pytest.fixture(scope="module")
def exported(policy, tmp_path_factory):
    """The second version, whose graph was saved with other weights."""
    folder = tmp_path_factory.mktemp("serving")
    export(policy, folder)
    disturb(policy, np.random.default_rng(0))
    return export(policy, folder)


@pytest.fixture(scope="module")
def asked(policy, exported):
    """A request in the environment's own terms, its sensor values, and Keras' answer."""
    rng = np.random.default_rng(1)
    joints, frames = rng.normal(size=(2, 3)), rng.integers(256, size=(2, 20, 22, 3), dtype=np.uint8)
    native = {"Körper": {"joint angles": joints}, "frames": frames, "lambda": np.array([1, 4])}
    request = {
        "Körper/joint angles": joints.tolist(),
        "frames": frames.tolist(),
        "lambda": [1, 4],
        "action_masks": [1, 0, 0],
        "recurrent_in": [[0.5] * 4],
    }
    observations = ObservationConverter(SENSORS).batch([native])
    distribution, memory = policy(list(map(tf.constant, observations)), None, tf.fill((1, 4), 0.5))
    bounded, unbounded = distribution.mean.numpy()[0]
    answer = {
        "continuous_actions": [[25 + bounded * 15 / 3, unbounded]],  # ±3 reaches the bounds.
        "discrete_actions": [[-1]],  # The only allowed choice, counted from the space's start.
        "recurrent_out": [memory.numpy()],
    }
    return request, observations, answer


def test_the_session_loader_needs_neither_kerasrl_nor_keras(exported, asked):
    request, _, answer = asked
    example = json.loads((exported.version / "example_request.json").read_text(encoding="utf-8"))
    server = subprocess.run(
        [sys.executable, "-I", "-c", SERVER, exported.version],
        input=json.dumps([request, *example["instances"]]),
        capture_output=True,
        encoding="utf-8",
    )
    assert server.returncode == 0, server.stderr
    signatures, results = json.loads(server.stdout)

    both = {
        "inputs": {name: list(port) for name, port in INPUTS.items()},
        "outputs": {
            "continuous_actions": ["float32", [-1, 2]],
            "discrete_actions": ["int64", [-1, 1]],
            "recurrent_out": ["float32", [-1, 1, 4]],
        },
    }
    assert signatures == {"serving_default": both, "sample": both}
    for name, expected in answer.items():
        np.testing.assert_allclose(results[name][:1], expected, atol=1e-4)


def test_python_callers_name_inputs_by_identifiers(exported, asked):
    request, _, answer = asked
    names = {"Körper/joint angles": "K_rper_joint_angles", "lambda": "input_lambda"}
    inputs = {names.get(n, n): tf.constant([x], INPUTS[n][0]) for n, x in request.items()}

    model = tf.saved_model.load(str(exported.version))
    results = model.signatures["serving_default"](**inputs)

    assert set(model.signatures) == {"serving_default", "sample"}
    for name, expected in answer.items():
        np.testing.assert_allclose(results[name], expected, atol=1e-4)


def test_the_onnx_file_has_unitys_inputs_and_the_environments_actions(exported, asked):
    _, (joints, frames, dials), answer = asked
    inputs = {
        "obs_0": joints,
        "obs_1": frames.transpose(0, 3, 1, 2) / np.float32(255),
        "obs_2": dials,
        "action_masks": np.array([[1, 0, 0]], np.float32),
        "recurrent_in": np.full((1, 1, 4), 0.5, np.float32),
    }
    results = run_onnx(exported.onnx, inputs)

    for name in ("continuous_actions", "discrete_actions"):
        np.testing.assert_allclose(results[f"deterministic_{name}"], answer[name], atol=1e-4)
    assert results["discrete_actions"].tolist() == [[-1]]


@pytest.mark.parametrize("form", ["onnx", "version"])
def test_a_loaded_model_knows_its_spec_and_takes_either_pixel_type(policy, exported, asked, form):
    _, (joints, frames, dials), answer = asked
    model = load_model(getattr(exported, form))
    assert (model.spec, model.memory_size) == (policy.spec, 4)

    for pixels in (frames, frames / np.float32(255)):
        masks, memory = np.array([[True, False, False]]), np.full((1, 4), 0.5)
        actions, _ = model.act([joints, pixels, dials], masks, memory, sample=False)
        np.testing.assert_allclose(actions.continuous, answer["continuous_actions"], atol=1e-4)
        assert actions.discrete.tolist() == [[0]]


def test_the_warm_up_asks_both_signatures_what_the_example_asks(exported):
    example = json.loads((exported.version / "example_request.json").read_text(encoding="utf-8"))
    warmup = exported.version / "assets.extra" / "tf_serving_warmup_requests"
    signatures = []
    for record in tf.data.TFRecordDataset(str(warmup)):
        [predict_log] = fields(record.numpy(), 6)
        [request] = fields(predict_log, 1)
        signatures += fields(fields(request, 1)[0], 3)
        inputs = {
            fields(entry, 1)[0].decode(): tf.make_ndarray(TensorProto.FromString(*fields(entry, 2)))
            for entry in fields(request, 2)
        }
        assert {n: x.dtype.name for n, x in inputs.items()} == {n: p[0] for n, p in INPUTS.items()}
        assert [{name: x[0].tolist() for name, x in inputs.items()}] == example["instances"]
    assert signatures == [b"serving_default", b"sample"]
    assert example["instances"][0]["lambda"] == [-1, 4]  # Within the space, which 0 is not.


def fields(message, number):
    parsed = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in parsed if field.field_number == number]
