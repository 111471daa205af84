"""A built game: finding its program, and its process's command line, logs and end."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError, EnvError
from kerasrl.system.files import user_path
from kerasrl.system.windows import JobTree
from kerasrl.unity.watchdog import WatchedTree

_TAIL_LINES = 30
_TAIL_BYTES = 8192

_SYSTEM_BY_SUFFIX = {".x86_64": "Linux", ".x86": "Linux", ".app": "macOS", ".exe": "Windows"}


class Player:
    """A built game's process. It starts at once, and outlives neither `close` nor this process."""

    def __init__(self, executable: Path, recipe: EnvRecipe, port: int) -> None:
        self.name = f"The Unity player {executable} (worker {recipe.worker_id})"
        arguments = player_arguments(recipe, port)
        self._log = _log_path(arguments, recipe.directory or Path())
        with contextlib.ExitStack() as resources:
            try:
                self._output = resources.enter_context(_open_output(recipe))
                start = JobTree if sys.platform == "win32" else WatchedTree
                self._tree: JobTree | WatchedTree = start(
                    [str(executable), *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    cwd=recipe.directory,
                    env=bypass_proxies(os.environ),
                )
            except OSError as error:
                remedy = _launch_remedy(executable)
                raise EnvError(f"{self.name} cannot be started: {error}. {remedy}") from None
            resources.callback(self._tree.close)
            self._process = self._tree.leader
            self._resources = resources.pop_all()

    def ending(self, wait_seconds: float = 0.0) -> str | None:
        """Returns how the process ended, as the rest of a sentence, or None if it still runs."""
        try:
            code = self._process.wait(wait_seconds)
        except subprocess.TimeoutExpired:
            return None
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}"

    def kill(self) -> None:
        """Ends the game and whatever it started."""
        self._tree.kill()
        self._process.kill()
        self._process.wait()

    def log_tails(self) -> str:
        """Returns the ends of its log and of its console output. Call it after `kill`."""
        tails = {}
        if self._log:
            with contextlib.suppress(OSError), self._log.open("rb") as log:
                tails[f"its log, {self._log}"] = _tail(log)
        tails["its output"] = _tail(self._output)
        parts = [f"The end of {source}:\n{tail}" for source, tail in tails.items() if tail]
        return "\n".join(parts) or "It left no log and no output."

    def close(self, grace_seconds: float) -> None:
        """Gives the game time to quit by itself, and then kills what is left of it."""
        with self._resources:
            try:
                self.ending(grace_seconds)
            finally:
                self.kill()


def player_arguments(recipe: EnvRecipe, port: int) -> list[str]:
    engine, users = recipe.engine, list(recipe.settings.env_args or ())
    arguments = []
    if engine.no_graphics or (engine.no_graphics_monitor and recipe.worker_id != 0):
        arguments += ["-nographics", "-batchmode"]
    arguments += ["--mlagents-port", str(port)]
    if recipe.log_dir and "-logfile" not in map(str.lower, users):
        arguments += ["-logFile", str(recipe.log_dir.absolute() / f"Player-{recipe.worker_id}.log")]
    return arguments + users


def bypass_proxies(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables, with loopback exempt from any proxy."""
    names = ["no_proxy", "NO_PROXY", "no_grpc_proxy"]
    # Windows ignores case in these names, so each gets the same list.
    hosts = [host for name in names for host in variables.get(name, "").split(",") if host]
    exempt = ",".join(dict.fromkeys([*hosts, "localhost", "127.0.0.1", "::1"]))
    return {**variables, **dict.fromkeys(names, exempt)}


def _open_output(recipe: EnvRecipe) -> IO[bytes]:
    """Opens a file for the player's output, and keeps the logs of the start before."""
    if recipe.log_dir is None:
        return tempfile.TemporaryFile()
    recipe.log_dir.mkdir(parents=True, exist_ok=True)
    log, output = (recipe.log_dir / f"Player-{recipe.worker_id}{end}" for end in (".log", ".out"))
    for path in (log, output):
        with contextlib.suppress(OSError):
            path.replace(path.with_stem(f"{path.stem}-prev"))
    return output.open("w+b")


def _log_path(arguments: list[str], directory: Path) -> Path | None:
    lowered = [argument.lower() for argument in arguments[:-1]]
    return directory / arguments[lowered.index("-logfile") + 1] if "-logfile" in lowered else None


def _launch_remedy(executable: Path) -> str:
    if not os.access(executable, os.X_OK):
        return "It is not executable: allow that with chmod +x."
    return "Check that it was built for this system and processor."


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = file.read().decode("utf-8", "replace").splitlines()
    return "\n".join([f"    {line}" for line in lines if line.strip()][-_TAIL_LINES:])


def find_executable(env_path: str, *, platform: str = sys.platform) -> Path:
    """Returns the absolute path of the player that `env_path` names, suffix or not."""
    given = Path(os.path.abspath(user_path(env_path.strip())))
    stem = given.with_suffix("") if given.suffix.lower() in _SYSTEM_BY_SUFFIX else given
    system = {"win32": "Windows", "darwin": "macOS"}.get(platform, "Linux")
    for candidate in _candidates(given, stem, system):
        if os.path.isfile(candidate):
            return candidate
    for suffix, built_for in _SYSTEM_BY_SUFFIX.items():
        if built_for != system and os.path.exists(f"{stem}{suffix}"):
            raise ConfigError(
                f"env_path: {stem}{suffix} was built for {built_for}, and this is {system}. "
                f"Build the game for {system}."
            )
    raise ConfigError(
        f"env_path: there is no Unity player at {given}. Give --env the path of the built game, "
        "or leave it out to train in the Editor."
    )


def _candidates(given: Path, stem: Path, system: str) -> Iterator[Path]:
    suffixes = [suffix for suffix, built_for in _SYSTEM_BY_SUFFIX.items() if built_for == system]
    if given.suffix.lower() in suffixes:
        yield given
    yield from (Path(f"{stem}{suffix}") for suffix in suffixes)
    if system == "macOS":
        programs = Path(f"{stem}.app", "Contents", "MacOS")
        yield programs / stem.name
        yield from _listing(programs)
    for path in _listing(stem):
        if path.suffix.lower() in suffixes and not path.name.startswith("UnityCrashHandler"):
            yield path
    # A script that starts the game.
    yield stem


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []
