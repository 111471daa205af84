"""Runs a SavedModel of ours in a session, as TensorFlow Serving does."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.inference import contract, serving
from kerasrl.inference.contract import Port
from kerasrl.inference.metadata import read_metadata
from kerasrl.scratch import scratch_folder


class SavedModel:
    """One version's folder, loaded."""

    def __init__(self, folder: Path) -> None:
        if not (folder / serving.METADATA_FILE).is_file():
            raise ModelError(
                f"{folder} lacks {serving.METADATA_FILE}, so its inputs are unknown. Name a "
                "SavedModel that kerasrl exported, and copy such a folder whole."
            )
        self.metadata: Mapping[str, Any]
        self.metadata, self.spec = read_metadata(
            (folder / serving.METADATA_FILE).read_bytes(), folder
        )
        self.memory_size: int = self.metadata["memory_size"]
        try:
            saved = saved_model_pb2.SavedModel.FromString(
                (folder / serving.GRAPH_FILE).read_bytes()
            )
            meta_graph = saved.meta_graphs[0]
            self._signatures, self._saver = meta_graph.signature_def, meta_graph.saver_def
            with tf.Graph().as_default() as graph:
                tf.graph_util.import_graph_def(meta_graph.graph_def, name="")
            # -1 runs the graph in the calling thread.
            config = tf.compat.v1.ConfigProto(
                device_count={"GPU": 0}, inter_op_parallelism_threads=-1
            )
            self._session = tf.compat.v1.Session(graph=graph, config=config)
            self.restore(folder)
        except (OSError, DecodeError, IndexError, ValueError, tf.errors.OpError) as error:
            raise ModelError(f"{folder} cannot be loaded: {error}\nExport it again.") from None

    def restore(self, folder: Path) -> None:
        """Takes the weights of a version that has the same graph."""
        with scratch_folder() as plain:  # TensorFlow fails on many paths that users choose.
            for file in (folder / "variables").iterdir():
                shutil.copyfile(file, plain / file.name)
            prefix = {self._saver.filename_tensor_name: str(plain / "variables")}
            self._session.run(self._saver.restore_op_name, prefix)

    def ports(self) -> tuple[list[Port], list[Port]]:
        """The inputs and the outputs, which both signatures share."""
        signature = self._signatures[serving.DEFAULT_SIGNATURE]
        return _ports(signature.inputs), _ports(signature.outputs)

    def act(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
        *,
        sample: bool,
    ) -> tuple[Actions, np.ndarray]:
        inputs = serving.serving_inputs(self.spec, observations)
        inputs |= contract.state_inputs(self.spec.actions, action_masks, memory)
        signature = self._signatures[
            serving.SAMPLE_SIGNATURE if sample else serving.DEFAULT_SIGNATURE
        ]
        outputs = self._session.run(
            {name: tensor.name for name, tensor in signature.outputs.items()},
            {signature.inputs[name].name: values for name, values in inputs.items()},
        )
        return contract.read_outputs(outputs, self.spec.actions, len(memory))


def _ports(tensors: Mapping[str, Any]) -> list[Port]:
    return [
        Port(
            name,
            tf.as_dtype(tensor.dtype).name,
            (contract.BATCH, *(axis.size for axis in tensor.tensor_shape.dim[1:])),
        )
        for name, tensor in sorted(tensors.items())
    ]
