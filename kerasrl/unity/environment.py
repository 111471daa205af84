"""A Unity game as an Environment: starts it, watches over it and ends it."""

import logging
import queue
from collections.abc import Mapping, Sequence
from typing import NoReturn

from kerasrl.envs.protocol import Controller, EnvRecipe
from kerasrl.errors import ConfigError, EditorStoppedError, EnvCrashError, EnvError
from kerasrl.settings import Sampler
from kerasrl.unity.player import Player, find_executable
from kerasrl.unity.server import Handler, PortTakenError, Server, hosts_for
from kerasrl.unity.session import GameQuitError, Session
from kerasrl.unity.side_channels import SideChannel

logger = logging.getLogger(__name__)

EDITOR_PORT = 5004

_TICK_SECONDS = 0.1
_TICKS_PER_LOOK = 5  # at whether a silent game is still connected
_QUIT_SECONDS = 5.0  # for a player to close its recordings and logs


class UnityEnvironment:
    """Launches the player at `env_path`, or without one waits for Play in the Editor.

    The thread that calls `run` only keeps watch. The game is played in the Session.
    """

    def __init__(self, recipe: EnvRecipe, channels: Sequence[SideChannel] = ()) -> None:
        env_path = recipe.settings.env_path
        executable = find_executable(env_path) if env_path else None
        self._timeout = recipe.settings.timeout_wait
        # SimpleQueue.put is reentrant, so a signal handler may call it.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_interrupted = self._is_closed = False
        self._progress = self._silent_ticks = 0
        self._session = Session(recipe, on_stop=lambda: self._wakeups.put(None), channels=channels)
        self._player: Player | None = None
        self._server = _listen(self._session, recipe, for_editor=executable is None)
        if executable is None:
            logger.info("Listening on port %d. Press Play in the Unity Editor.", self.port)
            return
        try:
            self._player = Player(executable, recipe, self.port)
        except BaseException:
            self.close()
            raise

    @property
    def port(self) -> int:
        return self._server.port

    def run(self, controller: Controller) -> None:
        session = self._session
        try:
            session.attach(controller)
            while session.is_playing and not (self._is_interrupted or session.failure):
                try:
                    self._wakeups.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    self._keep_watch()
        finally:
            session.attach(None)
            self._is_interrupted = False
        if isinstance(session.failure, GameQuitError):
            if self._player is None:
                raise EditorStoppedError("The Unity Editor has left Play mode.")
            self._fail(self._player, self._player.ending(_QUIT_SECONDS) or "hung up")
        if session.failure:
            raise session.failure

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._session.set_parameters(parameters)

    def reset(self) -> None:
        self._session.reset()

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._wakeups.put(None)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._session.close()
        try:
            if self._player:
                self._player.close(_QUIT_SECONDS if self._session.has_begun else 0.0)
        finally:
            self._server.close()

    def _keep_watch(self) -> None:
        """Checks that the game is still there.

        Silence is counted in ticks, since the clock also runs while we are suspended.
        """
        progress = self._session.progress
        is_games_turn = progress % 2 == 0
        is_silent = is_games_turn and progress == self._progress
        self._progress, self._silent_ticks = progress, self._silent_ticks + 1 if is_silent else 0
        connection = self._session.connection
        if connection and self._silent_ticks % _TICKS_PER_LOOK == 1 and connection.is_lost():
            self._session.disconnect(connection, ConnectionResetError())
        elif self._player and is_games_turn:
            self._check_on(self._player)

    def _check_on(self, player: Player) -> None:
        if ending := player.ending():
            self._fail(player, ending)
        if self._silent_ticks * _TICK_SECONDS > self._timeout:
            self._fail(player, f"was silent for {self._timeout:g} s (--timeout-wait)")

    def _fail(self, player: Player, what_it_did: str) -> NoReturn:
        player.kill()
        event, log_tails = f"{player.name} {what_it_did}", player.log_tails()
        if self._session.connection is not None:
            raise EnvCrashError(f"{event}. {log_tails}")
        raise EnvError(
            f"{event} before it connected. Check that it starts by itself, that its first scene "
            "has an agent whose Behavior Type is Default, and that it has a display or "
            f"--no-graphics. {log_tails}"
        )


def _listen(handler: Handler, recipe: EnvRecipe, *, for_editor: bool) -> Server:
    settings = recipe.settings
    port = settings.base_port + recipe.worker_id
    if for_editor and not settings.port_is_chosen:
        port = EDITOR_PORT
    if not 0 < port < 2**16:
        raise ConfigError(f"Worker {recipe.worker_id} has no port {port}. Change --base-port.")
    hosts = hosts_for(settings.bind, launches_player=not for_editor)
    try:
        return Server(handler, port=port, hosts=hosts)
    except PortTakenError as error:
        if not for_editor and not settings.port_is_chosen:
            return Server(handler, port=0, hosts=hosts)
        where = " and in the Editor's Project Settings > ML-Agents" if for_editor else ""
        raise EnvError(f"{error} Stop that, or choose another with --base-port{where}.") from None
