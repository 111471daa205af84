"""The settings of a whole run: the environment, the engine, checkpoints and evaluation."""

import itertools
import logging
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.document import MAX_DEPTH
from kerasrl.settings.fields import (
    LARGEST_INT32,
    Plugin,
    SettingError,
    at_least,
    between,
    positive,
    typed,
)
from kerasrl.settings.parameters import UNSEEDED, Lesson, Parameter, Sampler, check_seed
from kerasrl.settings.values import KeyPath, closest, to_choice

logger = logging.getLogger(__name__)

_DEFAULT_PORT = 5005

_check_int32 = between(-LARGEST_INT32 - 1, LARGEST_INT32)

MAX_EPISODE_STEPS = 10_000


def python_name(env_path: str | None) -> str:
    """Returns what follows a prefix such as `gym:`, or "" for a Unity player's path."""
    found = re.fullmatch(r"[a-z]{2,}:(.*)", env_path or "")
    return found[1] if found else ""


@attrs.frozen(kw_only=True, field_transformer=typed)
class AgentAssignment:
    """The behavior, team and group of some PettingZoo agents. Group 0 is no group."""

    behavior: str | None = None
    team: int = attrs.field(default=0, validator=between(0, LARGEST_INT32))
    group: int = attrs.field(default=0, validator=between(0, LARGEST_INT32))


@attrs.frozen(kw_only=True, field_transformer=typed)
class EnvSettings:
    """The environment. `agents` is keyed by fnmatch patterns of PettingZoo's agent names."""

    env_path: str | None = None
    env_args: tuple[str, ...] = ()
    base_port: int = attrs.field(default=_DEFAULT_PORT, validator=between(1, 65535))
    num_envs: int = attrs.field(default=1, validator=at_least(1))
    num_areas: int = attrs.field(default=1, validator=between(1, LARGEST_INT32))
    vectorized: bool = False
    timeout_wait: float = attrs.field(default=60, validator=positive())
    seed: int = attrs.field(default=UNSEEDED, validator=check_seed)
    max_lifetime_restarts: int = attrs.field(default=10, validator=at_least(-1))
    restarts_rate_limit_n: int = attrs.field(default=1, validator=at_least(-1))
    restarts_rate_limit_period_s: float = attrs.field(default=60, validator=at_least(0))
    env_kwargs: dict[str, Any] = attrs.field(factory=dict)
    wrappers: tuple[Plugin, ...] = ()
    fixed_port: bool = False
    bind: str | None = None
    image_order: Literal["auto", "channels_first", "channels_last"] = "auto"
    info_keys: tuple[str, ...] = ()
    side_channels: tuple[Plugin, ...] = ()
    ray_address: str | None = None
    agents: dict[str, AgentAssignment] = attrs.field(factory=dict)

    @property
    def uses_editor(self) -> bool:
        """Whether the game is played in the Unity Editor, of which there is only one."""
        return self.env_path is None

    @property
    def port_is_chosen(self) -> bool:
        """Whether the user chose a port. Every stored configuration spells out the default."""
        return self.fixed_port or self.base_port != _DEFAULT_PORT


@attrs.frozen(kw_only=True, field_transformer=typed)
class EngineSettings:
    """The Unity engine's window and clock."""

    width: int = attrs.field(default=84, validator=between(0, LARGEST_INT32))
    height: int = attrs.field(default=84, validator=between(0, LARGEST_INT32))
    quality_level: int = attrs.field(default=5, validator=_check_int32)
    time_scale: float = 20.0
    target_frame_rate: int = attrs.field(default=-1, validator=_check_int32)
    capture_frame_rate: int = attrs.field(default=60, validator=_check_int32)
    no_graphics: bool = False
    no_graphics_monitor: bool = False


@attrs.frozen(kw_only=True, field_transformer=typed)
class EvaluationSettings:
    """Evaluation during training. What it leaves out about the environment is as in training."""

    interval: int = attrs.field(default=50_000, validator=at_least(1))
    episodes: int = attrs.field(default=20, validator=at_least(1))
    sample: bool | None = None
    max_episode_steps: int = attrs.field(default=MAX_EPISODE_STEPS, validator=at_least(1))
    env_path: str | None = None
    env_args: tuple[str, ...] | None = None
    num_areas: int | None = attrs.field(default=None, validator=between(1, LARGEST_INT32))
    env_kwargs: dict[str, Any] = attrs.field(factory=dict)
    environment_parameters: dict[str, Parameter] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        for name, parameter in self.environment_parameters.items():
            if len(parameter.curriculum) > 1:
                raise SettingError(
                    ("environment_parameters", name),
                    "has several lessons, but scores compare only on one task. Write a number or "
                    "a sampler.",
                )

    def refuse_editor(self, training: EnvSettings) -> None:
        """Raises ConfigError if evaluation would need a second Unity Editor."""
        if self.environment(training).uses_editor:
            raise ConfigError(
                "evaluation needs a game of its own, and there is only one Unity Editor. Build the "
                "scene, and give the build's path as evaluation.env_path. Or remove the section, "
                "and choose among the checkpoints afterwards with `kerasrl compare`."
            )

    def environment(self, training: EnvSettings) -> EnvSettings:
        """Returns the settings of evaluation's game, which always runs on this machine."""
        return attrs.evolve(
            training,
            env_path=self.env_path or training.env_path,
            env_args=training.env_args if self.env_args is None else self.env_args,
            num_areas=self.num_areas or training.num_areas,
            env_kwargs=training.env_kwargs | self.env_kwargs,
            ray_address=None,
        )

    def parameters(self, training: Mapping[str, Parameter]) -> dict[str, Sampler]:
        """Returns each parameter's sampler in its last lesson, so that all scores compare."""
        parameters = {**training, **self.environment_parameters}
        return {name: parameter.curriculum[-1].value for name, parameter in parameters.items()}


def _to_answer(value: object) -> str:
    """Reads auto, yes or no, also where another reader of YAML has made a boolean of it."""
    word = {"True": "yes", "False": "no"}.get(str(value).title(), value)
    return to_choice(word, ["auto", "yes", "no"])


@attrs.frozen(kw_only=True, field_transformer=typed)
class CheckpointSettings:
    """Where the run is kept and how it starts. A save wins over `initialize_from`."""

    run_id: str = "ppo"
    initialize_from: str | None = None
    load_model: bool = False
    resume: bool = False
    force: bool = False
    train_model: bool = False
    inference: bool = False
    results_dir: str = "results"
    resume_step: int | None = attrs.field(default=None, validator=at_least(0))
    autosave_seconds: float = attrs.field(default=300.0, validator=positive())
    game_changed: Literal["auto", "yes", "no"] = attrs.field(default="auto", converter=_to_answer)

    def __attrs_post_init__(self) -> None:
        if self.resume or self.load_model or self.resume_step is not None:
            object.__setattr__(self, "resume", True)


@attrs.frozen(kw_only=True, field_transformer=typed)
class TorchSettings:
    """The device that learns, under ML-Agents' name for it. None is a GPU if there is one."""

    device: str | None = None

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "device", self.device and self.device.lower())
        if self.device and not re.fullmatch(r"(cpu|cuda|gpu|mps|xpu)(:[0-9]{1,3})?", self.device):
            raise SettingError("device", f"is {self.device!r}. Write cpu, cuda or cuda:N.")


@attrs.frozen(kw_only=True, field_transformer=typed)
class Override:
    """The path of a setting that a flag has set, and a digest of what the file had there."""

    key: tuple[str, ...]
    replaced: str

    def __attrs_post_init__(self) -> None:
        if not 0 < len(self.key) <= MAX_DEPTH:
            raise SettingError("key", "is no path of a setting. Remove the section `overrides`.")


@attrs.frozen(kw_only=True, field_transformer=typed)
class RunSettings:
    """One configuration file with the flags applied. Its behaviors have inherited already."""

    default_settings: BehaviorSettings | None = None
    behaviors: dict[str, BehaviorSettings] = attrs.field(factory=dict)
    env_settings: EnvSettings = attrs.field(factory=EnvSettings)
    engine_settings: EngineSettings = attrs.field(factory=EngineSettings)
    environment_parameters: dict[str, Parameter] = attrs.field(factory=dict)
    checkpoint_settings: CheckpointSettings = attrs.field(factory=CheckpointSettings)
    torch_settings: TorchSettings = attrs.field(factory=TorchSettings)
    stats_writers: tuple[Plugin, ...] = ()
    debug: bool = False
    evaluation: EvaluationSettings | None = None
    overrides: tuple[Override, ...] = attrs.field(default=(), eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.checkpoint_settings.resume or self.checkpoint_settings.initialize_from:
            return
        for path, behavior in self.each_behavior():
            if behavior.frozen and not behavior.init_path:
                raise SettingError(
                    (*path, "frozen"),
                    "is true, but there is no trained model to play. "
                    "Add init_path, or pass --initialize-from.",
                )

    @property
    def is_threaded(self) -> bool:
        """Whether any behavior is `threaded`, which then holds for the whole run."""
        return any(behavior.threaded for _, behavior in self.each_behavior())

    def each_behavior(self) -> Iterator[tuple[KeyPath, BehaviorSettings]]:
        """Yields `default_settings` and each listed behavior, with its place in the file."""
        if self.default_settings:
            yield ("default_settings",), self.default_settings
        for name, behavior in self.behaviors.items():
            yield ("behaviors", name), behavior

    def for_behavior(
        self, name: str, *, only_behavior: bool = False, game_behaviors: Iterable[str] = ()
    ) -> BehaviorSettings:
        """Returns the settings that train the environment's behavior `name`.

        Args:
            name: Without its team.
            only_behavior: The environment can have no other behavior, so a configuration with a
                single one applies whatever that is called.
            game_behaviors: The other names seen so far, for the message when nothing matches.
        """
        if name in self.behaviors:
            return self.behaviors[name]
        if only_behavior and len(self.behaviors) == 1:
            return next(iter(self.behaviors.values()))
        if self.default_settings:
            return self.default_settings
        if not self.behaviors:
            logger.warning("No behavior is configured, so %r trains with PPO's defaults.", name)
            return BehaviorSettings()
        in_game = sorted({name, *game_behaviors})
        close = closest(name, [listed for listed in self.behaviors if listed not in in_game])
        remedy = f"Rename {close!r} to {name!r}" if close else f"Add {name!r} under behaviors"
        raise ConfigError(
            f"The configuration has no settings for the behavior {name!r}. The environment has "
            f"{', '.join(map(repr, in_game))}; the configuration has "
            f"{', '.join(map(repr, self.behaviors))}. {remedy}, or add default_settings."
        )


def resolve_seeds(run: RunSettings) -> RunSettings:
    """Draws the run's seed if it has none, and numbers the unseeded samplers upward from it."""
    seed = secrets.randbelow(10_000) if run.env_settings.seed == UNSEEDED else run.env_settings.seed
    sampler_seeds = itertools.count(seed)

    def seeded(lesson: Lesson) -> Lesson:
        if lesson.value.seed != UNSEEDED:
            return lesson
        sampler = attrs.evolve(lesson.value, seed=next(sampler_seeds) % (LARGEST_INT32 + 1))
        return attrs.evolve(lesson, value=sampler)

    def all_seeded(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        return {
            name: Parameter(curriculum=tuple(map(seeded, parameter.curriculum)))
            for name, parameter in parameters.items()
        }

    trained, evaluation = all_seeded(run.environment_parameters), run.evaluation
    if evaluation:
        evaluated = all_seeded(evaluation.environment_parameters)
        evaluation = attrs.evolve(evaluation, environment_parameters=evaluated)
    return attrs.evolve(
        run,
        env_settings=attrs.evolve(run.env_settings, seed=seed),
        environment_parameters=trained,
        evaluation=evaluation,
    )
