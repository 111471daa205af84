"""The settings of one behavior: its hyperparameters, networks, reward signals and the rest."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

from kerasrl.settings.fields import (
    Plugin,
    SettingError,
    at_least,
    between,
    check_import_path,
    inside,
    positive,
    typed,
    zero_means,
)
from kerasrl.settings.values import to_choice, to_text

if TYPE_CHECKING:
    from kerasrl.learners.algorithm import Algorithm

Schedule = Literal["linear", "constant"]

_built_in: Mapping[str, "Algorithm"]
_find: Callable[[str], "Algorithm"]

ImageEncoderType = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected", "grid"]
PolicyHead = Literal["gaussian", "squashed", "tempered", "greedy"]

DemoPairing = Literal["auto", "next", "same"]

NEW = "new"
_PLACES = re.compile(r"([0-9]{1,6})(?: *- *([0-9]{1,6}))?")
_NEW_ONES = re.compile(rf"(?:([0-9]{{1,6}}) +)?{NEW}")

Origins = tuple[int | None, ...]
"""For each place, the place that it had before, or None if it is new."""

BUILT_IN_DEFAULT = "built_in_default"
"""In the metadata of a behavior's field: its default for a learner that states none."""


@attrs.frozen(kw_only=True, field_transformer=typed)
class ReplaySettings:
    """The hyperparameters that all learners with a replay share."""

    batch_size: int = attrs.field(default=128, validator=at_least(1))
    buffer_size: int = attrs.field(default=50000, validator=at_least(1), metadata=zero_means(1))
    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: int = attrs.field(default=0, validator=at_least(0))
    steps_per_update: float = attrs.field(default=1.0, validator=positive())
    reward_signal_steps_per_update: float = attrs.field(
        default=attrs.Factory(lambda self: self.steps_per_update, takes_self=True),
        validator=positive(),
    )
    save_replay_buffer: bool = False
    uniform_warmup: bool = False


@attrs.frozen(kw_only=True, field_transformer=typed)
class MemorySettings:
    """An LSTM of `memory_size` / 2 units, trained on sequences of `sequence_length` steps."""

    sequence_length: int = attrs.field(default=64, validator=at_least(1))
    memory_size: int = attrs.field(default=128, validator=at_least(2))

    def __attrs_post_init__(self) -> None:
        if self.memory_size % 2:
            raise SettingError(
                "memory_size",
                f"is {self.memory_size}, but holds the LSTM's two states of equal size. "
                f"Write an even number, such as {self.memory_size + 1}.",
            )


@attrs.frozen(kw_only=True, field_transformer=typed)
class NetworkSettings:
    """A network's shape. `encoders` is keyed by a sensor's name, "vector" or "image"."""

    normalize: bool = False
    hidden_units: int = attrs.field(default=128, validator=at_least(1), metadata=zero_means(1))
    num_layers: int = attrs.field(default=2, validator=at_least(0))
    vis_encode_type: ImageEncoderType = "simple"
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    activation: Literal["swish", "tanh", "relu"] = "swish"
    initialization: Literal["default", "orthogonal"] = "default"
    unscaled_actions: bool = False
    initial_log_std: float = attrs.field(default=0.0, validator=between(-20, 20))
    encoders: dict[str, Plugin] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True, field_transformer=typed)
class _SignalSettings:
    gamma: float = 0.99
    strength: float = 1.0
    network_settings: NetworkSettings = attrs.field(factory=NetworkSettings)


@attrs.frozen(kw_only=True, field_transformer=typed)
class ExtrinsicSettings(_SignalSettings):
    """The environment's own reward. It has no network, but ML-Agents' files list one."""


@attrs.frozen(kw_only=True, field_transformer=typed)
class CuriositySettings(_SignalSettings):
    """Reward for transitions that a forward model predicts badly."""

    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    normalize_rewards: bool = False


@attrs.frozen(kw_only=True, field_transformer=typed)
class RNDSettings(_SignalSettings):
    """Reward for novel observations, by random network distillation."""

    learning_rate: float = attrs.field(default=1e-4, validator=at_least(0))
    normalize_rewards: bool = False


@attrs.frozen(kw_only=True, field_transformer=typed)
class GAILSettings(_SignalSettings):
    """Reward for resembling the demonstrations."""

    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    use_actions: bool = False
    use_vail: bool = False
    demo_path: str
    demo_pairing: DemoPairing = "auto"


@attrs.frozen(kw_only=True, field_transformer=typed)
class CustomSignalSettings(_SignalSettings):
    """The user's own signal. Unless it is `episodic`, its value runs on through episode ends."""

    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    import_path: str = attrs.field(validator=check_import_path)
    options: dict[str, Any] = attrs.field(factory=dict)
    episodic: bool = True


RewardSignalSettings = (
    ExtrinsicSettings | CuriositySettings | RNDSettings | GAILSettings | CustomSignalSettings
)

BUILT_IN_SIGNALS: dict[str, type[RewardSignalSettings]] = {
    "extrinsic": ExtrinsicSettings,
    "curiosity": CuriositySettings,
    "rnd": RNDSettings,
    "gail": GAILSettings,
}


@attrs.frozen(kw_only=True, field_transformer=typed)
class InitMapping:
    """Maps a changed scene's sensors and actions to those that weights were trained on.

    Keys are today's names. A list gives each of today's places its old one: [0-3, 2 new, 4].

    Attributes:
        sensors: The old sensor's name or position, or "new".
        readings: By sensor. A list for one frame or one ray is repeated for the others.
        choices: By the number of the branch.
    """

    sensors: dict[str, str] = attrs.field(factory=dict)
    readings: dict[str, list[str]] = attrs.field(factory=dict)
    continuous_actions: list[str] | None = None
    branches: list[str] | None = None
    choices: dict[str, list[str]] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        lists: dict[tuple[str, ...], list[str] | None] = {
            ("continuous_actions",): self.continuous_actions,
            ("branches",): self.branches,
            **{("readings", name): items for name, items in self.readings.items()},
            **{("choices", name): items for name, items in self.choices.items()},
        }
        for key, items in lists.items():
            try:
                read_origins(items or [])
            except ValueError as error:
                raise SettingError(key, str(error)) from None


def read_origins(items: Sequence[str]) -> Origins:
    """Parses a list such as [0-3, 2 new, 4]."""
    origins: list[int | None] = []
    for item in items:
        if found := _NEW_ONES.fullmatch(item):
            origins += [None] * int(found[1] or 1)
        elif (found := _PLACES.fullmatch(item)) and int(found[1]) <= int(found[2] or found[1]):
            origins += range(int(found[1]), int(found[2] or found[1]) + 1)
        else:
            raise ValueError(f"has {item!r}. Write old places and new ones, as in [0-3, 2 new, 4].")
    kept = [origin for origin in origins if origin is not None]
    if len(set(kept)) < len(kept):
        raise ValueError("names an old place twice. Write new for one of the two.")
    return tuple(origins)


def write_origins(origins: Origins) -> str:
    """Formats origins as the YAML list that `read_origins` parses."""
    runs: list[list[int | None]] = []
    for origin in origins:
        if runs and origin == (None if runs[-1][-1] is None else runs[-1][-1] + 1):
            runs[-1].append(origin)
        else:
            runs.append([origin])

    def written(run: list[int | None]) -> str:
        if run[0] is None:
            return f"{len(run)} {NEW}" if len(run) > 1 else NEW
        return f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])

    return f"[{', '.join(map(written, runs))}]"


def use_learners(built_in: Mapping[str, "Algorithm"], find: Callable[[str], "Algorithm"]) -> None:
    """Sets where a `trainer_type` is looked up. `kerasrl/__init__.py` calls it.

    Learners are built on settings, so settings cannot import their registry.
    """
    global _built_in, _find
    _built_in, _find = built_in, find


def built_in_algorithms() -> Mapping[str, "Algorithm"]:
    """Returns the learners that have a plain name."""
    return _built_in


def algorithm_of(trainer_type: Any) -> "Algorithm":
    """Returns the learner for a `trainer_type` as written. A plug-in's module is imported."""
    return _find(to_trainer_type(trainer_type))


def to_trainer_type(value: Any) -> str:
    """Returns a built-in name or `module:Name`. ML-Agents' `offline_bc` is `bc`."""
    if isinstance(value, str) and ":" in value:
        return to_text(value)
    if str(value).lower() == "offline_bc":
        return "bc"
    try:
        return str(to_choice(value, list(built_in_algorithms())))
    except ValueError as error:
        raise ValueError(f"{error} A learner of your own is written module:Name.") from None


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


def _of_any_class(hyperparameters: Any) -> Any:
    """Passes any object. Its class is checked once `trainer_type` is known."""
    return hyperparameters


def _overlaid(value: Any, changes: Any) -> Any:
    """Lays nested data over a settings object. A section that is off, as None, stays so."""
    if not isinstance(changes, Mapping) or changes is value:
        return changes
    if isinstance(value, Mapping):
        return {key: _overlaid(item, changes.get(key, item)) for key, item in value.items()}
    return value and attrs.evolve(
        value, **{key: _overlaid(getattr(value, key), item) for key, item in changes.items()}
    )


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
        """The learner's own segment length, of one sequence at least, or else `time_horizon`."""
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
