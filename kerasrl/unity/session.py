"""Answers a game's calls: first its handshake, then each step."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from google.protobuf.message import DecodeError

from kerasrl.envs.protocol import Controller, EnvRecipe, Exchange, Postponing
from kerasrl.errors import EnvError
from kerasrl.settings import Sampler
from kerasrl.unity.checks import SilenceWatch
from kerasrl.unity.server import Connection, ProtocolError
from kerasrl.unity.side_channels import SideChannel, SideChannels, as_seed
from kerasrl.unity.team_codecs import Peer, TeamCodecs
from kerasrl.unity.wire.generated.unity_pb2 import (
    CommandProto,
    UnityMessageProto,
    UnityRLCapabilitiesProto,
    UnityRLInputProto,
)

logger = logging.getLogger(__name__)

OK = 200
CLOSING = UnityMessageProto(header={"status": 400}).SerializeToString()
RESET_COMMAND = UnityRLInputProto(command=CommandProto.RESET)
MAX_REPLY_BYTES = 4 * 2**20  # Unity keeps gRPC's default limit

_COMMUNICATION_VERSION = "1.5.0"
# The release of ML-Agents' Python package that speaks it. Old games compare theirs with it.
_PACKAGE_VERSION = "1.1.0"
_CAPABILITIES = UnityRLCapabilitiesProto(
    baseRLCapabilities=True,
    concatenatedPngObservations=True,
    compressedChannelMapping=True,
    hybridActions=True,
    trainingAnalytics=False,
    variableLengthObservation=True,
    multiAgentGroups=True,
)


class GameQuitError(Exception):
    """The game said that it is closing, or hung up."""


class Session:
    """Answers the first client that sends Unity's handshake, and refuses every other.

    While a controller is attached, each call is decoded, decided and answered right in its
    handler. Without one, the handler waits, and Unity with it.

    Attributes:
        connection: The game's, after its handshake.
        has_begun: Whether the game has been reset. Only from then on does it quit when told to.
        failure: What ended the conversation.
        progress: Rises when a call of the game's arrives and when it is answered, so it is even
            while we wait for the game.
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
                return self._respond(request)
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

    def disconnect(self, connection: Connection, cause: OSError | ProtocolError) -> None:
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
            if not _is_handshake(UnityMessageProto.FromString(request)):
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

    def _respond(self, data: bytes) -> bytes:
        if self._is_closed:
            return CLOSING
        try:
            request = UnityMessageProto.FromString(data)
        except DecodeError:
            raise ProtocolError("a message that is not one of Unity's") from None
        if request.header.status != OK:
            raise GameQuitError
        if self.progress == 1:
            peer = _read_handshake(request)
            self._teams = TeamCodecs(peer, self._recipe.settings.image_order)
            return _handshake_reply(self._recipe)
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
            return encode_reply(RESET_COMMAND, self._side_channels.outgoing())
        actions = self._teams.write(controller.decide(exchange))
        return encode_reply(actions, self._side_channels.outgoing())

    def _wait_for_controller(self) -> Controller | None:
        """Returns the controller once there is one, or None if the session closes."""
        while (controller := self._controller) is None and not self._is_closed:
            self._attached.wait()
        return controller


def encode_reply(rl_input: UnityRLInputProto, side_channel: bytes) -> bytes:
    """Returns a whole UnityMessageProto around a command or the actions."""
    whole = UnityMessageProto()
    whole.header.status = OK
    whole.unity_input.rl_input.CopyFrom(rl_input)
    whole.unity_input.rl_input.side_channel = side_channel
    whole.unity_input.rl_input.SetInParent()  # Unity needs it even when it is empty.
    message = whole.SerializeToString()
    if len(message) > MAX_REPLY_BYTES:
        raise EnvError(
            f"A reply to the game has {len(message):,} bytes, {len(side_channel):,} of them from "
            f"side channels, and Unity accepts {MAX_REPLY_BYTES:,}. Spread large messages over "
            "several steps, or the agents over more players."
        )
    return message


def _is_handshake(request: UnityMessageProto) -> bool:
    handshake = request.unity_output.rl_initialization_output
    return request.header.status == OK and bool(handshake.communication_version)


def _read_handshake(request: UnityMessageProto) -> Peer:
    handshake = request.unity_output.rl_initialization_output
    version, package = handshake.communication_version, handshake.package_version
    major, minor, *_ = [*version.split("."), ""]
    if major != "1":
        raise EnvError(
            f"The game speaks version {version} of Unity's protocol (ML-Agents package "
            f"{package or 'unknown'}), and kerasrl speaks {_COMMUNICATION_VERSION}. Build it with "
            "a com.unity.ml-agents package that speaks 1.x, such as 2.0 or 3.0."
        )
    if not handshake.capabilities.baseRLCapabilities:
        logger.warning(
            "The game does not say that it supports training. If training fails, update its "
            "ML-Agents package."
        )
    logger.info("Connected to Unity: ML-Agents package %s, protocol %s.", package, version)
    return Peer(package or None, reads_deprecated_actions=minor in ("0", "1", "2"))


def _handshake_reply(recipe: EnvRecipe) -> bytes:
    message = UnityMessageProto(header={"status": OK})
    start = message.unity_input.rl_initialization_input
    start.seed = as_seed(recipe.seed)
    start.num_areas = recipe.settings.num_areas
    start.communication_version = _COMMUNICATION_VERSION
    start.package_version = _PACKAGE_VERSION
    start.capabilities.CopyFrom(_CAPABILITIES)
    return message.SerializeToString()
