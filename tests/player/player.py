"""A stand-in for a built Unity player: trains over gRPC, plays an ONNX model, records a .demo."""

import argparse
import math
import os
import sys
import time

import numpy as np

from tests.player import games, harder, held_out, pitfalls, typical, wire
from tests.player.engine import Engine
from tests.player.wire import blob, fields, number, real

RESET, QUIT = 1, 2
GAMES = games.GAMES | typical.GAMES | held_out.GAMES | harder.GAMES | pitfalls.GAMES


def train(engine: Engine) -> None:
    import grpc

    args = engine.args
    channel = grpc.insecure_channel(
        f"localhost:{args.port}",
        [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)],
    )
    call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

    def exchange(output: bytes | None) -> dict:
        request, asked = wire.message(output), time.perf_counter()
        try:
            answer = call(request)
        except grpc.RpcError:
            sys.exit(0)
        engine.waited += time.perf_counter() - asked
        reply = dict(fields(answer))
        if dict(fields(reply.get(1, b""))).get(1) != 200:
            sys.exit(0)
        return dict(fields(reply.get(3, b"")))

    def obey(reply: dict, waiting: dict) -> bool:
        """Apply the trainer's reply; False if it reset the game."""
        parts = list(fields(reply.get(1, b"")))
        engine.read_side_channels(dict(parts).get(5, b""))
        command = dict(parts).get(4, 0)
        if command == QUIT:
            sys.exit(0)
        if command == RESET:
            engine.reset()
            return False
        sent = {e[1].decode(): e.get(2, b"") for e in (dict(fields(v)) for k, v in parts if k == 1)}
        for name, agents in waiting.items():
            actions = [wire.read_action(action) for _, action in fields(sent.get(name, b""))]
            if len(actions) != len(agents):
                engine.refuse(f"{len(actions)} actions for {len(agents)} agents of {name}")
            for (agent, mask), action in zip(agents, actions, strict=False):
                engine.act(agent, mask, *action)
        return True

    capabilities = b"".join(number(k, 1) for k in range(1, 8))
    package = b"2.0.1" if args.package_2 else b"3.0.0"
    hello = (
        blob(1, b"AcademySingleton") + blob(2, b"1.5.0") + blob(7, package) + blob(8, capabilities)
    )
    engine.start(dict(fields(exchange(blob(2, hello))[2])).get(1, 0))
    reply = exchange(None)
    engine.reset()
    obey(reply, {})
    engine.note(event="connected")
    announced, noted = set(), 0
    while True:
        infos, waiting = {}, {}
        for agent, done, info, _, mask, _ in engine.take_reports():
            name = engine.behavior(agent)
            infos.setdefault(name, []).append(blob(1, info))
            if not done:
                waiting.setdefault(name, []).append((agent, mask))
        if engine.decisions >= args.crash_at:
            os._exit(139)
        if engine.decisions >= args.hang_at:
            time.sleep(3600)
        if engine.decisions >= noted + 500:
            noted = engine.decisions
            engine.note()
        if infos:
            output = b"".join(
                blob(2, blob(1, k.encode()) + blob(2, b"".join(v))) for k, v in infos.items()
            )
            output, engine.side_data = blob(1, output + blob(3, engine.side_data)), b""
            if new := sorted(infos.keys() - announced):
                spec = engine.game.continuous, engine.game.branches
                output += blob(
                    2, b"".join(blob(5, wire.brain_parameters(name, *spec)) for name in new)
                )
                announced.update(new)
            if not obey(exchange(output), waiting):
                engine.finish_step()
                continue
        if args.tick_ms:
            time.sleep(args.tick_ms / 1000)
        engine.tick()


def play(engine: Engine) -> None:
    """Play offline, from a model or the scripted expert, and print the mean score."""
    args, records = engine.args, []
    model = None
    if args.onnx:
        from tests.player.unity_model import UnityModel

        model = UnityModel(
            args.onnx, engine.game, args.sample, barracuda=args.package_2, sensors=engine.sensors
        )
    if args.record:
        args.areas = 1
    engine.start(args.seed)
    engine.reset()
    while True:
        reports = engine.take_reports()
        for agent, done, info, _, _, last_action in reports:
            if (
                args.record
                and agent is agent.area.agents[0]
                and (done or len(engine.scores) < args.episodes)
            ):
                # As in Unity, a record holds the action that led to it, not the one taken from it.
                records.append(blob(1, info) + blob(2, wire.write_action(*last_action)))
        if len(engine.scores) >= args.episodes:
            break
        waiting = [(agent, values, mask) for agent, done, _, values, mask, _ in reports if not done]
        if model:
            asking = {agent for agent, _, _ in waiting}
            model.run_finished([r[0] for r in reports if r[0].team == 0 and r[0] not in asking])
        driven = [w for w in waiting if model and w[0].team == 0]
        chosen = (
            dict(zip((w[0] for w in driven), model.decide(driven), strict=False)) if driven else {}
        )
        for agent, _, mask in waiting:
            engine.act(agent, mask, *(chosen.get(agent) or agent.area.expert(agent)))
        engine.tick()
    mean = float(np.mean(engine.scores))
    if args.record:
        meta = number(1, 1) + blob(2, args.game.encode()) + number(3, len(records))
        meta += number(4, len(engine.scores)) + real(5, mean)
        brain = wire.brain_parameters(
            args.behavior or args.game, engine.game.continuous, engine.game.branches
        )
        with open(args.record, "wb") as file:
            file.write((wire.varint(len(meta)) + meta).ljust(33, b"\0"))
            file.writelines(wire.varint(len(part)) + part for part in (brain, *records))
    print(f"{mean:.3f}")


def main(games: dict = GAMES) -> None:
    parser = argparse.ArgumentParser(prog="player", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--game", choices=games, default="Balance")
    add("--behavior", help="behavior name to announce (default: the game's)")
    add("--areas", type=int, help="copies of the game in this player")
    add(
        "--package-2",
        "--channels-last",
        action="store_true",
        help="be Unity package 2.0.1: cameras as [H, W, C], Barracuda's rules, and always --sample",
    )
    add("--score", help="append episode scores and progress to this JSON Lines file")
    add("--tick-ms", type=float, default=0, help="sleep this long per physics tick")
    add("--crash-at", type=int, default=math.inf, metavar="DECISION")
    add("--hang-at", type=int, default=math.inf, metavar="DECISION")
    add("--nan-at", type=int, default=-1, metavar="DECISION")
    add(
        "--mlagents-port",
        dest="port",
        type=int,
        help="connect to a trainer (5004 imitates the Editor)",
    )
    add("--onnx", help="play this model")
    add(
        "--sample",
        action="store_true",
        help="use the model's sampled actions, as Unity does by default",
    )
    add("--record", help="write a .demo file")
    add("--episodes", type=int, default=200)
    add("--seed", type=int, default=0)
    args, _ = parser.parse_known_args()  # Unity's own flags (-batchmode, -logFile) pass unread
    (train if args.port else play)(Engine(args, games))
