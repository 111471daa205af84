"""Lets a policy that was trained on raw vectors act as it did, while a normalizer gets ready."""

import numpy as np

from kerasrl.networks.layers import Dense
from kerasrl.networks.policy import Policy


def can_rescale(policy: Policy) -> bool:
    """Whether its vectors feed nothing but dense layers."""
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
    after = normalizer.read_moments()

    for layer, inputs in _readers(policy, sensor):
        kernel = layer.kernel.numpy()
        layer.bias.assign_add((after.mean - before.mean) / before.deviation @ kernel[inputs])
        kernel[inputs] *= (after.deviation / before.deviation)[:, np.newaxis]
        layer.kernel.assign(kernel)


def _readers(policy: Policy, sensor: int) -> list[tuple[Dense, slice]]:
    """Each layer that reads a vector, and where it lies among that layer's inputs."""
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
