"""The distribution over an agent's actions: K independent Gaussians and D discrete branches.

A graph with operations for every branch takes minutes to compile at a hundred of them. Here,
branches of similar size are padded into one grid [N, branches, width], and handled together.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.data.specs import ActionSpec
from kerasrl.networks.layers import concatenate

_NEVER = -1e30  # The logit of padding, far below that of a forbidden choice.
_FEW = 6  # So many parts may each have operations of their own, which run faster.

EPSILON = 1e-7
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Branches:
    """The layout of a behavior's choices. Without any, every result is [N, 0]."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = np.array(sizes, np.int32)
        self._starts = np.cumsum(self._sizes, dtype=np.int32) - self._sizes
        self._owners = np.repeat(np.arange(len(sizes), dtype=np.int32), self._sizes)
        self._grids = [_Grid(x, self._starts[x], self._sizes[x]) for x in _groups(sizes)]

    def __len__(self) -> int:
        return len(self._sizes)

    def split(self, values: tf.Tensor) -> list[tf.Tensor]:
        """[N, size] for each branch, from [N, C]."""
        if len(self) == 1:
            return [values]
        bounds = zip(self._starts.tolist(), self._sizes.tolist(), strict=True)
        return [values[:, start : start + size] for start, size in bounds]

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """[..., C] from [..., D]: each choice gets its branch's value."""
        return tf.gather(values, self._owners, axis=values.shape.rank - 1)

    def one_hot(self, choices: tf.Tensor) -> tf.Tensor:
        """[..., C], which is 1 at each of the choices [..., D]."""
        if 0 < len(self) <= _FEW:
            parts = zip(tf.unstack(choices, len(self), axis=-1), self._sizes.tolist(), strict=True)
            return tf.concat([tf.one_hot(chosen, size) for chosen, size in parts], axis=-1)
        numbers = np.arange(len(self._owners)) - self._starts[self._owners]
        chosen = self.spread(tf.cast(choices, tf.float32))
        return tf.cast(tf.equal(chosen, numbers.astype(np.float32)), tf.float32)

    def columns(self, choices: tf.Tensor) -> tf.Tensor:
        """[N, D] the places among all C of the choices [N, D]."""
        return choices + tf.constant(self._starts, choices.dtype)

    def softmax(self, logits: tf.Tensor) -> tf.Tensor:
        """[N, C] probabilities, which add up to 1 in each branch."""
        return self._map(tf.nn.softmax, logits)

    def log_softmax(self, logits: tf.Tensor) -> tf.Tensor:
        return self._map(tf.nn.log_softmax, logits)

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        """[N, D] from [N, C]."""
        return self._reduce(lambda grid: tf.reduce_sum(grid.of_terms(values), axis=2), values)

    def argmax(self, values: tf.Tensor) -> tf.Tensor:
        """int32 [N, D]: the choice with the greatest of the values [N, C]."""
        best = self._reduce(lambda grid: tf.argmax(grid.of_logits(values), axis=2), values)
        return tf.cast(best, tf.int32)

    def quantile(self, logits: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        """int32 [N, D]: the first choice at which the probabilities add up to over `shares`."""

        def first(grid: "_Grid") -> tf.Tensor:
            totals = tf.cumsum(tf.nn.softmax(grid.of_logits(logits)), axis=2)
            return tf.argmax(totals > tf.expand_dims(_take(shares, grid.branches), 2), axis=2)

        return tf.cast(self._reduce(first, logits), tf.int32)

    def _map(self, function: Callable[[tf.Tensor], tf.Tensor], logits: tf.Tensor) -> tf.Tensor:
        """Applies a function that works along a grid's last axis, and returns [N, C]."""
        if len(self) < 2:
            return function(logits) if len(self) else logits
        cells = [tf.reshape(function(x.of_logits(logits)), [-1, x.size]) for x in self._grids]
        held = np.concatenate([grid.held_columns for grid in self._grids])
        padding = np.count_nonzero(held < 0)
        return _take(tf.concat(cells, axis=1), np.argsort(held)[padding:])

    def _reduce(self, function: Callable[["_Grid"], tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        """Applies a function that gives a column for each of a grid's branches: [N, D]."""
        if not self._grids:
            return values
        order = np.argsort(np.concatenate([grid.branches for grid in self._grids]))
        return _take(tf.concat([function(grid) for grid in self._grids], axis=1), order)


class ActionDistribution(NamedTuple):
    """One distribution for each of N rows.

    Attributes:
        mean, log_std: [N, K], before any tanh. None if K is 0.
        choice_logits: [N, C] for all branches' choices, hugely negative where one is forbidden.
        squashed: Continuous actions are the tanh of the Gaussian's samples.
        reach: [1]. If given, they are reach · tanh(sample / reach).
    """

    mean: tf.Tensor | None
    log_std: tf.Tensor | None
    choice_logits: tf.Tensor
    branches: Branches
    squashed: bool = False
    reach: tf.Tensor | None = None

    @property
    def logits(self) -> list[tf.Tensor]:
        """[N, size] for each branch."""
        return self.branches.split(self.choice_logits)

    def sample_continuous(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns actions in the policy's units and their log-densities, both [N, K].

        `noise` is [N, K] standard normal, or zeros for the deterministic action. Gradients flow
        through the actions.
        """
        if self.mean is None:
            return noise, noise
        sample = self.mean + tf.exp(self.log_std) * noise
        return self.squash(sample), self._log_density(sample, noise)

    def squash(self, sample: tf.Tensor) -> tf.Tensor:
        """The actions, in the policy's units, for [N, K] samples of the Gaussians."""
        if not self.squashed:
            return sample
        return tf.tanh(sample) if self.reach is None else self.reach * tf.tanh(sample / self.reach)

    def log_probs(self, continuous: tf.Tensor, discrete: tf.Tensor) -> tf.Tensor:
        """Returns [N, K + D] for the actions [N, K] in the policy's units and choices [N, D]."""
        columns = []
        if self.mean is not None:
            sample = continuous
            if self.squashed:
                reach = 1.0 if self.reach is None else self.reach
                shares = tf.clip_by_value(continuous / reach, EPSILON - 1, 1 - EPSILON)
                sample = reach * tf.atanh(shares)
            columns.append(self._log_density(sample, (sample - self.mean) / tf.exp(self.log_std)))
        if self.branches:
            columns.append(self.chosen_log_probs(discrete))
        return concatenate(columns)

    def chosen_log_probs(self, choices: tf.Tensor) -> tf.Tensor:
        """Returns the log-probabilities [N, D] of the choices [N, D]."""
        return self.branches.sum(self.choice_log_probs() * self.branches.one_hot(choices))

    def choice_log_probs(self) -> tf.Tensor:
        """Returns [N, C] for every choice. They stay finite, so sample from the logits."""
        return tf.math.log(self.branches.softmax(self.choice_logits) + EPSILON)

    def entropy(self) -> tf.Tensor:
        """[N]: the mean over the Gaussians, before any tanh, plus the sum over the branches.

        A mean is not the joint entropy, but configs' `beta` is tuned to it.
        """
        terms = []
        if self.mean is not None:
            terms.append(tf.reduce_mean(self._log_scale(), axis=1) + (0.5 + _LOG_SQRT_2PI))
        if self.branches:
            probs = self.branches.softmax(self.choice_logits)
            terms.append(-tf.reduce_sum(probs * tf.math.log(probs + EPSILON), axis=1))
        return sum(terms[1:], terms[0])

    def _log_scale(self) -> tf.Tensor:
        return tf.math.log(tf.exp(self.log_std) + EPSILON)

    def _log_density(self, sample: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        density = -0.5 * tf.square(noise) - self._log_scale() - _LOG_SQRT_2PI
        if not self.squashed:
            return density
        if self.reach is not None:
            sample /= self.reach
        # Haarnoja et al. 2018, arXiv:1801.01290, eq. 21, with log(1 - tanh²) in its stable form.
        return density - 2 * (math.log(2) - sample - tf.nn.softplus(-2 * sample))


def flat_size(actions: ActionSpec) -> int:
    return actions.continuous_size + actions.num_choices


def flat_actions(continuous: tf.Tensor, discrete: tf.Tensor, actions: ActionSpec) -> tf.Tensor:
    """[..., flat_size]: the continuous part, then each branch's choice, one-hot."""
    return tf.concat([continuous, Branches(actions.branches).one_hot(discrete)], axis=-1)


class _Grid:
    """Some branches, each padded to the size of the largest.

    Attributes:
        held_columns: For each cell, row after row, the place of its choice. Padding has -1.
    """

    def __init__(self, branches: list[int], starts: np.ndarray, sizes: np.ndarray) -> None:
        numbers = np.arange(sizes.max())
        self._is_choice = numbers < sizes[:, np.newaxis]
        self.branches = np.array(branches)
        self.size = self._is_choice.size
        self.held_columns = np.where(self._is_choice, starts[:, np.newaxis] + numbers, -1).ravel()

    def of_logits(self, logits: tf.Tensor) -> tf.Tensor:
        padding = np.where(self._is_choice, 0, _NEVER).astype(np.float32)
        return self._cells(logits) + padding if padding.any() else self._cells(logits)

    def of_terms(self, terms: tf.Tensor) -> tf.Tensor:
        cells = self._cells(terms)
        return cells if self._is_choice.all() else cells * self._is_choice.astype(np.float32)

    def _cells(self, values: tf.Tensor) -> tf.Tensor:
        """[N, branches, width]. Padding repeats a choice of the grid, for the caller to cancel."""
        columns = np.where(self.held_columns < 0, self.held_columns[0], self.held_columns)
        return tf.reshape(_take(values, columns), [-1, *self._is_choice.shape])


def _groups(sizes: Sequence[int]) -> list[list[int]]:
    """Groups the branches for grids. Equal neighbors need no padding and no slow gather."""
    runs = [list(run) for _, run in itertools.groupby(range(len(sizes)), sizes.__getitem__)]
    return runs if len(runs) <= _FEW else _alike(sizes)


def _alike(sizes: Sequence[int]) -> list[list[int]]:
    """Groups branches so that padding at most doubles them."""
    groups: list[list[int]] = []
    width = room = 0
    for branch in sorted(range(len(sizes)), key=lambda branch: -sizes[branch]):
        room += 2 * sizes[branch] - width
        if room < 0 or not groups:
            groups.append([])
            width = room = sizes[branch]
        groups[-1].append(branch)
    return [sorted(group) for group in groups]


def _take(values: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
    if (np.diff(columns) != 1).any():
        return tf.gather(values, columns.astype(np.int32), axis=1)
    start, stop = int(columns[0]), int(columns[-1]) + 1
    return values if stop - start == values.shape[1] else values[:, start:stop]
