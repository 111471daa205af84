"""Rescales a trained policy for another normalizer or head, so that it acts as it did."""

from collections.abc import Sequence

import numpy as np

from kerasrl.data.specs import ActionSpec
from kerasrl.networks.layers import Dense
from kerasrl.networks.policy import Policy

_MEAN, _LOG_STD, _REACH = "policy/head/mean", "policy/head/log_std", "policy/head/reach"
_GAUSSIAN_REACH = 8.0  # Its tanh is within 0.5 % of a straight line between the bounds.
_ROUNDING = 1e-9

Arrays = dict[str, np.ndarray]


def can_rescale(policy: Policy) -> bool:
    """Tells whether only dense layers read its vectors, as `update_keeping_outputs` needs."""
    body = policy.body
    has_own_encoder = policy.preprocessor.normalizers.keys() & body.encoder.sensor_encoders.keys()
    return not has_own_encoder and bool(body.hidden)


def update_keeping_outputs(policy: Policy, sensor: int, rows: np.ndarray) -> None:
    """Updates a sensor's normalizer, and undoes the change in the layers that read it.

    As in PopArt (van Hasselt et al. 2016, arXiv:1602.07714), at the other end of the network. Only
    readings that the normalizer clips come out differently.
    """
    normalizer = policy.preprocessor.normalizers[sensor]
    before = normalizer.read_moments()
    normalizer.update(rows)
    if normalizer.largest is not None:
        normalizer.widen()
    after = normalizer.read_moments()

    for layer, inputs in _readers(policy, sensor):
        kernel = layer.kernel.numpy()
        layer.bias.assign_add((after.mean - before.mean) / before.deviation @ kernel[inputs])
        kernel[inputs] *= (after.deviation / before.deviation)[:, np.newaxis]
        layer.kernel.assign(kernel)


def _readers(policy: Policy, sensor: int) -> list[tuple[Dense, slice]]:
    """Returns each layer that reads a vector, and where it lies among that layer's inputs."""
    body, sensors = policy.body, policy.spec.sensors
    columns, entities = body.encoder.columns, body.encoder.entities
    readers = [(body.hidden[0], columns[sensor])]
    if entities is not None and entities.context is not None:
        readers.append((entities.context, columns[sensor]))
    if body.conditioned is not None and sensors[sensor].is_goal:
        earlier = [x for index, x in columns.items() if index < sensor and sensors[index].is_goal]
        start = sum(x.stop - x.start for x in earlier)
        readers.append((body.conditioned.hidden[0], slice(start, start + sensors[sensor].shape[0])))
    return readers


def with_old_clipping(values: Arrays, policy: Policy) -> Arrays:
    """Returns `values` with the normalizers set to go on clipping the readings that have varied.

    A tempered policy's normalizer lets outliers go past the clip, and the weights of another kind
    of policy have never seen such inputs.
    """
    clipping = {}
    for name in values if policy.head.kind == "tempered" else ():
        if name.startswith("policy/preprocessor/") and name.endswith("/variance"):
            normalizer = name.removesuffix("variance")
            has_varied = values[name] > np.square(_ROUNDING * values[f"{normalizer}mean"])
            clipping[f"{normalizer}largest"] = np.where(has_varied, -1.0, 0.0)
    return clipping | values


def shrinks_actions(values: Arrays, policy: Policy) -> bool:
    """Tells whether `values` reach the actions' bounds, which the policy's plain tanh cannot."""
    has_reach = _LOG_STD in values or bool(values.get(_REACH, 1) > 1)
    return has_reach and policy.head.kind == "squashed" and policy.head.mean is not None


def convert_gaussian_head(
    values: Arrays,
    old: ActionSpec,
    old_limit: float,
    policy: Policy,
    origins: Sequence[int | None],
) -> Arrays:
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
        converted[_REACH] = np.array([_GAUSSIAN_REACH], np.float32)
    return converted
