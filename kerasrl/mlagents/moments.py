"""Adam's state in a checkpoint of ML-Agents, which PyTorch files by each parameter's position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrl.mlagents.names import Arrays

_MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}


class AdamState(NamedTuple):
    """`moments` has "m" and "v", each as one state dict for each network."""

    steps: int
    moments: dict[str, list[Arrays]]


def read_adam(optimizer: Any, networks: Sequence[Arrays]) -> AdamState | None:
    """Names the moments as the weights are named, so that the same translation lays them out.

    None if `optimizer` does not train exactly these networks, in this order.
    """
    parameters = [
        (index, key)
        for index, network in enumerate(networks)
        for key in network
        if _is_parameter(key)
    ]
    moments: dict[str, list[Arrays]] = {name: [{} for _ in networks] for name in _MOMENTS}
    try:
        positions = [x for group in optimizer["param_groups"] for x in group["params"]]
        steps = max((int(slots["step"]) for slots in optimizer["state"].values()), default=0)
        for position, (index, key) in zip(positions, parameters, strict=True):
            slots, shape = optimizer["state"].get(position), networks[index][key].shape
            # An LSTM's two biases get the same gradient, which is also that of our one, their sum.
            is_blank = slots is None or key.endswith(".bias_hh_l0")
            for name, theirs in _MOMENTS.items():
                moment = np.zeros(shape, np.float32) if is_blank else slots[theirs]
                if moment.shape != shape or not np.isfinite(moment).all():
                    return None
                moments[name][index][key] = moment
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return None
    return AdamState(steps, moments)


def _is_parameter(key: str) -> bool:
    """A state dict also has the normalizers' statistics, and every encoder a second time."""
    return ".normalizer." not in key and "network_body.processors." not in key
