"""One client's unary gRPC calls over HTTP/2 (RFC 9113), served on a single thread.

grpcio's server passes each call between several threads, which takes longer than a small game
and its policy together. Unity calls one method, without TLS or compression, so little is needed
in its place. Request headers say nothing new and are skipped undecoded.
"""

import collections
import contextlib
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable

MAX_REQUEST_BYTES = 2**29

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM, _ACK, _END_HEADERS, _PADDED = 0x1, 0x1, 0x4, 0x8
_MAX_STREAMS_SETTING, _WINDOW_SETTING, _MAX_FRAME_SETTING = 3, 4, 5
_FRAME_HEADER = struct.Struct(">IBI")  # 24 bits of size and 8 of type; flags; stream
_SETTING = struct.Struct(">HI")
_MESSAGE_HEADER = struct.Struct(">BI")  # whether compressed; size
_31_BITS = 2**31 - 1

_DEFAULT_WINDOW, _DEFAULT_FRAME_BYTES = 2**16 - 1, 2**14
# Above the largest request, so that only the connection's window ever needs refilling.
_OUR_WINDOW = 2 * MAX_REQUEST_BYTES
_OUR_SETTINGS = {_MAX_STREAMS_SETTING: 4, _WINDOW_SETTING: _OUR_WINDOW, _MAX_FRAME_SETTING: 2**20}
_REFILL_BYTES = 2**24
_READ_BYTES = 2**16
_POLL_SECONDS = 0.002

# HPACK (RFC 7541): a dynamic table of size 0, then ":status: 200" and literal fields.
_REPLY_HEADERS = b"\x20\x88\x00\x0ccontent-type\x10application/grpc"
_REPLY_TRAILERS = b"\x00\x0bgrpc-status\x010"


class ProtocolError(Exception):
    """The client sent something that is no unary gRPC call. The text is a noun phrase."""


class Connection:
    """Takes over an accepted socket. Only `close` may be called from another thread.

    Args:
        may_poll: A core is to spare, so a client that calls again at once is awaited awake.
    """

    def __init__(self, link: socket.socket, *, may_poll: bool = False) -> None:
        self._socket = link
        self._may_poll = may_poll
        self._buffer = bytearray()
        self._arriving: dict[int, bytearray] = {}
        self._arrived: collections.deque[tuple[int, bytes]] = collections.deque()
        self._unrefilled = 0
        # How much more the client lets us send. An open stream may send its credit plus the
        # initial window, which the client can change at any time.
        self._window = self._initial_window = _DEFAULT_WINDOW
        self._credits: dict[int, int] = {}
        self._answering = threading.Lock()

    def serve(self, answer: Callable[[bytes, "Connection"], bytes]) -> None:
        """Answers requests until the connection ends.

        Raises:
            OSError: The connection is closed or broken.
            ProtocolError: The client is to be dropped.
        """
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._open()
        is_quick = False
        while True:
            deadline = time.perf_counter() + _POLL_SECONDS
            while not self._arrived:
                if is_quick:
                    self._poll(deadline)
                self._receive()
                self._read_frames()
            is_quick = self._may_poll and time.perf_counter() < deadline
            stream, request = self._arrived.popleft()
            with self._answering:
                self._reply(stream, answer(request, self))

    def attend(self) -> None:
        """Acknowledges pings and settings without blocking. For an answer that takes long."""
        # A closed connection stays closed, and `serve` reports it after the answer.
        with contextlib.suppress(OSError, ValueError):
            if select.select([self._socket], [], [], 0)[0]:
                self._receive()
                self._read_frames()

    def close(self, grace_seconds: float) -> None:
        """Makes `serve` end, after giving an answer that is under way the time to leave."""
        if self._answering.acquire(timeout=grace_seconds):
            self._answering.release()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _open(self) -> None:
        settings = b"".join(_SETTING.pack(*setting) for setting in _OUR_SETTINGS.items())
        self._socket.sendall(_frame(_SETTINGS, 0, 0, settings))
        self._refill(_OUR_WINDOW - _DEFAULT_WINDOW)
        while not self._buffer.startswith(_PREFACE):
            if not _PREFACE.startswith(self._buffer):
                raise ProtocolError("something other than HTTP/2")
            self._receive()
        del self._buffer[: len(_PREFACE)]
        self._read_frames()

    def _poll(self, deadline: float) -> None:
        """Waking a core that has gone to sleep takes about as long as a light game's step."""
        with contextlib.suppress(ValueError):  # A socket that `select` refuses is simply awaited.
            while (
                not select.select([self._socket], [], [], 0)[0] and time.perf_counter() < deadline
            ):
                _give_way()

    def _receive(self) -> None:
        data = self._socket.recv(_READ_BYTES)
        if not data:
            raise ConnectionResetError
        self._buffer += data

    def _read_frames(self) -> None:
        buffer = self._buffer
        while len(buffer) >= _FRAME_HEADER.size:
            size_and_kind, flags, stream = _FRAME_HEADER.unpack_from(buffer)
            size, kind = size_and_kind >> 8, size_and_kind & 0xFF
            if size > _OUR_SETTINGS[_MAX_FRAME_SETTING]:
                raise ProtocolError("an oversized HTTP/2 frame")
            end = _FRAME_HEADER.size + size
            if len(buffer) < end:
                return
            payload = buffer[_FRAME_HEADER.size : end]
            del buffer[:end]
            self._read_frame(kind, flags, stream & _31_BITS, payload)

    def _read_frame(self, kind: int, flags: int, stream: int, payload: bytearray) -> None:
        if kind == _DATA:
            self._read_data(flags, stream, payload)
        elif kind == _HEADERS:
            self._begin_request(flags, stream)
        elif kind == _WINDOW_UPDATE:
            increment = int.from_bytes(payload[:4]) & _31_BITS
            if stream == 0:
                self._window += increment
            elif stream in self._credits:
                self._credits[stream] += increment
        elif kind == _PING and not flags & _ACK:
            self._socket.sendall(_frame(_PING, _ACK, 0, bytes(payload)))
        elif kind == _SETTINGS and not flags & _ACK:
            if len(payload) % _SETTING.size:
                raise ProtocolError("damaged HTTP/2 settings")
            settings = dict(_SETTING.iter_unpack(payload))
            self._initial_window = settings.get(_WINDOW_SETTING, self._initial_window)
            self._socket.sendall(_frame(_SETTINGS, _ACK, 0, b""))
        elif kind == _RST_STREAM:
            self._arriving.pop(stream, None)
            self._credits.pop(stream, None)

    def _begin_request(self, flags: int, stream: int) -> None:
        if flags & _END_STREAM:
            raise ProtocolError("a call without a message")
        if len(self._credits) >= _OUR_SETTINGS[_MAX_STREAMS_SETTING]:
            raise ProtocolError("too many calls at once")
        self._arriving[stream], self._credits[stream] = bytearray(), 0

    def _read_data(self, flags: int, stream: int, payload: bytearray) -> None:
        self._unrefilled += len(payload)
        if self._unrefilled >= _REFILL_BYTES:
            self._refill(self._unrefilled)
            self._unrefilled = 0
        if (body := self._arriving.get(stream)) is None:
            return
        body += payload[1 : len(payload) - payload[0]] if flags & _PADDED and payload else payload
        is_compressed, size = False, 0
        if len(body) >= _MESSAGE_HEADER.size:
            is_compressed, size = _MESSAGE_HEADER.unpack_from(body)
        if size > MAX_REQUEST_BYTES:
            raise ProtocolError(
                f"a message of {size:,} bytes, above the limit of {MAX_REQUEST_BYTES:,}"
            )
        missing = _MESSAGE_HEADER.size + size - len(body)
        if is_compressed or missing < 0 or (missing and flags & _END_STREAM):
            raise ProtocolError("a call that is not one uncompressed message")
        if flags & _END_STREAM:
            del self._arriving[stream], body[: _MESSAGE_HEADER.size]
            self._arrived.append((stream, bytes(body)))

    def _refill(self, size: int) -> None:
        self._socket.sendall(_frame(_WINDOW_UPDATE, 0, 0, size.to_bytes(4)))

    def _reply(self, stream: int, message: bytes) -> None:
        """One write, unless the client's windows are too small. A cancelled call gets nothing."""
        body = _MESSAGE_HEADER.pack(False, len(message)) + message
        frames, sent = [_frame(_HEADERS, _END_HEADERS, stream, _REPLY_HEADERS)], 0
        while sent < len(body):
            if stream not in self._credits:
                return
            window = min(self._window, self._initial_window + self._credits[stream])
            if (size := min(len(body) - sent, _DEFAULT_FRAME_BYTES, window)) > 0:
                frames.append(_frame(_DATA, 0, stream, body[sent : sent + size]))
                sent += size
                self._window -= size
                self._credits[stream] -= size
            else:
                self._socket.sendall(b"".join(frames))
                frames = []
                self._receive()
                self._read_frames()
        del self._credits[stream]
        frames.append(_frame(_HEADERS, _END_HEADERS | _END_STREAM, stream, _REPLY_TRAILERS))
        self._socket.sendall(b"".join(frames))


def _give_way() -> None:
    """Lets any thread that has work run on this core first."""
    if hasattr(os, "sched_yield"):
        os.sched_yield()
    else:
        time.sleep(0)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return _FRAME_HEADER.pack(len(payload) << 8 | kind, flags, stream) + payload
