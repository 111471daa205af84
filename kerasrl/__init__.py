"""A reinforcement- and imitation-learning trainer on TensorFlow and Keras.

The names here are the public ones; docs/api.md describes them. Each is imported on first use,
since every worker process imports this package and must not load TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING

from kerasrl.version import __version__

# onnxruntime reports usage to its maker unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "ActionSpec",
    "Algorithm",
    "BehaviorResult",
    "BehaviorSpec",
    "DemoWriter",
    "KerasRLError",
    "MessageReader",
    "MessageWriter",
    "SensorSpec",
    "Summary",
    "TrainedPolicy",
    "TrainingResult",
    "Transitions",
    "__version__",
    "load_policy",
    "settings",
    "train",
    "unity",
]

if TYPE_CHECKING:
    from kerasrl import settings, unity
    from kerasrl.api import train
    from kerasrl.demos import DemoWriter
    from kerasrl.errors import KerasRLError
    from kerasrl.experience.batches import Transitions
    from kerasrl.inference.trained_policy import TrainedPolicy, load_policy
    from kerasrl.reporting.summaries import Summary
    from kerasrl.settings.algorithms import Algorithm
    from kerasrl.spaces.specs import ActionSpec, BehaviorSpec, SensorSpec
    from kerasrl.training.results import BehaviorResult, TrainingResult
    from kerasrl.unity.payloads import MessageReader, MessageWriter
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.
    _HOMES = {
        "ActionSpec": "spaces.specs",
        "Algorithm": "settings.algorithms",
        "BehaviorResult": "training.results",
        "BehaviorSpec": "spaces.specs",
        "DemoWriter": "demos",
        "KerasRLError": "errors",
        "MessageReader": "unity.payloads",
        "MessageWriter": "unity.payloads",
        "SensorSpec": "spaces.specs",
        "Summary": "reporting.summaries",
        "TrainedPolicy": "inference.trained_policy",
        "TrainingResult": "training.results",
        "Transitions": "experience.batches",
        "load_policy": "inference.trained_policy",
        "train": "api",
    }

    def __getattr__(name: str) -> object:
        if name in ("settings", "unity"):
            return importlib.import_module(f"kerasrl.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'kerasrl' has no attribute {name!r}")
        from kerasrl.windows.runtime import explaining_dll_failures

        with explaining_dll_failures():
            return getattr(importlib.import_module(f"kerasrl.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
