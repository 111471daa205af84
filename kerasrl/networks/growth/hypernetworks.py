"""Turns a body's last dense layer into a layer that depends on the goal, and back."""

import re

import numpy as np
import tensorflow as tf

from kerasrl.networks.layers import ACTIVATIONS, layer_norm

Arrays = dict[str, np.ndarray]


def with_hypernetwork(values: Arrays, body: str, fresh: Arrays) -> Arrays:
    """It generates the old matrix, whatever the goal. Only its hidden layers are `fresh`."""
    values, last = dict(values), f"{body}/dense_{_count_layers(values, body) - 1}"
    if f"{last}/kernel" not in values:
        return values
    kernel, hyper = values.pop(f"{last}/kernel"), f"{body}/hyper"
    values[f"{hyper}/bias"] = values.pop(f"{last}/bias")
    values[f"{hyper}/generator/bias"] = kernel.ravel()
    values[f"{hyper}/generator/kernel"] = np.zeros((kernel.shape[1], kernel.size), kernel.dtype)
    return values | {name: x for name, x in fresh.items() if name.startswith(f"{hyper}/dense_")}


def without_hypernetwork(values: Arrays, body: str, activation: str) -> Arrays:
    """The dense layer that it generated for a goal of zeros."""
    hyper, last = f"{body}/hyper/", f"{body}/dense_{_count_layers(values, body)}"
    part = {name.removeprefix(hyper): x for name, x in values.items() if name.startswith(hyper)}
    x = ACTIVATIONS[activation](tf.constant(part["dense_0/bias"])).numpy()
    x = ACTIVATIONS[activation](tf.constant(x @ part["dense_1/kernel"] + part["dense_1/bias"]))
    kernel = layer_norm(x).numpy() @ part["generator/kernel"] + part["generator/bias"]
    return {name: x for name, x in values.items() if not name.startswith(hyper)} | {
        f"{last}/kernel": kernel.reshape(-1, len(part["bias"])),
        f"{last}/bias": part["bias"],
    }


def _count_layers(values: Arrays, body: str) -> int:
    return sum(bool(re.fullmatch(re.escape(body) + r"/dense_\d+/kernel", name)) for name in values)
