"""Exports a policy as a SavedModel and as ONNX, and checks both against Keras."""

import contextlib
import logging
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec
from kerasrl.envs.protocol import Actions
from kerasrl.errors import ExportError
from kerasrl.export import onnx_file, to_saved_model
from kerasrl.export.contract import Provenance, write_metadata
from kerasrl.export.decision import trace_decision
from kerasrl.export.runtimes import ExportedModel, OnnxModel
from kerasrl.export.saved_model import SavedModel
from kerasrl.export.to_onnx import OPSETS, OnnxTemplate
from kerasrl.export.to_saved_model import SavedModelWriter, load_decision
from kerasrl.export.unity_check import PACKAGE_NAMES, check_for_unity, package_faults
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import assign, named_variables, policy_differences
from kerasrl.settings import behavior_from_dict
from kerasrl.system.files import scratch_folder, write_model
from kerasrl.system.internals import removing_autograph_files

logger = logging.getLogger(__name__)

POLICY_PREFIX = "policy"

_ROWS = 5
_TOLERANCE = 1e-3

_EXPORTERS: "weakref.WeakKeyDictionary[Policy, _Exporter]" = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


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
            agreement = _AgreementCheck(policy)
            if policy not in _EXPORTERS:
                _EXPORTERS[policy] = _Exporter(policy, scratch / "first", agreement)
            onnx_model = _EXPORTERS[policy].export(saved_model, provenance, agreement)
        version = (
            to_saved_model.publish_version(saved_model, serving_path) if serving_path else None
        )
    for path in onnx_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_model(path, onnx_model)
    if serving_path and keep_versions is not None:
        to_saved_model.prune_versions(serving_path, keep_versions)
    return version


def check_exportable(policy: Policy) -> list[str]:
    """Returns the policy's ONNX operators that one of Unity's engines lacks.

    Raises:
        ExportError: It cannot be converted at all.
    """
    with _as_export_error(), removing_autograph_files():
        weights = [variable.numpy() for variable in policy.variables]
        template = _convert(policy, trace_decision(policy), weights, _AgreementCheck(policy))
        model = template.fill(weights, metadata="")
    return onnx_file.missing_operators(model, onnx_file.EVERY_ENGINE)


class PolicyCopy:
    """A behavior's policy, built from what a checkpoint records. It needs no environment."""

    def __init__(self, behavior: str, spec: BehaviorSpec, settings: dict[str, Any]) -> None:
        parsed = behavior_from_dict(settings)
        self.kept_versions = parsed.keep_checkpoints if parsed.keep_checkpoints > 0 else None
        self._behavior = behavior
        self._settings = settings
        self._policy = Policy(spec, parsed.network_settings, head=parsed.algorithm.head, seed=0)
        self._variables = named_variables(self._policy, POLICY_PREFIX)

    def export(
        self,
        weights: Mapping[str, np.ndarray],
        step: int,
        onnx_paths: Sequence[Path],
        serving_path: Path | None,
        keep_versions: int | None,
    ) -> Path | None:
        """Publishes the checked models, and returns the SavedModel's version folder, if any."""
        if differences := policy_differences(weights, self._variables):
            raise ExportError(
                f"The saved policy of '{self._behavior}' differs from the one that its settings "
                f"build now:\n{differences}\nIf it has an encoder of your own, use the code that "
                "it was trained with."
            )
        assign(weights, self._variables)
        return export_policy(
            self._policy,
            provenance=Provenance(behavior=self._behavior, step=step, settings=self._settings),
            onnx_paths=onnx_paths,
            serving_path=serving_path,
            keep_versions=keep_versions,
        )


class _Exporter:
    """Exports one policy again and again, from graphs that it builds once.

    It holds the policy's variables but not the policy, so that both can be freed together.
    """

    def __init__(self, policy: Policy, scratch: Path, agreement: "_AgreementCheck") -> None:
        self._spec, self._memory_size = policy.spec, policy.memory_size
        self._writer = SavedModelWriter(policy, scratch)
        weights = self._writer.read_weights(scratch)
        self._template = _convert(policy, load_decision(scratch), weights, agreement)
        self._served: SavedModel | None = None

    def export(self, folder: Path, provenance: Provenance, agreement: "_AgreementCheck") -> bytes:
        """Writes the SavedModel to `folder`, and returns the ONNX model. Both are checked."""
        metadata = write_metadata(provenance, self._spec, self._memory_size)
        self._writer.write(folder, metadata)
        is_first = self._served is None
        if self._served is None:
            self._served = SavedModel(folder, is_own=True)
        else:
            self._served.restore(folder)
        agreement.check(self._served, "SavedModel")

        model = self._template.fill(self._writer.read_weights(folder), metadata)
        agreement.check(OnnxModel(model, folder), "ONNX model")
        if self._spec.target.is_unity and (problems := check_for_unity(model).problems):
            raise ExportError(
                f"Unity would not accept the model of {provenance.behavior}. {' '.join(problems)} "
                "If it has an encoder of yours, write that with other operations."
            )
        if is_first:
            _warn_of_package(model, self._spec, provenance)
        return model.SerializeToString()


def _convert(
    policy: Policy,
    decision: tf.types.experimental.ConcreteFunction,
    weights: Sequence[np.ndarray],
    agreement: "_AgreementCheck",
) -> OnnxTemplate:
    """Converts to ONNX, at the lowest opset at which the model comes out valid and right."""
    metadata = write_metadata(Provenance("", 0, {}), policy.spec, policy.memory_size)
    for opset in OPSETS:
        try:
            template = OnnxTemplate(decision, policy.spec, policy.memory_size, opset=opset)
            model = template.fill(weights, metadata)
            onnx.checker.check_model(model)
            agreement.check(OnnxModel(model, Path("policy.onnx")), "ONNX model")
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
    """Turns any error of TensorFlow, onnxruntime or a user's layer into an ExportError."""
    try:
        yield
    except (ExportError, OSError):
        raise
    except Exception as error:
        raise ExportError(f"The export failed with {type(error).__name__}: {error}") from error


class _AgreementCheck:
    """Holds exported models against the Keras policy, on random inputs."""

    def __init__(self, policy: Policy) -> None:
        rng = np.random.default_rng(0)
        self._actions = actions = policy.spec.actions
        observations = _random_observations(policy, rng)
        self._fed = [
            values * sensor.divisor
            for values, sensor in zip(observations, policy.spec.sensors, strict=True)
        ]
        self._masks = _random_masks(actions, rng)
        self._memory = rng.uniform(-1, 1, (_ROWS, policy.memory_size)).astype(np.float32)
        # A GPU multiplies matrices with fewer digits than the tolerance asks for.
        with tf.device("/CPU:0"):
            distribution, next_memory = policy(
                [tf.constant(values) for values in observations],
                tf.constant(self._masks, tf.float32),
                tf.constant(self._memory),
            )
            mode, _ = distribution.sample_continuous(tf.zeros((_ROWS, actions.continuous_size)))
            self._continuous = np.asarray(policy.to_environment(mode))
        self._next_memory = np.asarray(next_memory)
        self._logits = [np.asarray(logits) for logits in distribution.logits]
        self._scale = actions.scaling(1.0)[0]
        if not all(np.isfinite(x).all() for x in (mode, self._next_memory, *self._logits)):
            raise ExportError(
                "The policy's outputs are not finite, so training has diverged. Export an "
                "earlier checkpoint, or train with a lower learning rate."
            )

    def check(self, model: ExportedModel, name: str) -> None:
        """Raises ExportError unless `model` agrees, on the whole batch and on a single row."""
        for rows in (slice(_ROWS), slice(1)):
            inputs = [x[rows] for x in self._fed], self._masks[rows], self._memory[rows]
            likeliest, memory = model.act(*inputs, sample=False)
            sampled, _ = model.act(*inputs, sample=True)
            parts = {
                "continuous actions": _close(
                    likeliest.continuous, self._continuous[rows], self._scale
                ),
                "discrete actions": self._are_likeliest(likeliest.discrete, rows),
                "memory": _close(memory, self._next_memory[rows], 1.0),
                "sampled actions": self._are_allowed(sampled, rows),
            }
            if wrong := [part for part, agrees in parts.items() if not agrees]:
                raise ExportError(
                    f"The {name} disagrees with the Keras policy in its {' and '.join(wrong)}, so "
                    "nothing was published. An encoder of yours has to be deterministic. If you "
                    "have none, this is a bug in kerasrl."
                )

    def _are_likeliest(self, choices: np.ndarray, rows: slice) -> bool:
        """Whether the choices have the highest logits. Rounding may break a tie either way."""
        return self._are_in_range(choices) and all(
            _close(_pick(logits[rows], choices[:, branch]), logits[rows].max(axis=1), 1.0)
            for branch, logits in enumerate(self._logits)
        )

    def _are_allowed(self, sampled: Actions, rows: slice) -> bool:
        low, high = np.array([self._actions.low, self._actions.high], np.float32)
        return (
            bool(np.all((low <= sampled.continuous) & (sampled.continuous <= high)))
            and self._are_in_range(sampled.discrete)
            and all(
                _pick(self._masks[rows, columns], sampled.discrete[:, branch]).all()
                for branch, columns in enumerate(self._actions.branch_slices)
            )
        )

    def _are_in_range(self, choices: np.ndarray) -> bool:
        return bool(np.all((choices >= 0) & (choices < self._actions.branches)))


def _close(actual: np.ndarray, expected: np.ndarray, scale: np.ndarray | float) -> bool:
    tolerance = _TOLERANCE * (scale + np.abs(expected))
    return actual.shape == expected.shape and bool(np.all(np.abs(actual - expected) <= tolerance))


def _pick(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return table[np.arange(len(table)), columns]


def _random_masks(actions: ActionSpec, rng: np.random.Generator) -> np.ndarray:
    masks = rng.random((_ROWS, actions.num_choices)) < 0.7
    for columns in actions.branch_slices:
        masks[np.arange(_ROWS), rng.integers(columns.start, columns.stop, _ROWS)] = True
    return masks


def _random_observations(policy: Policy, rng: np.random.Generator) -> list[np.ndarray]:
    moments = policy.preprocessor.moments()
    observations = []
    for index, sensor in enumerate(policy.spec.sensors):
        values = rng.standard_normal((_ROWS, *sensor.shape))
        if index in moments:  # Far from its mean, the normalizer would clip every difference away.
            values = values * np.asarray(moments[index].deviation) + np.asarray(moments[index].mean)
        observations.append(_plausible(values, sensor, rng).astype(sensor.dtype))
    return observations


def _plausible(values: np.ndarray, sensor: SensorSpec, rng: np.random.Generator) -> np.ndarray:
    """Returns `values`, or others if the sensor could not have given those."""
    native = sensor.native
    if native and native.categories:
        one_hots = [np.arange(n) == rng.integers(n, size=(_ROWS, 1)) for n in native.categories]
        return np.concatenate(one_hots, axis=1)
    if sensor.dtype == "uint8":
        return rng.integers(256, size=values.shape)
    if native and np.dtype(native.dtype).kind != "f":
        return rng.integers(2, size=values.shape)
    if sensor.kind is SensorKind.IMAGE:
        return rng.random(values.shape)
    if sensor.kind is SensorKind.ENTITIES:
        values[-1], values[0, 1:] = 0, 0  # A row without entities, and a row with one.
    return values
