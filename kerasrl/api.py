"""Training from Python."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kerasrl.errors import ConfigError
from kerasrl.reporting.console import show_logs
from kerasrl.reporting.summaries import Summary
from kerasrl.settings import RunSettings, load_settings, settings_to_dict
from kerasrl.training.launch import launch
from kerasrl.training.results import TrainingResult
from kerasrl.training.stopping import StopRequest, stopping_on_signals

Callback = Callable[[Summary], bool | None]


def train(
    config: str | os.PathLike[str] | Mapping[str, Any] | RunSettings | None = None,
    env: str | os.PathLike[str] | Callable[..., object] | None = None,
    *,
    callback: Callback | None = None,
    run_id: str | None = None,
    results_dir: str | os.PathLike[str] | None = None,
    resume: bool | None = None,
    force: bool | None = None,
    seed: int | None = None,
) -> TrainingResult:
    """Does what `kerasrl-train` does. An argument that is given wins over the configuration.

    Args:
        config: A YAML file, a dict of the same form, or settings objects.
        env: Whatever `--env` takes, a bare Gymnasium id, or a function that makes one Gymnasium
            or PettingZoo environment.
        callback: Gets each summary. If it returns True, the run saves and stops.

    Raises:
        KerasRLError: With the message that the command would have shown.
    """
    given = {"run_id": run_id, "resume": resume, "force": force}
    given["results_dir"] = None if results_dir is None else os.fspath(results_dir)
    overrides = {
        "checkpoint_settings": _without_none(given),
        "env_settings": _without_none({"env_path": _env_path(env), "seed": seed}),
    }
    if isinstance(config, RunSettings):
        config = settings_to_dict(config)
    settings = load_settings(Path(config) if isinstance(config, os.PathLike) else config, overrides)
    if settings.env_settings.kind == "editor" and settings.env_settings.num_envs > 1:
        raise ConfigError("env_settings.num_envs is above 1, but there is one Editor. Pass env=.")
    if not logging.getLogger("kerasrl").handlers:
        show_logs(settings.debug)

    stop = StopRequest()
    with stopping_on_signals(stop, abort=_interrupt):
        return launch(
            settings,
            stop=stop,
            factory=env if callable(env) else None,
            writers=[_CallbackWriter(callback, stop)] if callback else [],
        )


class _CallbackWriter:
    def __init__(self, callback: Callback, stop: StopRequest) -> None:
        self._callback = callback
        self._stop = stop

    def write(self, summary: Summary) -> None:
        if self._callback(summary):
            self._stop.set()

    def close(self) -> None:
        """A function has nothing to close."""


def _env_path(env: str | os.PathLike[str] | Callable[..., object] | None) -> str | None:
    if callable(env):
        return f"gym:{getattr(env, '__name__', 'factory')}"  # Only a label: the factory is used.
    if isinstance(env, str) and not os.path.exists(env):
        import gymnasium

        return f"gym:{env}" if env in gymnasium.registry else env
    return None if env is None else os.fspath(env)


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _interrupt() -> None:
    raise KeyboardInterrupt
