"""Finds settings that are allowed, but probably do not do what was meant."""

from collections.abc import Iterator

from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.hyperparameters import BCSettings
from kerasrl.settings.run import RunSettings
from kerasrl.settings.validation import KeyPath, SettingError


def doubts(run: RunSettings) -> Iterator[SettingError]:
    """Each doubt, with the path of its setting."""
    for path, behavior in run.each_behavior():
        yield from _about_behavior(behavior, path)
    if run.checkpoint_settings.load_model:
        yield SettingError(("checkpoint_settings", "load_model"), "is deprecated. Use --resume.")
    if run.checkpoint_settings.train_model:
        yield SettingError(
            ("checkpoint_settings", "train_model"), "is deprecated, as training is the default."
        )
    # Elsewhere a behavior can train under a name that the file does not list.
    if run.behaviors and not run.default_settings and run.env_settings.kind != "gym":
        yield from _about_lessons(run)


def _about_behavior(behavior: BehaviorSettings, path: KeyPath) -> Iterator[SettingError]:
    sizes = behavior.hyperparameters
    if not isinstance(sizes, BCSettings) and sizes.buffer_size < sizes.batch_size:
        yield SettingError(
            (*path, "hyperparameters", "buffer_size"),
            f"is {sizes.buffer_size}, less than one batch of {sizes.batch_size}. "
            "Make it several times batch_size.",
        )
    if behavior.self_play and not 0 <= behavior.self_play.play_against_latest_model_ratio <= 1:
        yield SettingError(
            (*path, "self_play", "play_against_latest_model_ratio"),
            "is a probability. Write a value from 0 to 1.",
        )


def _about_lessons(run: RunSettings) -> Iterator[SettingError]:
    for name, parameter in run.environment_parameters.items():
        for index, lesson in enumerate(parameter.curriculum):
            criteria = lesson.completion_criteria
            if criteria and criteria.behavior not in run.behaviors:
                lesson_path = ("environment_parameters", name, "curriculum", index)
                yield SettingError(
                    (*lesson_path, "completion_criteria", "behavior"),
                    f"is {criteria.behavior!r}, which is not under behaviors, so the lesson may "
                    f"never end. Write one of: {', '.join(run.behaviors)}.",
                )
                break
