"""The task that a model was trained on, as far as its run tells, and how another one differs."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import gymnasium

from kerasrl.envs.kinds import find_kind, is_same_environment
from kerasrl.errors import ConfigError, ModelError
from kerasrl.export.runtimes import find_model, read_origin
from kerasrl.run.same_game.watch import LATER_ENV_SETTINGS, describe_task
from kerasrl.settings import EnvSettings, Parameter, RunSettings, changed_settings, resolve_seeds
from kerasrl.settings.loading import Source, load_task
from kerasrl.settings.values import without
from kerasrl.store.finding import Reached, find_reached, on_disk
from kerasrl.store.folder import RunFolder
from kerasrl.system.files import user_path
from kerasrl.system.plugins import named_code, require_trusted, trust

logger = logging.getLogger(__name__)

# What makes the task. Seeds, ports and the number of copies belong to the run that trained.
TASK_KEYS = (
    "env_path",
    "env_args",
    "env_kwargs",
    "agents",
    "image_order",
    "side_channels",
    "info_keys",
    *LATER_ENV_SETTINGS,
)


@attrs.frozen
class TrainedTask:
    """The task that a model's run describes.

    A run's folder may come from anyone, so it never chooses a command line, or code to run.

    Attributes:
        settings: The run's, with each curriculum cut off at the lesson that the model had reached.
        saved: The task as the model's save describes it. A resume may have changed `settings`.
    """

    model: Path
    configuration: Path
    settings: RunSettings
    saved: Mapping[str, Any] | None

    def for_environment(self, wanted: EnvSettings) -> RunSettings:
        """Returns as much of the task as applies to the environment that the user named."""
        trained = self.settings.env_settings
        kind, trained_kind = find_kind(wanted.env_path), find_kind(trained.env_path)
        if kind.is_started_by_user and not trained_kind.exports_for_unity:
            raise ConfigError(
                f"Without --env a model plays in the Unity Editor, {_advice(trained)}"
            )
        if kind.exports_for_unity and trained_kind.exports_for_unity:
            own = attrs.evolve(wanted, image_order=trained.image_order)
        elif is_same_environment(trained.env_path, wanted.env_path):
            code = {"wrappers": trained.wrappers, "side_channels": trained.side_channels}
            require_trusted(code, self.configuration)
            own = attrs.evolve(trained, env_path=wanted.env_path)
        else:
            return RunSettings()
        parameters = self.settings.environment_parameters
        return RunSettings(env_settings=own, environment_parameters=parameters)

    def warn_of_differences(self, settings: RunSettings) -> None:
        played, configured = _describe(settings), _describe(self.settings)
        trained = configured
        if self.saved:
            unsaved = without(configured["env_settings"], LATER_ENV_SETTINGS)
            environment = unsaved | self.saved["env_settings"]
            trained = without(self.saved, ["evaluation"]) | {"env_settings": environment}
        if lines := _differences(trained, played):
            remedy = (
                f"To play its task, add --config {self.configuration}. Typed flags win over that."
                if not _differences(trained, configured)
                else "Its run was resumed with other settings. Give the earlier ones with --config."
            )
            logger.warning(
                "%s plays another task than it was trained on:\n%s\n%s",
                self.model,
                "\n".join(lines),
                remedy,
            )


def choose_task(
    models: Sequence[Path], given: RunSettings, typed: Collection[str], config: Source = None
) -> RunSettings:
    """Returns where to play: what the user gave, over the task of `config` or of a model's run.

    Args:
        models: The first gives the task. A warning names each that was trained on another.
        typed: The keys of `given.env_settings` that the user has set.
    """
    own, *others = map(find_trained_task, dict.fromkeys(models))
    if config is None:
        source = own.for_environment(given.env_settings) if own else RunSettings()
    else:
        source = load_task(config)
        trust(*named_code(source))
        path = os.fspath(config) if isinstance(config, str | os.PathLike) else None
        if own and path and user_path(path).resolve() == own.configuration:
            source = own.settings
    task = {key: getattr(source.env_settings, key) for key in TASK_KEYS if key not in typed}
    settings = RunSettings(
        env_settings=attrs.evolve(given.env_settings, **task),
        engine_settings=given.engine_settings,
        environment_parameters=source.environment_parameters,
    )
    for trained in filter(None, (own, *others)):
        trained.warn_of_differences(settings)
    return resolve_seeds(settings)


def find_run(model: Path) -> Path | None:
    """Returns the folder of the run that a model lies in."""
    folder = RunFolder.around(on_disk(model))
    return folder.path if folder else None


def find_trained_task(model: Path) -> TrainedTask | None:
    """Returns a model's task, or None for a model outside a run's folder."""
    if (folder := RunFolder.around(on_disk(model))) is None:
        return None
    model, configuration = on_disk(model).resolve(), folder.configuration
    try:
        run = load_task(configuration)
    except ConfigError as error:
        logger.warning("The run's own environment settings are not used: %s", error)
        return None
    reached = find_reached(folder, _origin(model))
    parameters = {
        name: _up_to_lesson(name, parameter, reached, model)
        for name, parameter in run.environment_parameters.items()
    }
    settings = RunSettings(env_settings=run.env_settings, environment_parameters=parameters)
    return TrainedTask(model, configuration, settings, reached.task)


def _advice(trained: EnvSettings) -> str:
    module, name = find_kind(trained.env_path).address(trained.env_path)
    if module or any(name in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        return f"but this one was trained in {trained.env_path}. Add --env {trained.env_path}."
    return (
        f"but this one was trained in {name}, which a Python program made or registered. Add "
        "--env gym:MODULE:ID for a module that registers it, or --env gym:MODULE:FUNCTION or "
        "--env pettingzoo:MODULE:FUNCTION for a function that makes it, or act with "
        "kerasrl.load_policy in that program."
    )


def _origin(model: Path) -> tuple[str, int] | None:
    try:
        return read_origin(find_model(model))
    except ModelError:  # A run with several behaviors, or a fault that loading will report.
        return None


def _up_to_lesson(name: str, parameter: Parameter, reached: Reached, model: Path) -> Parameter:
    names = [lesson.name for lesson in parameter.curriculum]
    if len(names) == 1:
        return parameter
    number, lesson = reached.lessons.get(name, (len(names) - 1, None))
    # Lessons may have been added or removed since, so the name counts before the number.
    namesakes = [index for index, other in enumerate(names) if other == lesson]
    number = min(namesakes, key=lambda x: abs(x - number), default=min(number, len(names) - 1))
    if namesakes and reached.is_certain:
        logger.info("%s had reached lesson '%s' of '%s'.", model.name, lesson, name)
    else:
        logger.warning(
            "The run does not tell which lesson of '%s' %s had reached. '%s' is assumed.",
            name,
            model.name,
            names[number],
        )
    return Parameter(curriculum=parameter.curriculum[: number + 1])


def _describe(settings: RunSettings) -> dict[str, Any]:
    """Returns the task at its last lessons, with what else changes how a model plays."""
    parameters, environment = settings.environment_parameters, settings.env_settings
    task = describe_task(settings, {name: len(x.curriculum) - 1 for name, x in parameters.items()})
    task["env_settings"]["image_order"] = environment.image_order
    task["env_settings"]["side_channels"] = [attrs.asdict(x) for x in environment.side_channels]
    return task


def _differences(trained: Mapping[str, Any], played: Mapping[str, Any]) -> list[str]:
    return [
        f"  {key}: {_shown(old)} in training, {_shown(new)} here"
        for key, old, new in changed_settings(trained, played)
        if key != "env_settings.env_path" or not is_same_environment(old, new)
    ]


def _shown(value: object) -> str:
    return "not set" if value in (None, [], {}) else str(value)
