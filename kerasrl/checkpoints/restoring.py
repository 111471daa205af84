"""Puts a checkpoint's values into live variables, by name."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.errors import ConfigError

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)

_MAX_LISTED = 6
_NEW_ITEM = "\n  "


def restore(
    saved: SavedBehavior,
    variables: Mapping[str, "tf.Variable"],
    *,
    required_prefixes: Sequence[str],
    values: Mapping[str, np.ndarray] | None = None,
) -> list[str]:
    """Assigns every variable whose name and shape the checkpoint has, and warns of the rest.

    Args:
        values: In place of the checkpoint's own, if the caller has filtered or converted them.

    Returns:
        The names that did not fit, on either side.

    Raises:
        ConfigError: If anything differs under one of `required_prefixes`. Nothing is assigned.
    """
    values = saved.read_variables() if values is None else values
    differences = _differences(values, variables)
    prefixes = tuple(f"{prefix.rstrip('/')}/" if prefix else "" for prefix in required_prefixes)
    fatal = [text for name, text in differences.items() if f"{name}/".startswith(prefixes)]
    if fatal:
        raise ConfigError(
            f"The network of '{saved.behavior}' in {saved.path} is not the one that the settings "
            f"and the environment now describe:\n  {_listed(fatal, separator=_NEW_ITEM)}\n"
            f"It was saved with {saved.spec.describe()}. Change them back, or train a new run."
        )
    for name, variable in variables.items():
        if name not in differences:
            variable.assign(values[name].astype(variable.dtype.as_numpy_dtype, copy=False))

    fresh = [name for name in differences if name in variables]
    unused = [name for name in differences if name not in variables]
    if fresh:
        logger.warning("%s has nothing that fits %s: starting afresh.", saved.path, _parts(fresh))
    if unused:
        logger.warning("%s also holds %s: no longer used.", saved.path, _parts(unused))
    return list(differences)


def _differences(
    values: Mapping[str, np.ndarray], variables: Mapping[str, "tf.Variable"]
) -> dict[str, str]:
    differences = {}
    for name, variable in variables.items():
        if name not in values:
            differences[name] = f"{name} is not in the checkpoint"
        elif values[name].shape != tuple(variable.shape):
            was, now = list(values[name].shape), list(variable.shape)
            differences[name] = f"{name} was {was} and is now {now}"
    for name in values:
        if name not in variables:
            differences[name] = f"{name} is only in the checkpoint"
    return differences


def _parts(names: list[str]) -> str:
    """The parts that hold these variables, named as exactly as a short list allows."""
    for depth in (3, 2, 1):
        parts = list(dict.fromkeys("/".join(name.split("/")[:depth]) for name in names))
        if len(parts) <= _MAX_LISTED:
            break
    return _listed(parts, separator=", ")


def _listed(items: list[str], *, separator: str) -> str:
    rest = [f"and {len(items) - _MAX_LISTED} more"] if len(items) > _MAX_LISTED else []
    return separator.join(items[:_MAX_LISTED] + rest)
