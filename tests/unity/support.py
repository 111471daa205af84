"""A game that a test moves call by call, over grpcio's client, and a controller that records."""

import socket
import struct
import time
import uuid

import grpc
import numpy as np
import psutil

from kerasrl.envs.protocol import Actions
from kerasrl.unity.server import tcp_links
from kerasrl.unity.wire.generated.unity_pb2 import UnityMessageProto
from tests.player import wire
from tests.player.wire import blob, number, real

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
PATIENCE = 60  # seconds; only a broken test waits this long


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening_addresses(port):
    """gRPC opens an IPv4 address as the IPv6 one that stands for it."""
    links = tcp_links()
    ours = [x.laddr for x in links if x.status == psutil.CONN_LISTEN and x.laddr.port == port]
    return {address.ip.removeprefix("::ffff:") for address in ours}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def greeting(version="1.5.0"):
    hello = blob(2, version.encode()) + blob(7, b"3.0.0") + blob(8, number(1, 1))
    return wire.message(blob(2, hello))


def agent(id, *, reward=0.0, done=False, truncated=False, group=0, mask=(), sees=None):
    """An AgentInfoProto. By default the agent sees its id and its reward."""
    sees = np.asarray([id, reward] if sees is None else sees)
    observation = wire.Sensor("eye", sees.shape).encoder(channels_last=False)(sees)
    scalars = real(7, reward) + number(8, done) + number(9, truncated) + number(10, id)
    grouping = number(14, group) + real(15, group / 2)
    return scalars + wire.numbers(11, mask) + observation + grouping


def step(teams, *, announce=(), side_channel=b"", actions=(1, ())):
    lists = {name: b"".join(blob(1, info) for info in infos) for name, infos in teams.items()}
    entries = b"".join(blob(2, blob(1, k.encode()) + blob(2, v)) for k, v in lists.items())
    brains = b"".join(blob(5, wire.brain_parameters(name, *actions)) for name in announce)
    return wire.message(blob(1, entries + blob(3, side_channel)) + blob(2, brains))


def frame(channel, message):
    return uuid.UUID(channel).bytes_le + struct.pack("<i", len(message)) + message


class Game:
    def __init__(self, port, options=(), host="127.0.0.1"):
        self.channel = grpc.insecure_channel(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), *options],
        )
        self._call = self.channel.unary_unary(METHOD, None, UnityMessageProto.FromString)

    def send(self, request):
        return self._call.future(request, timeout=PATIENCE)

    def begin(self, *requests):
        """Greets, and then makes the other calls in the background. Returns the replies so far."""
        replies = [self.send(greeting()).result()]
        waiting = [wire.message(None), *requests]

        def go_on(call=None):
            if call is not None:
                if call.code() is not grpc.StatusCode.OK:
                    return
                replies.append(call.result())
            if waiting:
                self.send(waiting.pop(0)).add_done_callback(go_on)

        go_on()
        return replies


class Recorder:
    """Pauses after `count` exchanges. Acts with id / 1000 and each branch's last legal choice."""

    def __init__(self, count):
        self.count, self.observed, self.decided = count, [], []

    def observe(self, exchange):
        self.observed.append(exchange)
        return len(self.observed) < self.count

    def decide(self, exchange):
        self.decided.append(exchange)
        return {key: self._act(records) for key, records in exchange.records.items()}

    def _act(self, records):
        spec, ids = records.spec.actions, records.agent_ids[records.num_ended :]
        allowed = np.ones((len(ids), spec.num_choices), bool)
        if records.action_masks is not None:
            allowed = records.action_masks[records.num_ended :]
        choices = [
            [np.flatnonzero(row[branch])[-1] for branch in spec.branch_slices] for row in allowed
        ]
        return Actions(
            np.repeat(ids[:, None] / 1000, spec.continuous_size, 1).astype(np.float32),
            np.array(choices, int).reshape(len(ids), len(spec.branches)),
        )
