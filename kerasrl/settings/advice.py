"""Advice on settings: doubts about allowed values, and remedies for unknown keys."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from kerasrl.settings.behaviors import (
    BUILT_IN_SIGNALS,
    BehaviorSettings,
    CloningSettings,
    MemorySettings,
    NetworkSettings,
    SelfPlaySettings,
    built_in_algorithms,
)
from kerasrl.settings.fields import SettingError
from kerasrl.settings.parameters import SAMPLERS, CompletionCriteria, Lesson, Parameter
from kerasrl.settings.run import (
    CheckpointSettings,
    EngineSettings,
    EnvSettings,
    EvaluationSettings,
    RunSettings,
    TorchSettings,
    python_name,
)
from kerasrl.settings.values import KeyPath, closest

Doubt = tuple[str, str]
"""A key of some section, and the rest of a sentence that starts with it."""

_TOP = "the top level, without indentation"
_BEHAVIOR = "behaviors.<name>"
_PARAMETER = "environment_parameters.<name>"

_RETIRED = {
    "use_recurrent": "A network_settings.memory section is what turns memory on. Remove this key.",
    "use_curiosity": "Add reward_signals.curiosity instead.",
    "encoding_size": "Its place was taken by the signal's network_settings.hidden_units.",
    "trainer": "Rename it to 'trainer_type'.",
    "lambda": "Rename it to 'lambd'.",
    "play_against_current_self_ratio": "Rename it to 'play_against_latest_model_ratio'.",
    "pretraining": "Rename it to 'behavioral_cloning'.",
}

_HYPER = f"{_BEHAVIOR}.hyperparameters"
_NETWORK = f"{_BEHAVIOR}.network_settings"
_NO_SUCH = "There is no such setting here. Remove it."
_PACE = f"Ours is {_HYPER}.steps_per_update: train_freq × n_envs / gradient_steps."
_SIZE = f"Ours are {_NETWORK}.hidden_units and num_layers."

# What to write in place of the settings of Stable-Baselines3 and its Zoo.
SB3_NAMES = {
    "n_steps": f"Ours is {_HYPER}.buffer_size, which counts all copies: n_steps × n_envs.",
    "n_epochs": f"Ours is {_HYPER}.num_epoch.",
    "ent_coef": f"Ours is {_HYPER}.beta, or init_entcoef for SAC.",
    "gae_lambda": f"Ours is {_HYPER}.lambd.",
    "clip_range": f"Ours is {_HYPER}.epsilon.",
    "learning_starts": f"Ours is {_HYPER}.buffer_init_steps.",
    "train_freq": _PACE,
    "gradient_steps": _PACE,
    "total_timesteps": f"Ours is {_BEHAVIOR}.max_steps.",
    "n_timesteps": f"Ours is {_BEHAVIOR}.max_steps.",
    "log_interval": f"Ours is {_BEHAVIOR}.summary_freq, in steps.",
    "save_freq": f"Ours is {_BEHAVIOR}.checkpoint_interval.",
    "eval_freq": "Ours is evaluation.interval, which counts all copies: eval_freq × n_envs.",
    "n_eval_episodes": "Ours is evaluation.episodes.",
    "n_envs": "Ours is env_settings.num_areas, or num_envs for separate processes.",
    "env_wrapper": "Ours is env_settings.wrappers.",
    "frame_stack": "Add gymnasium.wrappers:FrameStackObservation to env_settings.wrappers.",
    "tensorboard_log": "Curves are always written, under checkpoint_settings.results_dir.",
    "policy": "The network follows from the observations. Remove it.",
    "policy_kwargs": f"Ours is {_NETWORK}.",
    "net_arch": _SIZE,
    "activation_fn": f"Ours is {_NETWORK}.activation.",
    "log_std_init": f"Ours is {_NETWORK}.initial_log_std.",
    "ortho_init": f"Ours is {_NETWORK}.initialization: orthogonal.",
    "lstm_hidden_size": f"Ours is {_NETWORK}.memory.memory_size, which is twice that.",
    "norm_obs": f"Ours is {_NETWORK}.normalize.",
    "norm_reward": f"Ours is {_HYPER}.scale_rewards.",
    "vf_coef": "The value loss always has a weight of 0.5. Remove it.",
    "normalize_advantage": "Advantages are always normalized. Remove it.",
    **dict.fromkeys(("clip_range_vf", "use_sde", "sde_sample_freq", "action_noise"), _NO_SUCH),
    **dict.fromkeys(("target_entropy", "target_update_interval"), _NO_SUCH),
}


def share_doubts(section: object, key: str, harm: str) -> Iterator[Doubt]:
    """Yields a doubt if a share lies outside 0 to 1, which ML-Agents allows."""
    if not 0 <= (value := getattr(section, key)) <= 1:
        yield key, f"is {value}, {harm}. Write a value from 0 to 1."


def small_buffer_doubts(given: Any) -> Iterator[Doubt]:
    """Yields a doubt if the buffer holds less than one batch."""
    if given.buffer_size < given.batch_size:
        yield (
            "buffer_size",
            f"is {given.buffer_size}, less than one batch of {given.batch_size}. "
            "Make it several times batch_size.",
        )


def doubts(run: RunSettings) -> Iterator[SettingError]:
    """Yields each value that is allowed but probably a slip, with the path of its setting."""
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


def _sections() -> list[tuple[str, type]]:
    """Returns each class of settings with its place, the likeliest home of a key first."""
    return [
        (_TOP, RunSettings),
        *((f"{_BEHAVIOR}.hyperparameters", x.settings) for x in built_in_algorithms().values()),
        (_BEHAVIOR, BehaviorSettings),
        (f"{_BEHAVIOR}.network_settings", NetworkSettings),
        (f"{_BEHAVIOR}.network_settings.memory", MemorySettings),
        *((f"{_BEHAVIOR}.reward_signals.{name}", kind) for name, kind in BUILT_IN_SIGNALS.items()),
        (f"{_BEHAVIOR}.self_play", SelfPlaySettings),
        (f"{_BEHAVIOR}.behavioral_cloning", CloningSettings),
        ("env_settings", EnvSettings),
        ("engine_settings", EngineSettings),
        ("checkpoint_settings", CheckpointSettings),
        ("torch_settings", TorchSettings),
        ("evaluation", EvaluationSettings),
        (_PARAMETER, Parameter),
        (f"a lesson of {_PARAMETER}.curriculum", Lesson),
        ("a lesson's completion_criteria", CompletionCriteria),
        *((f"the sampler_parameters of a {name} sampler", kind) for name, kind in SAMPLERS.items()),
    ]


def home_of(key: str) -> str | None:
    """Returns the section in which `key` is a setting."""
    if key in BUILT_IN_SIGNALS:
        return f"{_BEHAVIOR}.reward_signals"
    return next((home for home, kind in _sections() if key in attrs.fields_dict(kind)), None)


def every_key() -> list[str]:
    """Returns the keys of all sections."""
    return list(dict.fromkeys(key for _, kind in _sections() for key in attrs.fields_dict(kind)))


def is_misspelt(key: str, known: Sequence[str]) -> bool:
    """Whether an unknown key is so near to a setting, of any section, that it must be a typo."""
    if key in _RETIRED or home_of(key):
        return False
    return bool(closest(key, known) or closest(key, every_key(), cutoff=0.8))


def remedy_for_unknown(key: str, value: object, known: Sequence[str], section: KeyPath) -> str:
    """Returns advice for `key`, which is none of the `known` keys of `section`."""
    if key in _RETIRED:
        return _RETIRED[key]
    if key in SB3_NAMES:
        return f"That is Stable-Baselines3's name. {_fill_in(SB3_NAMES[key], section)}"
    if ":" in key:
        return "Put a space after the colon."
    if key.isdigit() and value is None:
        return "If that is the rest of a number, write a decimal point in place of the comma."
    trainers = [
        x.name for x in built_in_algorithms().values() if key in attrs.fields_dict(x.settings)
    ]
    if trainers and section[-1:] == ("hyperparameters",):
        return (
            f"It belongs to trainer_type {' and '.join(trainers)}. Remove it. To try another "
            "trainer on a file, leave its trainer_type and pass --trainer."
        )
    if home := home_of(key):
        return f"It belongs {_where(home, section)}. Move it."
    if close := closest(key, known):
        return f"Rename it to {close!r}, or remove it."
    if close := closest(key, every_key(), cutoff=0.8):
        return f"If {close!r} is meant, that belongs {_where(home_of(close), section)}."
    if isinstance(value, dict) and value.keys() & {"trainer_type", "hyperparameters"}:
        return "If it is a behavior, move it directly under behaviors, indented by one level."
    return f"Remove it, or use one of: {', '.join(known)}."


def _where(home: str | None, section: KeyPath) -> str:
    return f"{'at' if home == _TOP else 'under'} {_fill_in(home or _TOP, section)}"


def _fill_in(home: str, section: KeyPath) -> str:
    if section[:1] == ("default_settings",):
        return home.replace(_BEHAVIOR, "default_settings")
    if len(section) > 1 and section[0] == "behaviors":
        return home.replace(_BEHAVIOR, f"behaviors.{section[1]}")
    return home
