"""All of a behavior's rewards. Each signal is a stream, with its own discount and value head."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from kerasrl.experience.batches import Selection, Transitions
from kerasrl.experience.returns import RunningReturns
from kerasrl.experience.trajectories import Trajectories
from kerasrl.networks.layers import Seeds
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables
from kerasrl.optimization.compiled import BulkFunction, Metrics
from kerasrl.reporting.summaries import Statistics
from kerasrl.rewards.learned_signal import ExpertLoader, LearnedSignal
from kerasrl.settings import (
    CuriositySettings,
    CustomSignalSettings,
    ExtrinsicSettings,
    RewardSignalSettings,
    RNDSettings,
)

EXTRINSIC = "extrinsic"


class RewardScaler:
    """Divides rewards by the running deviation of their discounted sum.

    Values then stay near 1 whatever the task's units: Burda et al. 2018, arXiv:1810.12894.
    """

    _LIMIT = 10.0

    def __init__(self, gamma: float) -> None:
        self.normalizer = Normalizer(1)
        self._returns = RunningReturns(gamma)

    def update(self, trajectories: Trajectories, rewards: np.ndarray) -> None:
        returns = self._returns.advance(trajectories, rewards)
        self.normalizer.update(returns[trajectories.is_step, np.newaxis])

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        deviation = tf.cast(tf.sqrt(self.normalizer.variance + 1e-12), tf.float32)
        return tf.clip_by_value(rewards / deviation, -self._LIMIT, self._LIMIT)

    def scale_array(self, rewards: np.ndarray) -> np.ndarray:
        """The same in NumPy, which is far quicker outside a graph."""
        deviation = np.sqrt(self.normalizer.variance.numpy() + 1e-12).astype(np.float32)
        return np.clip(rewards / deviation, -self._LIMIT, self._LIMIT)


class RewardStreams:
    """The S streams, in the order of the configuration.

    Attributes:
        gammas: [S].
        is_episodic: [S]. The others bootstrap through an episode's end, so that a curious agent
            does not fear it.
    """

    def __init__(
        self,
        settings: Mapping[str, RewardSignalSettings],
        policy: Policy,
        load_expert: ExpertLoader,
        statistics: Statistics,
        *,
        scale_extrinsic: bool = False,
        seed: int,
    ) -> None:
        seeds = Seeds(seed)
        self.names = list(settings)
        self.gammas = np.array([signal.gamma for signal in settings.values()], np.float32)
        self.is_episodic = np.array([_is_episodic(signal) for signal in settings.values()])
        self.signals = {
            name: LearnedSignal(name, signal, policy, load_expert, seed=next(seeds))
            for name, signal in settings.items()
            if not isinstance(signal, ExtrinsicSettings)
        }
        self.prefers_xla = all(signal.prefers_xla for signal in self.signals.values())
        self._strengths = {name: signal.strength for name, signal in settings.items()}
        self._scalers = {
            name: RewardScaler(signal.gamma)
            for name, signal in settings.items()
            if (scale_extrinsic if name == EXTRINSIC else _is_normalized(signal))
        }
        self._statistics = statistics
        self._episode_sums = {name: RunningReturns(1.0) for name in self.signals}
        self._learned_in_bulk = BulkFunction(self._learned_rewards)

    def score(self, trajectories: Trajectories, extrinsic: np.ndarray) -> np.ndarray:
        """[R, S] rewards for new experience, after moving the normalizers by it.

        This is the start of an update, and must see each table once, in order.
        """
        for signal in self.signals.values():
            signal.adapt(trajectories)
        rewards = {EXTRINSIC: extrinsic} | self._learned_for(trajectories)
        for name, scaler in self._scalers.items():
            scaler.update(trajectories, rewards[name])
            rewards[name] = scaler.scale_array(rewards[name])
        weighted = np.stack([rewards[name] * self._strengths[name] for name in self.names], axis=1)

        segments = trajectories.segments
        ends = trajectories.final_rows[segments.terminated | segments.truncated]
        for name, sums in self._episode_sums.items():
            totals = sums.advance(trajectories, weighted[:, self.names.index(name)])
            self._statistics.add(f"Policy/{name.capitalize()} Reward", totals[ends])
        return weighted

    def rewards(self, batch: Transitions, extrinsic: tf.Tensor) -> tf.Tensor:
        """[N, S] rewards inside a graph, as they stand now. Changes no state."""
        rewards = {EXTRINSIC: extrinsic} | self._learned_rewards(batch)
        return tf.stack([self._weigh(name, rewards[name]) for name in self.names], axis=1)

    def gradient_step(self, batch: Transitions, seed: tf.Tensor) -> Metrics:
        """Trains every reward model on one minibatch."""
        metrics: dict[str, tf.Tensor] = {}
        for signal in self.signals.values():
            metrics |= signal.gradient_step(batch, seed)
        return metrics

    def variables(self) -> dict[str, tf.Variable]:
        variables: dict[str, tf.Variable] = {}
        for signal in self.signals.values():
            variables |= signal.variables()
        for name, scaler in self._scalers.items():
            variables |= named_variables(scaler.normalizer, f"rewards/{name}/returns")
        return variables

    def _weigh(self, name: str, rewards: tf.Tensor) -> tf.Tensor:
        scaler = self._scalers.get(name)
        return (scaler(rewards) if scaler else rewards) * self._strengths[name]

    def _learned_rewards(self, batch: Transitions) -> dict[str, tf.Tensor]:
        return {name: signal.rewards(batch) for name, signal in self.signals.items()}

    def _learned_for(self, trajectories: Trajectories) -> dict[str, np.ndarray]:
        if not self.signals:
            return {}
        next_rows, terminates = trajectories.next_rows, trajectories.terminates

        def gather(part: slice) -> Transitions:
            rows = np.arange(part.start, part.stop)
            selection = Selection(rows, rows, next_rows[part], np.ones(len(rows), np.float32))
            return Transitions.gather(trajectories.rows, terminates, selection)

        return dict(self._learned_in_bulk(len(next_rows), gather))


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """[count, 2] seeds for `RewardStreams.gradient_step`."""
    return rng.integers(2**30, size=(count, 2), dtype=np.int32)


def _is_episodic(signal: RewardSignalSettings) -> bool:
    if isinstance(signal, CustomSignalSettings):
        return signal.episodic
    return not isinstance(signal, CuriositySettings | RNDSettings)


def _is_normalized(signal: RewardSignalSettings) -> bool:
    return isinstance(signal, CuriositySettings | RNDSettings) and signal.normalize_rewards
