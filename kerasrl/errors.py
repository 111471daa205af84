"""Errors meant for the user. Each message names the place, the cause and the remedy."""


class KerasRLError(Exception):
    """A failure that the command line shows as a message, without a traceback."""

    exit_code = 1


class ConfigError(KerasRLError):
    """The settings or flags are wrong, or do not fit the environment or the run."""

    exit_code = 2


class UntrustedCodeError(ConfigError):
    """A run or a model names code that the user has not."""


class DemoError(KerasRLError):
    """A demonstration cannot be read, or does not fit the behavior."""

    exit_code = 2


class ModelError(KerasRLError):
    """An exported model cannot be read, or does not fit the environment."""

    exit_code = 2


class CheckpointError(KerasRLError):
    """Training state cannot be saved or loaded."""


class ExportError(KerasRLError):
    """A policy could not be exported, or its export disagrees with it."""


class TrainingError(KerasRLError):
    """Learning cannot go on."""


class EnvError(KerasRLError):
    """The environment cannot be used, and starting it again would not help."""


class EnvCrashError(EnvError):
    """A running environment crashed or fell silent. Starting it again may help."""


class EditorStoppedError(EnvCrashError):
    """The Unity Editor left Play mode."""


class UserCodeError(KerasRLError):
    """The user's own code raised. The message holds that code's traceback."""
