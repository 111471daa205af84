"""Tests whether similar steps earn the same rewards and lead to the same places, in two samples.

A policy that learns visits other places and earns more, so averages say nothing. Instead a tree
sorts half of the episodes into groups of similar steps, until it finds some whose outcome depends
on the sample, and on no reading or action. The other half must then confirm that very claim, as
in Athey and Imbens' honest trees (2016, arXiv:1504.01132).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import attrs
import numpy as np

from kerasrl.run.same_game.sample import (
    LIMITS_KEPT,
    Bins,
    Linear,
    Split,
    StepSample,
    StepTable,
    best_split,
    split_for_both,
    split_gains,
)

MAX_DEPTH = 6
FEWEST_EPISODES = 8  # Each episode is one piece of evidence. With fewer, each stretch of one is.
STRETCH = 256  # steps
RECENT_STEPS = 2048
FEATURE_SHARE = 0.5  # A feature that explains this much of a difference is taken for its cause.
SUSPICION, CONFIRMATION = 1e-2, 1e-4  # p-values, in the first and the second half
SUSPECT_ERRORS, STANDARD_ERRORS = 2.0, 5.0  # between episodes, likewise
FEWEST_PERMUTATIONS = 70  # of a half's old and new episodes, which four of each have
STUDENT_WIDENING = 12  # over the degrees of freedom: about Student's t against the normal, at 5
FEWEST_FOR_RARE = 200  # old steps
RARITY = 0.05  # An outcome that is this much rarer in one sample has appeared or vanished.
ABRUPTNESS = 0.6  # the share of a difference that must be there right at the connection
ABRUPT_STEPS, LAST_STEPS = 32, 4  # on each side of it, and just before it, where all steps differ
ROUNDING = 1e-4  # as a share of the rewards' size

DYNAMICS_STEPS = 4096
PROBES = 2  # readings whose changes are tested
SURPRISE = 1.3  # times the old steps' error, from which a reading is worth a test
SMALLEST_MOVE = 0.03  # as a share of how far a reading usually moves in a step
EFFECT_STRETCH = 8  # steps that are one piece of evidence of an action's effect
EFFECT_ERRORS = 4.0


class Demands(NamedTuple):
    """How large a difference between similar steps must be to count.

    Attributes:
        to_rise: The share of the steps whose outcome must have risen past one value.
        to_fall: Or fallen past it.
        notices_rare: An outcome that has appeared or vanished counts too, however rare.
        deviations: The least difference of the means, in standard deviations of the old steps.
    """

    to_rise: float
    to_fall: float
    notices_rare: bool = False
    deviations: float = 0.0


# What the readings do not show, such as a remembered cue, lets learning alone raise a reward.
REWARDS = Demands(to_rise=0.95, to_fall=0.3, notices_rare=True)
# Only a move that used to be predictable can be a surprise.
DYNAMICS = Demands(to_rise=0.5, to_fall=0.5, deviations=2.5)
# Opponents and teammates that learn are part of what a step leads to.
AMONG_OTHERS = Demands(to_rise=0.9, to_fall=0.9, deviations=2.5)


def rewards_differ(old: StepTable, new: StepTable, *, has_rivals: bool) -> bool:
    """Whether similar steps earn other rewards."""
    demands = AMONG_OTHERS if has_rivals else REWARDS
    outcomes = (each for halves in _halves(old, new) for each in _reward_outcomes(halves))
    return any(_differs(x, demands, size) for x, size in outcomes)


def dynamics_differ(old: StepTable, new: StepTable, *, has_rivals: bool) -> bool:
    """Whether similar actions in similar places lead elsewhere, or end the episode differently."""
    demands = AMONG_OTHERS if has_rivals else DYNAMICS
    for halves in _halves(old, new[:DYNAMICS_STEPS]):
        if any(_differs(x, demands, size) for x, size in _move_outcomes(halves)):
            return True
        ends = [_Outcomes.of(x, [x.before, x.actions, x.after], x.terminated) for x in halves]
        if _differs(ends, AMONG_OTHERS, 0.0):
            return True
    return _is_action_reversed(old, new[:DYNAMICS_STEPS])


def has_lost_its_earnings(old: StepTable, new: StepTable) -> bool:
    """Whether the policy earns less than half of what it did, from the first new steps on.

    It is the same policy, so this reveals a change that the readings are too coarse to show.
    """
    old, new = _in_pieces(old[-DYNAMICS_STEPS:]), _in_pieces(new[:DYNAMICS_STEPS])
    # At a connection all episodes begin at once, so a step is held against those of its age.
    old_ages, new_ages = (np.log2(x.times + 1).astype(np.intp) for x in (old, new))
    counts = np.bincount(old_ages, minlength=new_ages.max() + 1)
    usual = np.bincount(old_ages, old.rewards, len(counts)) / np.maximum(counts, 1)
    is_known = counts[new_ages] > 0
    new, expected = new[is_known], usual[new_ages[is_known]]
    if len(new) < ABRUPT_STEPS or expected.mean() <= 0:
        return False
    last = slice(-RECENT_STEPS // 4, None)
    if old.rewards[last].sum() < 0.75 * usual[old_ages[last]].sum():  # It had begun to fall.
        return False
    losses = expected - new.rewards
    error = _standard_error(
        _Outcomes.of(old, [], usual[old_ages] - old.rewards), _Outcomes.of(new, [], losses)
    )
    first = slice(len(new) // 4)
    is_abrupt = losses[first].sum() > expected[first].sum() / 2
    return bool(is_abrupt and losses.mean() > max(expected.mean() / 2, STANDARD_ERRORS * error))


def time_limits_differ(old: StepSample, new: StepSample) -> bool:
    """Whether each sample's episodes are cut off at one length, and the two lengths differ."""
    limits = old.time_limits, new.time_limits
    # An episode may begin between two decisions, so one limit gives two lengths.
    is_fixed = all(len(x) == LIMITS_KEPT and max(x) - min(x) <= 1 for x in limits)
    return is_fixed and abs(limits[0][0] - limits[1][0]) > 2


def reward_features(steps: StepTable) -> list[np.ndarray]:
    """Returns all that a reward may depend on, as [N, any] blocks."""
    moves = steps.after - steps.before
    return [steps.terminated[:, None], steps.actions, steps.after, moves, steps.before]


@attrs.frozen(eq=False)
class _Outcomes:
    """One number for each step, with what may explain it."""

    features: np.ndarray
    values: np.ndarray
    episodes: np.ndarray

    @classmethod
    def of(cls, steps: StepTable, features: list[np.ndarray], values: np.ndarray) -> Self:
        # At a connection all episodes begin at once, which the readings need not show.
        columns = np.hstack([*features, np.log1p(steps.times)[:, None]], dtype=np.float32)
        return cls(columns, values.astype(np.float64), steps.episodes)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(self.features[index], self.values[index], self.episodes[index])


class _Claim(NamedTuple):
    """Among the steps that take `path`, new outcomes are more often beyond `cut` than old ones."""

    path: tuple[tuple[Split, bool], ...]
    cut: float
    rises: bool

    def is_beyond(self, values: np.ndarray) -> np.ndarray:
        return values > self.cut if self.rises else values <= self.cut


def _in_pieces(steps: StepTable) -> StepTable:
    """Numbers the episodes from 0, and counts each stretch as one if there are too few."""
    numbers, episodes = np.unique(steps.episodes, return_inverse=True)
    if len(numbers) < FEWEST_EPISODES:
        episodes = _stretches(steps, STRETCH)
    return attrs.evolve(steps, episodes=episodes)


def _stretches(steps: StepTable, length: int) -> np.ndarray:
    """Cuts the episodes into stretches of `length`, and returns each step's, numbered from 0."""
    keys = (steps.episodes << 24) + steps.times // length
    return np.asarray(np.unique(keys, return_inverse=True)[1])


def _halves(old: StepTable, new: StepTable) -> Iterator[tuple[StepTable, ...]]:
    """Yields (old, new, other old, other new) halves of the episodes, with each half first."""
    old, new = _in_pieces(old), _in_pieces(new)
    odd = [x.episodes % 2 == 1 for x in (old, new)]
    first, second = (old[odd[0]], new[odd[1]]), (old[~odd[0]], new[~odd[1]])
    if min(map(len, first + second)) >= 2:
        yield first + second
        yield second + first


def _reward_outcomes(halves: tuple[StepTable, ...]) -> Iterator[tuple[list[_Outcomes], float]]:
    """Yields the rewards, with the smallest difference that counts.

    If a linear model explains most of them, its residuals follow, in which a small term stands out.
    """
    outcomes = [_Outcomes.of(x, reward_features(x), x.rewards) for x in halves]
    old = outcomes[0]
    yield outcomes, ROUNDING * float(np.abs(old.values).mean())
    is_dense = len(np.unique(old.values)) > len(old.values) / 2
    if is_dense and len(old.values) > 4 * old.features.shape[1]:
        model, size = Linear.fit(old.features, old.values[:, None]), float(old.values.std())
        rests = [attrs.evolve(x, values=x.values - model(x.features)[:, 0]) for x in outcomes]
        if rests[0].values.std() < size / 3:
            yield rests, SMALLEST_MOVE * size


def _move_outcomes(halves: tuple[StepTable, ...]) -> Iterator[tuple[list[_Outcomes], float]]:
    """Yields the errors of a model of the old game, for the readings that surprise it most."""
    # An episode's last observation may be taken between two decisions, or after a reset.
    tables = [x[~x.terminated] for x in halves]
    if min(map(len, tables)) < 2 or len(tables[0]) < 2 * tables[0].before.shape[1]:
        return
    errors = _move_errors(tables)
    usual = np.abs(tables[0].after - tables[0].before).mean(axis=0)
    smallest = SMALLEST_MOVE * usual + 1e-6 * np.abs(tables[0].before).max(axis=0) + 1e-12
    old, new = (np.quantile(np.abs(x), [0.5, 0.9], axis=0) + smallest for x in errors[:2])
    surprises = (new / old).max(axis=0)
    for reading in np.argsort(-surprises)[:PROBES]:
        if surprises[reading] > SURPRISE:
            reach = 2 * max(old[1, reading], new[1, reading])  # Collisions give outliers.
            outcomes = [
                _Outcomes.of(x, [x.actions, x.before], error[:, reading].clip(-reach, reach))
                for x, error in zip(tables, errors, strict=True)
            ]
            yield outcomes, float(smallest[reading])


def _move_errors(tables: list[StepTable]) -> list[np.ndarray]:
    """Returns each table's [N, F] errors, under a linear model of the first one's moves.

    The model has slopes of its own for each choice that is common enough.
    """
    inputs = [np.hstack([x.actions, x.before]) for x in tables]
    errors = [(x.after - x.before).astype(np.float64) for x in tables]
    is_choice = tables[0].is_choice
    is_common = tables[0].actions.sum(axis=0) > 4 * inputs[0].shape[1]
    groups = [[np.ones(len(x), bool) for x in tables]]
    groups += [
        [x.actions[:, k] == 1 for x in tables] for k in np.flatnonzero(is_choice & is_common)
    ]
    for members in groups:
        model = Linear.fit(inputs[0][members[0]], errors[0][members[0]])
        for given, error, chosen in zip(inputs, errors, members, strict=True):
            error[chosen] -= model(given[chosen])
    return errors


def _is_action_reversed(old: StepTable, new: StepTable) -> bool:
    """Whether an action moves the readings the other way than it did.

    Single rays are too erratic to show that, so all readings count together. Actions and moves are
    taken net of what the readings predict (Frisch and Waugh 1933), which removes the policy's part.
    """
    old, new = (_in_pieces(x[~x.terminated]) for x in (old[-DYNAMICS_STEPS:], new))
    tables = [old[old.episodes % 2 == 0], old[old.episodes % 2 == 1], new]
    if min(map(len, tables)) < 4 * old.before.shape[1]:
        return False
    scale, width = (old.after - old.before).std(axis=0) + 1e-12, old.actions.shape[1]
    actions, moves = [], []
    for x in tables:
        both = np.hstack([x.actions, ((x.after - x.before) / scale).clip(-3, 3)])
        both = both - Linear.fit(x.before, both)(x.before)
        actions.append(both[:, :width])
        moves.append(both[:, width:])
    effects = moves[0].T @ actions[0]  # [F, A]
    scores = []  # [A] for the old and the new steps: their agreement with those, in standard errors
    for x, action, move in zip(tables[1:], actions[1:], moves[1:], strict=True):
        stretches = _stretches(x, EFFECT_STRETCH)
        sums = np.zeros((stretches.max() + 1, width))
        np.add.at(sums, stretches, action * (move @ effects))
        scores.append(sums.sum(axis=0) / np.sqrt((sums**2).sum(axis=0) + 1e-12))
    is_reversed = (scores[0] > EFFECT_ERRORS) & (scores[1] < -EFFECT_ERRORS)
    # Choices swap in pairs. Alone, a middle one such as "straight on" seems to reverse whenever the
    # policy's other choice changes from left to right.
    return bool(is_reversed[~old.is_choice].any() or is_reversed[old.is_choice].sum() >= 2)


def _differs(outcomes: list[_Outcomes], demands: Demands, smallest: float) -> bool:
    """Whether a claim from the first halves holds in the second, by more than `smallest`."""
    bins = Bins.fit(np.concatenate([x.features for x in outcomes[:2]]))
    old, new, *second = (attrs.evolve(x, features=bins(x.features)) for x in outcomes)
    for claim in _find_claims(old, new, demands, smallest, ()):
        held_old, held_new = (_follow(claim, x) for x in second)
        if _is_confirmed(claim, held_old, held_new, demands, smallest):
            return True
    return False


def _find_claims(
    old: _Outcomes,
    new: _Outcomes,
    demands: Demands,
    smallest: float,
    path: tuple[tuple[Split, bool], ...],
) -> Iterator[_Claim]:
    """Grows the tree depth first, and yields a claim for each node where the samples differ."""
    if min(len(old.values), len(new.values)) < 2:
        return
    values = np.concatenate([old.values, new.values])
    if np.ptp(values) <= smallest:
        return
    split, recent = None, _recent(old, new)
    claim = _Claim(path, *_widest_gap(recent.values, new.values))
    if _stands_out(claim, recent.values, new.values, demands, SUSPICION):
        is_beyond = claim.is_beyond(np.concatenate([recent.values, new.values]))
        is_new = np.arange(len(is_beyond)) >= len(recent.values)
        by_sample = split_gains(is_new[:, None].astype(np.uint8), is_beyond).max()
        split = best_split(split_gains(np.concatenate([recent.features, new.features]), is_beyond))
        if split.gain < FEATURE_SHARE * by_sample:
            split = None
            difference = abs(new.values.mean() - recent.values.mean())
            if difference > SUSPECT_ERRORS * _standard_error(recent, new):
                yield claim
    if len(path) == MAX_DEPTH:
        return
    split = split or split_for_both(old.features, old.values, new.features, new.values)
    if split.gain > 0:
        for side in True, False:
            old_part, new_part = (x[split.goes_left(x.features) == side] for x in (old, new))
            yield from _find_claims(old_part, new_part, demands, smallest, (*path, (split, side)))


def _recent(old: _Outcomes, new: _Outcomes) -> _Outcomes:
    """Returns the newest old steps, since their policy is most like the new steps'."""
    return old[-max(4 * len(new.values), RECENT_STEPS) :]


def _follow(claim: _Claim, outcomes: _Outcomes) -> _Outcomes:
    for split, side in claim.path:
        outcomes = outcomes[split.goes_left(outcomes.features) == side]
    return outcomes


def _widest_gap(old: np.ndarray, new: np.ndarray) -> tuple[float, bool]:
    """Returns where the two distributions lie furthest apart, and whether `new` is higher."""
    values = np.unique(np.concatenate([old, new]))
    old_below, new_below = (np.sort(x).searchsorted(values, "right") / len(x) for x in (old, new))
    gaps = old_below - new_below
    at = int(np.abs(gaps).argmax())
    return float(values[at : at + 2].mean()), bool(gaps[at] > 0)


def _stands_out(
    claim: _Claim, old: np.ndarray, new: np.ndarray, demands: Demands, chance: float
) -> bool:
    """Whether more new values are beyond the cut, by as much as is demanded, and not by luck."""
    were, are = claim.is_beyond(old), claim.is_beyond(new)
    before, now = float(were.mean()), float(are.mean())
    is_large = now - before >= (demands.to_rise if claim.rises else demands.to_fall)
    is_rare = len(old) >= FEWEST_FOR_RARE and (
        before < RARITY * now or 1 - now < RARITY * (1 - before)
    )
    # Where rewards vary by degrees, learning keeps finding higher ones.
    is_by_degrees = claim.rises and len(np.unique(old)) > len(old) / 4
    if not (is_large or (demands.notices_rare and is_rare and not is_by_degrees)):
        return False
    if abs(new.mean() - old.mean()) < demands.deviations * old.std():
        return False
    return _fisher_exact(int(were.sum()), len(old), int(are.sum()), len(new)) < chance


def _is_confirmed(
    claim: _Claim, old: _Outcomes, new: _Outcomes, demands: Demands, smallest: float
) -> bool:
    if not len(old.values) or not len(new.values):
        return False
    first_old, old = old.values[: len(new.values)], _recent(old, new)
    if not _stands_out(claim, old.values, new.values, demands, CONFIRMATION):
        return False
    sign = 1 if claim.rises else -1
    difference = sign * (new.values.mean() - old.values.mean())
    if difference <= max(smallest, STANDARD_ERRORS * _standard_error(old, new)):
        return False
    # A game may go through phases from its start, and have begun this way before.
    if sign * (new.values.mean() - first_old.mean()) < difference / 10:
        return False
    # Learning is gradual, and an edit is there from the first step.
    gap = claim.is_beyond(new.values).mean() - claim.is_beyond(old.values).mean()
    very_last = claim.is_beyond(old.values[-math.ceil(LAST_STEPS / gap) :]).mean()
    if claim.is_beyond(new.values).mean() - very_last < gap * ABRUPTNESS / 2:
        return False
    near = math.ceil(ABRUPT_STEPS / gap)
    last_old = old.values[-min(near, math.ceil(len(old.values) / 2)) :]
    first_new = new.values[: min(near, math.ceil(len(new.values) / 2))]
    return bool(sign * (first_new.mean() - last_old.mean()) >= ABRUPTNESS * difference)


def _standard_error(old: _Outcomes, new: _Outcomes) -> float:
    """Returns the standard error of the difference of the means, clustered by episode.

    A few new episodes may be alike by chance, so they are taken to vary at least as old ones do.
    """
    counts, variances = [], []
    for outcomes in old, new:
        episodes = np.unique(outcomes.episodes, return_inverse=True)[1]
        sums = np.bincount(episodes, outcomes.values - outcomes.values.mean())
        counts.append(len(sums))
        variances.append(sums @ sums / len(episodes) ** 2 * len(sums) / max(len(sums) - 1, 1))
    if min(counts) < 2 or math.comb(sum(counts), min(*counts, 8)) < FEWEST_PERMUTATIONS:
        return math.inf
    variance = variances[0] + max(variances[1], variances[0] * counts[0] / counts[1])
    return math.sqrt(variance) * (1 + STUDENT_WIDENING / (sum(counts) - 2))


def _fisher_exact(old_hits: int, old_count: int, new_hits: int, new_count: int) -> float:
    """Returns the chance of at least `new_hits` among the new, were hits dealt out at random."""
    hits, count = old_hits + new_hits, old_count + new_count
    log_factorials = np.concatenate([[0.0], np.log(np.arange(1, count + 1)).cumsum()])

    def log_choose(n: int, k: np.ndarray | int) -> np.ndarray:
        return np.asarray(log_factorials[n] - log_factorials[k] - log_factorials[n - k])

    tail = np.arange(new_hits, min(hits, new_count) + 1)
    ways = log_choose(new_count, tail) + log_choose(old_count, hits - tail)
    return float(np.exp(ways - log_choose(count, hits)).sum())
