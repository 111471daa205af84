"""Converts a policy's decision to the ONNX file that Unity expects, through tf2onnx."""

import copy
import logging
import math
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper
from tf2onnx import optimizer, tf_loader, tfonnx

from kerasrl.data.specs import BehaviorSpec, ExportTarget
from kerasrl.export import contract, onnx_file
from kerasrl.export.contract import ONNX_METADATA_KEY, Port
from kerasrl.export.decision import weight_name
from kerasrl.export.onnx_file import drop_unused, names_read, replace_all
from kerasrl.export.unity_check import TO_CHANNELS_LAST
from kerasrl.version import __version__

# tf2onnx keeps its name counter and its table of subgraphs in module globals.
_LOCK = threading.Lock()

# It logs what it also raises, and warns of things that only its own developers can act on.
logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)

# Each change of layout, as two swaps of neighboring axes.
_SWAPS: dict[tuple[int, ...], tuple[tuple[int, ...], ...]] = {
    TO_CHANNELS_LAST: ((0, 2, 1, 3), (0, 1, 3, 2)),
    (0, 3, 1, 2): ((0, 1, 3, 2), (0, 2, 1, 3)),
}

# Every Unity engine imports opset 9, and the newer ones up to 15. Only a user's encoder needs more.
_UNITY_OPSET = 9
_IR_VERSIONS_BY_OPSET = {_UNITY_OPSET: 6, 13: 7, 15: 8, 18: 8}
OPSETS = tuple(_IR_VERSIONS_BY_OPSET)


class OnnxTemplate:
    """A converted graph that lacks only its weights.

    Whatever depends on weights alone, such as a transposed kernel or the normalizer's float64
    arithmetic, is split off. `fill` computes that part and stores the results as constants.
    """

    def __init__(
        self,
        decision: tf.types.experimental.ConcreteFunction,
        spec: BehaviorSpec,
        memory_size: int,
        *,
        opset: int,
    ) -> None:
        ports = contract.unity_ports(spec, memory_size)
        num_weights = len(decision.inputs) - len(decision.captured_inputs) - len(ports)
        self._weight_names = [weight_name(index) for index in range(num_weights)]
        results = dict(sorted(decision.structured_outputs.items()))
        names = [*(port.name for port in ports), *self._weight_names]
        model = convert_function(decision, names, list(results), opset=opset)
        model.ir_version = _IR_VERSIONS_BY_OPSET[opset]
        model.producer_name, model.producer_version = "kerasrl", __version__
        model.graph.name, model.graph.doc_string = "policy", ""
        del model.graph.value_info[:]
        _tidy_random_operators(model.graph)
        if opset == _UNITY_OPSET:
            _fuse_clips(model)
        replace_all(model.graph.node, _without_layout_transposes(model))
        if spec.target is ExportTarget.UNITY_2:
            for name, shape in onnx_file.entity_inputs(spec).items():
                onnx_file.add_unscrambling(model.graph, name, shape)
        drop_unused(model.graph)

        folding = _split_off_constants(model, set(self._weight_names))
        self._folded_names = [output.name for output in folding.graph.output]
        self._folding = onnx_file.open_session(folding)

        outputs = [
            Port(name, result.dtype.name, (contract.BATCH, *result.shape[1:]))
            for name, result in results.items()
        ]
        replace_all(model.graph.input, map(_declare, ports))
        replace_all(model.graph.output, map(_declare, outputs))
        for name, value in contract.unity_constants(spec.actions, memory_size).items():
            _add_constant_output(model.graph, name, value)
        self._model = model

    def fill(self, weights: Sequence[np.ndarray], metadata: str) -> onnx.ModelProto:
        named = dict(zip(self._weight_names, weights, strict=True))
        inputs = {value.name: named[value.name] for value in self._folding.get_inputs()}
        constants = self._folding.run(self._folded_names, inputs)
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.initializer.extend(map(numpy_helper.from_array, constants, self._folded_names))
        model.metadata_props.add(key=ONNX_METADATA_KEY, value=metadata)
        return model


def convert_function(
    function: tf.types.experimental.ConcreteFunction,
    input_names: Sequence[str],
    output_names: Sequence[str],
    *,
    opset: int,
) -> onnx.ModelProto:
    """Converts a function that reads no variables. The names follow its flattened tensors.

    The result may be invalid or wrong without an exception, so the caller has to run it.
    """
    inputs = [tensor.name for tensor in function.inputs[: len(input_names)]]
    outputs = [tensor.name for tensor in function.outputs]
    names = dict(zip([*inputs, *outputs], [*input_names, *output_names], strict=True))
    graph_def = _with_captures_as_constants(function)
    with _LOCK, tf.device("/CPU:0"):
        if graph_def.library.function:
            # Grappler inlines nested functions. It is slow, so flat graphs do without.
            _keep_loops_whole(graph_def)
            with tf.Graph().as_default():
                graph_def = tf_loader.tf_optimize(inputs, outputs, graph_def)
        _spell_out_erfc(graph_def)
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(graph_def, name="")
            converted = tfonnx.process_tf_graph(
                graph,
                # Fusing an LSTM's loop fails unless its weights are constants. The loop then stays.
                continue_on_error=bool(graph_def.library.function),
                opset=opset,
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=names,
            )
            # To catch errors, the optimizer would copy the whole graph before each of its passes.
            converted = optimizer.optimize_graph(converted, catch_errors=False)
            model: onnx.ModelProto = converted.make_model("")
    del model.opset_import[:]
    model.opset_import.add(domain="", version=opset)
    return model


def _keep_loops_whole(graph_def: tf.compat.v1.GraphDef) -> None:
    """Stops Grappler from taking loops and branches apart, which tf2onnx cannot read."""
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            if "_lower_using_switch_merge" in node.attr:
                node.attr["_lower_using_switch_merge"].b = False


def _spell_out_erfc(graph_def: tf.compat.v1.GraphDef) -> None:
    """Replaces erfc, which GELU uses and ONNX lacks, by 1 - erf."""
    for node in [node for node in graph_def.node if node.op == "Erfc"]:
        dtype = node.attr["T"].type
        one = graph_def.node.add(name=f"{node.name}/one", op="Const")
        one.attr["dtype"].type = dtype
        one.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1, dtype))
        erf = graph_def.node.add(name=f"{node.name}/erf", op="Erf", input=node.input)
        erf.attr["T"].type = dtype
        node.op, node.input[:] = "Sub", [one.name, erf.name]


def _with_captures_as_constants(
    function: tf.types.experimental.ConcreteFunction,
) -> tf.compat.v1.GraphDef:
    """Returns the function's graph, with constants for the tensors that it captured."""
    graph_def = function.graph.as_graph_def()
    captures = function.captured_inputs
    placeholders = function.inputs[len(function.inputs) - len(captures) :]
    values = {inside.op.name: value for inside, value in zip(placeholders, captures, strict=True)}
    for node in graph_def.node:
        if node.name in values:
            value = values[node.name]
            if value.dtype == tf.resource:
                raise ValueError("a layer keeps state outside its Keras weights; use add_weight")
            node.op = "Const"
            node.ClearField("attr")
            node.attr["dtype"].type = value.dtype.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy()))
    return graph_def


def _without_layout_transposes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Returns equivalent nodes with no Transpose between image layouts.

    ONNX convolves channels first and Keras flattens channels last, so tf2onnx puts one between the
    two. On Barracuda, whatever is joined with its result comes out wrong. New constants are added
    to the model.
    """
    graph = model.graph
    if not any(onnx_file.permutation(node) in _SWAPS for node in graph.node):
        return list(graph.node)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    ports = {
        port.name: port for port in map(onnx_file.port, (*inferred.input, *inferred.value_info))
    }
    replacements: dict[str, list[onnx.NodeProto]] = {}  # by the output of the node replaced
    for node in graph.node:
        if (order := onnx_file.permutation(node)) not in _SWAPS:
            continue
        source = ports.get(node.input[0])
        if order == TO_CHANNELS_LAST and (moved := _move_into_kernel(node, graph, ports)):
            replacements |= moved
        else:
            is_float = source is None or source.dtype == "float32"
            replacements[node.output[0]] = _in_two_swaps(node, _SWAPS[order], is_float=is_float)
    return [new for node in graph.node for new in replacements.get(node.output[0], [node])]


def _move_into_kernel(
    transpose: onnx.NodeProto, graph: onnx.GraphProto, ports: Mapping[str, Port]
) -> dict[str, list[onnx.NodeProto]]:
    """Replaces a Transpose before a flatten and a dense layer by reordering the kernel.

    Empty if anything else follows the Transpose.
    """
    flatten = _only_reader(transpose, graph)
    dense = flatten and _only_reader(flatten, graph)
    if not (flatten and dense and flatten.op_type == "Reshape" and _is_dense(dense, flatten)):
        return {}
    image, kernel = (
        ports[name].shape if name in ports else () for name in (transpose.input[0], dense.input[1])
    )
    sizes = [size for size in image[1:] if isinstance(size, int)]
    if len(sizes) != 3 or len(kernel) != 2 or kernel[0] != math.prod(sizes):
        return {}
    channels, height, width = sizes
    rows = np.arange(kernel[0], dtype=np.int64).reshape(height, width, channels).transpose(2, 0, 1)
    rows_name, kernel_name = f"{dense.output[0]}/rows", f"{dense.output[0]}/kernel"
    graph.initializer.append(numpy_helper.from_array(rows.ravel(), rows_name))
    reorder = helper.make_node("Gather", [dense.input[1], rows_name], [kernel_name], kernel_name)
    return {
        transpose.output[0]: [],
        flatten.output[0]: [_with_input(flatten, 0, transpose.input[0])],
        dense.output[0]: [reorder, _with_input(dense, 1, kernel_name)],
    }


def _in_two_swaps(
    transpose: onnx.NodeProto, swaps: Sequence[tuple[int, ...]], *, is_float: bool
) -> list[onnx.NodeProto]:
    """Splits a Transpose into two swaps, with negations that keep an importer from fusing them."""
    result = transpose.output[0]
    nodes, name = [], transpose.input[0]
    for index, swap in enumerate(swaps):
        swapped, negated = f"{result}/swap_{index}", f"{result}/negated_{index}"
        nodes.append(helper.make_node("Transpose", [name], [swapped], swapped, perm=swap))
        if is_float:
            nodes.append(helper.make_node("Neg", [swapped], [negated], negated))
        name = nodes[-1].output[0]
    nodes[-1].output[0] = result
    return nodes


def _only_reader(node: onnx.NodeProto, graph: onnx.GraphProto) -> onnx.NodeProto | None:
    readers = onnx_file.readers(graph, node.output[0])
    return readers[0] if len(readers) == 1 else None


def _is_dense(node: onnx.NodeProto, source: onnx.NodeProto) -> bool:
    is_transposed = any(a.name in ("transA", "transB") and a.i for a in node.attribute)
    is_product = node.op_type in ("MatMul", "Gemm") and not is_transposed
    return is_product and node.input[0] == source.output[0]


def _with_input(node: onnx.NodeProto, index: int, name: str) -> onnx.NodeProto:
    changed = copy.copy(node)
    changed.input[index] = name
    return changed


def _tidy_random_operators(graph: onnx.GraphProto) -> None:
    producers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type in onnx_file.RANDOM_OPERATORS:
            # With a seed the noise repeats, and two branches make the same draws.
            replace_all(node.attribute, [a for a in node.attribute if a.name != "seed"])
        if node.op_type == "RandomNormalLike":
            # tf2onnx makes zeros in the mean's shape, which Barracuda cannot. The mean will do.
            source = producers[node.input[0]]
            while source.op_type in ("ConstantOfShape", "Cast"):
                source = producers[source.input[0]]
            if source.op_type == "Shape":
                node.input[0] = source.input[0]


def _fuse_clips(model: onnx.ModelProto) -> None:
    """Fuses Min and Max into Clip, which Unity's own models use in every engine."""
    producers = {name: node for node in model.graph.node for name in node.output}
    results = {output.name for output in model.graph.output}
    for outer in model.graph.node:
        inner = producers.get(outer.input[0]) if outer.input else None
        if inner is None or {inner.op_type, outer.op_type} != {"Min", "Max"}:
            continue
        bounds = {}
        for node in (inner, outer):
            bound = onnx_file.stored_constant(model, node.input[1])
            # Only the actions' bounds are known to be no wider than what they bound.
            if bound is None or (bound.size > 1 and outer.output[0] not in results):
                break
            if bound.dtype == np.float32 and np.isfinite(bound).all() and not np.ptp(bound):
                bounds["min" if node.op_type == "Max" else "max"] = float(bound.max())
        if len(bounds) == 2:
            clip = helper.make_node("Clip", inner.input[:1], outer.output, outer.name)
            clip.attribute.extend(helper.make_attribute(*bound) for bound in sorted(bounds.items()))
            outer.CopyFrom(clip)


def _split_off_constants(model: onnx.ModelProto, weights: set[str]) -> onnx.ModelProto:
    """Moves the nodes that no observation reaches to a model that computes what the rest needs."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    constant = weights | stored
    moved, kept = [], []
    for node in graph.node:
        if node.op_type not in onnx_file.RANDOM_OPERATORS and names_read([node]) <= constant:
            constant.update(node.output)
            moved.append(node)
        else:
            kept.append(node)

    folding = onnx.ModelProto()
    folding.CopyFrom(model)
    needed = sorted(names_read(kept) & constant - stored)
    replace_all(folding.graph.node, moved)
    replace_all(folding.graph.input, [value for value in graph.input if value.name in weights])
    replace_all(folding.graph.output, map(helper.make_empty_tensor_value_info, needed))
    replace_all(graph.node, kept)
    drop_unused(graph)
    return folding


def _add_constant_output(graph: onnx.GraphProto, name: str, value: np.ndarray) -> None:
    """Adds an output as an initializer behind an Identity, which every engine reads."""
    graph.initializer.append(numpy_helper.from_array(value, f"{name}.value"))
    graph.node.append(helper.make_node("Identity", [f"{name}.value"], [name], name=name))
    graph.output.append(_declare(Port(name, value.dtype.name, value.shape)))


def _declare(port: Port) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, dtype, port.shape)
