import contextlib
import socket
import struct
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.envs.unity import connection
from kerasrl.envs.unity.connection import Connection, ProtocolError
from kerasrl.envs.unity.server import Server
from kerasrl.errors import EnvError
from tests.envs.unity.support import METHOD, PATIENCE, Game, Recorder, greeting, step

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS, PING, WINDOW, CONTINUATION = 0, 1, 3, 4, 6, 8, 9


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def call(stream, message):
    body = struct.pack(">BI", 0, len(message)) + message
    return frame(HEADERS, 4, stream, b"\x83") + frame(DATA, 1, stream, body)


class Tape:
    """A socket that delivers the given pieces, and keeps what is written to it."""

    def __init__(self, *pieces):
        self.pieces, self.written = list(pieces), b""

    def setsockopt(self, *option):
        pass

    def recv(self, size):
        return self.pieces.pop(0) if self.pieces else b""

    def sendall(self, data):
        self.written += data

    def play(self):
        with contextlib.suppress(ConnectionResetError):
            Connection(self).serve(lambda request, _: request[::-1])
        return self

    def payloads(self, kind):
        found, data = [], self.written
        while data:
            end = 9 + int.from_bytes(data[:3])
            found += [data[9:end]] if data[3] == kind else []
            data = data[end:]
        return found


class Mirror:
    def answer(self, request, connection):
        return request[::-1]

    def part(self, connection, cause):
        pass


@pytest.mark.parametrize(
    "options",
    [[], [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]],
    ids=["growing windows", "small windows"],
)
def test_grpcs_own_client_gets_messages_of_every_size_back(cleanup, monkeypatch, options):
    # With a small window, the client stalls unless it is refilled.
    monkeypatch.setattr(connection, "_OUR_WINDOW", 2**20)
    monkeypatch.setattr(connection, "_REFILL_BYTES", 2**18)
    server = Server(Mirror(), port=0, may_poll=True)
    cleanup.callback(server.close)
    channel = Game(server.port, [*options, ("grpc.max_receive_message_length", -1)]).channel
    cleanup.callback(channel.close)
    rng = np.random.default_rng(0)
    for size in [0, 1, 2**14 - 5, 2**14 - 4, 2**16, 5 * 2**20, *[1000] * 200]:
        message = rng.bytes(size)
        assert channel.unary_unary(METHOD)(message, timeout=PATIENCE) == message[::-1]


def test_a_call_may_be_split_padded_and_arrive_byte_by_byte():
    data = PREFACE + frame(HEADERS, 0, 1, b"\x83") + frame(CONTINUATION, 4, 1, b"\x86")
    data += frame(DATA, 8, 1, b"\2" + b"\0\0\0\0\3a" + b"\0\0") + frame(0xF0, 0, 0, b"unknown")
    data += frame(DATA, 0, 1, b"bc") + frame(DATA, 1, 1)
    tape = Tape(*[bytes([byte]) for byte in data]).play()
    assert tape.payloads(DATA) == [b"\0\0\0\0\3cba"]


def test_a_reply_keeps_within_the_clients_window():
    start = PREFACE + frame(SETTINGS, 0, 0, struct.pack(">HI", 4, 6)) + call(1, b"abcdef")
    more = frame(WINDOW, 0, 1, (2).to_bytes(4))
    wider = frame(SETTINGS, 0, 0, struct.pack(">HI", 4, 7))
    assert Tape(start, more, wider).play().payloads(DATA) == [b"\0\0\0\0\6f", b"ed", b"c"]


def test_a_cancelled_call_gets_no_reply():
    data = PREFACE + call(1, b"ab") + frame(RESET, 0, 1, bytes(4)) + call(3, b"cd")
    assert Tape(data).play().payloads(DATA) == [b"\0\0\0\0\2dc"]


def test_pings_are_acknowledged_while_a_call_is_pending(editor, cleanup):
    env, _ = editor()
    link = cleanup.enter_context(socket.create_connection(("127.0.0.1", env.port), PATIENCE))
    link.sendall(PREFACE + call(1, greeting()) + call(3, step({})))
    threading.Timer(0.05, link.sendall, [frame(PING, 0, 0, b"12345678")]).start()
    received = b""
    while frame(PING, 1, 0, b"12345678") not in received:
        data = link.recv(4096)
        assert data
        received += data


def test_an_oversized_message_is_refused_by_its_header():
    header = frame(DATA, 0, 1, struct.pack(">BI", 0, 2**29 + 1))
    with pytest.raises(ProtocolError, match="536,870,913 bytes"):
        Tape(PREFACE + frame(HEADERS, 4, 1) + header).play()


def test_the_games_oversized_message_ends_the_run_with_both_sizes(editor, monkeypatch):
    monkeypatch.setattr(connection, "MAX_REQUEST_BYTES", 1000)
    env, game = editor()
    game.begin(bytes(1001))
    with pytest.raises(EnvError, match="1,001 bytes, above the limit of 1,000"):
        env.run(Recorder(1))


frames = st.builds(
    frame, st.integers(0, 10), st.integers(0, 15), st.integers(0, 3), st.binary(max_size=12)
)


@given(st.lists(frames | st.binary(min_size=1) | st.just(call(1, b"abc")), max_size=12))
def test_any_bytes_are_served_or_refused(pieces):
    with contextlib.suppress(ProtocolError):
        Tape(PREFACE, *pieces).play()
