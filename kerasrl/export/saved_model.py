"""Runs a SavedModel of ours in a session, as TensorFlow Serving does."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.export import contract
from kerasrl.export.contract import Arrays, Port, read_metadata
from kerasrl.system.files import scratch_folder
from kerasrl.system.internals import parse_saved_model
from kerasrl.system.plugins import require_named

_OPERATIONS = """
    Abs Acos Acosh AddN AddV2 All Any ArgMax ArgMin Asin Asinh AssignVariableOp Atan Atan2 Atanh
    AvgPool AvgPool3D BatchMatMulV2 BatchToSpaceND BiasAdd BroadcastTo Cast Ceil ClipByValue
    ConcatV2 Const Conv2D Conv2DBackpropInput Conv3D Cos Cosh Cumsum DepthToSpace
    DepthwiseConv2dNative DivNoNan Einsum Elu Equal Erf Erfc Exp ExpandDims Expm1 Fill Floor
    FloorDiv FloorMod FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual Identity IdentityN If
    IsFinite IsInf IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr
    LogSoftmax MatMul Max Maximum MaxPool MaxPool3D Mean Min Minimum MirrorPad Mul Multinomial Neg
    NoOp NotEqual OneHot OnesLike Pack Pad PadV2 PartitionedCall Placeholder PlaceholderWithDefault
    Pow Prod RandomStandardNormal RandomUniform Range ReadVariableOp RealDiv Reciprocal Relu Relu6
    Reshape ResizeBilinear ResizeNearestNeighbor RestoreV2 ReverseV2 Round Rsqrt Select SelectV2
    Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToBatchND
    SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StatefulPartitionedCall
    StatelessIf StatelessWhile StopGradient StridedSlice Sub Sum Tan Tanh TensorListFromTensor
    TensorListGetItem TensorListReserve TensorListSetItem TensorListStack Tile TopKV2 Transpose
    Unpack VarHandleOp While ZerosLike
"""

_EXPORTED_OPERATIONS = frozenset(_OPERATIONS.split())
"""What our SavedModels use to restore and to decide, with encoders made of Keras' layers."""


class SavedModelFiles:
    """Reads what one version's folder declares, and runs nothing in it."""

    def __init__(self, folder: Path) -> None:
        if not (folder / contract.METADATA_FILE).is_file():
            raise ModelError(
                f"{folder} lacks {contract.METADATA_FILE}, so its inputs are unknown. Name a "
                "SavedModel that kerasrl exported, and copy such a folder whole."
            )
        with _explaining_failure(folder, "loaded"):
            text = (folder / contract.METADATA_FILE).read_bytes()
            self.metadata, self.spec = read_metadata(text, folder)
            content = (folder / contract.GRAPH_FILE).read_bytes()
            meta_graph = parse_saved_model(content).meta_graphs[0]
            self.signatures, self.saver = meta_graph.signature_def, meta_graph.saver_def
            signature = self.signatures[contract.DEFAULT_SIGNATURE]  # Both have the same ports.
            self.inputs, self.outputs = _ports(signature.inputs), _ports(signature.outputs)
            ends = [self.saver.restore_op_name, self.saver.filename_tensor_name]
            for each in self.signatures.values():
                ends += [x.name for x in (*each.inputs.values(), *each.outputs.values())]
            self.graph = _needed_part(meta_graph.graph_def, ends)
        bodies = (function.node_def for function in self.graph.library.function)
        used = {node.op for nodes in (self.graph.node, *bodies) for node in nodes}
        self.foreign_operations = sorted(used - _EXPORTED_OPERATIONS)


class SavedModel:
    """Runs one version. Unless this process exported it, its operations are checked first."""

    def __init__(self, folder: Path, *, is_own: bool = False) -> None:
        files = SavedModelFiles(folder)
        if not is_own:
            require_named(files.foreign_operations, f"The graph in {folder}")
        self._folder = folder
        self.metadata: Mapping[str, Any] = files.metadata
        self.memory_size: int = self.metadata["memory_size"]
        self.spec, self._signatures, self._saver = files.spec, files.signatures, files.saver
        with _explaining_failure(folder, "loaded"):
            with tf.Graph().as_default() as graph:
                tf.graph_util.import_graph_def(files.graph, name="")
            # -1 runs the graph in the calling thread.
            config = tf.compat.v1.ConfigProto(
                device_count={"GPU": 0}, inter_op_parallelism_threads=-1
            )
            self._session = tf.compat.v1.Session(graph=graph, config=config)
            self.restore(folder)

    def restore(self, folder: Path) -> None:
        """Takes the weights of a version that has the same graph."""
        with scratch_folder() as plain:  # TensorFlow fails on many paths that users choose.
            for file in filter(Path.is_file, (folder / "variables").iterdir()):
                shutil.copyfile(file, plain / file.name)
            prefix = {self._saver.filename_tensor_name: str(plain / "variables")}
            self._session.run(self._saver.restore_op_name, prefix)

    def act(
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray, *, sample: bool
    ) -> tuple[Actions, np.ndarray]:
        inputs = contract.serving_inputs(self.spec, observations)
        inputs |= contract.state_inputs(self.spec.actions, masks, memory)
        key = contract.SAMPLE_SIGNATURE if sample else contract.DEFAULT_SIGNATURE
        signature = self._signatures[key]
        with _explaining_failure(self._folder, "run"):
            outputs = self._session.run(
                {name: tensor.name for name, tensor in signature.outputs.items()},
                {signature.inputs[name].name: values for name, values in inputs.items()},
            )
            return contract.read_outputs(outputs, self.spec.actions, len(memory))


@contextlib.contextmanager
def _explaining_failure(folder: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, DecodeError, LookupError, TypeError, ValueError, tf.errors.OpError) as error:
        raise ModelError(f"{folder} cannot be {verb}: {error}\nExport it again.") from None


def _needed_part(graph: tf.compat.v1.GraphDef, ends: Iterable[str]) -> tf.compat.v1.GraphDef:
    """Returns the nodes and functions that `ends` depend on.

    That leaves out the operations which save variables, so a graph may hold none that write.
    """
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    part = tf.compat.v1.GraphDef(versions=graph.versions)
    tensors = list(ends)
    while tensors:
        if node := nodes.pop(tensors.pop().lstrip("^").partition(":")[0], None):
            part.node.append(node)
            tensors += node.input
    callers = list(part.node)
    while callers:
        for value in callers.pop().attr.values():
            for called in (value.func, *value.list.func):
                if function := functions.pop(called.name, None):
                    part.library.function.append(function)
                    callers += function.node_def
    return part


def _ports(tensors: Mapping[str, Any]) -> list[Port]:
    return [
        Port(
            name,
            tf.as_dtype(tensor.dtype).name,
            (contract.BATCH, *(axis.size for axis in tensor.tensor_shape.dim[1:])),
        )
        for name, tensor in sorted(tensors.items())
    ]
