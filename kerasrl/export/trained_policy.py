"""A trained policy for use in one's own program, for one agent or for a batch."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import attrs
import numpy as np

from kerasrl.data.converters import (
    MASK_KEY,
    ActionConverter,
    ObservationConverter,
    convert_action_mask,
    find_action_mask,
    follow_path,
    without_undeclared_mask,
)
from kerasrl.data.specs import BehaviorSpec
from kerasrl.envs.protocol import Actions
from kerasrl.envs.vector_batches import BatchConverter, given_rows, read_masks
from kerasrl.errors import ModelError
from kerasrl.export.contract import Arrays
from kerasrl.export.runtimes import ExportedModel

if TYPE_CHECKING:
    from kerasrl.models import PolicyModel
    from kerasrl.models.networks import KerasNetworks

Inputs = tuple[Arrays, np.ndarray | None]
"""Each sensor's [N, *shape], and any masks [N, choices]."""
Info = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
"""One agent's, a vector environment's, or a list with each row's, as Stable-Baselines3 has it."""

Agent = TypeVar("Agent", bound=Hashable)


class Distribution(NamedTuple):
    """What a policy draws its actions from. A part that it lacks has a width of 0.

    Attributes:
        probabilities: [N, choices], with the branches side by side as in a mask.
        mean, std: [N, K] of the Gaussians, in the environment's units before clipping. Those of a
            squashed policy come before its tanh, which is then stretched over the bounds.
    """

    probabilities: np.ndarray
    mean: np.ndarray
    std: np.ndarray


class TrainedPolicy:
    """A trained policy, which takes the environment's own observations and gives its actions.

    For a Unity behavior, an observation is a list with one array per sensor, images being
    [height, width, channels], and an action is the pair (continuous, discrete). In a batch every
    array has one more axis in front, and row `i` has the memory of the agent `i`.

    Args:
        load_networks: Called once more is asked than actions, since it needs TensorFlow.
    """

    def __init__(
        self, model: ExportedModel, load_networks: Callable[[], "KerasNetworks"] | None = None
    ) -> None:
        self._model = model
        self._load_networks = load_networks
        self._memories: dict[Hashable, np.ndarray] = {}
        self._converter = _NativeConverter(model.spec)

    @property
    def spec(self) -> BehaviorSpec:
        return self._converter.spec

    def act(
        self,
        observation: Any,
        info: Info = None,
        *,
        agent: Hashable = None,
        sample: bool = False,
        batched: bool = False,
    ) -> Any:
        """Returns one agent's action, or a batch of actions for a batch of observations.

        Args:
            info: Its "action_mask", if any, is obeyed, as is one inside the observation. A batch
                may have a list of them.
            agent: Whose memory to use, if this policy plays for several. Not for a batch.
            sample: Draw the action from the policy, instead of taking the likeliest.
            batched: Even a single row is a batch, not one observation with a stray axis.
        """
        count = self._batch_size(observation, agent, batched)
        if count is None:
            return self.act_many({agent: observation}, {agent: info}, sample=sample)[agent]
        rows = self._converter.read_batch(observation, info, count)
        return self._converter.write_batch(self._act(rows, range(count), sample))

    def act_many(
        self,
        observations: Mapping[Agent, Any],
        infos: Mapping[Agent, Info] | None = None,
        *,
        sample: bool = False,
    ) -> dict[Agent, Any]:
        """Returns several agents' actions, as PettingZoo's parallel interface takes them."""
        agents = list(observations)
        if not agents:
            return {}
        rows = self._converter.read_each(
            list(observations.values()), [(infos or {}).get(agent) for agent in agents]
        )
        actions = self._converter.write_each(self._act(rows, agents, sample))
        return dict(zip(agents, actions, strict=True))

    def distribution(
        self, observations: Any, info: Info = None, *, agent: Hashable = None, batched: bool = False
    ) -> Distribution:
        """Returns what `act` would draw from, a row per observation. No memory changes."""
        return self._networks.distribution(*self._inputs(observations, info, agent, batched))

    def values(
        self, observations: Any, info: Info = None, *, agent: Hashable = None, batched: bool = False
    ) -> np.ndarray:
        """Returns the [N] discounted returns that the critic expects. No memory changes."""
        return self._networks.values(*self._inputs(observations, info, agent, batched))

    def keras_model(self) -> "PolicyModel":
        """Returns a copy of the policy with its normalizer, as a `keras.Model`."""
        return self._networks.keras_model()

    def reset(self, *agents: Hashable) -> None:
        """Clears the memory of these agents, or of all. Call it when an episode ends."""
        for agent in agents or list(self._memories):
            self._memories.pop(agent, None)

    @functools.cached_property
    def _networks(self) -> "KerasNetworks":
        if self._load_networks is None:
            raise ModelError("This policy has no checkpoint, so it can only act.")
        return self._load_networks()

    def _act(self, rows: Inputs, agents: Sequence[Hashable], sample: bool) -> Actions:
        actions, memory = self._model.act(*rows, self._recall(agents), sample=sample)
        if self._model.memory_size:
            self._memories.update(zip(agents, memory, strict=True))
        return actions

    def _recall(self, agents: Sequence[Hashable]) -> np.ndarray:
        blank = np.zeros(self._model.memory_size, np.float32)
        return np.array([self._memories.get(agent, blank) for agent in agents])

    def _batch_size(self, observations: Any, agent: Hashable, batched: bool) -> int | None:
        """Returns the number of rows, or None for the one observation of `agent`."""
        count = self._converter.batch_size(observations)
        if count is None or (count == 1 and not batched):
            return None
        if agent is not None:
            raise ModelError(
                "Row i of a batch is the agent i. Leave out agent=, or give one observation. To "
                "act for several named agents, call act_many."
            )
        return count

    def _inputs(
        self, observations: Any, info: Info, agent: Hashable, batched: bool
    ) -> tuple[Arrays, np.ndarray | None, np.ndarray]:
        count = self._batch_size(observations, agent, batched)
        if count is None:
            return *self._converter.read_each([observations], [info]), self._recall([agent])
        rows = self._converter.read_batch(observations, info, count)
        return *rows, self._recall(range(count))


class _NativeConverter:
    """Converts between a user's observations and actions and a model's arrays.

    Attributes:
        spec: The model's, with the sensors in the game's order.
    """

    def __init__(self, spec: BehaviorSpec) -> None:
        sensors = spec.sensors
        self._positions = spec.positions
        in_game_order = tuple(sensors[index] for index in np.argsort(self._positions))
        self.spec = attrs.evolve(spec, sensors=in_game_order)
        self._natives = [sensor.native for sensor in sensors if sensor.native]
        is_native = len(self._natives) == len(sensors)
        self._singles = ObservationConverter(sensors) if is_native else None
        self._batches = BatchConverter(sensors)
        self._actions = ActionConverter(spec.actions) if spec.actions.native else None

    def batch_size(self, observation: Any) -> int | None:
        """Returns the length of an extra first axis that all its arrays share, or None."""
        try:
            if self._singles:
                first = self._natives[0].path
                declared = without_undeclared_mask(observation, first)
                found = [np.shape(follow_path(declared, x.path)) for x in self._natives]
                shapes = [native.shape for native in self._natives]
            else:
                found = [np.shape(values) for values in _per_sensor(observation)]
                shapes = [sensor.shape for sensor in self.spec.sensors]
            count = found[0][0]
        except (LookupError, TypeError, ValueError):
            return None
        return count if found == [(count, *shape) for shape in shapes] else None

    def read_each(self, observations: Sequence[Any], infos: Sequence[Any]) -> Inputs:
        if self._singles:
            rows: Arrays = self._singles.batch(observations)
        else:
            each = [self._read_unity(observation, ()) for observation in observations]
            rows = [np.stack(values) for values in zip(*each, strict=True)]
        own = [_each_row(info, 1)[0] if isinstance(info, Sequence) else info for info in infos]
        return rows, self._stack_masks(list(map(find_action_mask, observations, own)))

    def read_batch(self, batch: Any, info: Info, count: int) -> Inputs:
        if not count:
            raise ModelError("The batch is empty. Give at least one observation.")
        if self._singles:
            declared = without_undeclared_mask(batch, self._natives[0].path)
            rows: Arrays = self._batches.read(declared, count)
        else:
            rows = self._read_unity(batch, (count,))
        if isinstance(info, Sequence):
            each, info = _each_row(info, count), None
            if find_action_mask(batch, None) is None:
                return rows, self._stack_masks([find_action_mask(None, own) for own in each])
        masks = find_action_mask(batch, info)
        if not self.spec.actions.branches or masks is None:
            return rows, None
        given = np.ones(count, bool)
        if info and info.get(MASK_KEY) is masks:
            given = given_rows(info, MASK_KEY, count)
        return rows, read_masks(masks, given, self.spec.actions)

    def write_each(self, actions: Actions) -> Sequence[Any]:
        return self._actions.to_native(*actions) if self._actions else list(map(Actions, *actions))

    def write_batch(self, actions: Actions) -> Any:
        return _stack(self._actions.to_native(*actions)) if self._actions else actions

    def _stack_masks(self, masks: Sequence[Any]) -> np.ndarray | None:
        spec = self.spec.actions
        if not spec.branches or all(mask is None for mask in masks):
            return None
        everything = np.ones(spec.num_choices, bool)
        return np.array([everything if m is None else convert_action_mask(m, spec) for m in masks])

    def _read_unity(self, observation: Any, batch: tuple[int, ...]) -> list[np.ndarray]:
        """Returns Unity's observations as floats, pixels in 0 to 1, in the model's order."""
        values = [np.asarray(value) for value in _per_sensor(observation)]
        found = [value.shape for value in values]
        expected = [(*batch, *sensor.shape) for sensor in self.spec.sensors]
        if found != expected:
            raise ModelError(
                f"The observation has the shapes {found}, but the model takes {expected}. Give a "
                "list with one array for each sensor, and a batch axis in all of them or in none."
            )
        values = [
            x / 255 if x.ndim == len(batch) + 3 and x.dtype == np.uint8 else x for x in values
        ]
        return [np.asarray(values[position], np.float32) for position in self._positions]


def _each_row(infos: Sequence[Any], count: int) -> Sequence[Any]:
    if infos and len(infos) != count:
        raise ModelError(f"There are {len(infos)} infos for {count} rows. Give one for each.")
    return infos or [None] * count


def _per_sensor(observation: Any) -> Sequence[Any]:
    """Returns a list with each sensor's array. An only sensor may come without one."""
    is_bare = not isinstance(observation, list | tuple) or all(map(np.isscalar, observation))
    return [observation] if is_bare else observation


def _stack(actions: Sequence[Any]) -> Any:
    """Stacks nested actions. Gymnasium's `concatenate` needs the space, which a model lacks."""
    if isinstance(actions[0], dict):
        return {key: _stack([action[key] for action in actions]) for key in actions[0]}
    if isinstance(actions[0], tuple):
        return tuple(map(_stack, zip(*actions, strict=True)))
    return np.array(actions)
