"""A model in Unity's format, written node by node."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def doubling_model():
    """Its two continuous actions are twice its observations."""
    constants = {"version_number": 3, "memory_size": 0, "continuous_action_output_shape": 2}
    actions = ["continuous_actions", "deterministic_continuous_actions"]
    graph = helper.make_graph(
        [helper.make_node("Add", ["obs_0", "obs_0"], [name]) for name in actions]
        + [helper.make_node("Identity", [f"{name}.1"], [name]) for name in constants],
        "doubling",
        [floats("obs_0", ["batch", 2])],
        [floats(name, ["batch", 2]) for name in actions]
        + [floats(name, [1]) for name in constants],
        [numpy_helper.from_array(np.float32([x]), f"{name}.1") for name, x in constants.items()],
    )
    return helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 9)])


def floats(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
