import errno
import socket
from types import SimpleNamespace

import pytest

from kerasrl.unity import server

LOOPBACK = server.hosts_for(None)


def test_bind_opens_only_its_own_address():
    assert server.hosts_for("127.0.0.1") == ["127.0.0.1"]
    assert server.hosts_for("127.0.0.1", launches_player=True) == ["127.0.0.1"]


@pytest.mark.parametrize(("wildcard", "own"), [("0.0.0.0", "127.0.0.1"), ("::", "::1")])
def test_a_wildcard_stands_for_the_addresses_of_its_own_family(wildcard, own, monkeypatch):
    if own not in LOOPBACK:
        pytest.skip("needs IPv6")
    addresses = [
        SimpleNamespace(family=socket.AF_INET, address="127.0.0.1"),
        SimpleNamespace(family=socket.AF_INET6, address="::1"),
    ]
    monkeypatch.setattr(server.psutil, "net_if_addrs", lambda: {"lo": addresses})
    assert server.hosts_for(wildcard) == [own]


def test_a_launched_player_still_reaches_localhost(monkeypatch):
    monkeypatch.setattr(server, "_try_port", lambda host, port: port)
    assert server.hosts_for("127.0.0.2") == ["127.0.0.2"]
    assert server.hosts_for("127.0.0.2", launches_player=True) == ["127.0.0.2", "127.0.0.1", "::1"]


def test_on_windows_a_port_is_taken_by_another_programs_wildcard(monkeypatch):
    def refuse(family, port):
        raise OSError(errno.EADDRINUSE, "in use")

    monkeypatch.setattr(server, "_try_wildcard", refuse)
    monkeypatch.setattr(server, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(server.PortTakenError):
        server.require_free(["127.0.0.1"], 0)
