"""Everything about how one behavior is trained."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from kerasrl.settings.conversion import typed
from kerasrl.settings.mapping import InitMapping
from kerasrl.settings.networks import NetworkSettings
from kerasrl.settings.signals import (
    BUILT_IN_SIGNALS,
    CustomSignalSettings,
    DemoPairing,
    ExtrinsicSettings,
    RewardSignalSettings,
)
from kerasrl.settings.trainer_types import algorithm_of, to_trainer_type
from kerasrl.settings.validation import SettingError, at_least, inside, zero_means

if TYPE_CHECKING:
    from kerasrl.learners.algorithm import Algorithm

BUILT_IN_DEFAULT = "built_in_default"
"""In the metadata of a behavior's field: its default for a learner that states none."""


def _with_learners_defaults(
    cls: type, fields: list["attrs.Attribute[Any]"]
) -> list["attrs.Attribute[Any]"]:
    """An attrs field transformer: the default of each setting yields to `Algorithm.defaults`."""

    def yielding(field: Any) -> Any:
        own = field.default

        def default(behavior: "BehaviorSettings") -> Any:
            value = own.factory() if hasattr(own, "factory") else own
            given = behavior.algorithm.defaults.get(field.name, value)
            return given(behavior.max_steps) if callable(given) else _overlaid(value, given)

        return field.evolve(
            default=attrs.Factory(default, takes_self=True),
            metadata={**field.metadata, BUILT_IN_DEFAULT: own},
        )

    decisive = ("trainer_type", "hyperparameters")
    return typed(cls, [x if x.name in decisive else yielding(x) for x in fields])


def _overlaid(value: Any, changes: Any) -> Any:
    """Lays nested data over a settings object. A section that is off, as None, stays so."""
    if not isinstance(changes, Mapping) or changes is value:
        return changes
    if isinstance(value, Mapping):
        return {key: _overlaid(item, changes.get(key, item)) for key, item in value.items()}
    return value and attrs.evolve(
        value, **{key: _overlaid(getattr(value, key), item) for key, item in changes.items()}
    )


def _of_any_class(hyperparameters: Any) -> Any:
    """The right class depends on `trainer_type`, so it is checked once that is known."""
    return hyperparameters


@attrs.frozen(kw_only=True, field_transformer=typed)
class CloningSettings:
    """Behavioral cloning beside reinforcement learning. No `batch_size` means the trainer's."""

    demo_path: str
    steps: int = attrs.field(default=0, validator=at_least(0))
    strength: float = attrs.field(default=1.0, validator=at_least(0))
    samples_per_update: int = attrs.field(default=0, validator=at_least(0))
    num_epoch: int = attrs.field(default=3, validator=at_least(1), metadata=zero_means(3))
    batch_size: int | None = attrs.field(
        default=None, validator=at_least(1), metadata=zero_means(None)
    )
    demo_pairing: DemoPairing = "auto"


@attrs.frozen(kw_only=True, field_transformer=typed)
class SelfPlaySettings:
    """Training against snapshots of earlier policies."""

    save_steps: int = attrs.field(default=20000, validator=at_least(0))
    team_change: int = attrs.field(
        default=attrs.Factory(lambda self: 5 * self.save_steps, takes_self=True),
        validator=at_least(0),
    )
    swap_steps: int = attrs.field(default=2000, validator=at_least(0))
    window: int = attrs.field(default=10, validator=at_least(1))
    play_against_latest_model_ratio: float = 0.5
    initial_elo: float = 1200.0


@attrs.frozen(kw_only=True, field_transformer=_with_learners_defaults)
class BehaviorSettings:
    """One entry of `behaviors`. The class of `hyperparameters` follows `trainer_type`."""

    trainer_type: str = attrs.field(default="ppo", converter=to_trainer_type)
    hyperparameters: Any = attrs.field(
        default=attrs.Factory(lambda self: self.algorithm.settings(), takes_self=True),
        converter=_of_any_class,
    )
    network_settings: NetworkSettings = attrs.field(factory=NetworkSettings)
    reward_signals: dict[str, RewardSignalSettings] = attrs.field(
        factory=lambda: {"extrinsic": ExtrinsicSettings()}
    )
    max_steps: int = attrs.field(default=500000, validator=at_least(1), metadata=zero_means(1))
    time_horizon: int = attrs.field(default=64, validator=at_least(1), metadata=zero_means(1))
    summary_freq: int = attrs.field(default=50000, validator=at_least(1))
    checkpoint_interval: int = 500000
    keep_checkpoints: int = 5
    even_checkpoints: bool = False
    init_path: str | None = None
    init_mapping: InitMapping | None = None
    threaded: bool = False
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: CloningSettings | None = None
    frozen: bool = False
    target_reward: float | None = None
    stop_on_plateau: bool = False
    demo_path: str | None = None
    demo_pairing: DemoPairing = "auto"

    def __attrs_post_init__(self) -> None:
        self._check_hyperparameters()
        self._check_network()
        self._check_signals()
        self._check_offline_cloning()
        self.algorithm.check(self)
        if self.algorithm.always_normalizes:
            normalized = attrs.evolve(self.network_settings, normalize=True)
            object.__setattr__(self, "network_settings", normalized)
        if self.even_checkpoints and self.keep_checkpoints >= 0:
            self._space_checkpoints_evenly()
        at_least(1)(self, attrs.fields(type(self)).checkpoint_interval, self.checkpoint_interval)

    @property
    def algorithm(self) -> "Algorithm":
        with inside("trainer_type"):
            return algorithm_of(self.trainer_type)

    @property
    def segment_length(self) -> int:
        """`time_horizon`, unless the algorithm has its own. That holds a sequence at least."""
        own, memory = self.algorithm.segment_length, self.network_settings.memory
        return max(own, memory.sequence_length if memory else 1) if own else self.time_horizon

    def _check_hyperparameters(self) -> None:
        given, wanted = self.hyperparameters, self.algorithm.settings
        if not isinstance(given, wanted):
            raise SettingError(
                "hyperparameters",
                f"are {type(given).__name__}, but trainer_type is {self.trainer_type}. "
                f"Pass {wanted.__name__}, or change trainer_type.",
            )

    def _check_network(self) -> None:
        memory = self.network_settings.memory
        batch_size = getattr(self.hyperparameters, "batch_size", None)
        if memory and batch_size and memory.sequence_length > batch_size:
            raise SettingError(
                ("network_settings", "memory", "sequence_length"),
                f"is {memory.sequence_length}, but a batch of {batch_size} steps must hold a "
                "whole sequence. Lower sequence_length, or raise hyperparameters.batch_size.",
            )

    def _check_signals(self) -> None:
        if not self.reward_signals and not self.algorithm.is_offline:
            raise SettingError(
                "reward_signals", "is empty. Add a signal, or remove the key to get extrinsic."
            )
        for name, signal in self.reward_signals.items():
            wanted = BUILT_IN_SIGNALS.get(name, CustomSignalSettings)
            if not isinstance(signal, wanted):
                raise SettingError(
                    ("reward_signals", name),
                    f"is {type(signal).__name__}. Pass {wanted.__name__}, or rename it.",
                )

    def _check_offline_cloning(self) -> None:
        if not self.algorithm.is_offline:
            if self.demo_path:
                raise SettingError(
                    "demo_path",
                    f"is for trainer_type bc. With {self.trainer_type}, move it under "
                    "behavioral_cloning or reward_signals.gail.",
                )
        elif not self.demo_path:
            raise SettingError(
                "demo_path", "is missing, and trainer_type bc learns from nothing else. Add it."
            )
        elif self.self_play:
            raise SettingError("self_play", "does not work with trainer_type bc. Remove it.")

    def _space_checkpoints_evenly(self) -> None:
        if self.keep_checkpoints == 0:
            raise SettingError(
                "even_checkpoints",
                "divides max_steps by keep_checkpoints, which is 0. "
                "Raise keep_checkpoints, or set checkpoint_interval instead.",
            )
        interval = max(1, self.max_steps // self.keep_checkpoints)
        object.__setattr__(self, "checkpoint_interval", interval)
