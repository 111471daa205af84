"""Trained networks as Keras models, for the user's program.

Importing this lets `keras.saving.load_model` read a policy's `.keras` file.
"""

from kerasrl.system.backend import import_tensorflow

import_tensorflow()

from kerasrl.models.policy_model import PolicyModel  # noqa: E402

__all__ = ["PolicyModel"]
