"""Reads a vector environment's `info`, which has under each key an array over the copies.

The array under `_key`, if there is one, says which copies gave a value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasrl.envs.python.vector_batches import is_batch


def given_rows(info: Mapping[str, Any], key: str, count: int) -> np.ndarray:
    """[count] bool: which copies have a value under `key`."""
    if f"_{key}" in info:
        return np.asarray(info[f"_{key}"], bool)
    return np.full(count, info.get(key) is not None)


def split_info(info: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """What each copy would have returned on its own."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, values in info.items():
        if str(key).startswith("_") and key[1:] in info:
            continue
        if isinstance(values, Mapping):
            values = split_info(values, count)
        elif not is_batch(values, count):
            values = [values] * count
        for row in np.flatnonzero(given_rows(info, key, count)).tolist():
            infos[row][key] = values[row]
    return infos
