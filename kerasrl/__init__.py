"""A reinforcement- and imitation-learning trainer on TensorFlow and Keras.

The names here are the public ones; docs/api.md describes them. Most are imported on first use,
since every worker process imports this package and must not load TensorFlow.
"""

import os
from typing import TYPE_CHECKING

from kerasrl import settings
from kerasrl.errors import KerasRLError
from kerasrl.learners import registry as _learners
from kerasrl.learners.algorithm import Algorithm
from kerasrl.plugins import trust
from kerasrl.settings.trainer_types import use_registry as _use_registry
from kerasrl.version import __version__

# onnxruntime reports usage to its maker unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
_use_registry(_learners)

__all__ = [
    "ActionSpec",
    "Algorithm",
    "BehaviorResult",
    "BehaviorSpec",
    "DemoWriter",
    "EvaluationResult",
    "KerasRLError",
    "MessageReader",
    "MessageWriter",
    "Score",
    "SensorSpec",
    "Summary",
    "TrainedPolicy",
    "TrainingResult",
    "Transitions",
    "__version__",
    "evaluate",
    "load_policy",
    "settings",
    "train",
    "trust",
    "unity",
]

if TYPE_CHECKING:
    from kerasrl import unity
    from kerasrl.api import evaluate, train
    from kerasrl.demos import DemoWriter
    from kerasrl.evaluation.playing import EvaluationResult
    from kerasrl.experience.batches import Transitions
    from kerasrl.experience.scores import Score
    from kerasrl.inference.trained_policy import TrainedPolicy
    from kerasrl.loading import load_policy
    from kerasrl.reporting.summaries import Summary
    from kerasrl.spaces.specs import ActionSpec, BehaviorSpec, SensorSpec
    from kerasrl.training.results import BehaviorResult, TrainingResult
    from kerasrl.unity.payloads import MessageReader, MessageWriter
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        from kerasrl.windows.runtime import explaining_dll_failures

        with explaining_dll_failures():
            match name:
                case "unity":
                    import kerasrl.unity as unity

                    return unity
                case "evaluate" | "train":
                    import kerasrl.api as home
                case "DemoWriter":
                    import kerasrl.demos as home
                case "EvaluationResult":
                    import kerasrl.evaluation.playing as home
                case "Score":
                    import kerasrl.experience.scores as home
                case "Transitions":
                    import kerasrl.experience.batches as home
                case "load_policy":
                    import kerasrl.loading as home
                case "TrainedPolicy":
                    import kerasrl.inference.trained_policy as home
                case "Summary":
                    import kerasrl.reporting.summaries as home
                case "ActionSpec" | "BehaviorSpec" | "SensorSpec":
                    import kerasrl.spaces.specs as home
                case "BehaviorResult" | "TrainingResult":
                    import kerasrl.training.results as home
                case "MessageReader" | "MessageWriter":
                    import kerasrl.unity.payloads as home
                case _:
                    raise AttributeError(f"module 'kerasrl' has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__
