"""Policies in Unity's format whose choice can be worked out on paper."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from kerasrl.envs.protocol import Actions
from kerasrl.export.contract import ONNX_METADATA_KEY, Provenance, write_metadata


def write_linear_model(path, weights, *, bias=0.0, spec=None, shape=None, step=0):
    """Takes the allowed choice with the highest `observation @ weights + bias`."""
    weights = np.float32(weights)
    inputs, choices = weights.shape
    constants = {
        "weights": weights,
        "bias": np.zeros(choices, np.float32) + np.float32(bias),
        "bonus": np.float32(1e3),
        "version_number": np.float32([3]),
        "memory_size": np.float32([0]),
        "discrete_action_output_shape": np.float32([[choices]]),
    }
    nodes = [
        helper.make_node("Flatten", ["obs_0"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weights", "bias"], ["scores"]),
        helper.make_node("Mul", ["action_masks", "bonus"], ["allowed"]),
        helper.make_node("Add", ["scores", "allowed"], ["logits"]),
        helper.make_node("ArgMax", ["logits"], ["deterministic_discrete_actions"], axis=1),
        helper.make_node("Multinomial", ["logits"], ["discrete_actions"], dtype=TensorProto.INT64),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *sizes])
            for name, sizes in (("obs_0", shape or [inputs]), ("action_masks", [choices]))
        ],
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", 1])
            for name in ("discrete_actions", "deterministic_discrete_actions")
        ],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 9)])
    if spec:
        metadata = write_metadata(Provenance("Linear", step, {}), spec, 0)
        helper.set_model_props(model, {ONNX_METADATA_KEY: metadata})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


class CountingModel:
    """Remembers how often it has acted for an agent, and takes that choice, up to its last."""

    memory_size = 1

    def __init__(self, spec):
        self.spec = spec
        self.seen = []

    def act(self, observations, action_masks, memory, *, sample):
        self.seen.append(observations)
        choices = np.minimum(memory, self.spec.actions.branches[0] - 1).astype(int)
        return Actions(np.zeros((len(memory), 0), np.float32), choices), memory + 1
