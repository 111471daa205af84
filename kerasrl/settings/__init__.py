"""The configuration's classes, and their YAML."""

from typing import TYPE_CHECKING

from kerasrl.settings.behaviors import (
    BehaviorSettings,
    CloningSettings,
    CuriositySettings,
    CustomSignalSettings,
    DemoPairing,
    ExtrinsicSettings,
    GAILSettings,
    InitMapping,
    MemorySettings,
    NetworkSettings,
    ReplaySettings,
    RewardSignalSettings,
    RNDSettings,
    Schedule,
    SelfPlaySettings,
    built_in_algorithms,
)
from kerasrl.settings.fields import Plugin
from kerasrl.settings.loading import behavior_from_dict, load_settings
from kerasrl.settings.parameters import (
    CompletionCriteria,
    ConstantSampler,
    GaussianSampler,
    Lesson,
    MultiRangeUniformSampler,
    Parameter,
    Sampler,
    UniformSampler,
)
from kerasrl.settings.run import (
    AgentAssignment,
    CheckpointSettings,
    EngineSettings,
    EnvSettings,
    EvaluationSettings,
    RunSettings,
    TorchSettings,
    resolve_seeds,
)
from kerasrl.settings.structuring import changed_settings, dump_settings, settings_to_dict

__all__ = [
    "AgentAssignment",
    "AutoSettings",
    "BCSettings",
    "BehaviorSettings",
    "CheckpointSettings",
    "CloningSettings",
    "CompletionCriteria",
    "ConstantSampler",
    "CuriositySettings",
    "CustomSignalSettings",
    "DemoPairing",
    "EngineSettings",
    "EnvSettings",
    "EvaluationSettings",
    "ExtrinsicSettings",
    "GAILSettings",
    "GaussianSampler",
    "InitMapping",
    "Lesson",
    "MemorySettings",
    "MultiRangeUniformSampler",
    "NetworkSettings",
    "PPOSettings",
    "Parameter",
    "Plugin",
    "RNDSettings",
    "ReplaySettings",
    "RewardSignalSettings",
    "RunSettings",
    "SACSettings",
    "Sampler",
    "Schedule",
    "SelfPlaySettings",
    "TorchSettings",
    "UniformSampler",
    "behavior_from_dict",
    "changed_settings",
    "dump_settings",
    "load_settings",
    "resolve_seeds",
    "settings_to_dict",
]

# Each learner declares its own hyperparameters. Users find the built-in ones here too.
if TYPE_CHECKING:
    from kerasrl.learners.auto.settings import AutoSettings
    from kerasrl.learners.bc import BCSettings
    from kerasrl.learners.ppo import PPOSettings
    from kerasrl.learners.sac import SACSettings
else:

    def __getattr__(name: str) -> type:
        for algorithm in built_in_algorithms().values() if name in __all__ else ():
            if algorithm.settings.__name__ == name:
                return algorithm.settings
        raise AttributeError(f"module 'kerasrl.settings' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
