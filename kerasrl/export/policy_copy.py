"""Exports saved weights through a policy of its own, apart from any that is being trained."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasrl.errors import ExportError
from kerasrl.export.exporter import export_policy
from kerasrl.inference.metadata import Provenance
from kerasrl.networks.policy import Policy
from kerasrl.networks.restoring import assign, policy_differences
from kerasrl.networks.variables import named_variables
from kerasrl.settings import behavior_from_dict
from kerasrl.spaces.specs import BehaviorSpec

POLICY_PREFIX = "policy"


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
