"""Training from Python."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from kerasrl.diagnosis.findings import Findings
from kerasrl.envs.python.vector_making import make_vector
from kerasrl.errors import ConfigError
from kerasrl.reporting.console import show_logs
from kerasrl.settings import EnvSettings, RunSettings, load_settings
from kerasrl.settings.env_kinds import gymnasium_id
from kerasrl.settings.loading import Source
from kerasrl.training.callback import Callback, CallbackWriter
from kerasrl.training.launch import launch
from kerasrl.training.results import TrainingResult
from kerasrl.training.stopping import StopRequest, stopping_on_signals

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
    """Does what `kerasrl-train` does. An argument that is given wins over the configuration.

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
    if not logging.getLogger("kerasrl").handlers:
        show_logs()
    folder = None if results_dir is None else os.fspath(results_dir)
    overrides = {
        "checkpoint_settings": _given(
            run_id=run_id, results_dir=folder, resume=resume, force=force
        ),
        "env_settings": _given(env_path=_env_path(env), seed=seed),
    }
    every_behavior = _given(max_steps=max_steps, trainer_type=trainer)
    settings = load_settings(config, overrides, every_behavior=every_behavior, may_use_editor=True)
    if settings.debug:
        logging.getLogger("kerasrl").setLevel(logging.DEBUG)

    try:
        return _run(settings, env, callback)
    finally:
        if "kerasrl.training.loop" in sys.modules:  # Or no run has come as far as TensorFlow.
            from kerasrl.optimization.releasing import release_memory

            release_memory()


def _run(settings: RunSettings, env: Env, callback: Callback | None) -> TrainingResult:
    stop = StopRequest()
    with stopping_on_signals(stop, abort=_interrupt, pass_on=True), Findings() as findings:
        return launch(
            settings,
            stop=stop,
            findings=findings,
            factory=env if callable(env) else _registered_factory(settings.env_settings),
            writers=[CallbackWriter(callback, stop)] if callback else [],
        )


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
    """Carries an id that the calling program registered to workers, whose registries lack it."""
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
