"""A reinforcement- and imitation-learning trainer on TensorFlow and Keras.

The names here are the public ones; docs/python.md describes them. Most are imported on first use,
since every worker process imports this package and must not load TensorFlow.
"""

import os
from typing import TYPE_CHECKING

from kerasrl import settings
from kerasrl.errors import KerasRLError
from kerasrl.learners import registry as _learners
from kerasrl.learners.algorithm import Algorithm
from kerasrl.settings.behaviors import use_learners as _use_learners
from kerasrl.system.plugins import trust
from kerasrl.version import __version__

# onnxruntime reports usage to its maker unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
_use_learners(_learners.BUILT_IN_ALGORITHMS, _learners.find_algorithm)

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
    from kerasrl.data.batches import Transitions
    from kerasrl.data.scores import Score
    from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
    from kerasrl.demos import DemoWriter
    from kerasrl.evaluation.playing import EvaluationResult
    from kerasrl.export.trained_policy import TrainedPolicy
    from kerasrl.loading import load_policy
    from kerasrl.run.launch import BehaviorResult, TrainingResult
    from kerasrl.system.statistics import Summary
    from kerasrl.unity.side_channels import MessageReader, MessageWriter
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        from kerasrl.system.windows import explaining_dll_failures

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
                    import kerasrl.data.scores as home
                case "Transitions":
                    import kerasrl.data.batches as home
                case "load_policy":
                    import kerasrl.loading as home
                case "TrainedPolicy":
                    import kerasrl.export.trained_policy as home
                case "Summary":
                    import kerasrl.system.statistics as home
                case "ActionSpec" | "BehaviorSpec" | "SensorSpec":
                    import kerasrl.data.specs as home
                case "BehaviorResult" | "TrainingResult":
                    import kerasrl.run.launch as home
                case "MessageReader" | "MessageWriter":
                    import kerasrl.unity.side_channels as home
                case _:
                    raise AttributeError(f"module 'kerasrl' has no attribute {name!r}")
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__
