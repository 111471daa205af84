"""What a learner is given, and what a trainer asks of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.game_change import GameChange
from kerasrl.data.replay import Replay
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.rewards.experts import DemonstrationCache, as_if_played_by
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.adam import Adam
from kerasrl.networks.compiled import Metrics, MinibatchLoop
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import State, prefers_xla, state_variables
from kerasrl.rollout.requests import Exploration
from kerasrl.settings import BehaviorSettings, DemoPairing
from kerasrl.system.background import Executor
from kerasrl.system.statistics import Statistics


@attrs.frozen(eq=False, kw_only=True)
class LearnerSetup:
    """Everything that the parts of one behavior's learner share.

    Attributes:
        name: The behavior's, for messages.
        rng: The source of every seed, shuffle and noise. The trainer checkpoints it.
        should_stop: Whether the user has asked the run to end.
        is_pretrained: The policy is about to be given another run's weights.
        peers: How many behaviors learn by this algorithm, itself included. They share the memory.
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
        """Another policy with the same weights, such as a target network."""
        policy = self.policy
        copy = Policy(policy.spec, policy.settings, head=policy.head.kind, seed=0)
        copy.set_weights(policy.get_weights())
        return copy

    def adam(self, name: str, trained: State) -> Adam:
        """An optimizer for the trainable weights of these models."""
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
        demonstrations = self.demonstrations.load(path, pairing, self.policy.spec)
        return as_if_played_by(self.policy, demonstrations.trajectories)

    def compile(
        self,
        step: Callable[[Any, Any], Metrics],
        *,
        max_block: int,
        allow_xla: bool = True,
        grace_seconds: float = 0.0,
    ) -> MinibatchLoop:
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
        """Rises whenever the policy's weights have changed."""

    @property
    def optimizers(self) -> Sequence[Adam]: ...

    @property
    def rollout_size(self) -> int | None:
        """The steps that an on-policy learner gathers for one update. None for any other."""

    def exploration(self, step: int) -> float:
        """The share of decisions that should ignore the policy, and be drawn uniformly."""

    def steps_wanted(self) -> int:
        """How many new steps would make the next update due. 0 if it needs no environment."""

    def store(self, trajectories: Trajectories) -> None:
        """Takes new experience."""

    def learn(self, step: int) -> int:
        """Makes the updates that are due at the behavior's `step`.

        Returns:
            Steps taken beyond those that were stored. Only an offline learner has any.
        """

    def free_memory(self) -> None:
        """Drops the experience that no checkpoint holds. Called before a last save."""

    def variables(self) -> dict[str, tf.Variable]:
        """All but the policy's."""

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Counters as JSON, and arrays."""

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None: ...


@runtime_checkable
class ReplayLearner(Protocol):
    """What a `Learner` that keeps old steps has besides."""

    replay: Replay

    def adapt(self, change: GameChange) -> None:
        """Stops learning from the steps that no longer hold."""

    def explorer(self) -> Exploration | None:
        """How some of its episodes explore. None if all are played as the exported model does."""
