"""Finds settings that are allowed, but probably do not do what was meant."""

from collections.abc import Callable, Iterator
from typing import get_args

from kerasrl.settings.behaviors import BehaviorSettings, SelfPlaySettings
from kerasrl.settings.env_kinds import find_kind
from kerasrl.settings.hyperparameters import AutoSettings, PPOSettings, ReplaySettings, SACSettings
from kerasrl.settings.run import RunSettings
from kerasrl.settings.signals import RewardSignalSettings
from kerasrl.settings.validation import KeyPath, SettingError

_SMALL_REPLAY = 50_000

_Doubt = tuple[KeyPath, str]
_Harm = tuple[str, Callable[[float], bool], str]


def _share(key: str, harm: str) -> _Harm:
    return key, lambda value: not 0 <= value <= 1, f"{harm}. Write a value from 0 to 1."


# ML-Agents trains with these values, so they are not refused.
_HARMS: dict[type, list[_Harm]] = {
    PPOSettings: [
        ("beta", lambda beta: beta < 0, "which punishes exploring. Write 0 or more, say 0.005."),
        ("epsilon", lambda clip: clip <= 0, "which leaves the policy no room to move. Try 0.2."),
        ("num_epoch", lambda passes: passes == 0, "so nothing is learned from rewards. Try 3."),
        _share("lambd", "so advantages may diverge"),
    ],
    SACSettings: [
        (
            "init_entcoef",
            lambda temperature: temperature == 0,
            "so the temperature stays 0, and nothing rewards exploring. Try 0.01 or more.",
        ),
        _share("tau", "so the target networks may diverge"),
    ],
    SelfPlaySettings: [
        ("save_steps", lambda steps: steps == 0, "so no older opponent is kept. Try 20000."),
        ("swap_steps", lambda steps: steps == 0, "so opponents change all the time. Try 2000."),
        _share("play_against_latest_model_ratio", "but is a probability"),
    ],
    **{
        kind: [_share("gamma", "so returns may diverge")] for kind in get_args(RewardSignalSettings)
    },
}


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
    kind = find_kind(run.env_settings.env_path)
    # Elsewhere a behavior can train under a name that the file does not list.
    if run.behaviors and not run.default_settings and not kind.has_one_behavior:
        yield from _about_lessons(run)


def _about_behavior(behavior: BehaviorSettings) -> Iterator[_Doubt]:
    given = behavior.hyperparameters
    if isinstance(given, PPOSettings | ReplaySettings) and given.buffer_size < given.batch_size:
        yield (
            ("hyperparameters", "buffer_size"),
            f"is {given.buffer_size}, less than one batch of {given.batch_size}. "
            "Make it several times batch_size.",
        )
    elif isinstance(given, AutoSettings) and given.buffer_size < min(
        _SMALL_REPLAY, behavior.max_steps
    ):
        yield (
            ("hyperparameters", "buffer_size"),
            f"is {given.buffer_size}, so auto forgets every older step. If these hyperparameters "
            "were written for another trainer, remove them all: auto needs none.",
        )
    sections: dict[KeyPath, object] = {
        ("hyperparameters",): given,
        ("self_play",): behavior.self_play,
        **{("reward_signals", name): signal for name, signal in behavior.reward_signals.items()},
    }
    for path, section in sections.items():
        for key, does_harm, harm in _HARMS.get(type(section), ()):
            if does_harm(value := getattr(section, key)):
                yield (*path, key), f"is {value}, {harm}"
    if behavior.self_play and behavior.self_play.team_change < behavior.segment_length:
        yield (
            ("self_play", "team_change"),
            f"is {behavior.self_play.team_change}. Each change of the learning team resets the "
            "game, so most steps are thrown away and long episodes never end. Write the steps of "
            "many episodes, such as 100000.",
        )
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
