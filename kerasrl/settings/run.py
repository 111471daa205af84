"""The settings of a whole run."""

import itertools
import logging
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import Literal

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.conversion import typed
from kerasrl.settings.document import MAX_DEPTH
from kerasrl.settings.environments import EngineSettings, EnvSettings
from kerasrl.settings.evaluation import EvaluationSettings
from kerasrl.settings.parameters import UNSEEDED, Lesson, Parameter
from kerasrl.settings.plugin import Plugin
from kerasrl.settings.validation import (
    LARGEST_INT32,
    KeyPath,
    SettingError,
    at_least,
    positive,
)
from kerasrl.settings.values import closest, to_choice

logger = logging.getLogger(__name__)


def _to_answer(value: object) -> str:
    """Other readers of YAML take a bare yes or no for a boolean."""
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
        """Workers serve all behaviors at once, so one `threaded` behavior makes the run so."""
        return any(behavior.threaded for _, behavior in self.each_behavior())

    def each_behavior(self) -> Iterator[tuple[KeyPath, BehaviorSettings]]:
        """`default_settings` and each listed behavior, with its place in the file."""
        if self.default_settings:
            yield ("default_settings",), self.default_settings
        for name, behavior in self.behaviors.items():
            yield ("behaviors", name), behavior

    def for_behavior(
        self, name: str, *, only_behavior: bool = False, game_behaviors: Iterable[str] = ()
    ) -> BehaviorSettings:
        """The settings that train the environment's behavior `name`.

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
