"""A trained policy for use in one's own program."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.inference.arrays import Arrays, Info, Rows
from kerasrl.inference.models import ExportedModel
from kerasrl.spaces.specs import BehaviorSpec

if TYPE_CHECKING:
    from kerasrl.models import PolicyModel
    from kerasrl.models.networks import KerasNetworks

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
    """Takes the environment's own observations and gives its own actions.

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
        self._memories = Memories(model.memory_size)
        self._arrays = Arrays(model.spec)

    @property
    def spec(self) -> BehaviorSpec:
        return self._arrays.spec

    def act(
        self,
        observation: Any,
        info: Info = None,
        *,
        agent: Hashable = None,
        sample: bool = False,
        batched: bool = False,
    ) -> Any:
        """One agent's action, or a batch of actions for a batch of observations.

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
        rows = self._arrays.read_batch(observation, info, count)
        return self._arrays.write_batch(self._act(rows, range(count), sample))

    def act_many(
        self,
        observations: Mapping[Agent, Any],
        infos: Mapping[Agent, Info] | None = None,
        *,
        sample: bool = False,
    ) -> dict[Agent, Any]:
        """Several agents' actions in one batch, as PettingZoo's parallel interface takes them."""
        agents = list(observations)
        if not agents:
            return {}
        rows = self._arrays.read_each(
            list(observations.values()), [(infos or {}).get(agent) for agent in agents]
        )
        actions = self._arrays.write_each(self._act(rows, agents, sample))
        return dict(zip(agents, actions, strict=True))

    def distribution(
        self, observations: Any, info: Info = None, *, agent: Hashable = None, batched: bool = False
    ) -> Distribution:
        """What `act` would draw from, with a row for each observation. No memory changes."""
        return self._networks.distribution(*self._inputs(observations, info, agent, batched))

    def values(
        self, observations: Any, info: Info = None, *, agent: Hashable = None, batched: bool = False
    ) -> np.ndarray:
        """[N] discounted returns that the critic expects. No memory changes."""
        return self._networks.values(*self._inputs(observations, info, agent, batched))

    def keras_model(self) -> "PolicyModel":
        """A copy of the policy with its normalizer, as a `keras.Model`."""
        return self._networks.keras_model()

    def reset(self, *agents: Hashable) -> None:
        """Clears the memory of these agents, or of all. Call it when an episode ends."""
        if agents:
            self._memories.forget(agents)
        else:
            self._memories.clear()

    @functools.cached_property
    def _networks(self) -> "KerasNetworks":
        if self._load_networks is None:
            raise ModelError("This policy has no checkpoint, so it can only act.")
        return self._load_networks()

    def _act(self, rows: Rows, agents: Sequence[Hashable], sample: bool) -> Actions:
        actions, memory = self._model.act(*rows, self._memories.recall(agents), sample=sample)
        self._memories.store(agents, memory)
        return actions

    def _batch_size(self, observations: Any, agent: Hashable, batched: bool) -> int | None:
        """None for the one observation of `agent`."""
        count = self._arrays.batch_size(observations)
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
    ) -> tuple[Sequence[np.ndarray], np.ndarray | None, np.ndarray]:
        count = self._batch_size(observations, agent, batched)
        if count is None:
            return *self._arrays.read_each([observations], [info]), self._memories.recall([agent])
        rows = self._arrays.read_batch(observations, info, count)
        return *rows, self._memories.recall(range(count))


class Memories:
    """An agent that is new, or was forgotten, has a memory of zeros."""

    def __init__(self, size: int) -> None:
        self._blank = np.zeros(size, np.float32)
        self._rows: dict[Hashable, np.ndarray] = {}

    def recall(self, agents: Sequence[Hashable]) -> np.ndarray:
        return np.array([self._rows.get(agent, self._blank) for agent in agents])

    def store(self, agents: Sequence[Hashable], rows: np.ndarray) -> None:
        if self._blank.size:
            self._rows.update(zip(agents, rows, strict=True))

    def forget(self, agents: Iterable[Hashable]) -> None:
        for agent in agents:
            self._rows.pop(agent, None)

    def clear(self) -> None:
        self._rows.clear()
