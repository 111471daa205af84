"""What a learner is given, and what a trainer asks of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.game_change import GameChange
from kerasrl.data.replay import Replay
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.demos import Demonstrations, load_demonstrations
from kerasrl.errors import ModelError
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.adam import Adam
from kerasrl.networks.compiled import Metrics, MinibatchLoop
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import State, prefers_xla, state_variables
from kerasrl.rollout.requests import Exploration
from kerasrl.settings import BehaviorSettings, DemoPairing
from kerasrl.system.background import Executor
from kerasrl.system.statistics import Statistics


class DemonstrationCache:
    """Reads each of one behavior's recordings once, however many of its parts learn from it."""

    def __init__(self, image_order: str = "auto") -> None:
        self._image_order = image_order
        self._loaded: dict[tuple[str, str], Demonstrations] = {}

    @property
    def loaded(self) -> dict[str, Demonstrations]:
        """All that has been read, by its path."""
        return {path: found for (path, _), found in self._loaded.items()}

    def load(self, path: str, pairing: DemoPairing, spec: BehaviorSpec | None) -> Demonstrations:
        if (path, pairing) not in self._loaded:
            self._loaded[path, pairing] = load_demonstrations(
                path, pairing=pairing, image_order=self._image_order, expected=spec
            )
        return self._loaded[path, pairing]

    def describe(self, path: str, pairing: DemoPairing) -> BehaviorSpec:
        """Returns the recorded spec, with Unity's bounds of ±1 widened to fit the actions."""
        recorded = self.load(path, pairing, None)
        if recorded.spec.actions.native:
            return recorded.spec
        actions = recorded.trajectories.rows.continuous_actions[recorded.trajectories.is_step]
        low = tuple(np.minimum(recorded.spec.actions.low, actions.min(axis=0)).tolist())
        high = tuple(np.maximum(recorded.spec.actions.high, actions.max(axis=0)).tolist())
        widened = attrs.evolve(recorded.spec.actions, low=low, high=high)
        return attrs.evolve(recorded.spec, actions=widened)


@attrs.frozen(eq=False, kw_only=True)
class LearnerSetup:
    """Everything that the parts of one behavior's learner share.

    Attributes:
        name: The behavior's, for messages.
        rng: The source of every seed, shuffle and noise. The trainer checkpoints it.
        should_stop: Whether the user has asked the run to end.
        is_pretrained: The policy is about to be given another run's weights.
        peers: How many behaviors learn by this algorithm, itself included. They share the RAM.
        background: For work that the game need not wait for. A save does wait for it.
    """

    policy: Policy
    settings: BehaviorSettings
    rng: np.random.Generator
    name: str = ""
    statistics: Statistics = attrs.Factory(Statistics)
    demonstrations: DemonstrationCache = attrs.Factory(DemonstrationCache)
    should_stop: Callable[[], bool] = lambda: False
    is_pretrained: bool = False
    peers: int = 1
    background: Executor = attrs.Factory(lambda: Executor("learner"))

    @property
    def sequence_length(self) -> int:
        memory = self.settings.network_settings.memory
        return memory.sequence_length if memory else 1

    def chunks_in(self, steps: int) -> int:
        return max(1, steps // self.sequence_length)

    def next_seed(self) -> int:
        return int(self.rng.integers(2**31))

    def copy_policy(self) -> Policy:
        """Returns another policy with the same weights, such as a target network."""
        policy = self.policy
        copy = Policy(policy.spec, policy.settings, head=policy.head.kind, seed=0)
        copy.set_weights(policy.get_weights())
        return copy

    def adam(self, name: str, trained: State) -> Adam:
        """Returns an optimizer for the trainable weights of these models."""
        return Adam(state_variables(trained), name=name)

    def replay(self, *, capacity: int) -> Replay:
        policy, length = self.policy, self.sequence_length
        return Replay(policy.spec, capacity=capacity, memory_size=policy.memory_size, length=length)

    def reward_streams(self, *, scale_extrinsic: bool = False) -> RewardStreams:
        return RewardStreams(
            self.settings.reward_signals,
            self.policy,
            self.load_expert,
            self.statistics,
            scale_extrinsic=scale_extrinsic,
            seed=self.next_seed(),
        )

    def load_expert(self, path: str, pairing: DemoPairing) -> Trajectories:
        """Returns demonstrations with their actions in the policy's units, and blank memory."""
        policy, actions = self.policy, self.policy.spec.actions
        recorded = self.demonstrations.load(path, pairing, policy.spec).trajectories
        within_bounds = np.clip(recorded.rows.continuous_actions, actions.low, actions.high)
        rows = attrs.evolve(
            recorded.rows,
            continuous_actions=policy.from_environment(within_bounds),
            memory=np.zeros((len(recorded.rows), policy.memory_size), np.float32),
        )
        return Trajectories(rows, recorded.segments)

    def compile(
        self,
        step: Callable[[Any, Any], Metrics],
        *,
        max_block: int,
        allow_xla: bool = True,
        grace_seconds: float = 0.0,
    ) -> MinibatchLoop:
        """Returns a compiled loop that calls `step` on one minibatch after another."""
        use_xla = allow_xla and prefers_xla(self.policy.spec.sensors, self.policy.settings)
        return MinibatchLoop(
            step,
            use_xla=use_xla,
            max_block=max_block,
            should_stop=self.should_stop,
            grace_seconds=grace_seconds,
        )

    def report(self, metrics: Mapping[str, Any]) -> None:
        for tag, value in metrics.items():
            self.statistics.add(tag, value)


class Learner(Protocol):
    """Improves a policy. Its variables are checkpointed by name, and the rest through `save`."""

    @property
    def updates(self) -> int:
        """A count that rises whenever the policy's weights have changed."""

    @property
    def optimizers(self) -> Sequence[Adam]: ...

    @property
    def rollout_size(self) -> int | None:
        """The steps that an on-policy learner gathers for one update. None for any other."""

    def exploration(self, step: int) -> float:
        """Returns the share of decisions that ignore the policy, and are drawn uniformly."""

    def steps_wanted(self) -> int:
        """Returns how many new steps make the next update due. 0 if it needs no game."""

    def store(self, trajectories: Trajectories) -> None:
        """Takes new experience."""

    def learn(self, step: int) -> int:
        """Makes the updates that are due at the behavior's `step`.

        Returns:
            Steps taken beyond those that were stored. Only an offline learner has any.
        """

    def adapt(self, change: GameChange) -> None:
        """Stops learning from the steps that the change has made stale."""

    def free_memory(self) -> None:
        """Drops the experience that no checkpoint holds. Called before a last save."""

    def variables(self) -> dict[str, tf.Variable]:
        """Returns all variables but the policy's, by their names in a checkpoint."""

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns the rest of its state: counters that JSON can hold, and arrays."""

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None: ...


@runtime_checkable
class ReplayLearner(Protocol):
    """The further members of a `Learner` that has a replay."""

    replay: Replay

    def explorer(self) -> Exploration | None:
        """Returns how some episodes explore, or None if all play as the exported model does."""


class ValueFunction(Protocol):
    """A trained critic's estimate of the discounted rewards to come, over all signals.

    Each signal counts times its `strength`, without the running scale that its learner divides by.
    """

    @property
    def state(self) -> State:
        """Its models, to be filled from the learner's variables of the same names."""

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        """Returns [N] values, for preprocessed observations and the actor's memory."""


def refuse_own_memory(policy: Policy) -> None:
    """Raises ModelError if a separate critic would need a memory."""
    if policy.memory_size:
        raise ModelError(
            "This policy's critic has a memory of its own, which acting does not fill, so it gives "
            "no values. With memory, auto gives them, and so does ppo with shared_critic: true."
        )
