"""Translates between Unity's lists of agents and our arrays."""

import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec, ExportTarget, TeamKey, any_blank
from kerasrl.envs.protocol import Actions, Records
from kerasrl.errors import EnvError
from kerasrl.unity.checks import StillCameraCheck
from kerasrl.unity.wire.generated.unity_pb2 import (
    AgentInfoProto,
    UnityOutputProto,
    UnityRLInputProto,
)
from kerasrl.unity.wire.messages import WireError, parse_team_key, read_action_spec
from kerasrl.unity.wire.observations import ObservationDecoder, decode_action_masks

_SCALARS = operator.attrgetter("done", "id", "reward", "group_id", "group_reward")
_NONE_TRUNCATED = np.zeros(0, bool)


class Peer(NamedTuple):
    """What a game's handshake tells about it."""

    package_version: str | None
    reads_deprecated_actions: bool


class TeamCodecs:
    """Reads the records and writes the actions of every team of one game."""

    def __init__(self, peer: Peer, image_order: str) -> None:
        self._peer, self._image_order = peer, image_order
        self._announced: dict[str, ActionSpec] = {}
        self._teams: dict[str, _TeamCodec] = {}
        self._waiting: list[tuple[str, int]] = []  # each team's name, and how many of it wait
        self._was_reset = False

    def note_reset(self) -> None:
        """Drops the ends in the next output, which follows a RESET in mid-run.

        Unity finishes the interrupted step with actions of zeros, which nobody chose. An episode
        that ends there tells nothing about the policy.
        """
        self._was_reset = True

    def read(self, output: UnityOutputProto) -> dict[TeamKey, Records]:
        records = {}
        self._waiting = []
        drops_ends, self._was_reset = self._was_reset, False
        name = ""
        try:
            if output.HasField("rl_initialization_output"):
                for brain in output.rl_initialization_output.brain_parameters:
                    name = brain.brain_name
                    self._announced[name] = read_action_spec(brain)
            lists = output.rl_output.agentInfos
            # A protobuf map's order differs between processes, and a seeded run must not.
            for name in sorted(lists):
                infos = lists[name].value[:]
                if infos := [info for info in infos if not info.done] if drops_ends else infos:
                    team = self._teams.get(name) or self._meet(name, infos[0])
                    records[team.key] = table = team.read(infos)
                    if count := len(table.agent_ids) - table.num_ended:
                        self._waiting.append((name, count))
        except WireError as error:
            raise EnvError(f"Behavior {parse_team_key(name).behavior!r}: {error}") from None
        return records

    def write(self, actions: Mapping[TeamKey, Actions]) -> UnityRLInputProto:
        """Returns the answer to the output read last."""
        rl_input = UnityRLInputProto()
        for name, count in self._waiting:
            add = rl_input.agent_actions[name].value.add
            values, choices = actions[self._teams[name].key]
            rows = zip(range(count), values.tolist(), choices.tolist(), strict=True)
            for _, continuous, discrete in rows:
                action = add(continuous_actions=continuous, discrete_actions=discrete)
                if self._peer.reads_deprecated_actions:  # one list of floats, before protocol 1.3
                    action.vector_actions_deprecated.extend(continuous + discrete)
        return rl_input

    def _meet(self, name: str, first: AgentInfoProto) -> "_TeamCodec":
        if name not in self._announced:
            raise EnvError(
                f"The game sent agents of {name!r} without ever describing their actions. "
                "Update its ML-Agents package."
            )
        version = self._peer.package_version
        decoder = ObservationDecoder(first, package_version=version, image_order=self._image_order)
        target = ExportTarget.of_package(version)
        spec = BehaviorSpec(decoder.sensors, self._announced[name], target, package_version=version)
        self._teams[name] = _TeamCodec(parse_team_key(name), spec, decoder, first)
        return self._teams[name]


class _TeamCodec:
    def __init__(
        self, key: TeamKey, spec: BehaviorSpec, decoder: ObservationDecoder, first: AgentInfoProto
    ) -> None:
        self.key, self._spec, self._decoder = key, spec, decoder
        self._has_decided = False
        self._cameras = StillCameraCheck(key.behavior, decoder.sensors, decoder.decode([first]))

    def read(self, infos: Sequence[AgentInfoProto]) -> Records:
        rows = list(map(_SCALARS, infos))
        done, ids, rewards, group_ids, group_rewards = zip(*rows, strict=True)
        truncated = _NONE_TRUNCATED
        if any(done):
            ended, waiting = _ended_and_waiting(done, ids)
            truncated = np.array([infos[row].max_step_reached for row in ended])
            order = ended + waiting
            infos = [infos[row] for row in order]
            _, ids, rewards, group_ids, group_rewards = zip(*[rows[i] for i in order], strict=True)
        observations = self._decoder.decode(infos)
        self._cameras.look(observations)
        if not self._has_decided and len(truncated) < len(ids):
            self._has_decided = True
            begins_blank = any_blank([values[len(truncated) :] for values in observations])
            self._spec = attrs.evolve(self._spec, begins_blank=begins_blank)
        actions = self._spec.actions
        has_groups = any(group_ids) or any(group_rewards)
        return Records(
            self._spec,
            len(truncated),
            np.array(ids, np.int64),
            observations,
            np.array(rewards, np.float32),
            truncated,
            decode_action_masks(infos, actions) if actions.branches else None,
            np.array(group_ids, np.int64) if has_groups else None,
            np.array(group_rewards, np.float32) if has_groups else None,
        )


def _ended_and_waiting(done: Sequence[bool], ids: Sequence[int]) -> tuple[list[int], list[int]]:
    """Returns the rows that end an episode and those that wait, less any second ends."""
    ended: dict[int, int] = {}
    waiting = []
    for row, is_done in enumerate(done):
        if is_done:
            ended.setdefault(ids[row], row)
        else:
            waiting.append(row)
    return list(ended.values()), waiting
