"""Records demonstrations, from a user's controller or from a team of agents."""

import collections
import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from kerasrl.data.converters import (
    ObservationConverter,
    convert_action_mask,
    find_action_mask,
    follow_path,
)
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec, TeamKey
from kerasrl.demos.container import ContainerWriter, dump_description, require_writable
from kerasrl.errors import DemoError
from kerasrl.system.files import user_path
from kerasrl.unity.wire import observations as layouts
from kerasrl.unity.wire.generated.unity_pb2 import (
    ActionSpecProto,
    AgentActionProto,
    AgentInfoActionPairProto,
    AgentInfoProto,
    BrainParametersProto,
    CompressionTypeProto,
    ObservationProto,
    ObservationTypeProto,
)
from kerasrl.unity.wire.messages import parse_team_key
from kerasrl.unity.wire.observations import join_pngs

if TYPE_CHECKING:
    from gymnasium import Space

    from kerasrl.envs.protocol import Actions, Exchange, Records

Action = tuple[np.ndarray, np.ndarray]
"""[K] continuous values in the environment's units, and [D] choices from 0."""

# Channels last is the one form of uncompressed image that every Unity package means alike.
_FLOAT_AXES = {
    SensorKind.VECTOR: layouts.VECTOR_AXES,
    SensorKind.ENTITIES: layouts.ENTITY_AXES,
    SensorKind.IMAGE: layouts.CHANNELS_LAST_AXES,
}


class DemoWriter:
    """Writes one agent's episodes to a .demo file.

        with DemoWriter.for_spaces("expert.demo", env.observation_space, env.action_space) as demo:
            observation, _ = env.reset()
            demo.begin_episode(observation)
            while demo.in_episode:
                action = controller(observation)
                observation, reward, terminated, truncated, _ = env.step(action)
                demo.add_step(action, observation, reward, terminated, truncated)

    Made from spaces, it takes members of them. Made from a plain BehaviorSpec, it takes a list
    with one array for each sensor, and a flat action: continuous values, then each branch's choice.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        spec: BehaviorSpec,
        *,
        behavior_name: str | None = None,
        overwrite: bool = False,
    ) -> None:
        location = user_path(os.fspath(path))
        self.spec = spec
        self.in_episode = False
        is_native = all(sensor.native for sensor in spec.sensors)
        self._converter = ObservationConverter(spec.sensors) if is_native else None
        key = parse_team_key(behavior_name or location.stem)
        self._file = ContainerWriter(location, _encode_behavior(spec, key), overwrite=overwrite)

    @classmethod
    def for_spaces(
        cls,
        path: str | os.PathLike[str],
        observation_space: "Space[Any]",
        action_space: "Space[Any]",
        *,
        behavior_name: str | None = None,
        image_order: str = "auto",
        overwrite: bool = False,
    ) -> Self:
        """Opens a writer for a Gymnasium or PettingZoo agent. `image_order` is as in settings."""
        from kerasrl.envs.spaces import describe_spaces  # Reading needs no Gymnasium.

        spec = describe_spaces(observation_space, action_space, image_order=image_order)
        return cls(path, spec, behavior_name=behavior_name, overwrite=overwrite)

    def begin_episode(self, observation: Any, *, action_mask: Any = None) -> None:
        """Takes an episode's first observation. One that is under way ends as truncated.

        Args:
            action_mask: True for each choice that is allowed now. By default, the "action_mask"
                of a dict observation.
        """
        observations, allowed = self._convert(observation, action_mask)
        self._file.begin_episode(_encode_record(self.spec, observations, allowed=allowed))
        self.in_episode = True

    def add_step(
        self,
        action: Any,
        observation: Any,
        reward: float = 0.0,
        terminated: bool = False,
        truncated: bool = False,
        *,
        action_mask: Any = None,
    ) -> None:
        """Takes an action, then what came of it, in the order of Gymnasium's `step`."""
        if not self.in_episode:
            raise DemoError("No episode is under way. Call begin_episode before add_step.")
        observations, allowed = self._convert(observation, action_mask)
        done = bool(terminated or truncated)
        record = _encode_record(
            self.spec,
            observations,
            allowed=allowed,
            previous_action=_split_action(action, self.spec.actions),
            reward=float(reward),
            done=done,
            truncated=done and not terminated,
        )
        self._file.write(record)
        self.in_episode = not done

    def close(self) -> None:
        """Completes the file. May be called twice."""
        self.in_episode = False
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _convert(self, observation: Any, mask: Any) -> tuple[list[np.ndarray], np.ndarray | None]:
        actions, sensors = self.spec.actions, self.spec.sensors
        if mask is None and actions.branches:
            mask = find_action_mask(observation, None)
        allowed = None if mask is None else convert_action_mask(mask, actions)
        if self._converter:
            return [rows[0] for rows in self._converter.batch([observation])], allowed
        if not isinstance(observation, list | tuple) or len(observation) != len(sensors):
            raise DemoError(f"Give the observation as a list of {len(sensors)}, one per sensor.")
        return list(map(_check_observation, sensors, observation)), allowed


def _check_observation(sensor: SensorSpec, observation: Any) -> np.ndarray:
    values = np.asarray(observation)
    if values.shape != sensor.shape or (values.dtype != "uint8" and sensor.dtype == "uint8"):
        raise DemoError(
            f"The observation for sensor {sensor.name!r} is {values.dtype} of shape "
            f"{values.shape}. Give {sensor.dtype} of shape {sensor.shape}."
        )
    return values


def _split_action(action: Any, spec: ActionSpec) -> Action:
    size = spec.continuous_size
    with contextlib.suppress(LookupError, TypeError, ValueError):
        values = _flatten_action(action, spec)
        if len(values) == size + len(spec.branches) and np.isfinite(values).all():
            choices = values[size:] - spec.starts
            if ((choices >= 0) & (choices < spec.branches) & (choices % 1 == 0)).all():
                return values[:size], choices.astype(int)
    raise DemoError(
        f"The action {action!r} does not fit. Give {size} finite continuous values, and a choice "
        f"within each of the discrete branches {list(spec.branches)}."
    )


def _flatten_action(action: Any, spec: ActionSpec) -> np.ndarray:
    """Returns an action's continuous values, followed by its choices."""
    if not spec.native:
        return np.asarray(action, float).ravel()
    parts = sorted(spec.native, key=lambda part: not part.is_continuous)
    arrays = [follow_path(action, part.path) for part in parts]
    return np.concatenate([np.asarray(array, float).ravel() for array in arrays])


@attrs.define
class _OpenEpisode:
    records: list[AgentInfoActionPairProto] = attrs.Factory(list)
    last_action: Action | None = None
    has_ended: bool = False


class TeamRecorder:
    """Records one team's episodes from exchanges. The file is made when the first has ended.

    Episodes are taken in the order they began, since the first to end would favor short ones.

    Args:
        team: `Behavior` or `Behavior:team`. By default, the first to appear.

    Attributes:
        key: The team that is being recorded, once it has appeared.
        returns: That of each episode written.
    """

    def __init__(
        self, path: Path, *, episodes: int, team: str | None = None, overwrite: bool = False
    ) -> None:
        require_writable(path, overwrite=overwrite)
        self.key: TeamKey | None = None
        self.returns: list[float] = []
        self._path, self._wanted, self._team, self._overwrite = path, episodes, team, overwrite
        self._file: ContainerWriter | None = None
        self._playing: dict[int, _OpenEpisode] = {}
        self._unwritten: collections.deque[_OpenEpisode] = collections.deque()
        self._num_ended = 0

    def watch(self, exchange: "Exchange", actions: Mapping[TeamKey, "Actions"]) -> None:
        """Takes an exchange and its answer, if it got one."""
        if self.key is None:
            self.key = min(filter(self._is_wanted, exchange.records), default=None)
        if self.key is None or self.key not in exchange.records:
            return
        records, answer = exchange.records[self.key], actions.get(self.key)
        for row, agent in enumerate(records.agent_ids.tolist()):
            waiting = row - records.num_ended
            if waiting >= 0 and agent not in self._playing and self._num_ended < self._wanted:
                self._playing[agent] = _OpenEpisode()
                self._unwritten.append(self._playing[agent])
            episode = self._playing.get(agent)
            if episode is None:
                continue
            episode.records.append(_encode_row(records, row, episode.last_action))
            if waiting < 0:
                self._playing.pop(agent).has_ended = True
                self._num_ended += 1
            elif answer is not None:
                episode.last_action = (answer.continuous[waiting], answer.discrete[waiting])

        if self._file is None and self._num_ended:
            behavior = _encode_behavior(records.spec, self.key)
            self._file = ContainerWriter(self._path, behavior, overwrite=self._overwrite)
        while self._unwritten and self._unwritten[0].has_ended:
            self._write(self._unwritten.popleft())

    def close(self) -> None:
        """Completes the file. Episodes that are still under way are left out."""
        while self._unwritten:
            if (episode := self._unwritten.popleft()).has_ended:
                self._write(episode)
        if self._file:
            self._file.close()

    def _is_wanted(self, key: TeamKey) -> bool:
        return self._team in (None, key.behavior, f"{key.behavior}:{key.team}")

    def _write(self, episode: _OpenEpisode) -> None:
        if self._file and len(self.returns) < self._wanted:
            for record in episode.records:
                self._file.write(record)
            self.returns.append(sum(record.agent_info.reward for record in episode.records[1:]))


def _encode_row(records: "Records", row: int, action: Action | None) -> AgentInfoActionPairProto:
    done = row < records.num_ended
    return _encode_record(
        records.spec,
        [observations[row] for observations in records.observations],
        allowed=None if records.action_masks is None else records.action_masks[row],
        previous_action=action,
        reward=float(records.rewards[row]),
        group_reward=0.0 if records.group_rewards is None else float(records.group_rewards[row]),
        done=done,
        truncated=done and bool(records.truncated[row]),
    )


def _encode_behavior(spec: BehaviorSpec, key: TeamKey) -> BrainParametersProto:
    return BrainParametersProto(
        brain_name=f"{key.behavior}?team={key.team}",
        action_spec=ActionSpecProto(
            num_continuous_actions=spec.actions.continuous_size,
            num_discrete_actions=len(spec.actions.branches),
            discrete_branch_sizes=spec.actions.branches,
        ),
        kerasrl_description=dump_description(spec),
    )


def _encode_record(
    spec: BehaviorSpec,
    observations: Sequence[np.ndarray],
    *,
    allowed: np.ndarray | None,
    previous_action: Action | None = None,
    reward: float = 0.0,
    group_reward: float = 0.0,
    done: bool = False,
    truncated: bool = False,
) -> AgentInfoActionPairProto:
    """Encodes what an agent sees, with the action and reward that led there, if any.

    Args:
        observations: One for each sensor, in its shape and dtype.
        allowed: [choices] bool, for the action that is taken next.
    """
    continuous, discrete = previous_action or (
        np.zeros(spec.actions.continuous_size),
        np.zeros(len(spec.actions.branches), int),
    )
    return AgentInfoActionPairProto(
        agent_info=AgentInfoProto(
            observations=map(_encode_observation, spec.sensors, observations),
            action_mask=None if allowed is None else (~allowed).tolist(),
            reward=reward,
            group_reward=group_reward,
            done=done,
            max_step_reached=truncated,
        ),
        action_info=AgentActionProto(
            continuous_actions=continuous.tolist(), discrete_actions=discrete.tolist()
        ),
    )


def _encode_observation(sensor: SensorSpec, values: np.ndarray) -> ObservationProto:
    observation = ObservationProto(name=sensor.name)
    if sensor.is_goal:
        observation.observation_type = ObservationTypeProto.GOAL_SIGNAL
    if sensor.dtype == "uint8":
        height, width, channels = sensor.shape
        observation.shape.extend([channels, height, width])
        observation.dimension_properties.extend(layouts.CHANNELS_FIRST_AXES)
        observation.compression_type = CompressionTypeProto.PNG
        observation.compressed_data, mapping = join_pngs(values)
        observation.compressed_channel_mapping.extend(mapping)
    else:
        observation.shape.extend(sensor.shape)
        observation.dimension_properties.extend(_FLOAT_AXES[sensor.kind])
        observation.float_data.data.extend(values.ravel().tolist())
    return observation
