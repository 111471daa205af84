"""One client's link to the server."""

import sys
from typing import Any, NamedTuple

import psutil


class ProtocolError(Exception):
    """The client sent something that Unity would not. The text is a noun phrase."""


def tcp_links() -> list[Any]:
    """This process's, or on Windows everyone's: it has one list, where Wine names no owners."""
    return (psutil if sys.platform == "win32" else psutil.Process()).net_connections("tcp")


class Connection(NamedTuple):
    """`peer` is gRPC's name for the client's end, such as `ipv4:127.0.0.1:50312`."""

    peer: str
    server_port: int

    def is_lost(self) -> bool:
        """Asks the system, which is slow: grpcio tells of a lost client only during a call."""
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
