"""Which addresses to listen on, and whether a port is free on all of them."""

import contextlib
import errno
import ipaddress
import socket
import sys
from collections.abc import Sequence

import psutil

from kerasrl.errors import ConfigError, EnvError

_LOCALHOST = ("127.0.0.1", "::1")


class PortTakenError(EnvError):
    """Another program has the port."""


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
    """Windows lets one address be bound beside another program's wildcard, as mlagents-learn's.

    The socket never listens, so it opens nothing and the firewall does not ask.
    """
    with socket.socket(family) as probe:
        probe.bind(("", port))


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
