"""Reads an ONNX file, which may come from anyone, and looks through or edits its graph."""

import copy
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message

from kerasrl.errors import ModelError
from kerasrl.inference.contract import Port

RANDOM_OPERATORS = frozenset(
    {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
DEFAULT_DOMAINS = ("", "ai.onnx")


def read_onnx(path: Path) -> onnx.ModelProto:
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
    """A quiet session on one thread, which leaves the other cores to the game or the learner."""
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
    """`nodes`, and those in the bodies of their loops and branches."""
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
    """A Transpose's order of axes. Empty for any other node."""
    orders = (a.ints for a in node.attribute if node.op_type == "Transpose" and a.name == "perm")
    return tuple(next(orders, ()))


def stored_constant(model: onnx.ModelProto, name: str) -> np.ndarray | None:
    """The value of a tensor that can be read without running the model."""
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
