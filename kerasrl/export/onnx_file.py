"""Reads an ONNX file from anyone, and examines and edits its graph."""

import copy
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from kerasrl.data.specs import BehaviorSpec, ExportTarget, SensorKind
from kerasrl.errors import ModelError
from kerasrl.export import contract
from kerasrl.export.contract import Port

RANDOM_OPERATORS = frozenset(
    {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
DEFAULT_DOMAINS = ("", "ai.onnx")

_SWAP = (0, 2, 1)

_BOTH = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout
    Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity
    InstanceNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LRN LSTM MatMul Max MaxPool Mean
    Min Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or Pad Pow PRelu RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Sin Sinh Slice Softmax
    SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Unsqueeze Upsample Where
    Xor
"""
_SENTIS_ONLY = """
    Bernoulli CastLike Celu Compress CumSum Einsum Erf GatherElements GatherND GreaterOrEqual
    GridSample Hardmax HardSigmoid HardSwish IsInf IsNaN LayerNormalization Mod Range ReduceL1
    ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare RoiAlign Scatter ScatterElements ScatterND
    Shrink Sign Size Softplus Softsign ThresholdedRelu Trilu
"""

ONNX_STANDARD = frozenset(x.name for x in onnx.defs.get_all_schemas() if not x.domain)
"""Operators that only compute. A runtime's own, in other domains, may load a library."""

EVERY_ENGINE = frozenset(_BOTH.split())
"""The operators of both Sentis and Barracuda, which runs the models of ML-Agents 2."""

SENTIS = EVERY_ENGINE | frozenset(_SENTIS_ONLY.split())
"""The operators of Sentis, or Inference Engine, which runs the models of ML-Agents 3 and 4."""


def read_onnx(path: Path) -> onnx.ModelProto:
    """Reads a model, and refuses one that is damaged or refers to other files."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        tensors = [part for part in _parts(model) if isinstance(part, onnx.TensorProto)]
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise ModelError(
            f"{path} is no ONNX model, or it is cut short. Name an .onnx file, a SavedModel's "
            "folder or a run's folder."
        )
    if any(tensor.data_location == tensor.EXTERNAL for tensor in tensors):
        raise ModelError(
            f"{path} keeps weights in other files, which neither kerasrl nor Unity reads. Export "
            "it as one file."
        )
    return model


def _parts(message: Message) -> Iterator[Message]:
    """Yields a message and every message within it, and checks that their text is text."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)
        elif field.type == field.TYPE_STRING:
            texts = [value] if isinstance(value, str | bytes) else value
            if not all(isinstance(text, str) for text in texts):
                raise DecodeError("A name is not UTF-8.")


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """Opens a quiet session on one thread, leaving the other cores to game and learner."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
    )


def input_ports(model: onnx.ModelProto) -> list[Port]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [port(value) for value in model.graph.input if value.name not in weights]


def output_ports(model: onnx.ModelProto) -> list[Port]:
    return [port(value) for value in model.graph.output]


def opset(model: onnx.ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in DEFAULT_DOMAINS), 0)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields `nodes`, and those in the bodies of their loops and branches."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph.node)


def names_read(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {name for node in all_nodes(nodes) for name in node.input if name}


def drop_unused(graph: onnx.GraphProto) -> None:
    """Removes what no output needs. Unlike onnx's Extractor, it works without the constants."""
    used = {output.name for output in graph.output}
    nodes = []
    for node in reversed(graph.node):
        if used.intersection(node.output):
            used |= names_read([node])
            nodes.append(node)
    replace_all(graph.node, reversed(nodes))
    replace_all(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in used])


def replace_all(repeated_field: Any, messages: Iterable[Message]) -> None:
    copies = [copy.copy(message) for message in messages]
    del repeated_field[:]
    repeated_field.extend(copies)


def readers(graph: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    return [node for node in all_nodes(graph.node) if name in node.input]


def permutation(node: onnx.NodeProto) -> tuple[int, ...]:
    """Returns a Transpose's order of axes, or () for any other node."""
    orders = (a.ints for a in node.attribute if node.op_type == "Transpose" and a.name == "perm")
    return tuple(next(orders, ()))


def stored_constant(model: onnx.ModelProto, name: str) -> np.ndarray | None:
    """Returns a tensor's value, if it can be read without running the model."""
    for node in reversed(model.graph.node):
        if name in node.output and node.op_type == "Identity" and node.input:
            name = node.input[0]
        elif name in node.output and node.op_type == "Constant":
            values = (a.t for a in node.attribute if a.name == "value")
            return next(map(_to_array, values), None)
    stored = (tensor for tensor in model.graph.initializer if tensor.name == name)
    return next(map(_to_array, stored), None)


def _to_array(tensor: onnx.TensorProto) -> np.ndarray | None:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):  # Its bytes do not fit its shape or its type.
        return None


def port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if known else "unknown"
    shape = tuple(
        axis.dim_value if axis.HasField("dim_value") else axis.dim_param or "?"
        for axis in tensor.shape.dim
    )
    return Port(value.name, dtype, shape)


def missing_operators(model: onnx.ModelProto, supported: frozenset[str]) -> list[str]:
    used = {
        node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        for nodes in (model.graph.node, *(function.node for function in model.functions))
        for node in all_nodes(nodes)
    }
    return sorted(used - supported)


def entity_inputs(spec: BehaviorSpec) -> dict[str, tuple[int, ...]]:
    """Returns the shapes of the inputs whose form differs between Unity's packages.

    Package 2.x writes a BufferSensor's flat list into a channels-last tensor, so a model gets the
    values scrambled, and has to put them back. A single row or column has only one form.
    """
    return {
        name: sensor.shape
        for name, sensor in zip(contract.observation_names(spec), spec.sensors, strict=True)
        if sensor.kind is SensorKind.ENTITIES and min(sensor.shape) > 1
    }


def scramble(values: np.ndarray) -> np.ndarray:
    """Returns a batch of entities as package 2.x hands it to a model."""
    rows, count, features = values.shape
    return np.ascontiguousarray(values.reshape(rows, features, count).transpose(0, 2, 1))


def add_unscrambling(graph: onnx.GraphProto, name: str, shape: tuple[int, ...]) -> None:
    """Puts the inverse of `scramble` between an input and all that reads it."""
    swapped, target, ordered = (f"{name}/{part}" for part in ("swapped", "shape", "ordered"))
    for node in readers(graph, name):
        node.input[:] = [ordered if source == name else source for source in node.input]
    graph.initializer.append(numpy_helper.from_array(np.array([-1, *shape], np.int64), target))
    graph.node.insert(0, helper.make_node("Transpose", [name], [swapped], swapped, perm=_SWAP))
    graph.node.insert(1, helper.make_node("Reshape", [swapped, target], [ordered], ordered))


def scrambled_inputs(model: onnx.ModelProto, recorded: BehaviorSpec | None) -> dict[str, bool]:
    """Returns, for each input with two forms, whether the model expects package 2.x's.

    Args:
        recorded: The spec in the file's metadata. Without one, the graph has to tell.
    """
    if recorded:
        return dict.fromkeys(entity_inputs(recorded), recorded.target is ExportTarget.UNITY_2)
    return {
        name: _unscrambles(model, name)
        for name, _, shape in input_ports(model)
        if name.startswith("obs_") and len(shape) == 3 and 1 not in shape[1:]
    }


def _unscrambles(model: onnx.ModelProto, name: str) -> bool:
    """Whether each use of an input swaps its axes and reshapes, as in ML-Agents up to 0.30."""
    uses = [node for node in readers(model.graph, name) if node.op_type != "Shape"]
    return bool(uses) and all(
        permutation(use) == _SWAP
        and any(node.op_type == "Reshape" for node in readers(model.graph, use.output[0]))
        for use in uses
    )
