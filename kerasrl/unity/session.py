"""The conversation with one game, held on the thread that handles its call."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from google.protobuf.message import DecodeError

from kerasrl.envs.protocol import Controller, EnvRecipe, Exchange, Postponing
from kerasrl.errors import EnvError
from kerasrl.settings import Sampler
from kerasrl.unity import replies
from kerasrl.unity.checks import SilenceWatch
from kerasrl.unity.replies import CLOSING, OK, RESET_COMMAND, reply
from kerasrl.unity.server import Connection, ProtocolError
from kerasrl.unity.side_channels import SideChannel, SideChannels
from kerasrl.unity.team_codecs import TeamCodecs
from kerasrl.unity.wire.messages import UnityMessageProto

logger = logging.getLogger(__name__)


class GameQuitError(Exception):
    """The game said that it is closing, or hung up."""


class Session:
    """Answers the first client that greets like Unity, and turns every other away.

    While a controller is attached, each call is decoded, decided and answered right in its
    handler. Without one, the handler waits, and Unity with it.

    Attributes:
        connection: The game's, once it has greeted.
        has_begun: Whether the game has been reset. Only from then on does it quit when told to.
        failure: What ended the conversation.
        progress: Rises when a call of the game's arrives and when it is answered, so it is even
            while the game has the word.
    """

    def __init__(
        self,
        recipe: EnvRecipe,
        *,
        on_stop: Callable[[], None],
        channels: Sequence[SideChannel] = (),
    ) -> None:
        """`on_stop` is called after the game has been paused or has failed."""
        self.connection: Connection | None = None
        self.has_begun = False
        self.failure: BaseException | None = None
        self.progress = 0
        self._recipe, self._on_stop = recipe, on_stop
        self._side_channels = SideChannels(recipe, channels)
        self._silence = SilenceWatch(
            lambda: self.is_playing,
            timeout=recipe.settings.timeout_wait if recipe.settings.env_path else None,
        )
        self._parameters: dict[str, Sampler] = {}
        self._parameters_changed = False
        self._wants_reset = True
        self._is_closed = False
        self._has_warned = False
        self._controller: Controller | None = None
        self._postponing: Postponing | None = None
        # The handler holds this lock except while it waits for a controller.
        self._lock = threading.Lock()
        self._attached = threading.Condition(self._lock)

    @property
    def is_playing(self) -> bool:
        return self._controller is not None

    def attach(self, controller: Controller | None) -> None:
        """Sets who answers the game. Once this returns, the one before is not called again."""
        self._controller = controller
        with self._lock:
            self._postponing = controller if isinstance(controller, Postponing) else None
            self._attached.notify_all()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        # Sending a sampler restarts its random sequence, so it is not done for nothing.
        self._parameters_changed |= parameters != self._parameters
        self._parameters = dict(parameters)

    def reset(self) -> None:
        self._wants_reset = True

    def close(self) -> None:
        """Answers the pending call, and any later one, by telling the game to quit."""
        self._is_closed = True
        self._silence.close()
        self.attach(None)

    def answer(self, request: bytes, connection: Connection) -> bytes:
        if connection is not self.connection and not self._admit(request, connection):
            return CLOSING
        with self._lock:
            self.progress += 1
            try:
                return self._converse(request)
            except BaseException as error:  # even SystemExit belongs to the thread that runs us
                self._fail(error)
                return CLOSING
            finally:
                self.progress += 1

    def after_reply(self) -> None:
        with self._lock:
            try:
                if self._postponing:
                    self._postponing.catch_up()
            except BaseException as error:
                self._fail(error)

    def part(self, connection: Connection, cause: OSError | ProtocolError) -> None:
        if connection is self.connection:
            self._fail(GameQuitError() if isinstance(cause, OSError) else cause)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, ProtocolError):
            error = EnvError(
                f"The game sent {error}. If that is too much, send fewer or smaller observations "
                "per player; otherwise check that its ML-Agents package is unchanged."
            )
        self.failure = self.failure or error
        self._is_closed = True
        self._silence.close()
        self._on_stop()

    def _admit(self, request: bytes, connection: Connection) -> bool:
        try:
            if not replies.is_greeting(UnityMessageProto.FromString(request)):
                return False
        except DecodeError:
            return False
        with self._lock:
            if self.connection is None:
                self.connection = connection
            elif not self._has_warned:
                self._has_warned = True
                logger.warning("A second game called on the port of the first, and was refused.")
            return self.connection is connection

    def _converse(self, data: bytes) -> bytes:
        if self._is_closed:
            return CLOSING
        try:
            request = UnityMessageProto.FromString(data)
        except DecodeError:
            raise ProtocolError("a message that is not one of Unity's") from None
        if request.header.status != OK:
            raise GameQuitError
        if self.progress == 1:
            peer = replies.read_greeting(request)
            self._teams = TeamCodecs(peer, self._recipe.settings.image_order)
            return replies.welcome(self._recipe)
        return self._step(request)

    def _step(self, request: UnityMessageProto) -> bytes:
        if (controller := self._wait_for_controller()) is None:
            return CLOSING
        # Also an exchange that a reset drops is read: it may announce a behavior.
        output = request.unity_output
        messages = output.rl_output.side_channel
        statistics = self._side_channels.receive(messages) if messages else ()
        exchange = Exchange(self._teams.read(output), statistics)
        if any(x.num_ended < len(x.agent_ids) for x in exchange.records.values()):
            self._silence.note_decision()
        if not self._wants_reset and not controller.observe(exchange):
            self._controller = None
            self._on_stop()
            if (controller := self._wait_for_controller()) is None:
                return CLOSING
        if self._parameters_changed or self._wants_reset:
            self._parameters_changed = False
            self._side_channels.send_parameters(self._parameters)
        if self._wants_reset:
            if self.has_begun:
                self._teams.note_reset()
            else:
                self._silence.start()
            self._wants_reset, self.has_begun = False, True
            return reply(RESET_COMMAND, self._side_channels.outgoing())
        return reply(self._teams.write(controller.decide(exchange)), self._side_channels.outgoing())

    def _wait_for_controller(self) -> Controller | None:
        """None if the session is closed first."""
        while (controller := self._controller) is None and not self._is_closed:
            self._attached.wait()
        return controller
