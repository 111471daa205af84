"""A small sample of a behavior's steps, and the regressions that group similar steps."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np

from kerasrl.data.game_change import PlayedSteps
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories

MAX_READINGS = 64
MAX_CHOICES = 12  # A larger branch is one column, not one-hot.
MAX_VALUE = 1e12  # Its square must fit into float32.
MAX_OPEN_EPISODES = 8192  # Agents may vanish, and never end theirs.

VALUES_KEPT = 300_000  # which sets the number of steps, between the next two
FEWEST_KEPT, MOST_KEPT = 4096, 16_384
EVENTS_KEPT = 512
EVENT_FACTOR, USUAL_SHARE = 2.0, 0.9  # times the size of reward that this share of steps is within
LIMITS_KEPT = 8
BATCH = 1024  # New steps wait in a list until there are this many.

BINS = 32
RIDGE = 1e-4
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@attrs.frozen(eq=False, kw_only=True)
class StepTable:
    """N steps as columns of numbers, oldest first."""

    before: np.ndarray  # [N, F] float32; some of the readings
    actions: np.ndarray  # [N, A] float32; continuous as the game got them, then one-hot choices
    after: np.ndarray  # [N, F] float32
    terminated: np.ndarray  # [N] bool
    truncated: np.ndarray  # [N] bool
    rewards: np.ndarray  # [N] float32
    episodes: np.ndarray  # [N] int64
    times: np.ndarray  # [N] int64; steps since the episode began

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[index] for name, column in self.columns().items()})

    @property
    def is_choice(self) -> np.ndarray:
        """[A] whether a column of `actions` is one-hot."""
        return np.asarray(((self.actions == 0) | (self.actions == 1)).all(axis=0))

    def columns(self) -> dict[str, np.ndarray]:
        return attrs.asdict(self, recurse=False)

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        names = tables[0].columns()
        return cls(**{x: np.concatenate([getattr(table, x) for table in tables]) for x in names})


class StepSample:
    """Keeps a behavior's newest steps, and its newest events, which reach further back.

    An event is a step that ends its episode or has an unusually large reward, such as a rare prize.

    Attributes:
        keeps_first: It keeps the first steps and events, and not the newest.
        count: The steps that were added, kept or not.
        time_limits: The lengths of some episodes that were truncated.
    """

    def __init__(self, *, keeps_first: bool = False) -> None:
        self.keeps_first = keeps_first
        self.count = 0
        self.time_limits: list[int] = []
        self._steps: list[StepTable] = []  # The first is merged, and the others wait.
        self._events: list[StepTable] = []
        self._floors = np.empty(0, np.float32)  # What each event's reward had to exceed.
        self._waiting = 0

    @property
    def steps(self) -> StepTable:
        """The kept steps. `count` must be above 0, as for `events`."""
        self._merge()
        return self._steps[0]

    @property
    def event_floor(self) -> float:
        """The size of reward above which every step has counted as an event."""
        self._merge()
        return float(self._floors.max(initial=0.0))

    def events(self, floor: float) -> StepTable:
        """Returns the events that end an episode, or whose reward exceeds `floor` in size."""
        self._merge()
        events = self._events[0]
        return events[events.terminated | (np.abs(events.rewards) > floor)]

    def add(self, steps: StepTable) -> None:
        limits = self.time_limits + (steps.times[steps.truncated] + 1).tolist()
        self.time_limits = limits[self._kept(LIMITS_KEPT)]
        self._steps = [*self._steps, steps]  # A new list, since a copy shares the old one.
        self.count += len(steps)
        self._waiting += len(steps)
        if self._waiting >= BATCH:
            self._merge()

    def copy(self) -> Self:
        """Returns a sample of the same steps that goes on to keep the newest."""
        other = copy.copy(self)
        other.keeps_first = False
        return other

    def save(self) -> dict[str, np.ndarray]:
        if not self.count:
            return {}
        self._merge()
        return {
            "count": np.array(self.count),
            "time_limits": np.array(self.time_limits, np.int64),
            "floors": self._floors,
            **{f"steps/{name}": column for name, column in self._steps[0].columns().items()},
            **{f"events/{name}": column for name, column in self._events[0].columns().items()},
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Loads what `save` returned."""
        if arrays:
            names = attrs.fields_dict(StepTable)
            self._steps = [StepTable(**{name: arrays[f"steps/{name}"] for name in names})]
            self._events = [StepTable(**{name: arrays[f"events/{name}"] for name in names})]
            self._floors, self.time_limits = arrays["floors"], arrays["time_limits"].tolist()
            self.count = int(arrays["count"])

    def _merge(self) -> None:
        if not self._waiting:
            return
        steps = StepTable.join(self._steps)
        width = 2 * steps.before.shape[1] + steps.actions.shape[1] + 6
        capacity = min(max(VALUES_KEPT // width, FEWEST_KEPT), MOST_KEPT)
        fresh, steps = steps[-self._waiting :], steps[self._kept(capacity)]
        floor = EVENT_FACTOR * np.quantile(np.abs(steps.rewards), USUAL_SHARE)
        events = fresh[fresh.terminated | (np.abs(fresh.rewards) > floor)]
        floors = np.concatenate([self._floors, np.full(len(events), floor, np.float32)])
        self._events = [StepTable.join([*self._events, events])[self._kept(EVENTS_KEPT)]]
        self._steps, self._floors, self._waiting = [steps], floors[self._kept(EVENTS_KEPT)], 0

    def _kept(self, count: int) -> slice:
        return slice(count) if self.keeps_first else slice(-count, None)


class StepEncoder:
    """Turns a behavior's experience into `StepTable`s.

    Args:
        action_limit: The size at which the policy's continuous actions are clipped.
        first_episode: The number to give the first episode. A worker's start anew in each process.
    """

    def __init__(self, spec: BehaviorSpec, action_limit: float, first_episode: int = 0) -> None:
        self._branches, self._action_limit = spec.actions.branches, action_limit
        self._columns = _choose_readings([int(np.prod(sensor.shape)) for sensor in spec.sensors])
        self._open: dict[int, tuple[int, int]] = {}  # by episode: our number, and steps so far
        self._next_episode = first_episode

    def encode(self, table: Trajectories) -> StepTable:
        """Returns the steps of the next table, in the order in which they were played."""
        rows, at = table.rows, np.flatnonzero(table.is_step)
        readings, (episodes, times) = self._readings(rows.observations), self._number(table)
        truncates = np.zeros(len(rows), bool)
        truncates[table.final_rows - 1] = table.segments.truncated
        order = np.argsort(rows.exchanges[at], kind="stable")
        at = at[order]
        return StepTable(
            before=readings[at],
            actions=self._actions(rows.continuous_actions[at], rows.discrete_actions[at]),
            after=readings[at + 1],
            terminated=table.terminates[at],
            truncated=truncates[at],
            rewards=(rows.rewards[at] + rows.group_rewards[at]).clip(-MAX_VALUE, MAX_VALUE),
            episodes=episodes[order],
            times=times[order],
        )

    def encode_single(self, steps: PlayedSteps) -> StepTable:
        """Returns steps from a replay, whose episodes are not known."""
        unknown = np.zeros(len(steps.rewards), np.int64)
        return StepTable(
            before=self._readings(steps.observations),
            actions=self._actions(steps.continuous_actions, steps.discrete_actions),
            after=self._readings(steps.next_observations),
            terminated=steps.terminated,
            truncated=unknown.astype(bool),
            rewards=steps.rewards,
            episodes=unknown,
            times=unknown,
        )

    def _actions(self, continuous: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        parts = [continuous.clip(-self._action_limit, self._action_limit)]
        for size, chosen in zip(self._branches, discrete.T[:, :, None], strict=True):
            parts.append(chosen == np.arange(size) if size <= MAX_CHOICES else chosen)
        return np.hstack(parts, dtype=np.float32)

    def _readings(self, observations: Sequence[np.ndarray]) -> np.ndarray:
        parts = []
        for values, columns in zip(observations, self._columns, strict=True):
            part = values.reshape(len(values), int(np.prod(values.shape[1:])))[:, columns]
            parts.append(part / np.float32(255) if part.dtype == np.uint8 else part)
        return np.asarray(np.hstack(parts, dtype=np.float32).clip(-MAX_VALUE, MAX_VALUE))

    def _number(self, table: Trajectories) -> tuple[np.ndarray, np.ndarray]:
        """Returns each step's episode, and its time in that episode."""
        segments, begun, lengths = table.segments, [], table.segments.lengths
        ends = (segments.terminated | segments.truncated).tolist()
        for episode, length, has_ended in zip(
            segments.episodes.tolist(), lengths.tolist(), ends, strict=True
        ):
            number, time = self._open.pop(episode, (self._next_episode, 0))
            self._next_episode += not time
            begun.append((number, time))
            if not has_ended:
                self._open[episode] = number, time + length
        while len(self._open) > MAX_OPEN_EPISODES:
            del self._open[next(iter(self._open))]
        numbers, times = np.array(begun, np.int64).T
        offsets = times - (np.cumsum(lengths) - lengths)
        return numbers.repeat(lengths), offsets.repeat(lengths) + np.arange(table.num_steps)


def _choose_readings(sizes: Sequence[int]) -> list[np.ndarray]:
    """Returns the indices to keep of each sensor, MAX_READINGS in all. Small sensors stay whole.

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


@attrs.frozen(eq=False)
class Linear:
    """Least squares with an intercept, and a little ridge for inputs that repeat each other."""

    center: np.ndarray  # [F]
    slopes: np.ndarray  # [F, Y]
    level: np.ndarray  # [Y]

    @classmethod
    def fit(cls, inputs: np.ndarray, outputs: np.ndarray) -> Self:
        """Fits [N, Y] outputs to [N, F] inputs."""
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
    """A node of a regression tree."""

    feature: int
    last_bin: int  # that goes left
    gain: float

    def goes_left(self, bins: np.ndarray) -> np.ndarray:
        return bins[:, self.feature] <= self.last_bin


def split_gains(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns how much each split lowers the squared error (Breiman et al. 1984, CART).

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
    """Returns the split with the highest gain. Of bins that tie, it takes the middle one."""
    feature = int(gains.max(axis=1).argmax())
    ties = np.flatnonzero(gains[feature] == gains[feature].max())
    return Split(feature, int(ties[len(ties) // 2]), float(gains[feature].max()))


def split_for_both(
    old_bins: np.ndarray, old_values: np.ndarray, new_bins: np.ndarray, new_values: np.ndarray
) -> Split:
    """Returns the split that best explains the values within each game, summed over both."""
    old, new = split_gains(old_bins, old_values), split_gains(new_bins, new_values)
    return best_split(old / len(old_values) + new / len(new_values))
