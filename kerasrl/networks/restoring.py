"""Puts a checkpoint's values into live variables, by name."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from kerasrl.networks.policy import NEUTRAL_AT_FIRST

POLICY = "policy/"
_MAX_LISTED = 6

Values = Mapping[str, np.ndarray]
Variables = Mapping[str, tf.Variable]


def assign(values: Values, variables: Variables) -> list[str]:
    """Assigns every variable that has a value of its shape, and names those left untrained."""
    fresh = []
    for name, variable in variables.items():
        if name in values and values[name].shape == tuple(variable.shape):
            variable.assign(values[name].astype(variable.dtype.as_numpy_dtype, copy=False))
        elif not name.endswith(NEUTRAL_AT_FIRST):
            fresh.append(name)
    return fresh


def policy_differences(values: Values, variables: Variables) -> str:
    """Lists how the saved policy differs from the live one, on indented lines. Empty if alike."""
    lines = []
    for name in dict.fromkeys([*variables, *values]):
        was, now = (list(x[name].shape) if name in x else "absent" for x in (values, variables))
        is_optional = name.endswith(NEUTRAL_AT_FIRST) and "absent" in (was, now)
        if name.startswith(POLICY) and was != now and not is_optional:
            lines.append(f"{name} was {was} and is now {now}")
    return "\n".join(f"  {line}" for line in _shortened(lines))


def name_parts(names: list[str]) -> str:
    """Names the parts that hold these variables, as exactly as a short list allows."""
    for depth in (3, 2, 1):
        parts = list(dict.fromkeys("/".join(name.split("/")[:depth]) for name in names))
        if len(parts) <= _MAX_LISTED:
            break
    return ", ".join(_shortened(parts))


def _shortened(items: list[str]) -> list[str]:
    rest = [f"and {len(items) - _MAX_LISTED} more"] if len(items) > _MAX_LISTED else []
    return items[:_MAX_LISTED] + rest
