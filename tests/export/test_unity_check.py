import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from kerasrl.export.unity_check import check_for_unity
from tests.export.onnx_files import doubling_model, floats


def store(model, index, value):
    tensor = model.graph.initializer[index]
    tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))


def observation(model):
    return model.graph.input[0].type.tensor_type


FAULTS = {
    "opset is 17": lambda m: setattr(m.opset_import[0], "version", 17),
    "operators: GRU": lambda m: setattr(m.graph.node[0], "op_type", "GRU"),
    "operators: vendor.Add": lambda m: setattr(m.graph.node[0], "domain", "vendor"),
    "feed to the input speed": lambda m: m.graph.input.append(floats("speed", ["batch", 1])),
    "obs_1 is missing": lambda m: m.graph.input.append(floats("obs_2", ["batch", 1])),
    "obs_0 is float64": lambda m: setattr(observation(m), "elem_type", TensorProto.DOUBLE),
    "needs a batch axis": lambda m: setattr(observation(m).shape.dim[0], "dim_value", 1),
    "besides the batch": lambda m: setattr(observation(m).shape.dim[1], "dim_param", "n"),
    "version_number is 2": lambda m: store(m, 0, np.float32([2])),
    "named version_number": lambda m: store(m, 0, np.int64([3])),
    "needs recurrent_in": lambda m: store(m, 1, np.float32([8])),
    "named continuous_action_output_shape": lambda m: m.graph.output.pop(),
    "neither": lambda m: (m.graph.output.pop(0), m.graph.output.pop(0)),
    "mistake the output": lambda m: m.graph.output.append(floats("raw_continuous_actions", [1])),
    "reads int32 or int64": lambda m: m.graph.output.append(floats("discrete_actions", [1])),
    "input action_masks": lambda m: m.graph.output.append(floats("discrete_actions", [1])),
    "does not run": lambda m: m.graph.node[0].input.append("nowhere"),
    "not finite": lambda m: setattr(m.graph.node[0], "op_type", "Div"),
}
LIMITS = {
    "opset is 13": lambda m: setattr(m.opset_import[0], "version", 13),
    "has to be on": lambda m: m.graph.output.pop(0),
    "has to be off": lambda m: m.graph.output.pop(1),
    "has a seed": lambda m: m.graph.node.append(
        helper.make_node("RandomNormalLike", ["obs_0"], ["x"], seed=1.0)
    ),
}


def test_a_sound_model_draws_no_remark():
    assert check_for_unity(doubling_model()) == ([], [])


@pytest.mark.parametrize("complaint", FAULTS)
def test_each_fault_is_named(complaint):
    model = doubling_model()
    FAULTS[complaint](model)
    assert complaint in " ".join(check_for_unity(model).problems)


@pytest.mark.parametrize("caution", LIMITS)
def test_a_limit_to_some_versions_or_settings_is_only_a_caution(caution):
    model = doubling_model()
    LIMITS[caution](model)
    problems, [found] = check_for_unity(model)
    assert not problems
    assert caution in found
