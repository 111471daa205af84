"""Format 1 and ML-Agents have an output layer for each discrete branch. We have one for all."""

import re
from collections import defaultdict

import numpy as np

# Also in the names of an optimizer's slots and of snapshots, but not inside a user's encoder.
_OF_BRANCH = re.compile(r"(?!.*/encoder/)(.*/head/)branch_([0-9]{1,9})(/.*)")


def with_branches_joined(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Layers that do not fit side by side stay as they are, for the caller to report."""
    layers: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for found in filter(None, map(_OF_BRANCH.fullmatch, arrays)):
        layers[f"{found[1]}choices{found[3]}"].append((int(found[2]), found[0]))
    joined = dict(arrays)
    for name, parts in layers.items():
        names = [part for _, part in sorted(parts)]
        rows = {arrays[part].shape[:-1] for part in names}
        if len(rows) == 1 and all(arrays[part].ndim for part in names):
            joined[name] = np.concatenate([joined.pop(part) for part in names], axis=-1)
    return joined
