"""`kerasrl.load_policy`. TensorFlow is imported only where an ONNX file does not suffice."""

import functools
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kerasrl.errors import ModelError
from kerasrl.export.runtimes import find_model, load_model
from kerasrl.export.trained_policy import TrainedPolicy
from kerasrl.system.files import user_path

if TYPE_CHECKING:
    from kerasrl.models.networks import KerasNetworks

logger = logging.getLogger(__name__)


def load_policy(path: str | os.PathLike[str], *, behavior: str | None = None) -> TrainedPolicy:
    """Loads an ONNX file, a SavedModel, a .keras file, or the folder of a run or of a behavior.

    Args:
        behavior: Which one, if the run has several.
    """
    found = find_model(user_path(os.fspath(path)), behavior)
    if found.suffix == ".keras":
        from kerasrl.models.networks import load_keras_file

        networks = load_keras_file(found)
        return TrainedPolicy(networks, lambda: networks)
    later = functools.partial(_load_networks, found.resolve(), found.stat().st_mtime_ns)
    model = load_model(found)
    for wrapper in model.spec.source.wrappers if model.spec.source else ():
        if wrapper.endswith(":NormalizeObservation"):
            logger.warning(
                "%s was trained under NormalizeObservation, and does not hold its statistics. It "
                "plays well only on observations that are normalized by those.",
                found,
            )
    return TrainedPolicy(model, later)


def _load_networks(model: Path, written_at: int) -> "KerasNetworks":
    if not model.exists() or model.stat().st_mtime_ns != written_at:
        raise ModelError(
            f"{model} has been replaced or removed since it was loaded, so its checkpoint may hold "
            "another policy. Call load_policy again."
        )
    from kerasrl.models.networks import networks_behind

    return networks_behind(model)
