import os
import socket
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest

from kerasrl.errors import EditorStoppedError, EnvError
from kerasrl.unity import server
from kerasrl.unity import server as ports
from kerasrl.unity.server import PortTakenError, Server
from tests.player.launch import ROOT
from tests.unity.support import (
    METHOD,
    PATIENCE,
    Game,
    Recorder,
    agent,
    listening_addresses,
    step,
    wait_until,
)

FIRST = step({"A?team=0": [agent(1)]}, announce=["A?team=0"])
LOOPBACK = ports.hosts_for(None)


class Mirror:
    def answer(self, request, connection):
        self.connection = connection
        return request[::-1]

    def after_reply(self):
        pass


@pytest.fixture
def serve(cleanup):
    def start(handler=None, **options):
        started = Server(handler or Mirror(), **{"port": 0, "hosts": LOOPBACK, **options})
        cleanup.callback(started.close)
        return started

    return start


def call(channel, message, **options):
    return channel.unary_unary(METHOD)(message, timeout=PATIENCE, **options)


def test_messages_of_every_size_come_back(serve):
    rng = np.random.default_rng(0)
    with Game(serve().port, [("grpc.max_receive_message_length", -1)]).channel as channel:
        for size in [0, 1, 2**16, 5 * 2**20, 20 * 2**20]:  # gRPC's own limit is 4 MiB
            message = rng.bytes(size)
            assert call(channel, message) == message[::-1]


def test_the_games_oversized_message_ends_the_run_with_both_sizes(editor, monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 1000)
    env, game = editor()
    game.begin(bytes(1001))
    with pytest.raises(EnvError, match="1,001 bytes, above the limit of 1,000"):
        env.run(Recorder(1))


def test_a_compressed_message_is_refused(serve):
    with Game(serve().port).channel as channel, pytest.raises(grpc.RpcError) as refusal:
        call(channel, bytes(10_000), compression=grpc.Compression.Gzip)
    assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED


@pytest.mark.parametrize("host", LOOPBACK)
def test_each_loopback_address_answers_and_knows_when_its_client_is_lost(serve, host):
    port = serve(mirror := Mirror()).port
    with Game(port, host=host).channel as channel:
        assert call(channel, b"ab") == b"ba"
        assert not mirror.connection.is_lost()
    wait_until(mirror.connection.is_lost)


def test_a_system_that_lists_no_connections_loses_no_client(serve, monkeypatch):
    with Game(serve(mirror := Mirror()).port).channel as channel:
        call(channel, b"")
        monkeypatch.setattr("kerasrl.unity.server.tcp_links", list)
        assert not mirror.connection.is_lost()


def test_a_silent_editor_is_awaited_until_it_hangs_up(editor):
    env, game = editor()
    game.begin(FIRST)
    threading.Thread(
        target=lambda: (wait_until(lambda: env._silent_ticks > 2), env.interrupt())
    ).start()
    env.run(Recorder(9))
    game.channel.close()
    with pytest.raises(EditorStoppedError):
        env.run(Recorder(9))


@pytest.mark.parametrize("is_noticed_early", [True, False])
@pytest.mark.parametrize("host", LOOPBACK)
def test_a_port_is_not_shared_on_either_address(serve, monkeypatch, host, is_noticed_early):
    if not is_noticed_early:
        monkeypatch.setattr(server, "require_free", lambda hosts, port: port)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    offers_to_share = hasattr(socket, "SO_REUSEPORT")
    with socket.create_server((host, 0), family=family, reuse_port=offers_to_share) as other:
        port = other.getsockname()[1]
        with pytest.raises(PortTakenError, match=f"Port {port} is taken"):
            serve(port=port)
    assert not listening_addresses(port)


@pytest.mark.slow
def test_the_console_stays_quiet_and_a_pending_call_does_not_delay_the_exit():
    program = """
import os, subprocess, sys, threading
from kerasrl.unity.server import Server
from tests.unity.support import Game

class Stuck:
    def answer(self, request, connection):
        arrived.set()
        threading.Event().wait()

    def after_reply(self):
        pass

arrived = threading.Event()
server = Server(Stuck(), port=0, hosts=["127.0.0.1"])
game = Game(server.port)
pending = game.send(b"")
arrived.wait()
forks = {"preexec_fn": os.getpid} if os.name == "posix" else {}
subprocess.run([sys.executable, "-S", "-c", ""], **forks)
"""
    variables = {name: x for name, x in os.environ.items() if not name.startswith("GRPC_")}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
