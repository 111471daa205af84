"""A reinforcement- and imitation-learning trainer on TensorFlow and Keras.

The names here are the public ones; docs/api.md describes them. Each is imported on first use,
since every worker process imports this package and must not load TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from kerasrl.version import __version__

if TYPE_CHECKING:
    from kerasrl.api import train
    from kerasrl.demos import DemoWriter
    from kerasrl.errors import KerasRLError
    from kerasrl.experience.batches import Transitions
    from kerasrl.inference.policy import TrainedPolicy, load_policy
    from kerasrl.reporting.summaries import Summary
    from kerasrl.training.results import BehaviorResult, TrainingResult

# onnxruntime reports usage to its maker unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "BehaviorResult",
    "DemoWriter",
    "KerasRLError",
    "Summary",
    "TrainedPolicy",
    "TrainingResult",
    "Transitions",
    "__version__",
    "load_policy",
    "train",
]

_HOMES = {
    "BehaviorResult": "training.results",
    "DemoWriter": "demos",
    "KerasRLError": "errors",
    "Summary": "reporting.summaries",
    "TrainedPolicy": "inference.policy",
    "TrainingResult": "training.results",
    "Transitions": "experience.batches",
    "load_policy": "inference.policy",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kerasrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kerasrl.{_HOMES[name]}"), name)
