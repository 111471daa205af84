"""The gRPC server that Unity calls, and the addresses that it listens on."""

import contextlib
import errno
import ipaddress
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, NamedTuple, Protocol

import psutil

from kerasrl.errors import ConfigError, EnvError

# gRPC reads these as it loads. It would log to the console, also whenever a process is forked.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

_LOCALHOST = ("127.0.0.1", "::1")

MAX_REQUEST_BYTES = 2**29

_SERVICE = "communicator_objects.UnityToExternalProto"
_FREE_PORT_ATTEMPTS = 20
_LAST_REPLY_SECONDS = 1.0
_OPTIONS = {
    # With it, two trainers would share a port and each other's players.
    "grpc.so_reuseport": 0,
    # gRPC refuses a message without telling us, so its limit lies above the one that we explain.
    "grpc.max_receive_message_length": 2 * MAX_REQUEST_BYTES,
    "grpc.compression_enabled_algorithms_bitset": 1 << grpc.Compression.NoCompression,
    "grpc.max_concurrent_streams": 4,
    # A game may ping as it likes while it waits. We never do: one in a debugger cannot answer.
    "grpc.http2.max_ping_strikes": 0,
    "grpc.keepalive_time_ms": 2**31 - 1,
    "grpc.http2.bdp_probe": 0,
    # Without that probe the window is fixed, so it is made wide enough for cameras.
    "grpc.http2.lookahead_bytes": 2**24,
    "grpc.enable_channelz": 0,
}


class PortTakenError(EnvError):
    """Another program has the port."""


class ProtocolError(Exception):
    """The client sent something that Unity would not. The text is a noun phrase."""


class Connection(NamedTuple):
    """A client. `peer` is gRPC's name for its end, such as `ipv4:127.0.0.1:50312`."""

    peer: str
    server_port: int

    def is_lost(self) -> bool:
        """Whether the client has hung up.

        This asks the system, which is slow: grpcio tells of a lost client only during a call.
        """
        # The system's list can skip an entry while other connections come and go.
        return self._is_unlisted() and self._is_unlisted()

    def _is_unlisted(self) -> bool:
        try:
            links = tcp_links()
        except (psutil.Error, OSError):
            return False
        ours = [link for link in links if link.laddr and link.laddr.port == self.server_port]
        clients = {link.raddr.port for link in ours if link.status == psutil.CONN_ESTABLISHED}
        # A system that does not even list the listening socket proves nothing.
        return bool(ours) and int(self.peer.rpartition(":")[2]) not in clients


class Handler(Protocol):
    """Answers the server's clients. Each is the same Connection object in all of its calls."""

    def answer(self, request: bytes, connection: Connection) -> bytes:
        """Returns the reply to one call. It may take as long as it likes."""

    def after_reply(self) -> None:
        """Called after each reply is sent, before the game's next request."""

    def disconnect(self, connection: Connection, cause: OSError | ProtocolError) -> None:
        """Called when a client cannot go on."""


class Server:
    """Unity's gRPC service on each of `hosts`. Port 0 stands for any free one."""

    def __init__(self, handler: Handler, *, port: int, hosts: Sequence[str]) -> None:
        self._handler = handler
        self._connections: dict[str, Connection] = {}
        self._threads = _DaemonThreads(after_call=handler.after_reply)
        # A port that is free on the first host may be taken on another.
        for _ in range(1 if port else _FREE_PORT_ATTEMPTS):
            with contextlib.suppress(PortTakenError):
                self.port = require_free(hosts, port)
                self._server = self._start(hosts)
                return
        raise PortTakenError(f"Port {port} is taken, perhaps by another trainer.")

    def close(self) -> None:
        """Frees the port and drops every client, once a reply that is under way has left."""
        self._server.stop(_LAST_REPLY_SECONDS).wait(2 * _LAST_REPLY_SECONDS)
        self._threads.shutdown()

    def _start(self, hosts: Sequence[str]) -> grpc.Server:
        server = grpc.server(self._threads, options=list(_OPTIONS.items()))
        exchange = grpc.unary_unary_rpc_method_handler(self._exchange)
        server.add_registered_method_handlers(_SERVICE, {"Exchange": exchange})
        try:
            for host in hosts:
                server.add_insecure_port(f"{f'[{host}]' if ':' in host else host}:{self.port}")
        except RuntimeError:  # taken in the meantime
            server.start()  # Only a server that has started lets go of its other addresses.
            server.stop(None)
            raise PortTakenError from None
        server.start()
        return server

    def _exchange(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        peer = context.peer()
        connection = self._connections.setdefault(peer, Connection(peer, self.port))
        if len(request) > MAX_REQUEST_BYTES:
            sizes = f"{len(request):,} bytes, above the limit of {MAX_REQUEST_BYTES:,}"
            self._handler.disconnect(connection, ProtocolError(f"a message of {sizes}"))
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, sizes)
        return self._handler.answer(request, connection)


def hosts_for(bind: str | None, *, launches_player: bool = False) -> list[str]:
    """Returns the addresses to listen on: those that `bind` stands for, or else both loopbacks.

    A wildcard is spelt out, since gRPC would open IPv4 and IPv6 for either one.

    Args:
        launches_player: That game can only call `localhost`, which may mean either loopback.
    """
    if bind is None:
        return _usable(_LOCALHOST)  # Containers often lack IPv6.
    try:
        found = socket.getaddrinfo(bind.strip("[]"), 0, type=socket.SOCK_STREAM)
        hosts = _usable([host for *_, place in found for host in _spelt_out(str(place[0]))])
    except (OSError, UnicodeError):
        hosts = []
    if not hosts:
        raise ConfigError(
            f"Cannot listen on {bind!r}. Give --bind an address of this machine, without a port, "
            "or 0.0.0.0 for all of its IPv4 addresses."
        )
    needs_localhost = launches_player and not set(hosts) & set(_LOCALHOST)
    return hosts + _usable(_LOCALHOST) if needs_localhost else hosts


def _spelt_out(host: str) -> list[str]:
    if not ipaddress.ip_address(host).is_unspecified:
        return [host]
    interfaces = psutil.net_if_addrs().values()
    return [x.address for addresses in interfaces for x in addresses if x.family == _family(host)]


def _usable(hosts: Sequence[str]) -> list[str]:
    usable = []
    for host in dict.fromkeys(hosts):
        with contextlib.suppress(OSError):
            _try_port(host, 0)
            usable.append(host)
    return usable


def require_free(hosts: Sequence[str], port: int) -> int:
    """Returns `port`, or for 0 one that the system picks. grpcio would not say why it failed."""
    try:
        for host in hosts:
            port = _try_port(host, port)
            if sys.platform == "win32":
                _try_wildcard(_family(host), port)
    except OSError as error:
        # Windows refuses the ports that it has reserved with a PermissionError.
        if error.errno == errno.EADDRINUSE or isinstance(error, PermissionError):
            raise PortTakenError from None
        raise EnvError(f"Cannot listen for Unity on port {port}: {error}.") from None
    return port


def _try_port(host: str, port: int) -> int:
    with socket.create_server((host, port), family=_family(host)) as listener:
        return int(listener.getsockname()[1])


def _try_wildcard(family: socket.AddressFamily, port: int) -> None:
    """Raises OSError if another program, such as mlagents-learn, has the port's wildcard.

    Windows would let one address be bound beside it. The socket never listens, so it opens nothing
    and the firewall does not ask.
    """
    with socket.socket(family) as probe:
        probe.bind(("", port))


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def tcp_links() -> list[Any]:
    """Returns this process's TCP connections, or on Windows everyone's: Wine names no owners."""
    return (psutil if sys.platform == "win32" else psutil.Process()).net_connections("tcp")


class _DaemonThreads(Executor):
    """Runs each call on the thread that was used last, or on a new one if all are busy.

    With ThreadPoolExecutor, a pending call would keep the interpreter from exiting.
    """

    def __init__(self, *, after_call: Callable[[], None]) -> None:
        self._after_call = after_call
        self._idle: list[queue.SimpleQueue[Callable[[], object] | None]] = []
        self._is_shut_down = False
        # grpcio reads no result. It only counts calls with this, for a limit that we do not set.
        self._finished: Future[Any] = Future()
        self._finished.set_result(None)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="unity", daemon=True).start()
        inbox.put(partial(function, *args, **kwargs))
        return self._finished

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_shut_down = True
        for inbox in self._idle.copy():
            inbox.put(None)

    def _work(self, inbox: queue.SimpleQueue[Callable[[], object] | None]) -> None:
        while call := inbox.get():
            call()
            # Idle already, so that the game's next call finds this thread and its warm caches.
            self._idle.append(inbox)
            self._after_call()
            if self._is_shut_down:
                return
