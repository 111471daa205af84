"""Training and evaluating from Python."""

import contextlib
import functools
import logging
import numbers
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from kerasrl.envs.kinds import gymnasium_id
from kerasrl.envs.making import make_vector
from kerasrl.errors import ConfigError
from kerasrl.evaluation.playing import EvaluationResult, evaluate_policy_map, open_task
from kerasrl.evaluation.policy_map import PolicyMap
from kerasrl.run.diagnosis.findings import Findings
from kerasrl.run.launch import TrainingResult, launch
from kerasrl.run.reports import Callback, CallbackWriter
from kerasrl.run.trained_task import choose_task
from kerasrl.settings import EnvSettings, load_settings
from kerasrl.settings.loading import Source
from kerasrl.settings.run import MAX_EPISODE_STEPS
from kerasrl.store.folder import RunFolder, run_path
from kerasrl.system.backend import release_memory
from kerasrl.system.console import show_logs
from kerasrl.system.files import user_path
from kerasrl.system.stopping import StopRequest, stopping_on_signals

Factory = Callable[..., object]
Env = str | os.PathLike[str] | Factory | None


def train(
    config: Source = None,
    env: Env = None,
    *,
    callback: Callback | None = None,
    run_id: str | None = None,
    results_dir: str | os.PathLike[str] | None = None,
    resume: bool | None = None,
    force: bool | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    trainer: str | None = None,
) -> TrainingResult:
    """Trains, as `kerasrl-train` does. An argument that is given wins over the configuration.

    SIGTERM and SIGHUP save the run, and then have the effect that they would have had.

    Args:
        config: A YAML file, a dict of the same form, or a RunSettings.
        env: Whatever `--env` takes, a bare Gymnasium id, or a function that makes one Gymnasium
            or PettingZoo environment.
        callback: Gets each summary, and the behavior's current policy if it needs a second
            argument. If it returns True, the run saves and stops.
        trainer: A `trainer_type` to learn with, such as "auto", in place of the configuration's.

    Raises:
        KerasRLError: With the message that the command would have shown.
    """
    _show_logs_unless_handled()
    folder = None if results_dir is None else os.fspath(results_dir)
    overrides = {
        "checkpoint_settings": _given(
            run_id=run_id, results_dir=folder, resume=resume, force=force
        ),
        "env_settings": _given(env_path=_env_path(env), seed=seed),
    }
    every_behavior = _given(max_steps=max_steps, trainer_type=trainer)
    settings = load_settings(
        config,
        overrides,
        every_behavior=every_behavior,
        may_use_editor=True,
        find_own=lambda x: RunFolder(run_path(x.results_dir, x.run_id)).own_settings(),
    )
    if settings.debug:
        logging.getLogger("kerasrl").setLevel(logging.DEBUG)

    stop = StopRequest()
    try:
        with stopping_on_signals(stop, abort=_interrupt, pass_on=True), Findings() as findings:
            return launch(
                settings,
                stop=stop,
                findings=findings,
                factory=env if callable(env) else _registered_factory(settings.env_settings),
                writers=[CallbackWriter(callback, stop)] if callback else [],
            )
    finally:
        if "kerasrl.run.loop" in sys.modules:  # Or no run has come as far as TensorFlow.
            release_memory()


def evaluate(
    model: str | os.PathLike[str],
    env: Env = None,
    *,
    episodes: int = 100,
    sample: bool | None = None,
    config: Source = None,
    model_for: Mapping[str, str | os.PathLike[str]] | None = None,
    num_areas: int | None = None,
    max_episode_steps: int = MAX_EPISODE_STEPS,
    seed: int | None = None,
) -> EvaluationResult:
    """Plays a model and returns its score, as `kerasrl evaluate` does.

    Args:
        model: An ONNX file, a SavedModel, or a run's or a behavior's folder.
        env: As for `train`.
        episodes: For each team.
        sample: Draw actions, or take the likeliest. By default they are drawn in Unity.
        config: Gives the environment and its parameters, in place of the model's run.
        model_for: Other models, by "Behavior" or "Behavior:team".

    Raises:
        KerasRLError: With the message that the command would have shown.
    """
    _show_logs_unless_handled()
    for name, count in ("episodes", episodes), ("max_episode_steps", max_episode_steps):
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ConfigError(f"{name} is {count!r}. Give a whole number of 1 or more.")
    chosen = {name: _model_path(path) for name, path in (model_for or {}).items()}
    typed = _given(env_path=_env_path(env), num_areas=num_areas, seed=seed)
    given = load_settings(None, {"env_settings": typed})
    settings = choose_task([_model_path(model), *chosen.values()], given, typed, config)
    game = settings.env_settings
    policy_map = PolicyMap(_model_path(model), chosen, game.seed)
    with (
        contextlib.chdir(Path.cwd()),  # The game may move to another directory.
        open_task(settings, factory=env if callable(env) else None) as environment,
    ):
        return evaluate_policy_map(
            environment,
            game,
            policy_map,
            episodes=episodes,
            sample=sample,
            max_length=max_episode_steps,
        )


def _model_path(model: object) -> Path:
    if not isinstance(model, str | os.PathLike):
        raise ConfigError(
            f"The model is a {type(model).__name__}. Give the path of an .onnx file, a SavedModel "
            "or a run, such as the `path` of train's result."
        )
    return user_path(os.fspath(model)).absolute()


def _show_logs_unless_handled() -> None:
    if not logging.getLogger("kerasrl").handlers:
        show_logs()


def _env_path(env: Env) -> str | None:
    if callable(env):
        return f"gym:{getattr(env, '__name__', 'factory')}"  # Only a label: the factory is used.
    if isinstance(env, str) and env in gymnasium.registry:
        return f"gym:{env}"
    if isinstance(env, str | os.PathLike):
        return os.fspath(env)
    if env is not None:
        raise ConfigError(
            f"env is a {type(env).__name__}. kerasrl makes its own copies of an environment, so "
            "give a function that returns a new one, a Gymnasium id, or a Unity player's path."
        )
    return None


def _registered_factory(settings: EnvSettings) -> Factory | None:
    """Returns a factory for an id that the calling program registered, since workers lack it."""
    env_id = gymnasium_id(settings.env_path)
    spec = gymnasium.registry.get(env_id) if env_id else None
    if spec is None or str(spec.entry_point).startswith("gymnasium."):
        return None
    if settings.vectorized:
        return functools.partial(make_vector, spec)
    return functools.partial(gymnasium.make, spec, disable_env_checker=True)


def _given(**values: Any) -> Mapping[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _interrupt() -> None:
    raise KeyboardInterrupt
