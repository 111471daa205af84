"""Listens for games, and gives each connection a thread of its own."""

import contextlib
import errno
import selectors
import socket
import threading
import time
from typing import Protocol

from kerasrl.envs.unity.connection import Connection, ProtocolError
from kerasrl.errors import ConfigError, EnvError

_FREE_PORT_ATTEMPTS = 20
_LAST_REPLY_SECONDS = 1.0


class PortTakenError(EnvError):
    """Another program has the port."""


class Handler(Protocol):
    """Both methods are called on the connection's thread."""

    def answer(self, request: bytes, connection: Connection) -> bytes:
        """The reply to one call. It may take as long as it likes."""

    def part(self, connection: Connection, cause: OSError | ProtocolError) -> None:
        """The connection has ended."""


class Server:
    """Listens on loopback, and on `bind` if given. Port 0 stands for any free one.

    Its threads are daemons, so a pending call never keeps the interpreter from exiting.
    """

    def __init__(
        self, handler: Handler, *, port: int, bind: str | None = None, may_poll: bool = False
    ) -> None:
        self._handler = handler
        self._may_poll = may_poll
        self._listeners = _listen(_hosts(bind), port)
        self.port: int = self._listeners[0].getsockname()[1]
        self._connections: set[Connection] = set()
        # Closing a socket does not wake a thread that waits on it, but closing its peer does.
        self._stop_sender, self._stop_receiver = socket.socketpair()
        self._thread = threading.Thread(target=self._accept, name="unity-port", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Frees the port and drops every client."""
        self._stop_sender.close()
        self._thread.join()
        for link in (self._stop_receiver, *self._listeners):
            link.close()
        for connection in self._connections.copy():
            connection.close(_LAST_REPLY_SECONDS)

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            for link in (self._stop_receiver, *self._listeners):
                selector.register(link, selectors.EVENT_READ, link)
            while True:
                ready = [key.data for key, _ in selector.select()]
                if self._stop_receiver in ready:
                    return
                try:
                    link, _ = ready[0].accept()
                except OSError:  # the client has left already, or we are out of descriptors
                    time.sleep(0.05)
                    continue
                link.setblocking(True)
                connection = Connection(link, may_poll=self._may_poll)
                self._connections.add(connection)
                threading.Thread(
                    target=self._serve, args=(connection, link), name="unity", daemon=True
                ).start()

    def _serve(self, connection: Connection, link: socket.socket) -> None:
        with link:
            try:
                connection.serve(self._handler.answer)
            except (OSError, ProtocolError) as cause:
                self._handler.part(connection, cause)
            finally:
                self._connections.discard(connection)


def _hosts(bind: str | None) -> list[str]:
    """Unity dials `localhost`, which may mean either loopback address."""
    host = "127.0.0.1"
    if bind is not None:
        try:
            host = str(socket.getaddrinfo(bind.strip("[]"), 0, type=socket.SOCK_STREAM)[0][4][0])
            _open(host, 0).close()
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot listen on {bind!r}: {error}. Give --bind an address of this machine, "
                "without a port, or 0.0.0.0 for all of them."
            ) from None
    if host == "::":
        return ["0.0.0.0", "::"]
    hosts = [host] if host == "0.0.0.0" else ["127.0.0.1", host]
    with contextlib.suppress(OSError):  # containers often lack IPv6
        _open("::1", 0).close()
        hosts.append("::1")
    return list(dict.fromkeys(hosts))


def _listen(hosts: list[str], port: int) -> list[socket.socket]:
    """One port on all hosts. One that is free on the first host may be taken on another."""
    for _ in range(1 if port else _FREE_PORT_ATTEMPTS):
        with contextlib.ExitStack() as opened:
            try:
                first = opened.enter_context(_open(hosts[0], port))
                shared = first.getsockname()[1]
                others = [opened.enter_context(_open(host, shared)) for host in hosts[1:]]
            except OSError as error:
                # Windows refuses the ports that it has reserved with a PermissionError.
                if error.errno == errno.EADDRINUSE or isinstance(error, PermissionError):
                    continue
                raise EnvError(f"Cannot listen for Unity on port {port}: {error}.") from None
            opened.pop_all()
            return [first, *others]
    raise PortTakenError(f"Port {port} is taken, perhaps by another trainer.")


def _open(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setblocking(False)
    return listener
