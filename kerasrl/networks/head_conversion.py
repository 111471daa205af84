"""Rescales a Gaussian head that had other bounds or units, so that it acts as it did."""

from collections.abc import Sequence

import numpy as np

from kerasrl.networks.policy import Policy
from kerasrl.spaces.specs import ActionSpec

_MEAN, _LOG_STD = "policy/head/mean", "policy/head/log_std"
_GAUSSIAN_REACH = 8.0  # Its tanh is within 0.5 % of a straight line between the bounds.


def convert_gaussian_head(
    values: dict[str, np.ndarray],
    old: ActionSpec,
    old_limit: float,
    policy: Policy,
    origins: Sequence[int | None],
) -> dict[str, np.ndarray]:
    """Returns `values` with the head converted to the policy's kind and units.

    A tempered head acts as before. Under a plain tanh, only the middle of the range stays.

    Args:
        origins: Which of the `old` actions each of the policy's was. The result keeps their order.
    """
    if _LOG_STD not in values or values[_LOG_STD].shape != (old.continuous_size,):
        return values
    old_scale, old_offset = old.scaling(old_limit)
    scale, offset = old_scale.copy(), old_offset.copy()
    for origin, *scaling in zip(
        origins, *policy.spec.actions.scaling(policy.action_limit), strict=True
    ):
        if origin is not None:
            scale[origin], offset[origin] = scaling
    scale = np.where(scale > 0, scale, 1)
    stretch = np.where(old_scale > 0, old_scale / scale, 1)
    converted = values | {
        f"{_MEAN}/kernel": values[f"{_MEAN}/kernel"] * stretch,
        f"{_MEAN}/bias": values[f"{_MEAN}/bias"] * stretch + (old_offset - offset) / scale,
        _LOG_STD: values[_LOG_STD] + np.log(stretch),
    }
    if policy.squashed:
        converted[f"{_LOG_STD}/kernel"] = np.zeros_like(values[f"{_MEAN}/kernel"])
        converted[f"{_LOG_STD}/bias"] = converted.pop(_LOG_STD)
    if policy.head.reach is not None:
        converted["policy/head/reach"] = np.array([_GAUSSIAN_REACH], np.float32)
    return converted
