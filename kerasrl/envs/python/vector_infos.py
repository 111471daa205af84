"""Reads a vector environment's `info`, which has under each key an array over the copies.

The array under `_key`, if there is one, says which copies gave a value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np


def given_rows(info: Mapping[str, Any], key: str, count: int) -> np.ndarray:
    """[count] bool: which copies have a value under `key`."""
    if f"_{key}" in info:
        return np.asarray(info[f"_{key}"], bool)
    return np.full(count, info.get(key) is not None)


def info_of_copy(info: Mapping[str, Any], row: int, count: int) -> dict[str, Any]:
    """What one copy would have returned on its own."""
    own = {}
    for key, value in info.items():
        if str(key).startswith("_") or not given_rows(info, key, count)[row]:
            continue
        if isinstance(value, Mapping):
            own[key] = info_of_copy(value, row, count)
        else:
            is_batch = isinstance(value, np.ndarray | list) and np.shape(value)[:1] == (count,)
            own[key] = value[row] if is_batch else value
    return own
