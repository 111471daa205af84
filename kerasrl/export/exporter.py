"""Exports a policy: SavedModel, then ONNX, then a check of both, and only then publication."""

import contextlib
import logging
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf

from kerasrl.errors import ExportError
from kerasrl.export import versions
from kerasrl.export.decision import trace_decision
from kerasrl.export.onnx_template import OPSETS, OnnxTemplate
from kerasrl.export.to_saved_model import SavedModelWriter, load_decision
from kerasrl.export.verification import Trial
from kerasrl.held_models import write_model
from kerasrl.inference import operators
from kerasrl.inference.metadata import Provenance, write_metadata
from kerasrl.inference.onnx_model import OnnxModel
from kerasrl.inference.packages import PACKAGE_NAMES, package_faults
from kerasrl.inference.saved_model import SavedModel
from kerasrl.inference.unity_check import check_for_unity
from kerasrl.internals import removing_autograph_files
from kerasrl.networks.policy import Policy
from kerasrl.scratch import scratch_folder
from kerasrl.spaces.specs import BehaviorSpec

logger = logging.getLogger(__name__)


def export_policy(
    policy: Policy,
    *,
    provenance: Provenance,
    onnx_paths: Sequence[Path],
    serving_path: Path | None,
    keep_versions: int | None,
) -> Path | None:
    """Publishes the policy at each of `onnx_paths` and as a new version, whose folder it returns.

    A file that cannot be replaced gets the model beside it: see `held_models`.
    The ONNX file is made for `policy.spec.target`; the SavedModel is the same for every target.

    Any thread may call this, while no other changes the policy. A policy's first export traces
    and converts it; later ones only write its weights, so keep the policy and assign to it.

    Args:
        serving_path: The base path of the versions. None publishes no SavedModel.
        keep_versions: How many stay there. None keeps all.

    Raises:
        ExportError: The models could not be made, or are wrong. Nothing was published.
        OSError: They could not be written.
    """
    # TensorFlow fails on many paths, so it works far from those that users chose.
    with scratch_folder() as scratch:
        saved_model = scratch / "version"
        with _LOCK, _as_export_error(), removing_autograph_files():
            trial = Trial(policy)
            if policy not in _EXPORTERS:
                _EXPORTERS[policy] = _Exporter(policy, scratch / "first", trial)
            onnx_model = _EXPORTERS[policy].export(saved_model, provenance, trial)
        version = versions.publish_version(saved_model, serving_path) if serving_path else None
    for path in onnx_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_model(path, onnx_model)
    if serving_path and keep_versions is not None:
        versions.prune_versions(serving_path, keep_versions)
    return version


def check_exportable(policy: Policy) -> list[str]:
    """The policy's ONNX operators that one of Unity's engines lacks.

    Raises:
        ExportError: It cannot be converted at all.
    """
    with _as_export_error(), removing_autograph_files():
        weights = [variable.numpy() for variable in policy.variables]
        template = _convert(policy, trace_decision(policy), weights, Trial(policy))
        model = template.fill(weights, metadata="")
    return operators.missing_operators(model, operators.EVERY_ENGINE)


class _Exporter:
    """All that the exports of one policy share. It builds no graph after its first, so none leaks.

    It holds the policy's variables but not the policy, whose end is then its own.
    """

    def __init__(self, policy: Policy, scratch: Path, trial: Trial) -> None:
        self._spec, self._memory_size = policy.spec, policy.memory_size
        self._writer = SavedModelWriter(policy, scratch)
        weights = self._writer.read_weights(scratch)
        self._template = _convert(policy, load_decision(scratch), weights, trial)
        self._served: SavedModel | None = None

    def export(self, folder: Path, provenance: Provenance, trial: Trial) -> bytes:
        """Writes the SavedModel to `folder`, and returns the ONNX model. Both are checked."""
        metadata = write_metadata(provenance, self._spec, self._memory_size)
        self._writer.write(folder, metadata)
        is_first = self._served is None
        if self._served is None:
            self._served = SavedModel(folder, is_own=True)
        else:
            self._served.restore(folder)
        trial.check(self._served, "SavedModel")

        model = self._template.fill(self._writer.read_weights(folder), metadata)
        trial.check(OnnxModel(model, folder), "ONNX model")
        if self._spec.target.is_unity and (problems := check_for_unity(model).problems):
            raise ExportError(
                f"Unity would not accept the model of {provenance.behavior}. {' '.join(problems)} "
                "If it has an encoder of yours, write that with other operations."
            )
        if is_first:
            _warn_of_package(model, self._spec, provenance)
        return model.SerializeToString()


_EXPORTERS: weakref.WeakKeyDictionary[Policy, _Exporter] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def _convert(
    policy: Policy,
    decision: tf.types.experimental.ConcreteFunction,
    weights: Sequence[np.ndarray],
    trial: Trial,
) -> OnnxTemplate:
    """Takes the lowest opset at which the model comes out valid and right."""
    metadata = write_metadata(Provenance("", 0, {}), policy.spec, policy.memory_size)
    for opset in OPSETS:
        try:
            template = OnnxTemplate(decision, policy.spec, policy.memory_size, opset=opset)
            model = template.fill(weights, metadata)
            onnx.checker.check_model(model)
            trial.check(OnnxModel(model, Path("policy.onnx")), "ONNX model")
            return template
        except ExportError as error:
            failure = error
        except Exception as error:  # tf2onnx and onnxruntime raise errors of every class.
            failure = ExportError(
                f"The policy cannot be converted to ONNX: {error}\n"
                "If it has an encoder of yours, write that operation with simpler ones."
            )
            failure.__cause__ = error
    raise failure


def _warn_of_package(model: onnx.ModelProto, spec: BehaviorSpec, provenance: Provenance) -> None:
    if faults := package_faults(model, spec).get(spec.target):
        logger.warning(
            "The model of '%s' will not play under Unity's %s. %s Write your encoder with other "
            "operations, or upgrade the package.",
            provenance.behavior,
            PACKAGE_NAMES[spec.target],
            " ".join(faults),
        )


@contextlib.contextmanager
def _as_export_error() -> Iterator[None]:
    """TensorFlow, onnxruntime and users' layers raise errors of every class."""
    try:
        yield
    except (ExportError, OSError):
        raise
    except Exception as error:
        raise ExportError(f"The export failed with {type(error).__name__}: {error}") from error
