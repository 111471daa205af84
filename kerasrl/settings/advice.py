"""Finds settings that are allowed, but probably do not do what was meant."""

from collections.abc import Iterator
from typing import Any

from kerasrl.settings.behaviors import BehaviorSettings, SelfPlaySettings
from kerasrl.settings.fields import KeyPath, SettingError
from kerasrl.settings.run import RunSettings, python_name

Doubt = tuple[str, str]
"""A key of some section, and the rest of a sentence that starts with it."""


def share_doubts(section: object, key: str, harm: str) -> Iterator[Doubt]:
    """Doubts a value outside 0 to 1. ML-Agents trains with one, so it is not refused."""
    if not 0 <= (value := getattr(section, key)) <= 1:
        yield key, f"is {value}, {harm}. Write a value from 0 to 1."


def small_buffer_doubts(given: Any) -> Iterator[Doubt]:
    """Doubts hyperparameters whose buffer holds less than one batch."""
    if given.buffer_size < given.batch_size:
        yield (
            "buffer_size",
            f"is {given.buffer_size}, less than one batch of {given.batch_size}. "
            "Make it several times batch_size.",
        )


def doubts(run: RunSettings) -> Iterator[SettingError]:
    """Each doubt, with the path of its setting."""
    for path, behavior in run.each_behavior():
        for keys, problem in _about_behavior(behavior):
            yield SettingError((*path, *keys), problem)
    if run.engine_settings.time_scale <= 0:
        yield SettingError(
            ("engine_settings", "time_scale"),
            f"is {run.engine_settings.time_scale}, which Unity takes as 1, real time. Try 20.",
        )
    if run.checkpoint_settings.load_model:
        yield SettingError(("checkpoint_settings", "load_model"), "is deprecated. Use --resume.")
    if run.checkpoint_settings.train_model:
        yield SettingError(
            ("checkpoint_settings", "train_model"), "is deprecated, as training is the default."
        )
    if run.behaviors and not run.default_settings:
        yield from _about_lessons(run)


def _about_behavior(behavior: BehaviorSettings) -> Iterator[tuple[KeyPath, str]]:
    sections = {("hyperparameters",): behavior.algorithm.doubts(behavior)} | {
        ("reward_signals", name): share_doubts(signal, "gamma", "so returns may diverge")
        for name, signal in behavior.reward_signals.items()
    }
    if behavior.self_play:
        sections["self_play",] = _about_self_play(behavior.self_play, behavior.segment_length)
    for path, found in sections.items():
        for key, problem in found:
            yield (*path, key), problem
    if behavior.self_play and behavior.stop_on_plateau:
        yield (
            ("stop_on_plateau",),
            "is ignored, because under self_play the reward stays level while both sides improve. "
            "Set max_steps instead.",
        )
    if behavior.even_checkpoints and behavior.keep_checkpoints < 0:
        yield (
            ("even_checkpoints",),
            "is ignored, because keep_checkpoints is negative. Set checkpoint_interval instead.",
        )


def _about_self_play(given: SelfPlaySettings, segment_length: int) -> Iterator[Doubt]:
    if given.save_steps == 0:
        yield "save_steps", "is 0, so no older opponent is kept. Try 20000."
    if given.swap_steps == 0:
        yield "swap_steps", "is 0, so opponents change all the time. Try 2000."
    yield from share_doubts(given, "play_against_latest_model_ratio", "but is a probability")
    if given.team_change < segment_length:
        yield (
            "team_change",
            f"is {given.team_change}. Each change of the learning team resets the game, so most "
            "steps are thrown away and long episodes never end. Write the steps of many episodes, "
            "such as 100000.",
        )


def _about_lessons(run: RunSettings) -> Iterator[SettingError]:
    # An environment's only behavior is named after it, and need not be listed under that name.
    env_name = python_name(run.env_settings.env_path)
    for name, parameter in run.environment_parameters.items():
        for index, lesson in enumerate(parameter.curriculum):
            criteria = lesson.completion_criteria
            if criteria and not (
                criteria.behavior in run.behaviors or criteria.behavior in env_name
            ):
                lesson_path = ("environment_parameters", name, "curriculum", index)
                yield SettingError(
                    (*lesson_path, "completion_criteria", "behavior"),
                    f"is {criteria.behavior!r}, which is not under behaviors, so the lesson may "
                    f"never end. Write one of: {', '.join(run.behaviors)}.",
                )
                break
