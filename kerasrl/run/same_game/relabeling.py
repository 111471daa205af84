"""Works out what old steps would earn under edited rewards, where new play has shown that."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.run.same_game.comparison import ROUNDING, reward_features
from kerasrl.run.same_game.sample import Bins, Linear, Split, StepSample, StepTable, split_for_both

MAX_DEPTH = 7
FEWEST_STEPS = 3  # of each game, among similar steps
SURELY_MET = 8  # times that new play would have met an old value, were the game the same
LEAST_GAIN = 0.15  # the share of the variance that a split must explain
FEW_VALUES = 8  # Rewards with no more distinct values are matched one by one.
OPPOSITE = -0.9  # a correlation
TOLERANCE = 0.15  # as a share of the median size of a new reward


class _Rule(NamedTuple):
    """For similar steps: new reward = scale * old reward + shift, plus the linear model if asked.

    Attributes:
        ranges: [R, 2], the lowest and highest of the old rewards that it is known to hold for.
    """

    scale: float
    shift: float
    ranges: np.ndarray
    uses_model: bool = False


@attrs.frozen
class _Fork:
    split: Split
    left: "_Fork | _Rule | None"
    right: "_Fork | _Rule | None"


class Relabeler:
    """Gives old steps the rewards that they would earn in the new game.

    A tree groups similar steps, and each leaf has the simplest rule that turns its old rewards into
    its new ones. A step is trusted only where there is such a rule.

    Attributes:
        coverage: The share of the old steps that it trusts, or of their events if that is less.
        is_reversal: The steps that paid best pay no more than the others.
    """

    def __init__(self, old: StepSample, new: StepSample) -> None:
        floor = max(old.event_floor, new.event_floor)
        were, are = _with_events(old, floor), _with_events(new, floor)
        old_features, new_features = _features(were), _features(are)
        self._bins = Bins.fit(np.concatenate([old_features, new_features]))
        self._model = Linear.fit(new_features, are.rewards[:, None])
        self._has_model = len(are) > 4 * new_features.shape[1]
        self._tolerance = TOLERANCE * float(np.median(np.abs(are.rewards)))
        rests = are.rewards - self._model(new_features)[:, 0]
        self._tree = self._grow(
            self._bins(old_features), were.rewards, self._bins(new_features), are.rewards, rests, 0
        )
        rewards, is_trusted = self(were)
        shares = [is_trusted, self(old.events(old.event_floor))[1]]
        self.coverage = min(float(x.mean()) for x in shares if len(x))
        self.is_reversal = _is_reversal(were.rewards, rewards, is_trusted)

    def __call__(self, steps: StepTable) -> tuple[np.ndarray, np.ndarray]:
        """Returns old steps' [N] rewards in the new game, and a [N] mask of those to trust."""
        features = _features(steps)
        rewards, trusted = steps.rewards.copy(), np.zeros(len(steps), bool)
        for rule, rows in _leaves(self._tree, self._bins(features), np.arange(len(steps))):
            old = steps.rewards[rows, None]
            rows = rows[((rule.ranges[:, 0] <= old) & (old <= rule.ranges[:, 1])).any(axis=1)]
            rewards[rows] = rule.scale * steps.rewards[rows] + rule.shift
            if rule.uses_model:
                rewards[rows] += self._model(features[rows])[:, 0]
            trusted[rows] = True
        return rewards, trusted

    def _grow(
        self,
        old_bins: np.ndarray,
        old: np.ndarray,
        new_bins: np.ndarray,
        new: np.ndarray,
        rests: np.ndarray,
        depth: int,
    ) -> _Fork | _Rule | None:
        """Returns the subtree for these rewards. `rests` are the linear model's residuals."""
        if min(len(old), len(new)) < FEWEST_STEPS:
            return None
        if rule := self._predicting_rule(old, new, rests):
            return rule
        # Beside large rewards that nothing explains, a small term shows only in the ranks.
        splits = [
            _split(old_bins, were, new_bins, are)
            for were, are in ((old, new), (_ranks(old), _ranks(new)))
        ]
        split = max(splits, key=lambda split: split.gain)
        is_last = depth == MAX_DEPTH or not split.gain
        if is_last or split.gain <= LEAST_GAIN:
            rule = _mapping_rule(old, new)
            if rule or is_last:
                return rule
        was_left, is_left = split.goes_left(old_bins), split.goes_left(new_bins)
        left, right = (
            self._grow(old_bins[was], old[was], new_bins[now], new[now], rests[now], depth + 1)
            for was, now in ((was_left, is_left), (~was_left, ~is_left))
        )
        return _Fork(split, left, right)

    def _predicting_rule(self, old: np.ndarray, new: np.ndarray, rests: np.ndarray) -> _Rule | None:
        """Returns a rule without the old reward, if the new are all equal or follow the model."""
        values, counts = np.unique(_rounded(old), return_counts=True)
        if len(values) <= FEW_VALUES:
            # An old value that new play has had no time to meet may be a prize.
            is_met = (counts / len(old) * len(new) >= SURELY_MET) | (len(values) == 1)
            if not is_met.all():
                return None
            ranges = _around(values)
        else:
            ranges = np.quantile(old, [[1 / len(new), 1 - 1 / len(new)]])
        if len(np.unique(_rounded(new))) == 1:
            return _Rule(0.0, float(np.median(new)), ranges)
        is_smooth = self._has_model and len(np.unique(_rounded(new))) > FEW_VALUES
        if is_smooth and np.ptp(rests) <= 4 * self._tolerance and rests.std() <= self._tolerance:
            return _Rule(0.0, float(rests.mean()), ranges, uses_model=True)
        return None


def _is_reversal(old: np.ndarray, new: np.ndarray, is_trusted: np.ndarray) -> bool:
    """Whether the trusted steps' new rewards are the opposite of the old, or do not follow them.

    The second says nothing while the old prizes are untrusted: only a small cost may have gone.
    """
    was, now = _rounded(old[is_trusted]), _rounded(new[is_trusted])
    if len(np.unique(was)) < 2:
        return False
    correlation = np.corrcoef(was, now)[0, 1] if np.ptp(now) else 0.0
    prizes = np.maximum(old - old.mean(), 0) ** 2
    knows_prizes = prizes[is_trusted].sum() > prizes.sum() / 2
    return bool(correlation <= (0 if knows_prizes else OPPOSITE))


def _split(old_bins: np.ndarray, old: np.ndarray, new_bins: np.ndarray, new: np.ndarray) -> Split:
    """Returns the best split, with its gain as a share of the variance."""
    split = split_for_both(old_bins, old, new_bins, new)
    return split._replace(gain=split.gain and split.gain / float(old.var() + new.var()))


def _mapping_rule(old: np.ndarray, new: np.ndarray) -> _Rule | None:
    """Returns a line from old rewards to new ones, for those that the readings do not explain."""
    values, old_counts = np.unique(_rounded(old), return_counts=True)
    targets, new_counts = np.unique(_rounded(new), return_counts=True)
    lines = [(1.0, 0.0)]
    is_discrete = len(values) <= FEW_VALUES
    if is_discrete:  # The two commonest values of each game are taken for the same two events.
        was, now = values[np.argsort(-old_counts)[:2]], targets[np.argsort(-new_counts)[:2]]
        for xs, ys in (np.sort(was), np.sort(now)), (was, now):
            scale = float(np.diff(ys)[0] / np.diff(xs)[0]) if len(xs) == len(ys) == 2 else 1.0
            lines.append((scale, float(ys[0] - scale * xs[0])))
    elif len(new) > FEW_VALUES:
        shift, ratio = float(new.mean() - old.mean()), float(new.std() / old.std())
        lines += [(1.0, shift), (ratio, float(new.mean() - ratio * old.mean()))]
    for scale, shift in lines:
        mapped = scale * values + shift
        if is_discrete:
            matches = np.isclose(mapped[:, None], targets, rtol=10 * ROUNDING, atol=1e-7)
            is_met, shares = matches.any(axis=1), matches @ new_counts / len(new)
            gaps = np.abs(shares - old_counts / len(old))
            is_missed = ~is_met & (old_counts / len(old) * len(new) >= FEWEST_STEPS)
            if matches.any(axis=0).all() and not is_missed.any() and gaps.max() < 0.25:
                return _Rule(scale, shift, _around(values[is_met]))
        elif _are_alike(scale * old + shift, new):
            return _Rule(scale, shift, np.quantile(old, [[1 / len(new), 1 - 1 / len(new)]]))
    return None


def _are_alike(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether there are enough of both, and the Kolmogorov-Smirnov test finds no difference."""
    values = np.concatenate([old, new])
    old_below, new_below = (np.sort(x).searchsorted(values, "right") / len(x) for x in (old, new))
    critical = 1.36 * np.sqrt(1 / len(old) + 1 / len(new))  # at 5 %
    return bool(np.abs(old_below - new_below).max() < critical < 0.35)


def _leaves(
    node: _Fork | _Rule | None, bins: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[_Rule, np.ndarray]]:
    if isinstance(node, _Fork):
        is_left = node.split.goes_left(bins)[rows]
        yield from _leaves(node.left, bins, rows[is_left])
        yield from _leaves(node.right, bins, rows[~is_left])
    elif node:
        yield node, rows


def _with_events(sample: StepSample, floor: float) -> StepTable:
    """Returns the steps, with the episodes' ends that only the events hold."""
    steps, events = sample.steps, sample.events(floor)
    return StepTable.join([steps[~steps.terminated], events[events.terminated]])


def _features(steps: StepTable) -> np.ndarray:
    return np.hstack(reward_features(steps), dtype=np.float32)


def _rounded(rewards: np.ndarray) -> np.ndarray:
    """Rounds to 14 bits, since a sum over physics ticks differs in its last ones."""
    mantissas, exponents = np.frexp(rewards.astype(np.float64))
    return np.asarray(np.ldexp(np.round(mantissas * 2**14) / 2**14, exponents))


def _ranks(rewards: np.ndarray) -> np.ndarray:
    rounded = _rounded(rewards)
    return np.asarray(np.sort(rounded).searchsorted(rounded) / len(rounded))


def _around(values: np.ndarray) -> np.ndarray:
    return values[:, None] + np.abs(values)[:, None] * [-ROUNDING, ROUNDING]
