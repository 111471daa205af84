"""The gRPC server that Unity calls. It deals in bytes, and knows nothing of their meaning."""

import contextlib
import errno
import queue
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import grpc
import psutil

from kerasrl.errors import ConfigError, EnvError

MAX_REQUEST_BYTES = 2**30

Handler = Callable[[bytes, grpc.ServicerContext], bytes]

_SERVICE = "communicator_objects.UnityToExternalProto"
_FREE_PORT_ATTEMPTS = 20
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    # With it, two trainers would share a port and each other's players.
    "grpc.so_reuseport": 0,
    # A client may ping as it likes while its call is left pending.
    "grpc.http2.max_ping_strikes": 0,
    "grpc.enable_channelz": 0,
}


class PortTakenError(EnvError):
    """Another program listens on the port."""


class Server:
    """Listens on loopback, and on `bind` if given. Port 0 stands for any free one."""

    def __init__(self, handler: Handler, *, port: int, bind: str | None = None) -> None:
        self._threads = _HandlerThreads()
        hosts = _hosts(bind)
        for _ in range(1 if port else _FREE_PORT_ATTEMPTS):
            with contextlib.suppress(PortTakenError):
                self.port = port or _probe(hosts[0], 0)
                self._server = self._listen(handler, hosts)
                return
        raise PortTakenError(f"Port {port} is taken, perhaps by another trainer.")

    def has_lost(self, peer: str) -> bool:
        """Whether the connection of the client that gRPC calls `peer` is known to be closed.

        gRPC tells of a lost client only during a call, so this asks the system. It is slow.
        """
        try:
            links = psutil.Process().net_connections("tcp")
        except (psutil.Error, OSError):
            return False
        ours = [link for link in links if link.laddr and link.laddr.port == self.port]
        clients = {link.raddr.port for link in ours if link.status == psutil.CONN_ESTABLISHED}
        # A system that does not even show the listening socket proves nothing.
        return bool(ours) and int(peer.rpartition(":")[2]) not in clients

    def close(self, grace_seconds: float) -> None:
        """Frees the port. Replies that are on their way get `grace_seconds` to leave."""
        self._server.stop(grace_seconds).wait(grace_seconds + 1)
        self._threads.shutdown()

    def _listen(self, handler: Handler, hosts: list[str]) -> grpc.Server:
        for host in hosts:
            _probe(host, self.port)
        server = grpc.server(self._threads, options=list(_OPTIONS.items()))
        methods = {"Exchange": grpc.unary_unary_rpc_method_handler(handler)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
        try:
            for host in hosts:
                server.add_insecure_port(f"{f'[{host}]' if ':' in host else host}:{self.port}")
        except RuntimeError:  # taken since the probe
            server.start()  # only a server that has started lets go of its ports
            server.stop(None).wait()
            raise PortTakenError from None
        server.start()
        return server


class _HandlerThreads(Executor):
    """Runs each call on the thread that was used last, or on a new one if all are busy.

    Unlike with ThreadPoolExecutor, stalled strangers cannot use up the threads, and a pending
    call cannot keep the interpreter from exiting.
    """

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Any]] = []
        self._is_shut_down = False
        # gRPC reads no result: it only counts calls with this, for a limit that we do not set.
        self._finished: Future[Any] = Future()
        self._finished.set_result(None)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="unity", daemon=True).start()
        inbox.put((function, args, kwargs))
        return self._finished

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_shut_down = True
        for inbox in self._idle[:]:
            inbox.put(None)

    def _work(self, inbox: queue.SimpleQueue[Any]) -> None:
        while job := inbox.get():
            function, args, kwargs = job
            function(*args, **kwargs)
            self._idle.append(inbox)
            if self._is_shut_down:
                return


def _hosts(bind: str | None) -> list[str]:
    """Unity dials `localhost`, which may mean either loopback address."""
    hosts = ["127.0.0.1"]
    with contextlib.suppress(OSError):
        _probe("::1", 0)
        hosts.append("::1")
    if bind is None or bind == "localhost":
        return hosts
    try:
        host = str(socket.getaddrinfo(bind.strip("[]"), 0, type=socket.SOCK_STREAM)[0][4][0])
        _probe(host, 0)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"Cannot listen on {bind!r}: {error}. Give --bind an address of this machine, "
            "without a port, or 0.0.0.0 for all of them."
        ) from None
    return [host] if host in ("0.0.0.0", "::") else list(dict.fromkeys([*hosts, host]))


def _probe(host: str, port: int) -> int:
    """Binds for a moment and returns the port. gRPC would fail noisily, and not say why."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        if sys.platform == "win32":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        else:  # the closed connections of an earlier run do not count
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE or isinstance(error, PermissionError):
                raise PortTakenError from None
            raise
        return int(probe.getsockname()[1])
