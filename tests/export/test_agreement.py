"""Keras, the workers' graph, the SavedModel and the ONNX file are one policy."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, ExportTarget, SensorSpec
from kerasrl.export.acting_graph import ActingGraph
from kerasrl.export.runtimes import load_model
from kerasrl.settings import MemorySettings
from tests.export.policies import (
    VECTOR,
    disturb,
    export,
    make_policy,
    random_observations,
    run_onnx,
)

pytestmark = pytest.mark.slow

IMAGE = SensorSpec("camera", (20, 24, 3), "uint8")
ENTITIES = SensorSpec("entities", (3, 4))
GOAL = SensorSpec("goal", (2,), is_goal=True)
SENSORS = {
    "vector": [VECTOR],
    "image": [IMAGE],
    "entities": [ENTITIES],
    "goal": [VECTOR, GOAL],
    "all": [IMAGE, VECTOR, ENTITIES, GOAL, SensorSpec("grid", (21, 20, 2))],
}
ACTIONS = {
    "continuous": ActionSpec(2),
    "discrete": ActionSpec(0, (3, 2)),
    "mixed": ActionSpec(1, (4,)),
    "many": ActionSpec(0, (2, 30, 1, 3, 2, 2) * 4),
}
# Sensors and actions meet only in the features. So each kind comes once alone, and three kinds
# of action come with and without memory. Goals are squashed, and the last two kinds of action
# are for package 2.x.
CASES = [
    ("vector", "continuous", 0),
    ("image", "discrete", 0),
    ("entities", "discrete", 6),
    ("goal", "mixed", 0),
    ("all", "continuous", 6),
    ("all", "mixed", 6),
    ("vector", "many", 0),
]
# What the models that ML-Agents exports are made of.
PROVEN_OPERATORS = """
    Add ArgMax Cast Clip Concat Constant Conv Div Exp Gemm Identity LeakyRelu Less Log MatMul
    MaxPool Mul Multinomial Pow RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice
    Softmax Sqrt Squeeze Sub Tanh Transpose Unsqueeze
"""


@pytest.mark.parametrize(("sensors", "actions", "memory_size"), CASES)
def test_every_form_of_the_policy_agrees(tmp_path, sensors, actions, memory_size):
    rng = np.random.default_rng(0)
    policy = make_policy(
        SENSORS[sensors],
        ACTIONS[actions],
        squashed=sensors == "goal",
        target=ExportTarget.UNITY_2 if actions in ("mixed", "many") else ExportTarget.UNITY_3,
        normalize=True,
        memory=MemorySettings(memory_size=memory_size) if memory_size else None,
    )
    graph = ActingGraph(policy)
    disturb(policy, rng)
    exported = export(policy, tmp_path)
    models = [load_model(path) for path in exported]
    assert_keeps_to_unitys_contract(exported.onnx, policy)

    spec = policy.spec
    for rows in (1, 2, 7):
        observations = random_observations(spec, rows, rng)
        memory = rng.uniform(-1, 1, (rows, memory_size)).astype(np.float32)
        masks = rng.random((rows, spec.actions.num_choices)) < 0.5
        masks[:, [branch.stop - 1 for branch in spec.actions.branch_slices]] = True
        expected = keras_decision(policy, observations, masks, memory)

        found = [workers_decision(graph, spec, observations, masks, memory)]
        for model in models:
            chosen, next_memory = model.act(observations, masks, memory, sample=False)
            found.append((*chosen, next_memory))
        for decision in found:
            for part, wanted in zip(decision, expected, strict=True):
                assert part.shape == wanted.shape
                np.testing.assert_allclose(part, wanted, atol=2e-5)


@pytest.mark.parametrize("encoder", ["nature_cnn", "resnet", "match3", "fully_connected"])
def test_the_other_image_encoders_export_for_unity(tmp_path, encoder):
    policy = make_policy([SensorSpec("camera", (44, 37, 2), "uint8")], vis_encode_type=encoder)
    disturb(policy, np.random.default_rng(0))
    assert_keeps_to_unitys_contract(export(policy, tmp_path).onnx, policy)


def keras_decision(policy, observations, masks, memory):
    tensors = [tf.constant(values) for values in observations]
    distribution, next_memory = policy(tensors, tf.constant(masks, tf.float32), tf.constant(memory))
    continuous = np.zeros((len(memory), 0))
    if distribution.mean is not None:
        mean = distribution.mean.numpy()
        continuous = np.tanh(mean) if policy.squashed else np.clip(mean, -3, 3) / 3
    discrete = np.array([np.argmax(logits, axis=1) for logits in distribution.logits])
    return continuous, discrete.reshape(-1, len(memory)).T, next_memory.numpy()


def workers_decision(graph, spec, observations, masks, memory):
    inputs = {f"obs_{index}": values for index, values in enumerate(observations)} | {
        "action_masks": masks.astype(np.float32),
        "memory": memory,
        "gaussian_noise": np.zeros((len(memory), spec.actions.continuous_size), np.float32),
        "gumbel_noise": np.zeros(masks.shape, np.float32),
    }
    outputs = run_onnx(graph.onnx, inputs | graph.weights() | graph.normalizer())
    nothing = np.zeros((len(memory), 0))
    return [outputs.get(name, nothing) for name in ("env_continuous", "discrete", "next_memory")]


def assert_keeps_to_unitys_contract(path, policy):
    actions, memory_size = policy.spec.actions, policy.memory_size
    floats, integers = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    inputs, outputs = {}, {}
    constants = {"version_number": [3], "memory_size": [memory_size]}
    for index, sensor in enumerate(policy.spec.sensors):
        shape = np.roll(sensor.shape, 1) if len(sensor.shape) == 3 else sensor.shape
        inputs[f"obs_{index}"] = (floats, ["batch", *shape])
    if memory_size:
        inputs["recurrent_in"] = outputs["recurrent_out"] = (floats, ["batch", 1, memory_size])
    for prefix in ("", "deterministic_"):
        if actions.continuous_size:
            outputs[f"{prefix}continuous_actions"] = (floats, ["batch", actions.continuous_size])
            constants["continuous_action_output_shape"] = [actions.continuous_size]
        if actions.branches:
            inputs["action_masks"] = (floats, ["batch", sum(actions.branches)])
            outputs[f"{prefix}discrete_actions"] = (integers, ["batch", len(actions.branches)])
            constants["discrete_action_output_shape"] = [list(actions.branches)]
    outputs |= {name: (floats, list(np.shape(value))) for name, value in constants.items()}

    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (6, [("", 9)])
    assert (declared(model.graph.input), declared(model.graph.output)) == (inputs, outputs)
    assert {node.op_type for node in model.graph.node} <= set(PROVEN_OPERATORS.split())
    # Those of entities and attention. Barracuda misreads one that moves an image's channels.
    request = {
        tuple(a.ints) for node in model.graph.node for a in node.attribute if a.name == "perm"
    }
    assert request <= {(0, 2, 1), (0, 2, 1, 3)}
    assert "seed" not in {a.name for node in model.graph.node for a in node.attribute}
    assert {tensor.data_type for tensor in model.graph.initializer} <= {floats, integers}
    stored = {tensor.name for tensor in model.graph.initializer}
    identities = [node for node in model.graph.node if node.op_type == "Identity"]
    assert {node.output[0] for node in identities if node.input[0] in stored} == set(constants)

    # As Unity does when it loads a model: no entities, and a mask that forbids everything.
    blank = {name: np.zeros([1, *shape[1:]], np.float32) for name, (_, shape) in inputs.items()}
    results = run_onnx(path, blank)
    assert all(np.isfinite(result).all() for result in results.values())
    assert {name: results[name].tolist() for name in constants} == constants
    if actions.branches:
        assert (results["discrete_actions"] < actions.branches).all()


def declared(values):
    tensors = {value.name: value.type.tensor_type for value in values}
    return {
        name: (tensor.elem_type, [axis.dim_param or axis.dim_value for axis in tensor.shape.dim])
        for name, tensor in tensors.items()
    }
