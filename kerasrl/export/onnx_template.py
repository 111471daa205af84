"""Turns a policy's decision into the ONNX file that Unity expects."""

from collections.abc import Sequence

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from kerasrl.export.decision import weight_name
from kerasrl.export.to_onnx import convert_function
from kerasrl.export.transposes import without_layout_transposes
from kerasrl.inference import contract, entities, onnx_file
from kerasrl.inference.contract import Port
from kerasrl.inference.metadata import ONNX_METADATA_KEY
from kerasrl.inference.onnx_file import drop_unused, names_read, replace_all
from kerasrl.spaces.specs import BehaviorSpec, ExportTarget
from kerasrl.version import __version__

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
        replace_all(model.graph.node, without_layout_transposes(model))
        if spec.target is ExportTarget.UNITY_2:
            for name, shape in entities.entity_inputs(spec).items():
                entities.add_unscrambling(model.graph, name, shape)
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
    """Min and Max in a row become a Clip, which Unity's own models prove in every engine."""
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
    """As an initializer behind an Identity, the one form that every Unity engine can read."""
    graph.initializer.append(numpy_helper.from_array(value, f"{name}.value"))
    graph.node.append(helper.make_node("Identity", [f"{name}.value"], [name], name=name))
    graph.output.append(_declare(Port(name, value.dtype.name, value.shape)))


def _declare(port: Port) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, dtype, port.shape)
