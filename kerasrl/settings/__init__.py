"""The configuration's classes, and their YAML."""

from kerasrl.settings.behaviors import (
    BehaviorSettings,
    CloningSettings,
    SelfPlaySettings,
)
from kerasrl.settings.dumping import changed_settings, dump_settings, settings_to_dict
from kerasrl.settings.environments import AgentAssignment, EngineSettings, EnvSettings
from kerasrl.settings.evaluation import EvaluationSettings
from kerasrl.settings.hyperparameters import (
    AutoSettings,
    BCSettings,
    PPOSettings,
    ReplaySettings,
    SACSettings,
    Schedule,
)
from kerasrl.settings.loading import behavior_from_dict, load_settings
from kerasrl.settings.mapping import InitMapping
from kerasrl.settings.networks import MemorySettings, NetworkSettings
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
from kerasrl.settings.paths import missing_paths
from kerasrl.settings.plugin import Plugin
from kerasrl.settings.run import CheckpointSettings, RunSettings, TorchSettings, resolve_seeds
from kerasrl.settings.signals import (
    CuriositySettings,
    CustomSignalSettings,
    DemoPairing,
    ExtrinsicSettings,
    GAILSettings,
    RewardSignalSettings,
    RNDSettings,
)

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
    "missing_paths",
    "resolve_seeds",
    "settings_to_dict",
]
