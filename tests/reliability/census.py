"""Finds the state of a live run by walking its objects, with no help from what saves it.

As a program, this is `kerasrl-train`, but it writes census.json and ends once the run's
behaviors have been set up.
"""

import collections
import gc
import hashlib
import json
import os
import sys
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

import numpy as np

from kerasrl.cli.main import train_main
from kerasrl.data.replay import Replay
from kerasrl.system.backend import start_tensorflow


def take_census(run, skipped=()):
    """Every variable, array, generator and number that can be reached, by its path.

    Returns:
        Those values, and the ids of the variables among them.
    """
    import keras
    import tensorflow as tf

    found, variables, seen = {}, set(), {}
    queue = collections.deque([("run", run, False)])
    while queue:
        path, item, in_layer = queue.popleft()
        if isinstance(item, keras.Variable):
            item = item.value
        if item is None or isinstance(item, int | float | str | Fraction | np.generic):
            if not in_layer:  # Keras numbers its layers' names by what the process made before.
                found[path] = str(item)
            continue
        is_object = isinstance(item, tf.Variable | keras.Layer) or _is_ours(item)
        # A resume makes copies of weights that were shared, so those are listed at every place.
        is_repeated = id(item) in seen and type(item).__name__ not in ("Weights", "TeamRequest")
        if type(item).__name__ in skipped or (is_object and is_repeated):
            continue
        seen[id(item)] = item
        if isinstance(item, tf.Variable):
            variables.add(id(item))
            found[path] = f"variable {_digest(item.numpy())}"
        elif isinstance(item, np.ndarray):
            found[path] = _digest(item)
        elif isinstance(item, np.random.Generator):
            found[path] = str(item.bit_generator.state)
        else:
            is_layer = isinstance(item, keras.Layer)
            for name, part in _parts(item, has_attributes=is_object):
                if f"{type(item).__name__}.{name}" not in skipped:
                    queue.append((f"{path}.{name}", part, in_layer or is_layer))
    return found, variables


def _parts(item, *, has_attributes):
    if isinstance(item, Mapping):
        return sorted(item.items(), key=lambda pair: str(pair[0]))
    if isinstance(item, list | tuple | collections.deque):
        return enumerate(item)
    if not has_attributes:
        return ()
    if isinstance(item, Replay):  # A resume may turn the ring, and cuts the episodes under way.
        ring = item.ring
        return [*ring.read(ring.columns, ring.start, ring.end).items(), ("steps", item.num_steps)]
    names = [*getattr(item, "__dict__", ()), *getattr(item, "__slots__", ())]
    return [(name, getattr(item, name)) for name in sorted(names) if not name.startswith("__")]


def _is_ours(item):
    module = type(item).__module__
    is_plain = isinstance(item, tuple) or module.startswith("kerasrl.settings")
    return module.startswith("kerasrl.") and not is_plain


def _digest(array):
    return f"{array.shape} {hashlib.sha256(np.ascontiguousarray(array)).hexdigest()[:12]}"


def _main():
    start_tensorflow()
    import tensorflow as tf

    from kerasrl.run.behaviors import BehaviorRegistry
    from kerasrl.run.loop import Run
    from tests.reliability.everything import NOT_SAVED

    add_teams = BehaviorRegistry.add_teams

    def add_teams_and_end(registry, teams):
        add_teams(registry, teams)
        gc.collect()
        everything = gc.get_objects()
        found, variables = take_census(next(x for x in everything if type(x) is Run), NOT_SAVED)
        live = {id(x) for x in everything if issubclass(type(x), tf.Variable)}
        census = {"found": found, "variables_not_reached": len(live - variables)}
        Path("census.json").write_text(json.dumps(census), encoding="utf-8")
        os._exit(0)

    BehaviorRegistry.add_teams = add_teams_and_end
    train_main(sys.argv[1:])


if __name__ == "__main__":
    _main()
