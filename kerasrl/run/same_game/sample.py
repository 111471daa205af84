"""A small sample of a behavior's steps, and the regressions that sort steps into like ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np

from kerasrl.data.game_change import PlayedSteps
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories

FORMAT = 1
MAX_READINGS = 64
MAX_CHOICES = 12  # A larger branch is one column, not one-hot.
VALUES_KEPT = 300_000  # which sets the number of steps, between the next two
FEWEST_KEPT, MOST_KEPT = 4096, 16_384
EVENTS_KEPT = 512
EVENT_FACTOR = 2.0  # times the median size of a reward
LIMITS_KEPT = 8
BATCH = 1024  # New steps wait in a list until there are this many.
MAX_OPEN_EPISODES = 8192  # Agents may vanish, and never end theirs.

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@attrs.frozen(eq=False, kw_only=True)
class StepTable:
    """N steps as numbers, oldest first."""

    before: np.ndarray  # [N, F] float32; some of the readings
    actions: np.ndarray  # [N, A] float32; continuous as the game got them, then one-hot choices
    after: np.ndarray  # [N, F] float32
    terminated: np.ndarray  # [N] bool
    rewards: np.ndarray  # [N] float32
    episodes: np.ndarray  # [N] int64
    times: np.ndarray  # [N] int64; steps since the episode began

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[index] for name, column in self.columns().items()})

    def columns(self) -> dict[str, np.ndarray]:
        return attrs.asdict(self, recurse=False)

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        names = tables[0].columns()
        return cls(**{x: np.concatenate([getattr(table, x) for table in tables]) for x in names})


class StepSample:
    """Keeps a behavior's newest steps, and beside them its newest events, which reach further back.

    An event is a step that ends its episode or has an unusually large reward. Rare prizes are
    among those.

    Args:
        action_limit: The size at which the policy's continuous actions are clipped.
        keeps_first: Keep the first steps and events, and not the newest.

    Attributes:
        count: The steps that were added, kept or not.
        time_limits: The lengths of some episodes that were truncated.
    """

    def __init__(
        self, spec: BehaviorSpec, *, action_limit: float = 1.0, keeps_first: bool = False
    ) -> None:
        self._spec, self._action_limit, self._keeps_first = spec, action_limit, keeps_first
        self._columns = _choose_readings([int(np.prod(sensor.shape)) for sensor in spec.sensors])
        width = 2 * sum(map(len, self._columns)) + spec.actions.continuous_size + 8
        self.capacity = min(max(VALUES_KEPT // width, FEWEST_KEPT), MOST_KEPT)
        self.count = 0
        self.time_limits: list[int] = []
        self._steps: list[StepTable] = []  # The first is sifted, and the others wait.
        self._events: list[StepTable] = []
        self._floors = np.empty(0, np.float32)  # What each event's reward had to exceed.
        self._waiting = 0
        self._open: dict[int, tuple[int, int]] = {}  # by episode: our number, and steps so far
        self._next_episode = 0

    @property
    def steps(self) -> StepTable:
        """Needs a `count` above 0, as `events` does."""
        self._sift()
        return self._steps[0]

    @property
    def event_floor(self) -> float:
        """No step with a larger reward than this was left out of the events for its size."""
        self._sift()
        return float(self._floors.max(initial=0.0))

    def events(self, floor: float) -> StepTable:
        """The steps that end an episode, or whose reward is larger in size than `floor`."""
        self._sift()
        events = self._events[0]
        return events[events.terminated | (np.abs(events.rewards) > floor)]

    def add(self, table: Trajectories) -> None:
        episodes, times = self._number(table)
        steps = self.encode(PlayedSteps.of(table), episodes=episodes, times=times)
        self._steps.append(steps[np.argsort(table.rows.exchanges[table.is_step], kind="stable")])
        self.count += len(steps)
        self._waiting += len(steps)
        if self._waiting >= BATCH:
            self._sift()

    def encode(
        self,
        steps: PlayedSteps,
        *,
        episodes: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> StepTable:
        """Turns steps into this sample's columns, without keeping them."""
        limit, unknown = self._action_limit, np.zeros(len(steps.rewards), np.int64)
        actions = [steps.continuous_actions.clip(-limit, limit)]
        for size, chosen in zip(self._spec.actions.branches, steps.discrete_actions.T, strict=True):
            chosen = chosen[:, None]
            actions.append(chosen == np.arange(size) if size <= MAX_CHOICES else chosen)
        return StepTable(
            before=self._readings(steps.observations),
            actions=np.concatenate(actions, axis=1, dtype=np.float32),
            after=self._readings(steps.next_observations),
            terminated=steps.terminated,
            rewards=steps.rewards.astype(np.float32),
            episodes=unknown if episodes is None else episodes,
            times=unknown if times is None else times,
        )

    def empty(self, *, keeps_first: bool = False) -> "StepSample":
        return StepSample(self._spec, action_limit=self._action_limit, keeps_first=keeps_first)

    def copy(self) -> "StepSample":
        copy = self.empty(keeps_first=self._keeps_first)
        copy.restore(self.save())
        return copy

    def save(self) -> dict[str, np.ndarray]:
        if not self.count:
            return {}
        self._sift()
        return {
            "format": np.array(FORMAT),
            "count": np.array(self.count),
            "next_episode": np.array(self._next_episode),
            "time_limits": np.array(self.time_limits, np.int64),
            "floors": self._floors,
            **{f"steps/{name}": column for name, column in self._steps[0].columns().items()},
            **{f"events/{name}": column for name, column in self._events[0].columns().items()},
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Leaves the sample empty if the arrays are of another format."""
        if arrays.get("format") != FORMAT:
            return
        names = attrs.fields_dict(StepTable)
        self._steps = [StepTable(**{name: arrays[f"steps/{name}"] for name in names})]
        self._events = [StepTable(**{name: arrays[f"events/{name}"] for name in names})]
        self.count, self._next_episode = int(arrays["count"]), int(arrays["next_episode"])
        self._floors, self.time_limits = arrays["floors"], arrays["time_limits"].tolist()

    def _readings(self, observations: Sequence[np.ndarray]) -> np.ndarray:
        parts = []
        for values, columns in zip(observations, self._columns, strict=True):
            part = values.reshape(len(values), int(np.prod(values.shape[1:])))[:, columns]
            parts.append(part / np.float32(255) if part.dtype == np.uint8 else part)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _number(self, table: Trajectories) -> tuple[np.ndarray, np.ndarray]:
        """Each step's episode and time in it. A worker's numbers start anew in each process."""
        segments, begun = table.segments, []
        ends = (segments.terminated | segments.truncated).tolist()
        for episode, length, has_ended in zip(
            segments.episodes.tolist(), segments.lengths.tolist(), ends, strict=True
        ):
            number, time = self._open.pop(episode, (self._next_episode, 0))
            self._next_episode += not time
            begun.append((number, time))
            if not has_ended:
                self._open[episode] = number, time + length
        while len(self._open) > MAX_OPEN_EPISODES:
            del self._open[next(iter(self._open))]
        numbers, times = np.array(begun, np.int64).T
        lengths = segments.lengths
        limits = self.time_limits + (times + lengths)[segments.truncated].tolist()
        self.time_limits = limits[self._kept(LIMITS_KEPT)]
        offsets = times - (np.cumsum(lengths) - lengths)
        return numbers.repeat(lengths), offsets.repeat(lengths) + np.arange(table.num_steps)

    def _sift(self) -> None:
        if not self._waiting:
            return
        steps = StepTable.join(self._steps)
        fresh, steps = steps[-self._waiting :], steps[self._kept(self.capacity)]
        floor = EVENT_FACTOR * np.median(np.abs(steps.rewards))
        events = fresh[fresh.terminated | (np.abs(fresh.rewards) > floor)]
        floors = np.concatenate([self._floors, np.full(len(events), floor, np.float32)])
        self._events = [StepTable.join([*self._events, events])[self._kept(EVENTS_KEPT)]]
        self._steps, self._floors, self._waiting = [steps], floors[self._kept(EVENTS_KEPT)], 0

    def _kept(self, count: int) -> slice:
        return slice(count) if self._keeps_first else slice(-count, None)


def _choose_readings(sizes: Sequence[int]) -> list[np.ndarray]:
    """Shares MAX_READINGS among the sensors. Small ones are kept whole.

    Steps of the golden ratio spread evenly, and cannot fall into the rhythm of rays or pixels.
    """
    chosen, left = {}, MAX_READINGS
    for rank, index in enumerate(np.argsort(sizes, kind="stable").tolist()):
        size = sizes[index]
        count = min(size, left // (len(sizes) - rank))
        spread = (np.arange(count) * _GOLDEN_RATIO % 1 * size).astype(np.intp)
        chosen[index] = np.arange(size) if count == size else np.unique(spread)
        left -= len(chosen[index])
    return [chosen[index] for index in range(len(sizes))]


BINS = 32
RIDGE = 1e-4


@attrs.frozen(eq=False)
class Linear:
    """Least squares with an intercept, and a little ridge for inputs that repeat each other."""

    center: np.ndarray  # [F]
    slopes: np.ndarray  # [F, Y]
    level: np.ndarray  # [Y]

    @classmethod
    def fit(cls, inputs: np.ndarray, outputs: np.ndarray) -> Self:
        """Takes [N, F] and [N, Y]."""
        inputs, outputs = inputs.astype(np.float64), outputs.astype(np.float64)
        center, level, scale = inputs.mean(axis=0), outputs.mean(axis=0), inputs.std(axis=0)
        scale[scale < 1e-9] = np.inf
        scaled = (inputs - center) / scale
        gram = scaled.T @ scaled + RIDGE * len(inputs) * np.eye(len(scale))
        slopes = np.linalg.solve(gram, scaled.T @ (outputs - level))
        return cls(center, slopes / scale[:, None], level)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray((inputs - self.center) @ self.slopes + self.level)


@attrs.frozen(eq=False)
class Bins:
    """Cuts each feature into BINS equal parts, so that a split is found by counting."""

    low: np.ndarray
    width: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        mean, reach = features.mean(axis=0), 4 * features.std(axis=0)
        low = np.maximum(features.min(axis=0), mean - reach)
        high = np.minimum(features.max(axis=0), mean + reach)
        return cls(low, np.where(high > low, (high - low) / BINS, np.float32(np.inf)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(((features - self.low) / self.width).clip(0, BINS - 1), np.uint8)


class Split(NamedTuple):
    feature: int
    last_bin: int  # that goes left
    gain: float

    def goes_left(self, bins: np.ndarray) -> np.ndarray:
        return bins[:, self.feature] <= self.last_bin


def split_gains(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How much each split lowers the squared error of `values` (Breiman et al. 1984, CART).

    Args:
        bins: [N, F], from `Bins`.
        values: [N].

    Returns:
        [F, BINS], for the split after each bin.
    """
    count, width = bins.shape
    if count < 2 or values.min() == values.max():
        return np.zeros((width, BINS))
    cells = (bins + np.arange(width) * BINS).ravel()
    centered = (values - values.mean(dtype=np.float64)).repeat(width)
    left = np.bincount(cells, minlength=width * BINS).reshape(width, BINS).cumsum(axis=1)
    sums = np.bincount(cells, centered, width * BINS).reshape(width, BINS).cumsum(axis=1)
    sizes = left * (count - left)
    return np.asarray(np.divide(count * sums**2, sizes, out=np.zeros_like(sums), where=sizes > 0))


def best_split(gains: np.ndarray) -> Split:
    """Of the bins that tie, as empty ones do, it takes the middle."""
    feature = int(gains.max(axis=1).argmax())
    ties = np.flatnonzero(gains[feature] == gains[feature].max())
    return Split(feature, int(ties[len(ties) // 2]), float(gains[feature].max()))


def split_for_both(
    old_bins: np.ndarray, old_values: np.ndarray, new_bins: np.ndarray, new_values: np.ndarray
) -> Split:
    """The split that best explains the values within each game, whatever lies between the two."""
    old, new = split_gains(old_bins, old_values), split_gains(new_bins, new_values)
    return best_split(old / len(old_values) + new / len(new_values))
