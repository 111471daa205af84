"""Every use of a private name of TensorFlow or Keras. Check these before raising their caps.

Each function imports its own, so a name that moves breaks one feature and no import of kerasrl.
"""

import contextlib
import os
import random
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import keras

_AUTOGRAPH_PREFIX = "__autograph_generated_file"
_SEEDING = threading.Lock()


def disable_thread_spinning() -> None:
    """Has TensorFlow's idle threads sleep. Call it before the first operation."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    config = tf.compat.v1.ConfigProto()
    config.experimental.disable_thread_spinning = True
    context.context()._config = config


def child_layers(layer: "keras.layers.Layer") -> list["keras.layers.Layer"]:
    """Returns the layers that `layer` holds directly. Only a Model lists them in public."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def sync_trainable(variable: "keras.Variable") -> None:
    """Passes `trainable` on to the tf.Variable, which freezing a Keras layer does not reach."""
    variable.value._trainable = variable.trainable


def in_safe_mode() -> bool:
    """Whether Keras is loading a model with `safe_mode=True`."""
    from keras.src.saving import serialization_lib

    return bool(serialization_lib.in_safe_mode())


def parse_saved_model(content: bytes) -> Any:
    """Parses the content of a `saved_model.pb`."""
    from tensorflow.core.protobuf import saved_model_pb2

    return saved_model_pb2.SavedModel.FromString(content)


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Gives Keras' initializers their default seeds from a generator of their own.

    They would use Python's global one, which a game may be using while an export builds a policy.
    """
    from keras.src.random import seed_generator

    with _SEEDING:
        original, seed_generator.python_random = seed_generator.python_random, random.Random(seed)
        try:
            yield
        finally:
            seed_generator.python_random = original


@contextlib.contextmanager
def borrowed_generators(seed: int) -> Iterator[None]:
    """Seeds the global generators of Python, NumPy, Keras and TensorFlow, then restores them."""
    import keras
    import numpy as np
    from keras.src.backend.common import global_state
    from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
    from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED
    from tensorflow.python.eager import context

    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    keras_state = {
        name: global_state.get_global_attribute(name)
        for name in (GLOBAL_RANDOM_SEED, GLOBAL_SEED_GENERATOR)
    }
    eager = context.context()
    tensorflow_state = eager._seed, getattr(eager, "_rng", None)
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for name, value in keras_state.items():
            global_state.set_global_attribute(name, value)
        eager._seed, eager._rng = tensorflow_state


@contextlib.contextmanager
def removing_autograph_files() -> Iterator[None]:
    """Removes the temporary files that AutoGraph writes in the block, and their bytecode.

    Saving a SavedModel uses AutoGraph, and has no switch for it.
    """
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            spec = sys.modules[name].__spec__ if name.startswith(_AUTOGRAPH_PREFIX) else None
            if spec and spec.origin and spec.cached:
                with contextlib.suppress(OSError):
                    os.remove(spec.origin)
                    os.remove(spec.cached)
                    os.rmdir(os.path.dirname(spec.cached))
